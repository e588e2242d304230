"""GGUF files against the GPUs' memory."""

import pytest

from tests.unit.preflight.test_preflight import preflight, said

SPLIT = [f"m-Q4_K_M-0000{number}-of-00002.gguf" for number in (1, 2)]
LLAMA = {"engine": "llama.cpp"}


@pytest.fixture
def fleet(machine):
    machine.nvidia("NVIDIA H100 80GB HBM3", total=81559)
    return lambda **keys: machine.fleet(hardware="h100", **keys)


@pytest.mark.parametrize(
    ("args", "offloading"),
    [
        (["-ngl", "99"], None),
        (["-ngl", "all"], None),
        (["-fit", "off"], None),
        ([], "--fit"),
        (["-ngl", "30"], "--n-gpu-layers"),
        (["-ngl", "999", "-cmoe"], "--cpu-moe"),
        (["-ngl", "999", "-ot", "exps=CPU"], "--override-tensor"),
    ],
)
def test_weights_that_do_not_fit_are_refused_unless_some_may_stay_off_the_gpu(
    machine, fleet, args, offloading
):
    files = {f"Q4_K_M/{name}": 50 * 10**9 for name in SPLIT}
    checks = preflight(machine, fleet(), LLAMA | {"args": args}, files)
    assert ("the weights (100.0 GB) do not fit in 1 x 85.5 GB" in said(checks)) == (offloading is None)
    assert (f"so {offloading} must keep some" in said(checks, warnings=True)) == bool(offloading)


def test_the_weights_must_fit_in_the_services_part_of_a_gpu(machine, fleet):
    recipe = LLAMA | {"args": ["-ngl", "99"], "gpu_memory_gb": 8}
    text = said(preflight(machine, fleet(share_nodes=True), recipe, {"m.gguf": 10 * 10**9}))
    assert "do not fit in 1 x 8.6 GB of GPU memory | Raise gpu_memory_gb" in text


def test_a_path_is_measured_with_its_split_files_and_needs_them_all(machine, fleet):
    for name in (*SPLIT, "m-F16.gguf"):
        with (machine.folder / name).open("wb") as sparse:
            sparse.truncate(50 * 10**9)
    recipe = LLAMA | {"model": str(machine.folder / SPLIT[0]), "args": ["-ngl", "99"]}
    assert "the weights (100.0 GB) do not fit" in said(preflight(machine, fleet(), recipe))
    (machine.folder / SPLIT[1]).unlink()
    assert f"{SPLIT[1]} does not exist" in said(preflight(machine, fleet(), recipe))
