"""These tests replay log lines. None of the GPU or RDMA faults is brought about for real."""

import pytest

from preheat.diagnosis.cause import RankEvidence, boot_warnings, diagnose, fatal_line
from preheat.diagnosis.signatures import signatures

PEER_GONE = "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [192.0.2.12]:4012"
GAVE_UP = "RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}"
NCCL_FAILED = "RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO for details)"
WRONG_ABI = "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 8 (supports 1 to 1)"
NO_BLOCK = "INFO [shm_broadcast.py:501] No available shared memory broadcast block found in 60 seconds."
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
HEALTHY = """\
INFO 03-02 10:00:01 [utils.py:253] non-default args: {'chat_template': 'CUDA out of memory'}
[2026-03-02 10:00:01] server_args=ServerArgs(api_key='hunter2', watchdog_timeout=300)
WARNING 03-02 10:00:02 Failed to import from vllm._C: ModuleNotFoundError: No module named 'x'
WARNING 03-02 10:00:40 [autotuner.py:88] Skipping tactic 3, due to failure: CUDA out of memory
/opt/nvidia/entrypoint.d/10-banner.sh: line 3: lspci: command not found
\x1b[36m(Worker pid=71)\x1b[0m \rLoading safetensors checkpoint shards:  50% Completed\rLoading shards: 100%
INFO 03-02 10:01:00 [default_loader.py:308] Loading weights took 20.12 seconds
"""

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


def rank(number, log, exit_code=None, finished_at=None, **more):
    return RankEvidence(f"n{number}", str(number), log, exit_code, finished_at, **more)


@pytest.mark.parametrize(("signature", "verdict", "advice", "log"), SIGNS, ids=[row[0] for row in SIGNS])
def test_a_replayed_sign_is_named_with_its_node_verdict_and_fix(signature, verdict, advice, log):
    found = diagnose([rank(0, ""), rank(1, f"Starting\n{log}\n", 1)], "rank 1 exited")
    assert (found.node, found.signature, found.verdict) == ("n1", signature, verdict)
    assert advice in found.hint
    assert log.splitlines()[0] in found.lines


def test_every_signature_that_can_be_blamed_has_a_case_a_message_and_a_hint():
    blamed = [each for each in signatures() if each.kind not in ("wrapper", "notice")]
    assert {each.id for each in blamed} == {row[0] for row in SIGNS}
    assert all(each.message and each.hint for each in blamed)


@pytest.mark.parametrize("echo", [PEER_GONE, GAVE_UP, NCCL_FAILED, f"{PEER_GONE}\nValueError: a consequence"])
@pytest.mark.parametrize("own", [OUT_OF_MEMORY, "KeyError: 'layers.0.gate'", ""])
def test_an_echo_is_not_blamed_even_when_its_clock_says_it_came_first(echo, own):
    found = diagnose([rank(0, echo, 1, 100.0), rank(1, HEALTHY + own, 1, 160.0)], "rank 0 exited with code 1")
    assert found.node == "n1"
    assert found.message.startswith("rank 1 exited with code 1")


def test_of_two_ranks_with_errors_of_their_own_the_earlier_is_blamed():
    found = diagnose([rank(0, "ValueError: later", 1, 9.0), rank(1, "ValueError: earlier", 1, 5.0)], "")
    assert found.message == "rank 1 exited with code 1: ValueError: earlier"


def test_an_unknown_error_is_quoted_and_the_wrappers_around_it_are_not():
    log = (
        "ERROR [core.py:9] EngineCore failed to start.\nKeyError: 'handled'\n\n"
        "During handling of the above exception, another exception occurred:\n"
        f"ERROR [core.py:9] ValueError: the real cause\n"
        f"Exception: WorkerProc initialization failed\n{GAVE_UP}"
    )
    found = diagnose([rank(0, HEALTHY + log, 1)], "")
    assert (found.message, found.verdict) == (
        "rank 0 exited with code 1: ValueError: the real cause",
        "unknown",
    )


def test_a_rank_that_gave_up_but_lives_on_is_blamed_before_the_peer_that_exited():
    worker = rank(1, "ERROR WorkerProc failed to start.\nERROR AssertionError")
    assert diagnose([rank(0, GAVE_UP, 1, 1.0), worker], "a rank failed").node == "n1"


def test_a_hang_with_healthy_logs_reports_the_symptom_and_blames_no_line():
    found = diagnose([rank(0, HEALTHY), rank(1, HEALTHY)], "no progress for 10 min")
    assert (found.node, found.message, found.signature) == ("n0", "no progress for 10 min", None)


def test_a_hang_names_the_rank_that_waits_for_a_lock():
    found = diagnose([rank(0, NO_BLOCK), rank(1, "waiting for baton release")], "no progress")
    assert (found.node, found.verdict) == ("n1", "transient")
    assert found.message.startswith("no progress; on rank 1: ")


def test_what_a_rank_outlived_is_not_blamed_for_a_later_crash():
    log = f"{OUT_OF_MEMORY}\nINFO: Application startup complete.\nERROR IndexError: list index out of range"
    found = diagnose([rank(0, log, 0)], "the first request got 500")
    assert found.message == (
        "the first request got 500; rank 0 exited with code 0: IndexError: list index out of range"
    )


def test_a_harmless_warning_does_not_explain_another_error():
    assert diagnose([rank(0, f"{WRONG_ABI}\nValueError: no", 1)], "").signature is None


@pytest.mark.parametrize("code", [137, -9])
def test_a_killed_rank_is_reported_with_its_signal(code):
    found = diagnose([rank(0, PEER_GONE, 1, 1.0), rank(1, HEALTHY + NO_BLOCK, code, 2.0)], "")
    assert found.message == f"rank 1 exited with code {code} (SIGKILL)"
    assert "dmesg" in found.hint


def test_an_oom_kill_is_fatal_though_the_log_says_nothing():
    found = diagnose([rank(0, HEALTHY, 137, oom_killed=True)], "")
    assert (found.signature, found.verdict) == ("oom-killed", "fatal")


def test_the_lines_shown_have_no_colours_bars_or_settings():
    shown = "\n".join(diagnose([rank(0, HEALTHY, 1)], "").lines)
    assert "Loading shards: 100%" in shown
    assert not any(text in shown for text in ("\x1b", "\r", "50%", "hunter2"))


def test_only_a_line_that_ends_all_hope_is_fatal():
    assert fatal_line("(EngineCore pid=9) ERROR 03-02 [core.py:866] EngineCore failed to start.")
    assert fatal_line("[2026-03-02 10:00:00 TP0] Scheduler hit an exception: Traceback")
    assert not any(map(fatal_line, [*HEALTHY.splitlines(), WRONG_ABI, NO_BLOCK, PEER_GONE]))


def test_falling_back_to_tcp_warns_once_and_only_on_an_rdma_cluster():
    lines = [
        "NCCL INFO Failed to open libibverbs.so[.1]",
        "NCCL INFO NET/Socket : Using [0]eth0",
    ]
    (warning,) = boot_warnings(lines, rdma=True)
    assert "fell back to TCP" in warning
    assert boot_warnings(lines, rdma=False) == boot_warnings(HEALTHY.splitlines(), rdma=True) == []


def test_a_slow_boot_is_not_made_fatal_by_an_error_that_it_went_on_from():
    compiling = "".join(f"compiled kernel {number}\n" for number in range(100))
    assert diagnose([rank(0, f"ninja: build stopped\n{compiling}")], "not up in time").verdict == "unknown"
    assert diagnose([rank(0, f"{compiling}ninja: build stopped")], "not up in time").verdict == "fatal"
