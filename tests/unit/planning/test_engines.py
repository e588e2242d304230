import json
import re

import pytest

from preheat.engines import engine_named, engines
from preheat.errors import InputError
from preheat.planning.pins import ModelPin
from preheat.planning.planner import wanted_weights
from preheat.spec.hardware import HARDWARE
from preheat.spec.loading import load_recipe
from tests.unit.planning.files import SNAPSHOT, pins, value

H200 = {"hardware": "h200"}
DRAFT = "/root/.cache/huggingface/hub/models--org--draft/snapshots/" + "a" * 40


def test_vllm_serves_from_the_first_rank_and_the_rest_are_headless(files):
    head, worker = files.plan(tensor_parallel_size=2, args=["--max-num-seqs", "8"]).ranks
    start = (
        f"{SNAPSHOT} --tensor-parallel-size 2 --pipeline-parallel-size 1 --distributed-executor-backend mp"
    )
    meet = "--master-addr 192.0.2.1 --master-port 29501"
    rest = "--max-num-seqs 8 --served-model-name org/model"
    assert " ".join(head.args) == f"{start} --nnodes 2 --node-rank 0 {meet} --host 0.0.0.0 --port 8000 {rest}"
    assert " ".join(worker.args) == f"{start} --nnodes 2 --node-rank 1 {meet} --headless {rest}"
    assert (head.url, head.ports, worker.url, worker.ports) == (
        "http://127.0.0.1:8000",
        (8000, 29501),
        None,
        (),
    )
    assert worker.env["VLLM_HOST_IP"] == "192.0.2.2"


def test_sglang_ranks_differ_only_in_their_number_and_later_ones_are_not_probed(files):
    args = ["--dp", "4", "--enable-dp-attention", "--ep", "16"]
    head, worker = files.plan(on=H200, engine="sglang", tensor_parallel_size=16, args=args).ranks
    assert [pair for pair in zip(head.args, worker.args, strict=True) if pair[0] != pair[1]] == [("0", "1")]
    assert (value(head, "--model-path"), value(head, "--dist-init-addr")) == (SNAPSHOT, "192.0.2.1:20000")
    assert "--enable-metrics" in head.args
    assert head.ports == (30000, *range(20000, 20007), 20013)
    assert (worker.url, worker.ports, worker.env["SGLANG_HOST_IP"]) == (None, (30000,), "192.0.2.2")


def test_mlx_ranks_find_each_other_through_a_host_file(files):
    plan = files.plan(engine="mlx", tensor_parallel_size=2)
    last = plan.ranks[-1]
    assert json.loads(last.files[0].content) == [["192.0.2.1:32323"], ["192.0.2.2:32324"]]
    assert (last.env["MLX_RANK"], last.env["MLX_HOSTFILE"]) == ("1", "/run/preheat/mlx-hosts.json")
    assert plan.api.model == "default_model"


@pytest.mark.parametrize(
    ("engine", "title"), [("mlx", "org/model (as default_model)"), ("vllm", "org/model")]
)
def test_people_are_shown_the_models_real_name(files, engine, title):
    assert files.plan(engine=engine).model_title == title


@pytest.mark.parametrize("hardware", HARDWARE)
@pytest.mark.parametrize("engine", sorted(engines().keys() - {"llama.cpp"}))
def test_every_engine_that_spans_nodes_fills_two_nodes_of_every_hardware(files, engine, hardware):
    slots = 1 if engine == "mlx" else HARDWARE[hardware].gpus_per_node
    plan = files.plan(on={"hardware": hardware}, engine=engine, tensor_parallel_size=2 * slots)
    assert [(rank.node, rank.rank) for rank in plan.ranks] == [("n1", 0), ("n2", 1)]


@pytest.mark.parametrize(
    ("engine", "sizes", "args", "nodes", "sharing"),
    [
        ("vllm", (4, 2), [], 1, 8),
        ("vllm", (8, 1), ["-dp", "2"], 2, 8),
        ("vllm", (8, 1), ["--data_parallel_size=2", "-ep"], 2, 16),
        ("sglang", (4, 1), ["--dp-size", "2"], 1, 4),
        ("sglang", (8, 1), ["--dp-size", "8", "--enable-dp-attention"], 1, 8),
        ("sglang", (8, 4), [], 4, 32),
    ],
)
def test_data_parallel_sizes_stay_in_args_and_count_towards_the_nodes(
    files, engine, sizes, args, nodes, sharing
):
    plan = files.plan(
        on=H200, engine=engine, tensor_parallel_size=sizes[0], pipeline_parallel_size=sizes[1], args=args
    )
    assert (len(plan.nodes), plan.gpus) == (nodes, sharing)
    assert set(args) <= set(plan.ranks[0].args)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"args": "--tp 8 --dp 3 --enable-dp-attention"}, "3, does not divide tensor_parallel_size 8"),
        ({"args": "--tp 8 --attn-dp-size 16"}, "16, does not divide"),
        ({"args": "--tp 8 --ep-size 3"}, "expert parallel size"),
        ({"args": "--tp 8 --dp 2"}, "cannot spread --dp-size replicas over nodes"),
        ({"args": "--tp 8 --nnodes 3"}, "8 GPUs cannot be spread over 3 nodes"),
        ({"args": "--tp 16 --nnodes 1"}, "do not fit on 1 h200 node of 8"),
        ({"args": "--tp 3 --pp 2 --nnodes 3"}, "2 stages cannot be laid evenly over 3 nodes"),
        ({"args": "--pp 2 --speculative-algorithm NEXTN"}, "speculative decoding (NEXTN) with pipeline"),
        ({"args": "--served-model-name a:b"}, "no colon"),
        ({"engine": "vllm", "args": "-tp 4 -dcp 3"}, "does not divide"),
        ({"engine": "mlx", "args": "-tp 2 -pp 2"}, "not both"),
        ({"hardware": "gb300"}, "the recipe is for gb300, and cluster site is h200"),
    ],
)
def test_what_the_engine_would_refuse_late_is_refused_now(files, keys, said):
    with pytest.raises(InputError, match=re.escape(said)):
        files.plan(on=H200, **{"engine": "sglang", **keys, "args": keys.get("args", "").split()})


