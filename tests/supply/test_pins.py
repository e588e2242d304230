import pytest
from huggingface_hub import snapshot_download

from preheat.errors import Refused
from preheat.planning.pins import ModelFile
from preheat.spec.recipe import Recipe
from preheat.supply.images.registry import split_reference
from preheat.supply.weights.formats import unread_files
from tests.standin.hub import model_files
from tests.supply.site import MODEL, contents, published

TOKEN = "hf_notARealToken"


def pins_of(nodes, keep=None):
    with nodes.run(keep):
        return nodes.pins


def test_a_service_keeps_its_commit_until_the_recipe_asks_for_another(site, hub):
    first = hub.publish(MODEL)
    kept = pins_of(site(1))
    second = hub.publish(MODEL, model_files(seed="new"))
    assert pins_of(site(1), kept).models[0].commit == first
    assert pins_of(site(1)).models[0].commit == second
    assert pins_of(site(1, recipe={"model": f"{MODEL}@{second[:8]}"}), kept).models[0].commit == second
    assert kept.image is None


def test_a_kept_pin_gains_the_format_that_the_recipe_now_loads(site, hub):
    hub.publish(MODEL, model_files() | {"pytorch_model.bin": "pickled"})
    kept = pins_of(site(1))
    again = pins_of(site(1, recipe={"args": ["--load-format", "pt"]}), kept)
    assert {file.path for file in set(again.models[0].files) - set(kept.models[0].files)} == {
        "pytorch_model.bin"
    }


@pytest.mark.parametrize(
    ("model", "said", "hint"),
    [
        ("lab/typo", "the Hub has no model lab/typo", "Check the name"),
        (f"{MODEL}@v9", "has no revision v9", "branch"),
        ("lab/gated", "lab/gated is gated, and no token is set", "HF_TOKEN"),
        ("lab/escape", "cannot be kept inside the cache", "mirror"),
        ("lab/absolute", "cannot be kept inside the cache", "mirror"),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_with_a_hint(site, hub, model, said, hint):
    hub.publish(MODEL)
    hub.publish("lab/gated", token=TOKEN)
    hub.publish("lab/escape", {"a/../../../../outside": "x"})
    hub.publish("lab/absolute", {"/outside": "x"})
    with pytest.raises(Refused, match=said) as refusal:
        pins_of(site(1, recipe={"model": model}))
    assert hint in refusal.value.hint


@pytest.mark.parametrize("saved", [False, True])
def test_a_token_opens_a_gated_model_and_does_not_follow_redirects(site, hub, monkeypatch, tmp_path, saved):
    hub.publish(MODEL, token=TOKEN)
    if saved:
        (tmp_path / "saved-token").write_text(TOKEN + "\n")
    else:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    nodes = site(2)
    nodes.fetch()
    assert contents(nodes.snapshot("b")) == published(hub)
    assert {request.authorization for request in hub.requests if request.path.startswith("/cdn/")} == {None}
    assert nodes.fleet.secrets.scrub(TOKEN) == "********"
    assert not any(TOKEN.encode() in data for data in contents(tmp_path / "a").values())


def test_a_throttled_lookup_is_tried_again(site, hub):
    commit = hub.publish(MODEL)
    hub.faults.throttle, hub.faults.retry_after = 2, 0
    assert pins_of(site(1)).models[0].commit == commit


def test_with_the_hub_down_the_last_delivered_commit_is_used(site, hub):
    hub.publish(MODEL)
    nodes = site(1)
    nodes.fetch()
    hub.publish(MODEL, model_files(seed="new"))
    newest = nodes.fetch()
    hub.faults.down = True
    assert nodes.fetch() == newest
    assert f"using commit {newest.models[0].commit[:12]} from the cache" in nodes.warnings


def test_with_the_hub_down_half_a_model_is_not_taken_for_a_whole_one(site, hub):
    hub.publish(MODEL)
    nodes = site(1)
    snapshot_download(
        MODEL, cache_dir=nodes.cache("a") / "hub", endpoint=hub.url, ignore_patterns="*00002-of*"
    )
    hub.faults.down = True
    with pytest.raises(Refused, match="cannot look up lab/model on the Hub"):
        pins_of(nodes)


BOTH = "model-1.safetensors consolidated.safetensors"


@pytest.mark.parametrize(
    ("engine", "args", "read", "unread"),
    [
        ("vllm", [], "model.safetensors d2t.pt vision/pytorch_model.bin", "pytorch_model.bin tf_model.h5"),
        (
            "vllm",
            [],
            "model.safetensors original/tokenizer.model",
            "original/consolidated.00.pth metal/model.bin",
        ),
        ("vllm", [], "pytorch_model.bin model.gguf", ""),
        ("vllm", ["--load-format", "pt"], "model.safetensors pytorch_model.bin", ""),
        ("vllm", [], BOTH, ""),
        ("vllm", ["--load_format=mistral"], "consolidated.safetensors", "model-1.safetensors"),
        ("sglang", [], "model-1.safetensors", "consolidated.safetensors"),
        ("sglang", [], "consolidated.safetensors", ""),
    ],
)
def test_only_second_copies_of_the_weights_are_skipped(engine, args, read, unread):
    files = [ModelFile(path=path, size=1, blob="0" * 40) for path in f"{read} {unread}".split()]
    assert unread_files(files, Recipe(engine=engine, model=MODEL, args=args)) == set(unread.split())


@pytest.mark.parametrize(
    ("reference", "parts"),
    [
        ("ubuntu", ("docker.io", "library/ubuntu", "latest")),
        ("vllm/vllm-openai:v1.0", ("docker.io", "vllm/vllm-openai", "v1.0")),
        ("engine:1.0", ("docker.io", "library/engine", "1.0")),
        ("localhost/engine", ("localhost", "engine", "latest")),
        ("registry.example:5000/a/b:1@sha256:ab", ("registry.example:5000", "a/b", "sha256:ab")),
    ],
)
def test_an_image_name_is_split_as_docker_splits_it(reference, parts):
    assert split_reference(reference) == parts
