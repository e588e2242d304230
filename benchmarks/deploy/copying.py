"""Weights from one node to another over an unshaped fabric, and how that scales."""

import contextlib
import re
import statistics
import time
from pathlib import Path

from benchmarks.deploy import floor, interpreter_lock
from benchmarks.deploy.rig import MIB, MODEL, cpu_seconds
from benchmarks.deploy.sparkrun import mesh
from preheat.agent.blobs import run as transfer
from preheat.nodes.fleet import together
from tests.lab.harness.system import run
from tests.standin.hub import model_files
from tests.supply.site import Site

_REPEATS = 3
_COPY_MEGABYTES = 2048
_BASE_MEGABYTES, _BASE_FILES = 400, 100


def copy(rig):
    """One node's weights to another, hashed and synced to disk, against plain pipelines and rsync."""
    lab, (source, target) = rig.lab, rig.reset(2)
    size = int(_COPY_MEGABYTES * rig.scale) * MIB
    lab.hub.publish(MODEL, model_files(size, 8))
    site = Site(
        lab.cluster(2, runtime="process", hf_endpoint=lab.hub.url), lab.recipe(model=MODEL, docker_image=None)
    )
    pins = site.fetch()
    mesh(lab, (source, target))
    ways = {
        "preheat": lambda: site.fetch(keep=pins),
        "rsync": lambda: source.run("rsync", "-a", ".cache/", f"{target.fabric_ip}:.cache/"),
        "tools": lambda: floor.with_tools(source, target),
        "loop": lambda: floor.with_one_loop(source, target),
        "rsync_fsync": lambda: source.run("rsync", "-a", "--fsync", ".cache/", f"{target.fabric_ip}:.cache/"),
    }
    runs = {name: [] for name in ways}
    for _ in range(_REPEATS):
        for name, way in ways.items():
            target.run("rm", "-rf", ".cache")
            source.run("find .cache -type f -exec cat {} + > /dev/null")
            run("sync")
            cpu, began = cpu_seconds(), time.monotonic()
            way()
            runs[name].append((time.monotonic() - began, cpu_seconds() - cpu))
    rates = {name: _rates(size, found) for name, found in runs.items()}
    least = min(rates[name]["cpu_s_per_gb"] for name in ("tools", "loop"))
    ratio = round(rates["preheat"]["cpu_s_per_gb"] / least, 3)
    return rates | {
        "bytes": size,
        "times_the_floor": ratio,
        "lock_s_per_gb": _median_lock_held(rig, pins, size, preempted=False),
        "lock_s_per_gb_preempted": _median_lock_held(rig, pins, size, preempted=True),
    }


def _agent(node):
    return next((pid for pid, line in node.processes().items() if line.startswith("python3 -I")), None)


def _median_lock_held(rig, pins, size, preempted):
    runs = [_lock_held(rig, pins, size, preempted) for _ in range(_REPEATS)]
    return {role: statistics.median(each[role] for each in runs) for role in runs[0]}


def _lock_held(rig, pins, size, preempted):
    """By each agent of a chain of three, of which the middle one both receives and sends."""
    lab, nodes = rig.lab, rig.lab.grow(3)
    for node in nodes[1:]:
        node.run("rm", "-rf", ".cache")
    recipe = lab.recipe(model=MODEL, nodes=3, docker_image=None)
    site = Site(lab.cluster(3, runtime="process", hf_endpoint=lab.hub.url), recipe)
    profiles = dict(zip(("sends", "forwards", "receives"), nodes, strict=True))
    with site.run(pins) as chosen, contextlib.ExitStack() as sampling:
        # An agent imports this code once, whatever the number of bytes.
        together(chosen, lambda node: node.remote(transfer.close)("none"))
        for role, node in profiles.items():
            if not preempted:
                interpreter_lock.keep_on_its_core(_agent(node))
            sampling.enter_context(interpreter_lock.sampled(_agent(node), lab.folder / role))
        with site.weights(chosen) as delivery:
            together(chosen, delivery.deliver)
    return {
        role: round(interpreter_lock.seconds_held(lab.folder / role) / size * 1e9, 3) for role in profiles
    }


def _rates(size, runs):
    seconds, cpu = (statistics.median(column) for column in zip(*runs, strict=True))
    return {
        "runs_s": [round(each, 2) for each, _ in runs],
        "mb_per_s": round(size / seconds / 1e6),
        "cpu_s_per_gb": round(cpu / size * 1e9, 2),
    }


def scale(rig):
    """`preheat prefetch` to 2 nodes, then with ten times the bytes, then with ten times the files."""
    megabytes = int(_BASE_MEGABYTES * rig.scale)
    base = _prefetch(rig, megabytes, _BASE_FILES)
    more = {
        "bytes": _prefetch(rig, megabytes * 10, _BASE_FILES),
        "files": _prefetch(rig, megabytes, _BASE_FILES * 10),
    }
    for found in more.values():
        found["ratios"] = {name: round(found[name] / base[name], 2) for name in base}
    return {"megabytes": megabytes, "file_count": _BASE_FILES, "base": base, **more}


def _prefetch(rig, megabytes, files):
    lab, nodes = rig.lab, rig.reset(2)
    lab.hub.publish(MODEL, model_files(megabytes * MIB, files))
    cluster, recipe = lab.cluster(2, runtime="process"), lab.recipe(model=MODEL, docker_image=None)
    agents, peaks = {}, {"controller_mb": 0, "agent_mb": 0}

    def note_memory(controller):
        for node in set(nodes) - set(agents):
            if pid := _agent(node):
                agents[node] = pid
        for name, pid in (("controller_mb", controller.pid), *(("agent_mb", pid) for pid in agents.values())):
            with contextlib.suppress(OSError, TypeError):
                peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                peaks[name] = max(peaks[name], round(int(peak) * 1024 / 1e6, 1))

    watched, outcome, _ = rig.watch_preheat(
        nodes, "prefetch", recipe, "--cluster", cluster, each_tick=note_memory
    )
    return {"seconds": watched.seconds, "weights_s": outcome["stages"]["weights"], **peaks}
