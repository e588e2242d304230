import importlib.util
import json
import os
import subprocess
import sys

import pytest
from huggingface_hub import HfApi, errors

from preheat import load_recipe


@pytest.fixture
def demo_model():
    """A mirror may lack the model. When the Hub itself says that there is none, the demo is broken."""
    api, repo = HfApi(), load_recipe("demo").recipe.model
    try:
        list(api.list_repo_tree(repo, recursive=True, revision=api.model_info(repo).sha))
    except errors.HfHubHTTPError as error:
        if isinstance(error, errors.RepositoryNotFoundError) or error.response.status_code not in (403, 404):
            raise
        pytest.skip(f"the Hub's mirror answers {error.response.status_code} for the files of {repo}")


@pytest.mark.skipif(
    not importlib.util.find_spec("mlx_lm"), reason="needs the mlx extra: run `make demo` once"
)
@pytest.mark.usefixtures("demo_model")
def test_three_real_mlx_ranks_answer_and_are_stopped_again(tmp_path, prefect_server):
    def preheat(*words):
        argv, env = (
            [sys.executable, "-m", "preheat", *words, "--json"],
            os.environ | {"PREHEAT_HOME": str(tmp_path)},
        )
        result = subprocess.run(argv, capture_output=True, text=True, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    outcome = preheat("demo")
    assert "Paris" in outcome["warmup"]["answer"]
    assert outcome["model_title"] == "HuggingFaceTB/SmolLM2-135M-Instruct (as default_model)"
    [service] = preheat("status", "--cluster", "local")["services"]
    assert (service["state"], service["ranks"]) == ("stopped", [])
