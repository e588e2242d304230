import pytest

from preheat.planning.pins import ImagePin, ModelPin, Pins
from preheat.planning.planner import make_plan, wanted_weights
from preheat.spec.cluster import Cluster
from preheat.spec.loading import LoadedRecipe
from preheat.spec.recipe import Recipe
from preheat.state.differences import between
from preheat.state.records import Release

ARGS = ["--max-num-seqs", "8", "--dtype", "auto"]
MODS = {"entrypoint": ["vllm", "serve"]}
SHARED = {"share_nodes": True}
GROUPS = {"engine": "sglang", "args": [], "prefill": {}, "decode": {"args": ["--page-size", "16"]}}


def release(digest="a", commit="1", draft="7", key=None, nodes=None, cluster=(), files=None, **keys):
    recipe = Recipe(**{"engine": "vllm", "model": "org/m", "docker_image": "standin:1", "args": ARGS} | keys)
    loaded = LoadedRecipe(recipe=recipe, service="chat", source="recipe.toml", mods_digest=files)
    hosts = [{"host": f"10.0.0.{number}", "name": f"n{number}"} for number in (1, 2, 3)]
    where = Cluster(**{"name": "c", "hardware": "h100", "nodes": hosts} | dict(cluster))
    models = [
        ModelPin(repo=each.repo, commit=(draft if number else commit) * 40)
        for number, each in enumerate(wanted_weights(recipe))
    ]
    image = ImagePin(reference=recipe.docker_image, source="registry", digest="sha256:" + digest * 64)
    pins = Pins(image=image, models=models)
    plan = make_plan(loaded, where, nodes=nodes, pins=pins, api_key=bool(key)).with_key_hash(key)
    return Release.of(plan, pins, loaded)


def mods(*commands):
    return MODS | {"mods": {"commands": [{"command": each} for each in commands]}}


DRAFT = {"args": ["--speculative-config", '{"model": "org/draft"}']}
RESTARTS = [
    ({}, {"docker_image": "standin:2", "digest": "b"}, ["image: standin:1 -> standin:2"]),
    ({}, {"digest": "b"}, ["image: standin:1 (aaaaaaaaaaaa) -> standin:1 (bbbbbbbbbbbb)"]),
    ({}, {"model": "org/other", "commit": "2"}, ["model: org/m -> org/other"]),
    ({}, {"commit": "2"}, ["model: org/m (111111111111) -> org/m (222222222222)"]),
    (DRAFT, DRAFT | {"draft": "8"}, ["commit of org/draft: 777777777777 -> 888888888888"]),
    ({}, {"args": ["--max_num_seqs=16", "--dtype", "auto"]}, ["--max-num-seqs: 8 -> 16"]),
    (
        {},
        {"args": [*ARGS[:2], "--enforce-eager"]},
        ["--dtype: auto -> (none)", "--enforce-eager: (none) -> on"],
    ),
    ({}, {"tensor_parallel_size": 2}, ["tensor_parallel_size: 1 -> 2"]),
    ({}, {"env": {"A": "1"}}, ["env A: (none) -> 1"]),
    ({}, {"env": {"A": ""}}, ["env A: (none) -> ''"]),
    ({}, {"env": {"A": "x\n\x1b[2J"}}, ["env A: (none) -> 'x\\n\\x1b[2J'"]),
    ({}, {"cluster": {"env": {"NCCL_DEBUG": "INFO"}}}, ["env NCCL_DEBUG: (none) -> INFO"]),
    ({}, {"env": {"S3_KEY": {"secret": "MINE"}}}, ["env S3_KEY: (none) -> the secret MINE"]),
    (
        {"env": {"MY_TOKEN": "hunter2"}},
        {"env": {"MY_TOKEN": "hunter3"}},
        ["env MY_TOKEN: ******** -> ******** (changed)"],
    ),
    ({}, {"env": {"PROXY": "http://me:pw@p:1"}}, ["env PROXY: (none) -> http://********@p:1"]),
    (mods("a", "c"), mods("a", "b", "c"), ["mod: (none) -> b"]),
    (mods("a"), mods("b"), ["mod: a -> b"]),
    (mods("a") | {"files": "f1"}, mods("a") | {"files": "f2"}, ["files in mods/: f1 -> f2"]),
    ({}, {"extra_mounts": [{"host": "/d", "container": "/data"}]}, ["mount /data: (none) -> /d"]),
    ({}, {"shm_size": "8g"}, ["shm_size: (none) -> 8g"]),
    ({}, {"cluster": {"docker": {"privileged": True}}}, ["docker.privileged: false -> true"]),
    ({}, {"nodes": ["n2"]}, ["nodes: n1 -> n2"]),
    ({}, {"port": 9000}, ["port: 8000 -> 9000"]),
    (
        {"env": {"P": {"from": "port"}}},
        {"env": {"P": {"from": "port"}}, "port": 9000},
        ["port: 8000 -> 9000"],
    ),
    (
        {"cluster": SHARED},
        {"cluster": SHARED, "tensor_parallel_size": 2},
        ["tensor_parallel_size: 1 -> 2", "GPUs: 0 -> 0,1"],
    ),
    ({}, {"cluster": {"gateway": {}}}, ["clients connect: directly -> through the gateway"]),
    ({}, {"key": "s:1"}, ["API key: (none) -> set"]),
    ({"key": "s:1"}, {"key": "s:2"}, ["API key: the old key -> a new key"]),
    ({"args": []}, {"args": [], "engine": "sglang"}, ["engine: vllm -> sglang", "port: 8000 -> 30000"]),
    (
        GROUPS,
        GROUPS | {"decode": {"args": ["--page-size", "16"], "replicas": 2}},
        ["nodes: n1, n2 -> n1, n2, n3", "groups: prefill, decode -> prefill, decode, decode2"],
    ),
    (GROUPS, GROUPS | {"env": {"A": "1"}}, ["env A: (none) -> 1"]),
    (GROUPS, GROUPS | {"decode": {}}, ["--page-size: 16 on decode -> (none)"]),
]
KEEPS_RUNNING = [
    ({}, {}, []),
    ({}, {"tensor_parallel_size": 1, "port": 8000, "host": "0.0.0.0"}, []),
    ({"tensor_parallel_size": 2}, {"args": [*ARGS, "-tp", "2"]}, []),
    ({"env": {"A": "1"}}, {"cluster": {"env": {"A": "1"}}}, []),
    ({"key": "s:1"}, {"key": "s:1"}, []),
    ({}, {"docker_image": "standin:latest"}, ["image: standin:1 -> standin:latest"]),
    ({}, {"model": "org/m@v1"}, ["model: org/m -> org/m@v1"]),
    ({}, {"replicas": 2}, ["replicas: 1 -> 2"]),
    ({}, {"aliases": ["a", "b"]}, ["aliases: (none) -> a, b"]),
    ({}, {"boot": {"stall_timeout": "1m"}}, ["boot.stall_timeout: 600 -> 60"]),
    ({}, {"quality": {"enabled": False}}, ["quality.enabled: true -> false"]),
    ({}, {"rollout": {"overlap": "never"}}, ["rollout.overlap: auto -> never"]),
]


