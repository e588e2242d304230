import re

import pytest
import yaml

from preheat.errors import InputError
from preheat.spec.importers.sparkrun import convert

COMMIT = "c" * 40
CACHED = f"/cache/huggingface/hub/models--a--b/snapshots/{COMMIT}"


@pytest.fixture
def written(tmp_path):
    def write(**keys):
        path = tmp_path / "wren.yaml"
        path.write_text(yaml.safe_dump({"model": "a/b:Q8_0", "runtime": "llama-cpp", **keys}))
        return path

    return write


@pytest.mark.parametrize("context", ["{ctx_size}", "{max_model_len}"])
def test_a_command_keeps_its_flags_and_plans(written, run_import, planned, context):
    command = "llama-server \\\n -hf {model} --port {port} --api-key {api_key} -c " + context + " -n 64 -r Q:"
    defaults = {"port": 8001, "max_model_len": 8192, "served_model_name": "chat", "api_key": "hunter2"}
    source = written(runtime=None, command=command, defaults=defaults | {"tensor_parallel": 1})
    [imported] = run_import(source)
    plan = planned(imported["path"])
    [rank] = plan.ranks
    assert (imported["engine"], plan.model, rank.entrypoint) == ("llama.cpp", "a/b:Q8_0", ("llama-server",))
    assert " ".join(rank.args[2:]) == "-c 8192 -n 64 -r Q: --alias chat --metrics --host 0.0.0.0 --port 8001"
    assert not any("not carried" in note for note in imported["notes"])
    assert "hunter2" not in str(imported) + str(convert(source).table)


def test_without_a_command_only_the_keys_that_sparkrun_knows_become_flags(written):
    defaults = {"ctx_size": 99, "flash_attn": True, "temperature": 0.7, "jinja": True, "webui": False}
    imported = convert(written(defaults=defaults | {"cont_batching": False, "gpu_memory_utilization": 0.5}))
    assert " ".join(imported.table["args"]) == (
        "--ctx-size 99 --temp 0.7 --flash-attn on --jinja --no-webui --no-mmap"
    )
    assert any("not carried" in note and "gpu_memory_utilization" in note for note in imported.notes)


@pytest.mark.parametrize(
    ("keys", "model", "args"),
    [
        ({"command": "/app/llama-server -m {model}", "model_revision": "v2"}, "a/b:Q8_0@v2", []),
        ({"command": "llama-server -hf a/b -hff big/m-Q2_K.gguf"}, "a/b:big-m-Q2_K.gguf", []),
        ({"command": "llama-server -m /data/m.gguf -hft hf_secret"}, "/data/m.gguf", []),
        (
            {"command": f"llama-server -m {CACHED}/m.gguf --mmproj {CACHED}/mmproj-F16.gguf"},
            f"a/b:m.gguf@{COMMIT}",
            ["--mmproj", "mmproj-F16.gguf"],
        ),
        ({"command": "llama-server -hf {model} --mmproj {mmproj}"}, "a/b:Q8_0", []),
        ({"command": "llama-server -hf {model}", "mmproj": "F32"}, "a/b:Q8_0", ["--mmproj", "F32"]),
        ({"command": "llama-server -hf {model}", "mmproj": False}, "a/b:Q8_0", ["--no-mmproj"]),
    ],
)
def test_the_model_and_its_projector_are_named_as_preheat_fetches_them(written, keys, model, args):
    table = convert(written(**keys)).table
    assert (table["model"], table["args"]) == (model, args)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"defaults": {"tensor_parallel": 2}}, "spreads llama.cpp over 2 nodes"),
        ({"min_nodes": 3}, "min_nodes spreads llama.cpp over 3 nodes"),
        ({"command": "llama-server -hf {model} --rpc 192.0.2.2:50052"}, "runs llama.cpp on one node"),
        ({"command": "echo one\necho two"}, "no line of it runs `llama-server`"),
        ({"command": "vllm serve a/b"}, "its command runs vllm"),
    ],
)
def test_what_cannot_run_is_refused(written, keys, said):
    with pytest.raises(InputError, match=re.escape(said)):
        convert(written(**keys))
