"""The real llama.cpp, as a process."""

import json
import subprocess
import urllib.error
from pathlib import Path

import openai
import pytest
from pydantic import SecretStr

from preheat.bench.endpoint import Endpoint
from preheat.bench.traffic import traffic_at
from tests import standin
from tests.llama.models import chat_repo, require_llama_cpp, reranker_repo
from tests.llama.recipes import llama_recipe

KEY = "sesame-0123456789"
CONTEXT = ("--ctx-size=1024",)


@pytest.fixture
def site(new_site):
    require_llama_cpp()
    site = new_site(nodes=1, gateway=None)
    site.hub.publish("lab/chat", chat_repo() | {"README.md": "A model."})
    return site


def deploy(site, model, *args, **keys):
    recipe = llama_recipe(site.folder, "svc", model, *args, host="127.0.0.1", port=site.port, **keys)
    return site.run("deploy", recipe, PREHEAT_API_KEY=KEY)


def loaded_file(site):
    return Path(standin.ask(f"{site.url}/props", key=KEY)["model_path"]).name


def test_a_quantisation_is_served_changed_protected_from_broken_changes_and_rolled_back(site):
    # Four prompts of 512 outgrow the context that its slots share.
    warmup = {"rounds": 1, "prompt_lengths": [16, 512], "concurrency": [1, 4], "time_limit": 3600}
    benchmark = {"concurrency": [1, 8], "input_len": 16, "output_len": 8, "requests": 8}
    first = deploy(site, "lab/chat:q8_0", *CONTEXT, warmup=warmup, benchmark=benchmark).expect(0).json
    points = first["benchmark"]["result"]["points"]
    assert [(point["completed"], point["output_tokens"]) for point in points] == [(8, 64)] * 2
    assert "capital of France" in first["warmup"]["answer"]
    assert len(first["warmup"]["shapes"]) == 3
    assert (set(site.hub.sent), loaded_file(site)) == ({"model-Q8_0.gguf"}, "model-Q8_0.gguf")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        standin.ask(f"{site.url}/v1/completions", {"prompt": "Hello"})
    commands = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
    assert "llama-server --model" in commands and KEY not in commands
    with site.fleet() as fleet, openai.OpenAI(base_url=f"{site.url}/v1", api_key=KEY) as client:
        endpoint = Endpoint(fleet.node("n1"), site.url, "lab/chat", SecretStr(KEY), engine="llama.cpp")
        long = {"prompt": "Once", "max_tokens": 1000, "temperature": 0, "extra_body": {"ignore_eos": True}}
        with client.completions.create(model="lab/chat", stream=True, **long) as stream:
            next(stream)
            assert traffic_at(endpoint).in_flight == 1
            [shown] = site.run("status", PREHEAT_API_KEY=KEY).expect(0).json["services"]
    load = shown["load"]
    assert (load["queued"], load["kv_cache_used"], load["missing"]) == (0, None, [])
    assert load["tpot_since_start_s"] > 0 and load["output_tokens_per_s"] is not None

    deploy(site, "lab/chat:Q4_0", *CONTEXT).expect(0)
    split = sorted(name for name in chat_repo() if name.startswith("Q4_0/"))
    assert len(split) > 1 and set(site.hub.sent) == {"model-Q8_0.gguf", *split}
    assert loaded_file(site) == Path(split[0]).name

    serving = pid_of(site)
    deploy(site, "lab/chat:Q4_0", "--ctx-sise", "1024").expect(2, "invalid argument: --ctx-sise")
    assert pid_of(site) == serving

    too_new = site.folder / "too-new.gguf"
    too_new.write_bytes(reranker_repo()["model-F16.gguf"].read_bytes().replace(b"bert", b"next", 1))
    deploy(site, str(too_new)).expect(1, "does not know the model's architecture", "Use a newer image")
    assert loaded_file(site) == Path(split[0]).name

    site.hub.reset()
    site.run("prune", "--yes").expect(0)
    site.run("rollback", "svc", PREHEAT_API_KEY=KEY).expect(0)
    assert (loaded_file(site), site.hub.bytes_sent) == ("model-Q8_0.gguf", 0)


def pid_of(site):
    [record] = site.folder.glob("n1/data/processes/**/unit.json")
    return json.loads(record.read_text())["pid"]


def test_a_reranker_passes_the_gates(site):
    site.hub.publish("lab/ranker", reranker_repo())
    # The longer prompt outgrows the batch, which must hold a whole input.
    warmup = {"rounds": 1, "prompt_lengths": [16, 256], "concurrency": [2], "expect": "Paris"}
    benchmark = {"concurrency": 2, "input_len": 16}
    done = deploy(site, "lab/ranker", "--rerank", "-ub", "128", warmup=warmup, benchmark=benchmark).expect(0)
    assert done.json["warmup"]["answer"] == "The capital of France is Paris."
    assert [point["completed"] for point in done.json["benchmark"]["result"]["points"]] == [8]
