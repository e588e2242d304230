"""The tables of known faults, row by row."""

import re
from pathlib import Path

import pytest

from preheat.diagnosis.cause import diagnose, fatal_line
from preheat.diagnosis.setup import UNNAMED, RankSetup
from preheat.diagnosis.signatures import kernel_signatures, signatures
from tests.unit.diagnosis.logs import (
    GAVE_UP,
    NCCL_FAILED,
    NO_BLOCK,
    OUT_OF_MEMORY,
    PEER_GONE,
    WRONG_ABI,
    rank,
    sglang_logs,
    traceback,
    vllm_fails,
    vllm_logs,
)

ENGINE_ERRORS = [
    line.split(" | ", 2)
    for line in Path(__file__).with_name("engine_errors.txt").read_text().splitlines()[1:]
]
SIGNS = [
    ("gloo-loopback", "fatal", "socket_ifname", "RuntimeError: Gloo connectFullMesh failed with no error"),
    (
        "no-such-interface",
        "fatal",
        "doctor",
        "RuntimeError: ifa != nullptr. Unable to find address for: eth9",
    ),
    ("wrong-gid", "fatal", "gid_index", f"NCCL WARN Call to ibv_modify_qp failed with 22\n{NCCL_FAILED}"),
    ("nccl-system", "fatal", "gid_index", NCCL_FAILED),
    ("rdma-provider", "fatal", "rdma-core", WRONG_ABI),
    ("rdma-provider", "fatal", "rdma-core", f"{WRONG_ABI}\n{NCCL_FAILED}"),
    ("locked-memory", "fatal", "memlock", f"NCCL WARN Call to ibv_reg_mr_iova2 failed\n{NCCL_FAILED}"),
    ("peer-missing", "transient", "logs", "DistStoreError: Timed out after 601 seconds. 1/2 clients joined."),
    ("peer-gone", "transient", "logs", PEER_GONE),
    ("port-taken", "transient", "port", "OSError: [Errno 98] Address already in use"),
    ("port-taken", "transient", "port", "torch.distributed.DistNetworkError: code: -98, name: EADDRINUSE"),
    (
        "compile-failed",
        "fatal",
        "MAX_JOBS",
        "RuntimeError: Ninja build failed.\nninja: build stopped: failed.",
    ),
    ("compiler-out-of-memory", "fatal", "MAX_JOBS", "FAILED: [code=137] moe.cuda.o\nninja: build stopped"),
    ("unified-memory", "fatal", "MAX_JOBS", "NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY]"),
    ("gpus-taken", "fatal", "--takeover", "RuntimeError: The memory capacity is unbalanced."),
    ("engine-timeout", "transient_once", "VLLM_ENGINE_READY_TIMEOUT_S", GAVE_UP),
    ("late-compile", "transient", "[warmup]", "TimeoutError: RPC call to sample_tokens timed out."),
    ("build-lock", "transient", "locks", "[aiter] waiting for baton release at /cache/jit/lock_module_moe"),
    ("engine-waits", "unknown", "NCCL_DEBUG", NO_BLOCK),
    (
        "stale-cache",
        "retry_empty_cache",
        "cache",
        "AssertionError: Expected tensors only, but got: <class 'int'>",
    ),
    ("cache-owner", "fatal", "chown", "PermissionError: [Errno 13] Permission denied: '/hf/hub/.locks/m'"),
    ("vocabulary-offline", "fatal", "TIKTOKEN_ENCODINGS_BASE", "error downloading or loading vocab file"),
    (
        "swallowed-shell",
        "fatal",
        "entrypoint",
        "vllm serve: error: argument --compilation-config/-cc: 1 error",
    ),
    (
        "doubled-braces",
        "fatal",
        "JSON",
        "error: argument -sc: Value {{}} cannot be converted to <function loads",
    ),
    ("semaphores-removed", "fatal", "shm_size", "_multiprocessing.SemLock._rebuild(*state)\nOSError: gone"),
    (
        "mod-failed",
        "fatal",
        "mods.commands",
        "sh: git: not found\npreheat: mod failed: git am (exit code 127)",
    ),
    ("wrong-architecture", "fatal", "architecture", "exec /usr/local/bin/vllm: exec format error"),
    ("command-not-found", "fatal", "entrypoint", "/bin/sh: 1: exec: vllm: not found"),
    ("command-not-found", "fatal", "entrypoint", "/usr/bin/python3: No module named sglang_router"),
    ("unknown-flag", "fatal", "args", "vllm: error: unrecognized arguments: --max-num-seq 4"),
    ("bad-flag", "fatal", "args", "vllm serve: error: argument --dtype: invalid choice: 'fp9'"),
    ("oom-killed", "fatal", "MAX_JOBS", "RuntimeError: DefaultCPUAllocator: can't allocate memory"),
    ("disk-full", "fatal", "prune", "OSError: [Errno 28] No space left on device"),
    ("shared-memory", "fatal", "shm_size", "NCCL WARN Error while creating shared memory segment /dev/shm/x"),
    ("gpu-out-of-memory", "fatal", "--gpu-memory-utilization", f"{OUT_OF_MEMORY}\n{GAVE_UP}"),
    (
        "gpus-not-free",
        "transient_once",
        "let go",
        "ValueError: Free memory on device (9/80 GiB) is less than desired",
    ),
    (
        "kv-cache-too-small",
        "fatal",
        "--max-model-len",
        "ValueError: No available memory for the cache blocks.",
    ),
    ("unsupported-gpu", "fatal", "image", "CUDA error: no kernel image is available for execution"),
    ("no-gpu", "fatal", "--gpus", "RuntimeError: No CUDA GPUs are available"),
    ("fabric-manager", "fatal", "fabricmanager", "RuntimeError: Error 802: system not yet initialized"),
    ("gpu-fault", "fatal", "dmesg", "RuntimeError: CUDA error: uncorrectable ECC error encountered"),
    ("gpu-crash", "transient_once", "image", "RuntimeError: an illegal memory access was encountered"),
    (
        "unsupported-model",
        "fatal",
        "newer",
        "Value error, Model architectures ['New'] are not supported for now",
    ),
    ("remote-code", "fatal", "--trust-remote-code", "Please pass the argument `trust_remote_code=True`"),
    (
        "uneven-split",
        "fatal",
        "heads",
        "ValueError: heads (9) must be divisible by tensor parallel size (2).",
    ),
    ("weights-unreadable", "fatal", "--verify", "SafetensorError: Error while deserializing header"),
    ("not-prefetched", "fatal", "HF_HUB_OFFLINE", "huggingface_hub.errors.LocalEntryNotFoundError: no file"),
]


