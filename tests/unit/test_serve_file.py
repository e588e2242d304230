import shutil
from pathlib import Path

import pytest
import yaml

from preheat import deployments
from preheat.deployments.definitions import definitions
from preheat.deployments.services import listed_services, read_serve_file
from preheat.errors import InputError
from preheat.placement.request import recipe_from
from preheat.spec.serve_file import ServeFile

SHIPPED = Path(deployments.__file__).parent
CLUSTER = 'name = "Rack 1"\nhardware = "h100"\nnodes = [{host = "n1.invalid"}, {host = "n2.invalid"}]\n'
SERVICE = '[[services]]\nrecipe = "chat.toml"\ncluster = "cluster.toml"\n'
ON_N1 = SERVICE + 'nodes = ["n1.invalid"]\n'
DAY = 86400
FORMS = ("deploy", "rollback", "stop", "start", "status")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cluster.toml").write_text(CLUSTER)
    (tmp_path / "other.toml").write_text(CLUSTER.replace("n2", "n3"))
    (tmp_path / "chat.toml").write_text('engine = "vllm"\nmodel = "a/b"\ndocker_image = "engine:1"\n')
    return tmp_path / "serve.toml"


def defined(path):
    config = read_serve_file(path)
    found = definitions(config, listed_services(config, path))
    return {each.flow_name: each for each in found if each.name != "preheat"}


def intervals(path):
    scheduled = {name: each.schedules for name, each in defined(path).items() if each.schedules}
    return {name: [each["interval"] for each in schedules] for name, schedules in scheduled.items()}


def test_the_example_asks_for_every_schedule(path):
    shutil.copy(SHIPPED / "serve.example.toml", path)
    found = defined(path)
    assert found["watch"].parameters["cluster"] == "rack-1"
    assert found["prune"].schedules == ({"cron": "0 6 * * 0", "timezone": "Europe/Paris"},)
    assert {name for name in found if found[name].schedules} == {*found} - {*FORMS}


def test_a_service_is_supervised_and_not_watched_unless_it_says_so(path):
    path.write_text(SERVICE)
    assert intervals(path) == {"supervise": [DAY]}
    assert {*defined(path)} == {*FORMS, "benchmark", "supervise"}
    path.write_text(SERVICE + "supervise = false\nwatch = true\n")
    assert intervals(path) == {"watch": [DAY]}


def test_on_a_work_pool_each_check_is_a_run(path):
    path.write_text('work_pool = "gpus"\n' + SERVICE + "watch = true\n")
    assert intervals(path) == {"supervise": [60], "watch": [300]}


