"""A cluster's status, for people."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from preheat.cli.load_view import load_in_words, style_of
from preheat.cli.output import command_line, out, printable
from preheat.gateway.status import GatewayStatus
from preheat.progress import gpus_in_words
from preheat.state.status import NodeStatus, RankStatus, ServiceStatus, Status
from preheat.state.status.search import SearchStatus

Rows = Iterator[tuple[str, str]]

_COMMANDS = {
    "serving": ["logs", "stop"],
    "stopped": ["start"],
    "changing": ["logs"],
    "stopping": ["stop"],
    "damaged": [],
}


def gateway_trouble(found: Status, cluster: str) -> str | None:
    if not found.gateway or found.gateway.state == "running":
        return None
    start = command_line(cluster, "gateway", "start")
    if found.gateway.state == "unreachable":
        return f"the gateway's node, {found.gateway.node}, does not answer, so clients may reach no model"
    return f"the gateway is {found.gateway.state}, so clients reach no model; `{start}` starts it"


def print_gateway(gateway: GatewayStatus, cluster: str) -> None:
    runs = gateway.state == "running"
    state = (gateway.state, "green") if runs else (gateway.state.upper(), "bold red")
    keys = "open to anyone" if gateway.open else f"{gateway.keys} key{'s' * (gateway.keys != 1)}"
    rows = [("url", f"{gateway.url}/v1, on {gateway.node}" + f", {keys}" * runs)]
    rows += [("problem", problem) for problem in gateway.problems]
    if gateway.held:
        rows.append(("held", f"{gateway.held} of its requests, until their models serve"))
    if not runs:
        rows.append(("start", command_line(cluster, "gateway", "start")))
    elif not (gateway.open or gateway.keys):
        rows.append(("add key", command_line(cluster, "keys", "add", "NAME")))
    _print_block(Text.assemble(("gateway", "bold"), "  ", state), rows)


def print_service(service: ServiceStatus, cluster: str) -> None:
    state = (service.state, style_of(service.state))
    detail = f": {printable(service.detail)}" if service.detail else ""
    title = Text.assemble((printable(service.service), "bold"), "  ", state, detail)
    _print_block(title, [*_facts(service), *_replicas(service), *_next_steps(service, cluster)])


def print_search(search: SearchStatus) -> None:
    state = ("running", "yellow") if search.run_by else ("interrupted", "bold red")
    title = Text.assemble((printable(f"tuning {search.service}"), "bold"), "  ", state)
    rows = [("run by", search.run_by)] if search.run_by else []
    rows += [("trials on", ", ".join(search.nodes))]
    rows += [("stopped", ", ".join(search.displaced))] if search.displaced else []
    if not search.run_by:
        rows.append(("next", "supervision or the next run removes its trials, and `preheat tune` resumes it"))
    _print_block(title, rows)


def print_room(found: Status) -> None:
    mixed = len({node.hardware for node in found.nodes}) > 1
    used = {rank.node for service in found.services for rank in service.ranks}
    used |= {node for search in found.searches for node in search.nodes}
    free, parts = [], []
    for node in (node for node in found.nodes if node.reachable and not (node.locked_by or node.drained)):
        name = f"{node.name} ({node.hardware})" if mixed else node.name
        if node.free_gpus is None and node.name not in used:
            free.append(name)
        elif room := _room(node):
            parts.append(f"free on {name}: {room}")
    for line in ([f"free nodes: {', '.join(free)}"] if free else []) + parts:
        out.print(printable(line))


def print_drained(found: Status, cluster: str) -> None:
    for node in (node for node in found.nodes if node.drained):
        off, resume = (
            " and does not answer" * (not node.reachable),
            command_line(cluster, "node", "resume", node.name),
        )
        out.print(printable(f"{node.name} is drained{off}; `{resume}` ends that"))


def _room(node: NodeStatus) -> str:
    whole = [gpus_in_words(node.free_gpus)] if node.free_gpus else []
    return "; ".join([*whole, *(gpus_in_words([gpu], gb) for gpu, gb in node.free_gpu_memory_gb.items())])


def _facts(service: ServiceStatus) -> Rows:
    if service.release:
        yield "model", f"{service.model_title} at {service.endpoint}/v1"
        if service.aliases:
            yield "aliases", ", ".join(service.aliases)
        yield "release", service.release
    if service.stale:
        yield "record", "may be out of date: a node that did not answer may hold a newer one"
    if service.image_digest:
        name = str(service.image).removesuffix(f"@{service.image_digest}")
        yield "image", f"{name} ({service.image_digest[:19]})"
    for origin in service.origins:
        yield "source", origin.in_words()
    for why in service.load.missing if service.load and service.state == "serving" else ():
        yield "no load", why


def _replicas(service: ServiceStatus) -> Rows:
    several = len(service.replicas) > 1
    if several and service.replicas_wanted:
        serving = sum(each.serving for each in service.replicas)
        yield "replicas", f"{serving} of {service.replicas_wanted} serving"
    releases = {rank.release for rank in service.ranks}
    for replica in service.replicas:
        if several:
            yield f"replica {replica.replica}", replica.state
            if replica.load and (load := load_in_words(replica.load)):
                yield "  load", load
        for rank in replica.ranks:
            role = ", new" if replica.next_release and rank.release == replica.next_release else ""
            which = f" (release {rank.release}{role})" if len(releases) > 1 and rank.release else ""
            yield f"{'  ' * several}rank {rank.rank}", _rank(rank) + which + " (left behind)" * rank.leftover


def _rank(rank: RankStatus) -> str:
    if rank.state == "running" and rank.started_at:
        state = f"running since {datetime.fromtimestamp(rank.started_at):%Y-%m-%d %H:%M:%S}"
    else:
        state = rank.state + ("" if rank.exit_code is None else f" with code {rank.exit_code}")
    takes = [
        gpus_in_words(rank.gpus, rank.gpu_memory_gb) if rank.gpus else "",
        rank.port and f"port {rank.port}",
    ]
    return ", ".join([f"{rank.node}  {state}", *map(str, filter(None, takes))])


def _next_steps(service: ServiceStatus, cluster: str) -> Rows:
    # `start` also removes what was left behind.
    tidy = service.state != "serving" or not any(rank.leftover for rank in service.ranks)
    for command in _COMMANDS.get(service.state if tidy else "", ["logs", "start", "stop"]):
        if command != "start" or service.release:
            yield command, command_line(cluster, command, service.service)


def _print_block(title: Text, rows: list[tuple[str, str]]) -> None:
    out.print(title)
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        out.print(printable(f"  {label:<{width}}  {text}"))
    out.print()
