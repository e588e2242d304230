"""llama.cpp's failures. All but the GPU's lines are as build 9222 wrote them."""

import pytest

from preheat.diagnosis.cause import diagnose
from preheat.diagnosis.setup import RankSetup
from tests.unit.diagnosis.logs import rank

ERROR = "0.00.048.278 E "
LOADING = ERROR + "llama_model_load: error loading model: "
GAVE_UP = f"{ERROR}srv          main: exiting due to model loading error\n"


@pytest.mark.parametrize(
    ("line", "signature", "advice"),
    [
        ("error: invalid argument: --ctx-sise", "unknown-flag", "remove it in args"),
        ('error while handling argument "-c": stoi', "bad-flag", "llama-server --help"),
        (LOADING + "unknown model architecture: 'next'", "gguf-architecture", "newer image"),
        (
            LOADING + "tensor 'blk.4.ffn_up.weight' data is not within the file bounds, "
            "model is corrupted or incomplete",
            "gguf-damaged",
            "Download it again",
        ),
        (
            ERROR + "gguf_init_from_file_ptr: invalid magic characters: 'hell', expected 'GGUF'",
            "gguf-damaged",
            "Download it again",
        ),
        (
            ERROR + "gguf_init_from_file: failed to open GGUF file 'm-00002-of-00003.gguf' (No such file)",
            "gguf-missing",
            "split files",
        ),
        (
            ERROR + "ggml_aligned_malloc: insufficient memory (attempted to allocate 87890.62 MB)",
            "llama-node-memory",
            "--ctx-size (now 4000000)",
        ),
        (
            ERROR + "allocating 9216.00 MiB on device 0: cudaMalloc failed: out of memory",
            "llama-gpu-memory",
            "--n-cpu-moe",
        ),
    ],
)
def test_a_failure_is_named_with_llama_cpps_own_remedy(files, line, signature, advice):
    plan = files.plan(engine="llama.cpp", args=["-c", "4000000"])
    found = diagnose([rank(0, f"{line}\n{GAVE_UP}", 1, setup=RankSetup.of(plan, plan.ranks[0]))], "")
    assert (found.signature, found.verdict) == (signature, "fatal")
    assert advice in found.hint
