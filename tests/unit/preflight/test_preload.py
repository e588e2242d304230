"""When a node preloads, which files, and that their pages arrive. The page cache is real."""

import os
import subprocess
from pathlib import Path

import pytest

from preheat.agent.calls import Call
from preheat.agent.store import preload as agent
from preheat.errors import Interrupted
from preheat.planning.models import snapshot_path
from preheat.planning.plan import Weights
from preheat.ranks.loaded_files import loaded_files
from preheat.ranks.preload import Host, Load, preload, why_not
from preheat.spec.hardware import HARDWARE
from preheat.state.records import Release
from tests.supply.test_weights import is_cached, visible_page_cache  # noqa: F401
from tests.unit.preflight.test_preflight import preflight

GB = 10**9
X86, ARM = "x86_64", "aarch64"
SHARD, OTHER_SHARD = "model-1.safetensors", "model-2.safetensors"

# A host of 1,000 GB keeps 100 for itself, and 8 GPUs' workers take 34.4.
HOSTS = {
    "a GPU with its own memory": ("h200", X86, 900, Load(700 * GB, 8), None),
    "an Instinct": ("mi300x", X86, 900, Load(700 * GB, 8), None),
    "any NVIDIA card in a PC": ("nvidia", X86, 900, Load(GB, 1), None),
    "unified memory": ("dgx-spark", ARM, 900, Load(GB, 1), "shares the host's memory"),
    "Grace Blackwell": ("gb200", ARM, 900, Load(GB, 4), "GPUs' memory"),
    "Grace Hopper": ("gh200", ARM, 900, Load(GB, 1), "GPUs' memory"),
    "an unknown NVIDIA GPU on Arm": ("nvidia", ARM, 900, Load(GB, 1), "GPUs' memory"),
    "an unknown AMD GPU": ("amd", X86, 900, Load(GB, 1), "APU"),
    "they just fit": ("h200", X86, 835, Load(700 * GB, 8), None),
    "the workers would lack room": ("h200", X86, 834, Load(700 * GB, 8), "room for 699.6 GB"),
    "fewer workers": ("h200", X86, 834, Load(700 * GB, 4), None),
    "neighbours have the memory": ("h200", X86, 90, Load(GB, 1), "room for 0 B"),
    "offloaded weights count twice": ("h200", X86, 900, Load(400 * GB, 8, offloads=True), "room for"),
    "and may fit": ("h200", X86, 900, Load(380 * GB, 8, offloads=True), None),
    "a CPU engine has its own copy": ("cpu", X86, 900, Load(401 * GB, 1), "room for"),
    "and may fit too": ("cpu", ARM, 900, Load(400 * GB, 1), None),
    "macOS": ("cpu", "arm64", None, Load(GB, 1), "does not say"),
    "dummy weights": ("h200", X86, 900, Load(0, 8), "no file"),
}


@pytest.mark.parametrize(("hardware", "architecture", "spare", "load", "reason"), HOSTS.values(), ids=HOSTS)
def test_whether_a_host_preloads(hardware, architecture, spare, load, reason):
    found = why_not(Host(HARDWARE[hardware], architecture, 1000 * GB, spare and spare * GB), load)
    assert reason in found if reason else found is None


def memory(machine, available=60, mapped=0):
    sizes = {"MemTotal": 64, "MemAvailable": available, "Mapped": mapped}
    machine.write("proc/meminfo", "\n".join(f"{name}: {size << 20} kB" for name, size in sizes.items()))


def test_mapped_files_and_a_cgroups_limit_leave_less_to_spare(machine):
    def spare():
        return machine.fleet().node("n1").remote(agent.room)(str(machine.root))["spare_bytes"]

    assert spare() is None
    memory(machine, available=60, mapped=20)
    machine.write("proc/self/cgroup", "0::/user.slice/session")
    machine.write("sys/fs/cgroup/user.slice/session/memory.max", "max")
    assert spare() == 40 << 30
    machine.write("sys/fs/cgroup/user.slice/memory.high", str(8 << 30))
    machine.write("sys/fs/cgroup/user.slice/memory.stat", f"anon {1 << 30}\nfile {5 << 30}")
    assert spare() == 7 << 30


def cold_file(path, size=1 << 20):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(os.urandom(size))
        file.flush()
        os.fsync(file)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def is_resident(path):
    cached = subprocess.check_output(["fincore", "--noheadings", "--bytes", "--output", "RES", path])
    return int(cached) >= os.path.getsize(path)


def release_of(machine, recipe, files=None, hardware="cpu"):
    checks = preflight(machine, machine.fleet(hardware=hardware), recipe, files)
    return checks.fleet.node("n1"), Release.of(checks.plan, checks.pins, checks.loaded)


