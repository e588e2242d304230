"""The load as tables: a line for each service, and a line for each node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.text import Text

from preheat.cli.columns import cell, columns
from preheat.engines.metrics import known_max, known_sum
from preheat.nodes.activity import GpuUse
from preheat.state.load import Load
from preheat.state.status import NodeStatus, ServiceStatus, Status
from preheat.state.status.troubles import serving_replicas

MISSING = "-"
_STYLES = {"serving": "green", "running": "green", "stopped": "dim", "changing": "yellow"}
_OF_A_SERVICE = ("RUN", "QUEUE", "TOK/S", "TTFT", "TPOT", "KV", "GPU")
_OF_A_NODE = ("RAM", "GPU", "GPU GB", "TEMP", "POWER")
_BARS = "▁▂▃▄▅▆▇█"


def style_of(state: str) -> str:
    return _STYLES.get(state, "bold red")


def service_table(services: Sequence[ServiceStatus], width: int, replicas: bool = False) -> list[Text]:
    rows = [row for each in services for row in _service_rows(each, replicas)]
    lines = columns(("SERVICE", "STATE", *_OF_A_SERVICE, "NODES"), rows, _OF_A_SERVICE, width)
    if any(each.plain.endswith("*") for row in rows for each in row[2:-1]):
        lines.append(Text("* the mean since the engine started, as there is no recent figure", "dim"))
    return lines


def node_table(status: Status, width: int) -> list[Text]:
    rows = [_node_row(node, status.services) for node in status.nodes]
    return columns(("NODE", "STATE", *_OF_A_NODE, "EACH GPU", "SERVICES"), rows, _OF_A_NODE, width)


def load_in_words(load: Load) -> str:
    """Only what is known."""
    names = ("{} running", "{} queued", "{} tok/s", "TTFT {}", "TPOT {}", "KV {}", "GPU {}")
    return ", ".join(
        name.format(text) for name, text in zip(names, _figures(load), strict=True) if text != MISSING
    )


def _service_rows(service: ServiceStatus, replicas: bool) -> Iterator[list[Text]]:
    wanted = service.replicas_wanted
    state = service.state + f" {serving_replicas(service)}/{wanted}" * (wanted > 1)
    yield _row(
        cell(service.service, "bold"), cell(state, style_of(service.state)), service.load, service.nodes
    )
    for each in service.replicas if replicas and len(service.replicas) > 1 else ():
        nodes = tuple(dict.fromkeys(rank.node for rank in each.ranks))
        yield _row(Text(f"  #{each.replica}"), cell(each.state, style_of(each.state)), each.load, nodes)


def _row(name: Text, state: Text, load: Load | None, nodes: Sequence[str]) -> list[Text]:
    return [name, state, *map(cell, _figures(load or Load())), cell(",".join(nodes) or MISSING)]


def _figures(load: Load) -> list[str]:
    return [
        _count(load.running),
        _count(known_sum([load.queued, load.held or None])),
        _count(load.output_tokens_per_s),
        _latency(load.ttft_s, load.ttft_since_start_s),
        _latency(load.tpot_s, load.tpot_since_start_s),
        _percent(load.kv_cache_used),
        _percent(load.gpu_busy),
    ]


def _node_row(node: NodeStatus, services: Sequence[ServiceStatus]) -> list[Text]:
    host, gpus = node.host, node.gpus
    free = host.memory_available_bytes if host else None
    ram = 1 - free / host.memory_bytes if host and host.memory_bytes and free is not None else None
    busy = [gpu.busy for gpu in gpus if gpu.busy is not None]
    figures = [
        _percent(ram),
        _percent(fmean(busy) if busy else None),
        _gpu_memory(gpus),
        _count(known_max(gpu.temperature_c for gpu in gpus), "C"),
        _count(known_sum(gpu.power_w for gpu in gpus), "W"),
        "".join(MISSING if gpu.busy is None else _BARS[round(min(gpu.busy, 1) * 7)] for gpu in gpus)
        or MISSING,
        ",".join(each.service for each in services if node.name in each.nodes) or MISSING,
    ]
    return [cell(node.name, "bold"), _node_state(node), *map(cell, figures)]


def _node_state(node: NodeStatus) -> Text:
    if node.drained:
        return Text("drained" if node.reachable else "drained, off", "yellow")
    return Text("up", "green") if node.reachable else Text("unreachable", "bold red")


def _gpu_memory(gpus: Sequence[GpuUse]) -> str:
    used, size = known_sum(gpu.memory_used_bytes for gpu in gpus), known_sum(gpu.memory_bytes for gpu in gpus)
    return MISSING if used is None or not size else f"{used / 2**30:.0f}/{size / 2**30:.0f}"


def _count(number: float | None, unit: str = "") -> str:
    if number is None:
        return MISSING
    if number >= 99_999.5:
        return f"{number / 1000:.0f}k{unit}"
    return f"{number:.1f}{unit}" if 0 < number < 9.95 and number % 1 else f"{number:.0f}{unit}"


def _percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.0%}"


def _latency(recent: float | None, since_start: float | None) -> str:
    seconds = recent or since_start
    if seconds is None:
        return MISSING
    text = _count(round(seconds * 1000, 3), "ms") if seconds < 0.9995 else _count(seconds, "s")
    return text if recent else f"{text}*"