@pytest.mark.parametrize(("signature", "verdict", "advice", "log"), SIGNS, ids=[row[0] for row in SIGNS])
def test_a_replayed_sign_is_named_with_its_node_verdict_and_fix(signature, verdict, advice, log):
    found = diagnose([rank(0, ""), rank(1, f"Starting\n{log}\n", 1)], "rank 1 exited")
    assert (found.node, found.signature, found.verdict) == ("n1", signature, verdict)
    assert advice in found.hint
    assert log.splitlines()[0] in found.lines


@pytest.mark.parametrize(
    ("signature", "advice", "error"), ENGINE_ERRORS, ids=[row[0] for row in ENGINE_ERRORS]
)
@pytest.mark.parametrize("fails", [traceback, vllm_fails])
def test_an_engines_error_gets_its_fix(signature, advice, error, fails):
    found = diagnose([rank(0, fails(error), 1)], "")
    assert found.signature == signature
    assert advice in found.hint


@pytest.mark.parametrize(
    ("origin", "error", "signature"),
    [
        ("vllm/config/parallel.py in check", "ValueError: numa_bind_cpus must not be empty.", "bad-flag"),
        ("sglang/srt/arg_groups/hook.py in check", "AssertionError: UNO needs a draft", "bad-flag"),
        ("vllm/layers/fused_moe/oracle/fp8.py in pick", "ValueError: CUTLASS is disabled", "moe-backend"),
        ("vllm/models/new.py in load_weights", "KeyError: 'layers.0.w2_scale'", "weights-mismatched"),
        ("triton/runtime/cache.py in get_group", "FileNotFoundError: [Errno 2] k.json", "stale-cache"),
        ("vllm/config/model.py in check", "IndexError: list index out of range", None),
    ],
)
def test_an_error_with_no_row_of_its_own_is_known_by_where_it_was_raised(origin, error, signature):
    found = diagnose([rank(0, traceback(error, f"/lib/{origin}"), 1)], "")
    assert (found.signature, found.message.endswith(error)) == (signature, True)


def test_every_signature_that_can_be_blamed_has_a_case_a_message_and_a_hint():
    blamed = [each for each in signatures() if each.kind not in ("wrapper", "notice")]
    assert {each.id for each in blamed if not each.when} == {row[0] for row in [*SIGNS, *ENGINE_ERRORS]}
    assert all(each.message and (each.hint or each.advice) for each in blamed)


def test_conditions_and_hints_name_only_what_exists(files):
    plan = files.plan()
    traits = {
        *RankSetup.traits_of(plan, plan.ranks[0]),
        "sglang",
        "llama.cpp",
        "process",
        "loading",
        "kernel-log",
        "settings",
        "no_proxy",
        *UNNAMED,
    }
    for each in (*signatures(), *kernel_signatures()):
        words = re.split("[ |!]+", " ".join([each.when, *each.advice]))
        words += re.findall("{(.*?)}", " ".join([each.hint or "", *each.advice.values()]))
        assert {word for word in words if word[:1].islower()} <= {*traits, *each.pattern.groupindex}, each.id


@pytest.mark.parametrize(
    "line",
    [
        sglang_logs("New has no SGLang implementation, falling back to Transformers implementation."),
        sglang_logs("No model architectures are specified"),
        sglang_logs("Scheduler watchdog timeout (self.watchdog_timeout=60, self.soft=True)"),
        vllm_logs(
            "This can cause fd limit errors like `OSError: [Errno 24] Too many open files`.", "WARNING"
        ),
        vllm_logs(
            "Free memory on device (79/80 GiB) on startup. Desired GPU memory utilization is 0.9", "INFO"
        ),
        vllm_logs("Port 29501 is already in use, trying port 29502", "INFO"),
    ],
)
def test_a_line_of_a_healthy_boot_neither_stops_it_nor_forbids_a_retry(line):
    assert not fatal_line(line)
    assert diagnose([rank(0, line)], "not up in time").signature is None
