"""What a run is called, and how it words what it has to tell."""

import inspect

import pytest
from prefect.utilities.names import generate_slug

from preheat.blocks.credentials import CredentialsBlock
from preheat.deployments.definitions import Definition
from preheat.deployments.forms import form_of
from preheat.rollout.outcome import Failure, Outcome
from preheat.rollout.tuned import Tuned
from preheat.server.overviews import overview_key
from preheat.server.runs import FLOWS, FORMS
from preheat.state.differences import Difference
from preheat.tasks.reporting.form_words import FIELDS, SECRETS, in_form_words
from preheat.tasks.reporting.names import default_name, is_made_up
from preheat.tasks.reporting.summary import Account
from preheat.tasks.trimming import trimmed


@pytest.mark.parametrize(
    ("name", "made_up"),
    [
        ("quiet-otter", True),
        ("Rustic-Zebra", True),
        ("", True),
        ("hot-fix", False),
        ("Small-fix", False),
        ("new-llama", False),
        ("try the nightly", False),
        ("deploy chat on rack", False),
    ],
)
def test_a_name_that_someone_typed_is_told_from_prefects_own(name, made_up):
    assert is_made_up(name) is made_up


def test_every_name_that_the_server_makes_up_is_known_for_one():
    assert all(is_made_up(generate_slug(2)) for _ in range(300))


@pytest.mark.parametrize(
    ("flow", "parameters", "image", "name"),
    [
        ("deploy", {"recipe": "/a/chat/recipe.toml", "cluster": "rack"}, None, "deploy chat on rack"),
        (
            "deploy",
            {"service": " a\n", "cluster": "/b/c.toml "},
            "r.io:5000/t/vllm:v1",
            "deploy a on c (vllm:v1)",
        ),
        ("deploy", {"service": "a", "cluster": "c"}, "vllm:v1@sha256:" + "a" * 64, "deploy a on c (vllm:v1)"),
        (
            "deploy",
            {"service": "a", "cluster": "c"},
            "vllm@sha256:" + "b" * 64,
            f"deploy a on c (vllm@{'b' * 12})",
        ),
        ("drain", {"node": "gpu2", "cluster": "pair"}, None, "drain gpu2 on pair"),
        ("apply", {"serve_file": "/git/team.toml"}, None, "apply team"),
        ("status", {"cluster": "rack"}, None, "status on rack"),
    ],
)
def test_the_default_name_says_what_where_and_which_image(flow, parameters, image, name):
    assert default_name(flow, parameters, image) == name


def a_flow(cluster, service=None, only=None, env=None, timezone="UTC"):
    pass


@pytest.mark.parametrize(
    ("given", "from_a_form", "taken"),
    [
        ({"cluster": "\u00a0rack \n"}, False, {"cluster": "rack"}),
        ({"service": " ", "timezone": ""}, True, {"service": None, "timezone": "UTC"}),
        ({"only": [" a", ""]}, True, {"only": ["a"]}),
        ({"only": []}, True, {"only": []}),
        ({"env": [" A=1 "]}, True, {"env": ["A=1"]}),
        ({"env": ["A=1 "]}, False, {"env": ["A=1 "]}),
    ],
)
def test_text_fields_are_trimmed(given, from_a_form, taken):
    assert trimmed(inspect.signature(a_flow).bind_partial(**given), from_a_form=from_a_form) == taken


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("Stop it, or pass --replace to make room.", 'Stop it, or use the field "Replace" to make room.'),
        ("Stop it, or pass --takeover web-1.", 'Stop it, or use web-1 in the field "Takeover".'),
        ("Deploy with --force --no-bench.", 'Deploy with the field "Force" and the field "No bench".'),
        ("Or add `--set boot.rehearse=false`.", 'Or add boot.rehearse=false in the field "Set".'),
        ("--set: prt is not a recipe key", 'The field "Set": prt is not a recipe key'),
        ("If it is an engine flag, write --set=--prt=VALUE.", "If it is an engine flag, write --prt=VALUE."),
        ("Choose another --name.", 'Choose another name in the field "Service".'),
        ("Then export HF_TOKEN.", 'Then fill in "Hugging Face token" in the credentials block.'),
        (
            "Export WANDB, or add it to the credentials block rack.",
            'Add WANDB to "Other secrets" in the credentials block rack.',
        ),
        (
            "Export PREHEAT_REGISTRY_USER and PREHEAT_REGISTRY_PASSWORD.",
            'Fill in "Registry user" and "Registry password" in the credentials block.',
        ),
        ("--parallel should be 1 or more, not 0", 'The field "Parallel" should be 1 or more, not 0'),
        ("--limit takes KEY=VALUE", 'The field "Limits" takes KEY=VALUE'),
        ("--workload takes KEY=VALUE", 'The field "Workload" takes KEY=VALUE'),
        ("vllm: error: unrecognized arguments: --nodes 2", None),
        ("Correct --model-loader-extra-config in args.", None),
        ("`preheat start chat --force` relaunches it.", None),
        ('env.HF_TOKEN: write { secret = "HF_TOKEN" }', None),
    ],
)
def test_a_message_for_a_form_names_its_field_and_leaves_others_words_alone(said, meant):
    assert in_form_words(said) == (meant or said)


