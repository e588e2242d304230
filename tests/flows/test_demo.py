import importlib.util
import json
import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(
    not importlib.util.find_spec("mlx_lm"), reason="needs the mlx extra: run `make demo` once"
)
def test_three_real_mlx_ranks_answer_and_are_stopped_again(tmp_path, prefect_server):
    def preheat(*words):
        argv, env = (
            [sys.executable, "-m", "preheat", *words, "--json"],
            os.environ | {"PREHEAT_HOME": str(tmp_path)},
        )
        result = subprocess.run(argv, capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    assert "Paris" in preheat("demo")["warmup"]["answer"]
    [service] = preheat("status", "--cluster", "local")["services"]
    assert (service["state"], service["ranks"]) == ("stopped", [])
