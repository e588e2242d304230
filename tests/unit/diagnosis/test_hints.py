"""Failures from public reports, and hints that know the plan. Every log is replayed."""

from pathlib import Path

import pytest

from preheat.diagnosis.cause import diagnose
from preheat.diagnosis.setup import RankSetup
from tests.unit.diagnosis.logs import GAVE_UP, NCCL_FAILED, OUT_OF_MEMORY, rank, traceback
from tests.unit.planning.files import facts

REPORTS = Path(__file__).with_name("reports")
DETECTED = {"facts": facts(ib_hca=("mlx5_0",), gid_index=3)}
PAIR = {"tensor_parallel_size": 2, "options": DETECTED}
RING = {"pipeline_parallel_size": 3, "options": DETECTED}
SGLANG = {"engine": "sglang"}
H100 = {"on": {"hardware": "h100"}}
BAD_GID = "NCCL WARN Call to ibv_modify_qp failed with 22"


def report(name):
    return (REPORTS / f"{name}.log").read_text()


@pytest.fixture
def judge(files):
    """On DGX Sparks, unless the keys say otherwise."""

    def judged(log, keys):
        plan = files.plan(**keys)
        return diagnose([rank(0, log, 1, setup=RankSetup.of(plan, plan.ranks[0]))], "")

    return judged


@pytest.mark.parametrize(
    ("name", "keys", "signature", "verdict", "said", "unsaid"),
    [
        ("cma-kernel", PAIR, "cma-kernel", "fatal", "kho=off", "memlock = -1"),
        ("error-803", {}, "compat-library", "fatal", "set LD_LIBRARY_PATH=", "pdate the driver"),
        ("harmless-error-first", {}, None, "unknown", "TypeError: 'function' object", "Triton"),
        ("kv-small-sglang", SGLANG, "kv-cache-too-small", "fatal", "static above 0.912, or", "utilization"),
        ("mamba-blocks", {}, "state-cache-too-small", "fatal", "--max-num-seqs to 969", "SGLang"),
        ("ninja-missing-header", {}, "header-missing", "fatal", "fatal error: curand_kernel.h", "memory"),
        ("page-cache", {}, "gpus-not-free", "transient_once", "/proc/sys/vm/drop_caches", "SGLang"),
        (
            "ptxas-sm121",
            {},
            "unsupported-gpu",
            "fatal",
            "TRITON_PTXAS_PATH=/usr/local/cuda/bin/ptxas",
            "driver",
        ),
        (
            "ring-qp-timeout",
            RING,
            "ports-unreachable",
            "fatal",
            "NCCL_IB_SUBNET_AWARE_ROUTING=1",
            "gid_index",
        ),
        ("sglang-oom-killed", SGLANG, "oom-killed", "fatal", "out of memory", "EOFError"),
        ("unknown-arch-vllm", {}, "unsupported-model", "fatal", "newer image", "args"),
        ("worker-oom-killed", {}, "worker-died", "unknown", "out of memory", "compile"),
    ],
)
def test_a_reported_failure_is_judged_rightly(judge, name, keys, signature, verdict, said, unsaid):
    found = judge(report(name), keys)
    assert (found.signature, found.verdict) == (signature, verdict)
    assert said in f"{found.message} {found.hint}"
    assert unsaid not in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("log", "advice", "wanted", "unwanted"),
    [
        (report("cma-kernel"), "memlock = -1", PAIR | {"docker": {"ulimits": {"memlock": 64}}}, PAIR),
        (report("page-cache"), "drop_caches", {"on": {"hardware": "gb200"}}, H100),
        (report("error-803"), "set LD_LIBRARY_PATH=", {}, {"env": {"LD_LIBRARY_PATH": "/lib"}}),
        (report("ptxas-sm121"), "Set TRITON_PTXAS_PATH", {}, {"env": {"TRITON_PTXAS_PATH": "/ptxas"}}),
        (report("ring-qp-timeout"), "ROUTING=1", RING, RING | {"env": {"NCCL_IB_SUBNET_AWARE_ROUTING": "1"}}),
        (report("ring-qp-timeout"), "ring", RING, PAIR),
        (BAD_GID, "Remove gid_index", PAIR | {"on": {"nccl": {"gid_index": 3}}}, PAIR),
        (BAD_GID, "Remove gid_index", PAIR | {"env": {"NCCL_IB_GID_INDEX": "5"}}, PAIR),
        (NCCL_FAILED, "NCCL_DEBUG=INFO", {}, {"env": {"NCCL_DEBUG": "INFO"}}),
        ("FAILED: [code=137] moe.o", "Lower MAX_JOBS in [env] (now 4)", {}, {"env": {"MAX_JOBS": "1"}}),
        ("pass the argument `trust_remote_code=True`", "add --trust", {}, {"args": ["--trust_remote_code"]}),
        ("an illegal memory access was encountered", "--enforce-eager", {}, {"args": ["--enforce-eager"]}),
        ("an illegal memory access was encountered", "--disable-cuda-graph", SGLANG, {}),
        ("Bus error", "Raise shm_size", {"shm_size": "1g"}, {}),
        ("LocalEntryNotFoundError", "HF_HUB_OFFLINE=0", {}, {"env": {"HF_HUB_OFFLINE": "0"}}),
        ("No HIP GPUs are available", "/dev/kfd", {"on": {"hardware": "mi300x"}}, H100),
        ("system not yet initialized", "fabricmanager", H100, {"on": {"hardware": "gb200"}}),
        (
            OUT_OF_MEMORY,
            "--mem-fraction-static (now 0.9)",
            SGLANG | {"args": ["--mem-fraction-static=0.9"]},
            {},
        ),
        (OUT_OF_MEMORY, "--gpu-memory-utilization", {}, SGLANG),
        (
            traceback(GAVE_UP),
            "READY_TIMEOUT_S in [env] (now 60)",
            {"env": {"VLLM_ENGINE_READY_TIMEOUT_S": "60"}},
            {},
        ),
        ("ValueError: max_loras is not supported", ": --max-loras.", {"args": ["--max-loras", "9"]}, {}),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_advice_is_given_only_where_the_plan_leaves_room_for_it(judge, log, advice, wanted, unwanted):
    assert advice in judge(log, wanted).hint
    assert advice not in judge(log, unwanted).hint


def test_a_hint_shows_no_value_but_a_number(judge):
    assert "private" not in judge(OUT_OF_MEMORY, {"args": ["--max-num-seqs", "private"]}).hint


@pytest.mark.parametrize(
    ("log", "command"),
    [
        ("TypeError: nobody knows this one", "`preheat logs svc --previous`"),
        ("No CUDA GPUs are available", "`docker run --gpus all {image} nvidia-smi`"),
        ("PermissionError: Permission denied: 'hub/.locks/x'", " /home/ops/.cache/huggingface"),
    ],
)
def test_a_command_in_a_hint_has_the_ranks_own_names(judge, files, log, command):
    image = files.plan().ranks[0].image
    assert command.format(image=image) in judge(log, {"options": {"facts": facts()}}).hint


@pytest.mark.parametrize("record", ["svc#2", "svc#tune.2"])
def test_a_hint_names_the_service_and_not_its_replica_or_trial(files, record):
    plan = files.plan().model_copy(update={"service": record})
    assert RankSetup.of(plan, plan.ranks[0]).names["logs"] == "preheat logs svc --previous"