def test_each_field_that_a_message_names_is_in_a_form():
    forms = [form_of(Definition(flow, FORMS).flow, {}) for flow in FLOWS]
    assert set(FIELDS.values()) <= {field["title"] for form in forms for field in form["properties"].values()}
    block = CredentialsBlock.model_json_schema()["properties"]
    assert {*SECRETS.values(), "Other secrets"} <= {field.get("title") for field in block.values()}


SERVING = {"release": "r1", "endpoint": "http://n1:8000", "model_title": "org/m", "image": "r.io/standin:1"}
SERVES = "org/m at http://n1:8000/v1, image standin:1, release r1, on n1."
IMAGE = (Difference(what="image", before="r.io/standin:1", after="r.io/standin:2", restarts=True),)
FAILED = {"error": Failure(stage="health", node="n1", message="it died", hint="Mend it."), "exit_code": 1}


@pytest.mark.parametrize(
    ("ending", "fields", "message"),
    [
        ("unchanged", SERVING, f"unchanged. Serving now: {SERVES}"),
        (
            "deployed",
            SERVING | {"changes": IMAGE},
            f"deployed. Changed image: standin:1 -> standin:2. Serving now: {SERVES}",
        ),
        (
            "rolled_back",
            SERVING | FAILED | {"tried": IMAGE},
            "rolled back: n1: it died. Tried image: standin:1 -> standin:2. "
            f"The old release is back: {SERVES} What to do: Mend it.",
        ),
        (
            "rolled_back",
            SERVING | FAILED | {"overlapped": True},
            f"rolled back: n1: it died. The old release never stopped: {SERVES} What to do: Mend it.",
        ),
        ("stopped", {}, "stopped. Nothing serves as chat now."),
        ("refused", FAILED, "refused: n1: it died. What serves was not changed. What to do: Mend it."),
        ("failed", FAILED | {"exit_code": 3}, "failed: n1: it died. A service is DOWN. What to do: Mend it."),
    ],
)
def test_a_runs_message_says_what_changed_and_what_serves(ending, fields, message):
    outcome = Outcome(outcome=ending, service="chat", cluster="rack", nodes=("n1",), **fields)
    assert Account(outcome).message == f"chat on rack: {message}"


def test_a_searchs_message_has_its_verdict():
    tuned = Tuned.model_construct(outcome="tuned", service="chat", winner=1, reason="No gain.")
    assert Account(tuned).message == "chat: tuned. No gain."


def test_a_summary_does_not_repeat_its_cause_as_a_warning():
    outcome = Outcome(outcome="failed", service="chat", warnings=("n1: it died",), **FAILED)
    assert "Warnings" not in Account(outcome).summary


def test_users_text_stays_text_in_a_summary():
    outcome = Outcome(outcome="stopped", service="<b>[a](b)|", cluster="rack", warnings=("# *x*",))
    assert [word for word in ("<b>", "[a](b)", "*x*") if word in Account(outcome).summary] == []


def test_clusters_with_like_names_have_overviews_of_their_own():
    assert len({overview_key(name) for name in ("a-b", "a.b", "a_b", "A b")}) == 4
