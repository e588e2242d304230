"""What the stage `preload` takes off a boot, and what it costs while the old release serves."""

import statistics

from benchmarks.deploy.rig import MIB, MODEL
from tests.lab.harness.system import PYTHON, run
from tests.standin.hub import model_files

_MEGABYTES, _SHARDS = 1024, 4
_REPEATS = 3
_SHARD_PATHS = """
import glob, mmap, os, resource, time
shards = sorted(glob.glob(".cache/huggingface/hub/*/snapshots/*/*.safetensors"))
assert shards
"""
_EVICT = """
for path in shards:
    os.posix_fadvise(os.open(path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
"""
# The stand-in reads no weights. This does as safetensors does: it maps a shard, and copies out each tensor.
_LOAD = """
tensor, began = bytearray(16 << 20), time.monotonic()
for path in shards:
    mapped = memoryview(mmap.mmap(os.open(path, os.O_RDONLY), 0, prot=mmap.PROT_READ))
    for start in range(0, len(mapped), len(tensor)):
        part = mapped[start : start + len(tensor)]
        memoryview(tensor)[: len(part)] = part
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512)
"""


def _summary(seconds):
    return {"median_s": round(statistics.median(seconds), 3), "runs_s": [round(each, 3) for each in seconds]}


def preload(rig):
    """Reading the weights as an engine does, after a deploy that preloads them and one that does not."""
    lab, [node] = rig.lab, rig.reset(1)
    size = max(1, int(_MEGABYTES * rig.scale)) * MIB
    lab.hub.publish(MODEL, model_files(size, _SHARDS))
    recipe, cluster = lab.recipe(lab.image(), nodes=1, model=MODEL), lab.cluster(1)

    def deploy(preloading):
        keys = (f"rollout.preload={str(preloading).lower()}", "quality.enabled=false", "boot.rehearse=false")
        flags = ("--force", "--no-bench", "--json", *(f"--set={key}" for key in keys))
        return rig.preheat("deploy", recipe, "--cluster", cluster, *flags).json["stages"].get("preload")

    def change(preloading):
        node.run(PYTHON, "-c", _SHARD_PATHS + _EVICT)
        stage_s = deploy(preloading)
        load_s, from_disk = map(float, node.run(PYTHON, "-c", _SHARD_PATHS + _LOAD).split())
        return stage_s, load_s, from_disk / size

    deploy(False)
    run("sync")
    cold, preloaded = zip(*((change(False), change(True)) for _ in range(_REPEATS)), strict=True)
    found = {
        name: _summary([load_s for _, load_s, _ in runs])
        | {"share_from_disk": round(statistics.median(share for *_, share in runs), 3)}
        for name, runs in {"cold": cold, "preloaded": preloaded}.items()
    }
    return found | {
        "weight_bytes": size,
        "ratio": round(found["preloaded"]["median_s"] / max(found["cold"]["median_s"], 0.001), 3),
        "stage": _summary([stage_s for stage_s, *_ in preloaded]),
        "stage_when_cached_s": deploy(True),
    }
