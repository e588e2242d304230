"""Weights from a Hub that caps each connection, by preheat and by huggingface_hub."""

import subprocess
import sys

from benchmarks.deploy.rig import MIB, MODEL
from tests.standin.hub import model_files

_MBIT, _CONNECTION_RATE = 400, 2.5e6
_MEGABYTES, _MANY, _NODES = 2048, 32, 2
_SNAPSHOT = "import huggingface_hub, sys; huggingface_hub.snapshot_download(sys.argv[1], max_workers=8)"


def download(rig):
    """One large file, and many, with each connection capped: against the link and huggingface_hub."""
    return {"mbit": _MBIT, "connection_mb_per_s": _CONNECTION_RATE / 1e6} | {
        name: _compared(rig, files) for name, files in (("one", 1), ("many", _MANY))
    }


def _compared(rig, files):
    lab, nodes = rig.lab, rig.reset(_NODES, _MBIT)
    for node in nodes:
        node.fabric.reset()
    size = int(_MEGABYTES * rig.scale) * MIB
    lab.hub.publish(MODEL, model_files(size, files))
    lab.hub.faults.connection_rate = _CONNECTION_RATE
    cluster = lab.cluster(_NODES, runtime="process")
    recipe = lab.recipe(model=MODEL, nodes=_NODES, docker_image=None)
    watched, outcome, _ = rig.watch_preheat(nodes, "prefetch", recipe, "--cluster", cluster)
    resolves = max(count for name, count in lab.hub.resolves.items() if lab.hub.files(MODEL)[name].lfs)
    rate, theirs = size / watched.seconds, _library_rate(rig, nodes[0], watched.seconds)
    return {
        "bytes": size,
        "seconds": watched.seconds,
        "weights_s": outcome["stages"]["weights"],
        "mb_per_s": round(rate / 1e6, 1),
        "times_the_link": round(_MBIT * 1e6 / 8 / rate, 3),
        "resolves_a_file": resolves,
        "huggingface_hub_mb_per_s": round(theirs / 1e6, 1),
        "times_faster": round(rate / theirs, 2),
    }


def _library_rate(rig, node, seconds):
    """From the same node, for as long as preheat took: one file would take it a quarter of an hour."""
    lab, before = rig.lab, rig.lab.hub.bytes_sent
    env = lab.env() | {"HF_HOME": str(node.home / "library"), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    inside = ("nsenter", f"--net=/proc/{node.pid}/ns/net", "timeout", str(seconds))
    command, started = (*inside, sys.executable, "-c", _SNAPSHOT, MODEL), []

    def start():
        started.append(subprocess.Popen(command, env=env))
        return started[0]

    watched = rig.watch([node], start)
    if started[0].returncode not in (0, 124):
        raise RuntimeError(f"huggingface_hub exited with {started[0].returncode}")
    return (lab.hub.bytes_sent - before) / watched.seconds
