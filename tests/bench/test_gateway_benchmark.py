"""That `make bench ARGS=gateway` still runs. Its figures are not judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_it_needs_no_lab_and_goes_on_without_smg(tmp_path):
    argv = [sys.executable, "-m", "benchmarks.deploy", "gateway", "--scale", "0.01", "--out", tmp_path]
    env = {"PREHEAT_LAB_CACHE": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}

    done = subprocess.run(argv, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "could not be installed, so it is left out" in done.stdout
    assert "gateway: added to the median TTFT" in done.stdout
    assert "against smg's" not in done.stdout
    waves = json.loads((tmp_path / "results.json").read_text())["gateway"]["waves"]
    assert (waves["gateway"]["open_at_once"], waves["gateway"]["failed"]) == (waves["streams"], 0)
