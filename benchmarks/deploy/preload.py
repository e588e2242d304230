"""What the stage `preload` takes off a boot, and what it costs while the old release serves."""

import statistics

from benchmarks.deploy.rig import MIB, MODEL
from tests.lab.harness.system import PYTHON, run
from tests.standin.hub import model_files

_MEGABYTES, _SHARDS = 1536, 6
_REPEATS = 3
_EACH_SHARD = """
import glob, mmap, os, time
shards = sorted(glob.glob(".cache/huggingface/hub/*/snapshots/*/*.safetensors"))
assert shards
began = time.monotonic()
for path in shards:
    with open(path, "rb") as file:
        {}
print(time.monotonic() - began)
"""
_EVICT = _EACH_SHARD.format("os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)")
# The stand-in reads no weights. This does as safetensors does: it maps a shard, and copies out each tensor.
_LOAD = _EACH_SHARD.format(
    """with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            while mapped.read(16 << 20):
                pass"""
)


def preload(rig):
    """Reading the weights as an engine does, from the disk and after a deploy has preloaded them."""
    lab, [node] = rig.lab, rig.reset(1)
    size = max(1, int(_MEGABYTES * rig.scale)) * MIB
    lab.hub.publish(MODEL, model_files(size, _SHARDS))
    recipe = lab.recipe(lab.image(), nodes=1, model=MODEL)
    deploy = ("deploy", recipe, "--cluster", lab.cluster(1), "--force", "--no-bench", "--json")
    deploy += ("--set", "quality.enabled=false", "--set", "boot.rehearse=false")
    rig.preheat(*deploy)
    run("sync")

    def on_node(program):
        return float(node.run(PYTHON, "-c", program))

    runs = {name: [] for name in ("cold", "preloaded", "stage")}
    for _ in range(_REPEATS):
        on_node(_EVICT)
        runs["cold"].append(on_node(_LOAD))
        on_node(_EVICT)
        runs["stage"].append(rig.preheat(*deploy).json["stages"]["preload"])
        runs["preloaded"].append(on_node(_LOAD))
    runs["stage_when_cached"] = [rig.preheat(*deploy).json["stages"]["preload"]]
    medians = {name: statistics.median(seconds) for name, seconds in runs.items()}
    return {
        "weight_bytes": size,
        "ratio": round(medians["preloaded"] / medians["cold"], 3),
        **{
            name: {"median_s": round(medians[name], 2), "runs_s": [round(each, 2) for each in seconds]}
            for name, seconds in runs.items()
        },
    }