@pytest.mark.parametrize(("before", "after", "lines"), RESTARTS)
def test_each_edit_that_relaunches_is_one_entry(before, after, lines):
    found = between(release(**before), release(**after))
    assert list(map(str, found)) == lines
    assert all(each.restarts for each in found)


@pytest.mark.parametrize(("before", "after", "lines"), KEEPS_RUNNING)
def test_an_edit_that_relaunches_nothing_says_so(before, after, lines):
    old, new = release(**before), release(**after)
    assert old.plan.launches_as(new.plan)
    assert [(str(each), each.restarts) for each in between(old, new)] == [(line, False) for line in lines]


def test_only_the_entries_that_need_it_restart():
    found = between(release(), release(docker_image="standin:latest", replicas=2, env={"A": "1"}))
    assert {each.what: each.restarts for each in found} == {"image": False, "env A": True, "replicas": False}


def test_flags_in_another_order_are_named_as_the_cause():
    (only,) = between(release(), release(args=[*ARGS[2:], *ARGS[:2]]))
    assert (only.what, only.restarts) == ("flags as written", True)
    assert "--max-num-seqs --dtype" in only.before
    assert "--dtype --max-num-seqs" in only.after


def test_a_change_in_the_cluster_file_alone_is_named():
    (only,) = between(release(), release(cluster={"hf_home": "/big/hf"}))
    assert (only.what, only.after) == ("mount /root/.cache/huggingface", "/big/hf")


def test_a_renamed_node_is_no_difference():
    old = release().model_copy(update={"node_ids": {"n1": "id"}})
    renamed = release(cluster={"nodes": [{"host": "10.0.0.1", "name": "one"}]}, digest="b")
    found = between(old, renamed.model_copy(update={"node_ids": {"one": "id"}}))
    assert [each.what for each in found] == ["image"]


def test_a_release_read_back_from_its_record_has_not_changed():
    made = release(env={"P": {"from": "port"}}, boot={"attempts": 2}, benchmark={"concurrency": [1, 2]})
    assert between(Release.model_validate_json(made.model_dump_json()), made) == ()
