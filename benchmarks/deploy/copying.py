"""Weights from one node to another over an unshaped fabric, and how that scales."""

import contextlib
import re
import statistics
import time
from pathlib import Path

from benchmarks.deploy.rig import MIB, MODEL, cpu_seconds
from benchmarks.deploy.sparkrun import mesh
from tests.lab.harness.system import run
from tests.standin.hub import model_files
from tests.supply.site import Site

_REPEATS = 3
_COPY_MEGABYTES = 2048
_BASE_MEGABYTES, _BASE_FILES = 400, 100


def copy(rig):
    """One node's weights to another, hashed and synced to disk, against rsync over ssh."""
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
    return {"bytes": size} | {name: _rates(size, found) for name, found in runs.items()}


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
            for pid, line in node.processes().items():
                if line.startswith("python3 -I"):
                    agents[node] = pid
        for name, pid in (("controller_mb", controller.pid), *(("agent_mb", pid) for pid in agents.values())):
            with contextlib.suppress(OSError, TypeError):
                peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
                peaks[name] = max(peaks[name], round(int(peak) * 1024 / 1e6, 1))

    watched, outcome, _ = rig.watch_preheat(
        nodes, "prefetch", recipe, "--cluster", cluster, each_tick=note_memory
    )
    return {"seconds": watched.seconds, "weights_s": outcome["stages"]["weights"], **peaks}