def test_each_form_comes_filled_in_and_knows_what_it_is_about(path):
    path.write_text(SERVICE + 'credentials = "team"')
    found = defined(path)
    for flow in ("rollback", "stop", "start", "benchmark"):
        assert found[flow].parameters == {"service": "chat", "cluster": "rack-1", "credentials": "team"}
        assert (found[flow].cluster, found[flow].service) == ("Rack 1", "chat")
    status = found["status"]
    assert (status.cluster, status.service) == ("Rack 1", None)
    assert status.name == "all@" + found["stop"].name.partition("@")[2]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (SERVICE + 'wach = "5m"', r"services\[1\].wach: unknown key; did you mean watch"),
        (SERVICE + "watch = 1", "watch: should be from 5 s"),
        (SERVICE + 'window = "nights"', "window: 'nights' is not a window"),
        (SERVICE + 'prune = "weekly"', "prune: 'weekly' is not a cron schedule"),
        (SERVICE + 'nodes = ["n9"]', "no node called n9"),
        (SERVICE.replace("chat", "lost"), "lost.toml: no such file"),
        (SERVICE * 2, r"services\[2\]: chat is listed twice"),
        (SERVICE + SERVICE.replace("cluster.toml", "other.toml"), "two different clusters"),
        ((SERVICE + 'nodes = ["n1.invalid"]\n') * 2 + 'name = "b"', "chat has n1.invalid too"),
        (SERVICE.replace("cluster.toml", "local") + "watch = true", "no image from a registry"),
        (SERVICE + 'active = ["08:00-20:00", "nights"]', "active: ' ?nights' is not a window"),
        (ON_N1 + 'active = "08:00-20:00"\n' + ON_N1 + 'name = "b"\nactive = "19:00-08:00"', "hours overlap"),
        (SERVICE + 'set = ["eager"]', "set: should be a table, or a list .* item 1 is not KEY=VALUE"),
        (SERVICE + "set = {cuda-graph-bs = [1, 2]}", "belongs in the recipe's `args`"),
        (SERVICE + "set = {replcias = 2}", "set: replcias is not a recipe key; did you mean replicas"),
        (SERVICE + "replicas = 2", r"services\[1\]: replicas is for the recipe .* set = { replicas = "),
        (SERVICE + "max-num-seqs = 8", "write set = { max-num-seqs = "),
        ('engine = "vllm"\nmodel = "lab/tiny"', "this is a recipe"),
        ('hardware = "cpu"', "this is a cluster file"),
        (SERVICE + "set = {port = 0}", "with its overrides, port"),
        (SERVICE + 'env = {"A B" = 1}', "not the name of an environment variable"),
        ('timezone = "Mars/Olympus"', "not a time zone"),
        ('[[notify]]\nblock = "slack"', "type and name"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(path, text, problem):
    path.write_text(text)
    with pytest.raises(InputError, match=f"serve.toml: .*{problem}"):
        defined(path)


def test_prefect_yaml_has_the_deployments_that_serve_has():
    listed = yaml.safe_load((SHIPPED / "prefect.yaml").read_text())["deployments"]
    served = definitions(ServeFile(), ())
    assert [(each["name"], each["entrypoint"]) for each in listed] == [(d.name, d.entrypoint) for d in served]


def test_services_may_name_one_node_where_nodes_are_shared(path):
    path.with_name("cluster.toml").write_text("share_nodes = true\n" + CLUSTER)
    path.write_text((SERVICE + 'nodes = ["n1.invalid"]\n') * 2 + 'name = "b"')
    assert [each.service for each in listed_services(read_serve_file(path), path)] == ["chat", "b"]


@pytest.mark.parametrize(("count", "given", "limit"), [(1, {}, 16), (30, {}, 34), (30, {"max_runs": 16}, 16)])
def test_every_service_can_boot_at_once_unless_the_file_says_otherwise(count, given, limit):
    assert ServeFile(services=[{"recipe": "a", "cluster": "b"}] * count, **given).run_limit == limit


@pytest.mark.parametrize(
    "text",
    [
        'set = ["max-num-seqs=16", "enforce-eager=true", "boot.attempts=1", \'aliases=["x"]\']'
        '\nenv = ["A=1.10"]',
        'set = {max-num-seqs = 16, enforce-eager = true, boot.attempts = 1, aliases = ["x"]}'
        "\nenv = {A = 1.10}",
    ],
)
def test_overrides_reach_every_run_that_takes_the_recipe(path, text):
    path.write_text(f'{SERVICE}image = "other:2"\nprefetch = "0 1 * * *"\n{text}')
    [listed] = listed_services(read_serve_file(path), path)
    recipe = listed.loaded.recipe
    assert (listed.image, recipe.args) == ("other:2", ("--max-num-seqs", "16", "--enforce-eager"))
    assert (recipe.env, recipe.boot.attempts, recipe.aliases) == ({"A": "1.10"}, 1, ("x",))
    for flow in ("deploy", "prefetch", "supervise"):
        given = defined(path)[flow].parameters
        assert recipe_from(given["recipe"], given["set"], given["env"], given["image"]).recipe == recipe


def test_a_table_is_json_to_a_flag_and_a_secret_is_only_named(path):
    path.write_text(
        SERVICE + 'set.speculative-config = {method = "ngram"}\nenv.MY_TOKEN = {secret = "THEIRS"}'
    )
    recipe = listed_services(read_serve_file(path), path)[0].loaded.recipe
    assert recipe.args == ("--speculative-config", '{"method": "ngram"}')
    assert recipe.env["MY_TOKEN"].secret == "THEIRS"


@pytest.mark.parametrize(
    "text",
    [
        'env = {HF_TOKEN = "hunter22"}',
        'env = ["DB_PASSWORD=hunter22"]',
        'env = {PROXY = "http://me:hunter22@proxy"}',
        'env = ["hunter22"]',
        'set = {api-key = "hunter22"}',
        'set = ["env.MY_TOKEN=hunter22"]',
        'set = {args = ["--api-key", "hunter22"]}',
    ],
)
def test_a_secret_that_is_spelt_out_is_refused_and_not_repeated(path, text):
    path.write_text(SERVICE + text)
    with pytest.raises(InputError, match=r"looks like a secret|not KEY=VALUE") as raised:
        read_serve_file(path)
    assert "hunter22" not in raised.value.message


def test_services_that_take_turns_may_name_one_node_and_have_a_round_at_each_edge(path):
    day = ON_N1 + 'name = "day"\nactive = "08:00-20:30"\n'
    path.write_text('timezone = "Asia/Tokyo"\n' + day + ON_N1 + 'active = "20:30-08:00"\nsupervise = false')
    night = defined(path)["supervise"]
    assert night.parameters["others_active"] == ["day=08:00-20:30"]
    assert night.schedules[0]["interval"] == DAY
    assert night.schedules[1:] == (
        {"cron": "0 8 * * *", "timezone": "Asia/Tokyo"},
        {"cron": "30 20 * * *", "timezone": "Asia/Tokyo"},
    )