def test_four_bit_weights_plan_where_the_hardware_or_an_emulation_runs_them(files):
    nvfp4 = {"engine": "sglang", "model": "org/model-NVFP4", "host": "127.0.0.1"}
    assert files.plan(on={"hardware": "b200"}, **nvfp4).warnings == ()
    assert (
        files.plan(on={"hardware": "mi300x"}, **nvfp4, args=["--quantization", "petit_nvfp4"]).warnings == ()
    )
    assert "may emulate" in files.plan(on=H200, model="org/model-NVFP4", host="127.0.0.1").warnings[0]


@pytest.mark.parametrize(
    ("engine", "args", "revision"),
    [
        ("vllm", ["-sc", '{"model": "org/draft", "revision": "v2"}'], "v2"),
        ("vllm", ["--speculative_config.model", "org/draft"], None),
        (
            "sglang",
            ["--speculative-draft-model", "org/draft", "--speculative-draft-model-revision", "v2"],
            "v2",
        ),
        ("mlx", ["--draft-model=org/draft"], None),
    ],
)
def test_a_draft_model_is_weights_too_and_is_given_by_its_snapshot(files, engine, args, revision):
    wanted = wanted_weights(load_recipe(files.recipe(engine=engine, args=args, parent_model="org/parent")))
    assert [(each.repo, each.revision) for each in wanted] == [("org/model", None), ("org/draft", revision)]
    both = pins(ModelPin(repo="org/draft", requested=revision, commit="a" * 40))
    command = " ".join(files.plan(engine=engine, args=args, options={"pins": both}).ranks[0].args)
    assert DRAFT in command
    assert "org/draft" not in command


@pytest.mark.parametrize("draft", ["ngram", "/models/draft", "org/model"])
def test_a_draft_that_is_no_other_repo_adds_no_weights(files, draft):
    assert len(files.plan(args=["--speculative-config", json.dumps({"model": draft})]).weights) == 1


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"args": "--served-model-name a b --max-model-len 32K"}, {"model": "a", "max_model_len": 32768}),
        ({"args": "--max-model-len auto --enable-auto-tool-choice"}, {"max_model_len": None, "tools": True}),
        ({"args": '--limit-mm-per-prompt {"image":2}'}, {"images": True}),
        ({"args": '--limit-mm-per-prompt {"image":0,"video":1}'}, {"images": False}),
        ({"args": "--runner pooling"}, {"task": "embed"}),
        ({"args": "--runner pooling", "model": "org/Reranker"}, {"task": "rerank"}),
        (
            {"engine": "sglang", "args": "--is-embedding --context-length 512"},
            {"task": "embed", "max_model_len": 512},
        ),
    ],
)
def test_the_flags_tell_the_gates_what_to_try(files, keys, expected):
    api = files.plan(**keys | {"args": keys["args"].split()}).api
    assert api.model_dump(include=set(expected)) == expected


def test_an_api_key_reaches_each_engine_by_name_and_never_by_argument(files):
    keyed = {"api_key": True}
    assert files.plan(options=keyed).ranks[0].secret_env == {"VLLM_API_KEY": "PREHEAT_API_KEY"}
    assert files.plan(env={"VLLM_API_KEY": {"secret": "MINE"}}).api.key_secret == "MINE"
    rank = files.plan(engine="sglang", options=keyed).ranks[0]
    assert (value(rank, "--config"), rank.files[0].secret) == ("/run/preheat/api-key.yaml", "PREHEAT_API_KEY")
    with pytest.raises(InputError, match="MLX cannot check an API key"):
        files.plan(engine="mlx", options=keyed)


@pytest.mark.parametrize("keys", [{"args": ["--api-key", "marker"]}, {"env": {"HF_TOKEN": "marker"}}])
def test_a_credential_written_in_a_recipe_is_refused_and_not_repeated(files, keys):
    with pytest.raises(InputError, match="export") as refusal:
        files.plan(**keys)
    assert "marker" not in str(refusal.value)


@pytest.mark.parametrize(
    ("engine", "line", "phase"),
    [
        ("vllm", "Loading safetensors checkpoint shards:  40% Completed | 2/5", "loading weights"),
        ("vllm", "INFO [monitor.py:34] torch.compile took 41.2 s in total", "compiled"),
        ("sglang", "[TP0] Entering DeepGEMM JIT Pre-Compile session.", "compiling"),
    ],
)
def test_a_log_line_names_one_boot_phase(engine, line, phase):
    assert [label for pattern, label in engine_named(engine).phases if re.search(pattern, line)] == [phase]
