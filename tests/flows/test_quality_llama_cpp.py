"""The quality gate on the real llama.cpp, whose build changes under one recipe."""

import subprocess
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from tests.llama.convert import convert
from tests.llama.models import CHAT, NEEDED, embedder_repo, instruct_repo, require_llama_cpp, reranker_repo
from tests.llama.recipes import llama_recipe
from tests.quality.builds import Build

# A whole round, however slow the machine is.
QUALITY = {"rounds": 1, "time_limit": "1h", "longest_prompt": 256}


@pytest.fixture
def site(new_site):
    require_llama_cpp()
    site = new_site(nodes=1, gateway=None)
    site.build = Build(site.folder / "llama-server", ["llama-server"])
    return site


def deploy(site, model, *args):
    keys = {"host": "127.0.0.1", "port": site.port, "entrypoint": site.build.entrypoint, "quality": QUALITY}
    return site.run("deploy", llama_recipe(site.folder, "svc", model, *args, **keys), "--force")


def drifted(run):
    return {each["of"] for each in run["quality"]["verdict"]["breaches"] if each["check"] == "drift"}


def test_a_wrong_rope_scale_and_a_wrong_template_roll_back_and_another_batch_size_passes(site):
    site.hub.publish("lab/chat", instruct_repo())
    chat = ("lab/chat:Q8_0", "--ctx-size=1024")
    first = deploy(site, *chat).expect(0).json["release"]

    # The way back starts the old release with the build that is there, and asks only for sound answers.
    for damage, groups in (
        (("--rope-scale", 2), {"text", "chat"}),
        (("--chat-template", "llama2"), {"chat"}),
    ):
        site.build.becomes(*damage)
        run = deploy(site, *chat).expect(1, "reference:", "answer:").json
        assert (run["outcome"], run["release"], run["error"]["stage"]) == ("rolled_back", first, "quality")
        assert drifted(run) == groups

    site.build.becomes("--batch-size", 64, "--ubatch-size", 8)
    verdict = deploy(site, *chat).expect(0).json["quality"]["verdict"]
    assert (verdict["outcome"], verdict["compared_with"]) == ("passed", first)
    assert {each["by"] for each in verdict["drifts"]} == {"log-probabilities"}

    deploy(site, "lab/chat:Q4_0", chat[1]).expect(0, "the answers have changed")
    compared = site.run("compare", "svc@previous", "svc").expect(0).json
    assert compared["labels"] == {"a": "Q8_0", "b": "Q4_0"}
    assert all(each["drift"] > 0.05 for each in compared["quality"]["drifts"])


def test_a_weak_base_model_passes_though_the_server_gives_it_a_template(site):
    convert(Path(snapshot_download(CHAT[1], allow_patterns=NEEDED)), site.folder / "f16.gguf", template=False)
    subprocess.run(["llama-quantize", "f16.gguf", "base.gguf", "Q8_0"], cwd=site.folder, capture_output=True)
    verdict = deploy(site, str(site.folder / "base.gguf")).expect(0).json["quality"]["verdict"]
    assert verdict["outcome"] == "reference"


def test_an_embedder_with_the_wrong_pooling_rolls_back(site):
    site.hub.publish("lab/embedder", embedder_repo())
    scores = deploy(site, "lab/embedder", "--embeddings").expect(0).json["quality"]["verdict"]["scores"]
    assert scores[0]["right"] >= 4

    site.build.becomes("--pooling", "cls")
    assert drifted(deploy(site, "lab/embedder", "--embeddings").expect(1).json) == {"vectors"}


def test_a_reranker_passes_twice(site):
    site.hub.publish("lab/ranker", reranker_repo())
    deploy(site, "lab/ranker", "--rerank").expect(0)
    verdict = deploy(site, "lab/ranker", "--rerank").expect(0).json["quality"]["verdict"]
    assert (verdict["outcome"], verdict["drifts"][0]["by"]) == ("passed", "vectors")