FOLDER = (SHARD, OTHER_SHARD, "pytorch_model.bin", "consolidated.safetensors", "fp16/model.safetensors")
PARTS = ("q4-00001-of-00002.gguf", "q4-00002-of-00002.gguf")
DRAFT = '{"model": "/elsewhere/draft", "num_speculative_tokens": 3}'
PATHS = {
    "a folder": ("vllm", "big", ["--load-format", "safetensors"], {f"big/{SHARD}", f"big/{OTHER_SHARD}"}),
    "Mistral's copy": ("vllm", "big", ["--load-format", "mistral"], {"big/consolidated.safetensors"}),
    "pickles": ("vllm", "big", ["--load-format", "pt"], {"big/pytorch_model.bin"}),
    "dummy weights": ("vllm", "big", ["--load-format", "dummy"], set()),
    "a draft under a mount, an adapter, and no tokenizer": (
        "vllm",
        "q8.gguf",
        ["--speculative-config", DRAFT, "--lora-modules", "a=HERE/lora", "--tokenizer", "HERE/big"],
        {"q8.gguf", f"draft/{SHARD}", "lora/adapter_model.bin"},
    ),
    "a GGUF in parts": ("llama.cpp", PARTS[0], [], set(PARTS)),
    "and its draft": ("llama.cpp", "q8.gguf", ["-md", f"HERE/{PARTS[0]}"], {"q8.gguf", *PARTS}),
}


@pytest.mark.parametrize(("engine", "model", "args", "loaded"), PATHS.values(), ids=PATHS)
def test_the_files_of_a_model_that_is_a_path(machine, engine, model, args, loaded):
    here = machine.folder / "models"
    others = (*PARTS, "q8.gguf", f"draft/{SHARD}", "lora/adapter_model.bin", "big/README.md")
    for name in (*(f"big/{name}" for name in FOLDER), *others):
        machine.write(here / name, "abc")
    mount = {"host": str(here), "container": "/elsewhere"}
    recipe = {"engine": engine, "model": str(here / model), "extra_mounts": [mount]}
    node, release = release_of(machine, recipe | {"args": [arg.replace("HERE", str(here)) for arg in args]})
    assert loaded_files(node, release) == {str(here / name): 4 for name in loaded}


def test_a_hub_model_is_read_where_the_engine_opens_it(machine):
    files = {SHARD: 5, "training_args.bin": 6, "config.json": 7}
    node, release = release_of(machine, {}, files)
    snapshot = snapshot_path(release.plan.layouts[0].hf_home, Weights(repo="org/m", revision="c" * 40))
    assert loaded_files(node, release) == {f"{snapshot}/{SHARD}": 5}
    node, release = release_of(machine, {"model_mount": "/models/target"}, files)
    assert loaded_files(node, release) == {f"{release.plan.layouts[0].model_files}/{SHARD}": 5}


@pytest.mark.usefixtures("visible_page_cache")
class TestWithThePageCache:
    @pytest.fixture
    def machine(self, machine, monkeypatch):
        monkeypatch.setenv("PATH", os.pathsep.join([str(machine.bin), os.defpath]))
        return machine

    @pytest.mark.parametrize(
        ("hardware", "available", "args", "said"),
        [
            ("rtx-4090", 11, [], "preloaded 1.0 MB"),
            ("rtx-4090", 10, [], "not preloaded, as the weights are 1.0 MB, and memory has room for 0 B"),
            ("h100", 60, ["--tensor-parallel-size", "8"], "preloaded 1.0 MB"),
            ("h100", 30, ["--tensor-parallel-size", "8"], "not preloaded, as the weights are"),
            ("dgx-spark", 60, [], "not preloaded, as the GPU shares the host's memory"),
        ],
    )
    def test_a_node_reads_the_weights_or_says_why_not(self, machine, hardware, available, args, said):
        memory(machine, available)
        weights, unread = (cold_file(machine.folder / "m" / name) for name in (SHARD, "pytorch_model.bin"))
        node, release = release_of(machine, {"model": str(weights.parent), "args": args}, hardware=hardware)
        told = []
        preload(node, release, told.append, str(machine.root))
        assert told[-1].text.startswith(said) and not told[-1].warning
        assert (is_resident(weights), is_cached(unread)) == (said.startswith("preloaded"), False)

    def test_a_file_that_cannot_be_read_is_a_warning_and_the_rest_are_read(self, machine):
        memory(machine)
        node, release = release_of(machine, {}, {SHARD: 1 << 20, OTHER_SHARD: 1 << 20})
        gone, there = map(Path, loaded_files(node, release))
        cold_file(there)
        told = []
        preload(node, release, told.append, str(machine.root))
        assert told[-1].warning and f"on n1: {gone}: No such file" in told[-1].text
        assert is_resident(there)

    def test_every_range_of_a_file_arrives(self, tmp_path, monkeypatch):
        for name, value in {"_RANGE": 3 << 20, "_STEP": 1 << 19}.items():
            monkeypatch.setattr(agent, name, value)
        path = cold_file(tmp_path / SHARD, size := (32 << 20) + 1)
        assert agent.read(Call(print), {str(path): size + 5}) == []
        assert is_resident(path)

    def test_a_call_tells_its_progress_and_once_cancelled_reads_no_more(self, tmp_path, monkeypatch):
        monkeypatch.setattr(agent, "_STREAMS", 1)
        monkeypatch.setattr(agent, "_TELL_EVERY_S", 0.01)
        later, counts = cold_file(tmp_path / SHARD), []
        call = Call(lambda count: (counts.append(count), call.cancelled.set()))
        assert agent.read(call, {"/dev/zero": 1 << 40, str(later): 1 << 20}) == []
        assert len(counts) == 1 and 0 < counts[0] < 1 << 40
        assert not is_cached(later)


def test_an_interruption_is_not_taken_for_a_failure(machine):
    node, release = release_of(machine, {}, {SHARD: 1})
    node.stopping.set()
    with pytest.raises(Interrupted):
        preload(node, release, print)
