"""Nothing changes who may call a service by accident."""

import contextlib
import shutil

import pytest
from prefect import get_client
from prefect.flow_engine import run_flow

from preheat import deploy, redeploy, rollback, start, stop
from preheat.blocks.credentials import CredentialsBlock
from tests import standin
from tests.flows.site import failure_of
from tests.lab.harness import wait_until

OURS, ANOTHER = "the-services-key", "another-shells-key"


@pytest.fixture
def shell(monkeypatch):
    def with_key(key):
        if key is None:
            monkeypatch.delenv("PREHEAT_API_KEY", raising=False)
        else:
            monkeypatch.setenv("PREHEAT_API_KEY", key)

    return with_key


def recipe(site, engine="vllm", **faults):
    """vLLM takes its key from a variable, and SGLang from a file."""
    return site.recipe(
        nodes=1, keys={"engine": engine, "entrypoint": standin.entrypoint(engine), "args": []}, **faults
    )


def callers(site):
    return [key for key in (None, OURS, ANOTHER) if site.takes(key)]


def files_with_a_key(site):
    """A running rank's raw log holds whatever the engine printed."""
    files = (path for path in site.folder.rglob("*") if path.is_file() and path.name != "log")
    return [path.name for path in files if OURS.encode() in path.read_bytes()]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_rollback_and_a_redeploy_from_another_shell_keep_the_key(site, shell, engine):
    shell(OURS)
    deploy(recipe(site, engine, version="old"), site.cluster)
    deploy(recipe(site, engine, version="new"), site.cluster)

    shell(ANOTHER)
    assert rollback("svc", site.cluster).key_change is None
    assert (site.serving()["version"], callers(site)) == ("old", [OURS])
    assert site.supervise().name == "Healthy"
    shell(None)
    assert redeploy("svc", site.cluster, force=True).outcome == "deployed"
    assert callers(site) == [OURS]
    assert files_with_a_key(site) == (["api-key.yaml"] if engine == "sglang" else [])


def test_a_deploy_that_would_change_the_key_and_fails_comes_back_under_the_old_one(site, shell):
    shell(OURS)
    deploy(recipe(site), site.cluster)
    shell(ANOTHER)

    assert failure_of(deploy, recipe(site, fault="exit"), site.cluster).outcome == "rolled_back"
    assert callers(site) == [OURS]

    site.kill_while_booting(recipe(site, fault="hang"))
    site.crash("n1")
    start("svc", site.cluster)
    assert (callers(site), files_with_a_key(site)) == ([OURS], [])


def test_a_deploy_by_hand_says_what_it_does_to_the_key_and_a_rollback_keeps_to_that(site, shell):
    deploy(recipe(site, version="open"), site.cluster)
    shell(OURS)
    assert deploy(recipe(site, version="guarded"), site.cluster).key_change == "added"

    shell(None)
    rollback("svc", site.cluster)
    assert (site.serving()["version"], callers(site)) == ("open", [OURS])

    shell(ANOTHER)
    assert "changes the API key" in site.preheat("plan", recipe(site, version="open")).stderr
    run = site.preheat("deploy", recipe(site, version="open"))
    assert "changes the API key" in run.stderr
    assert "API key   changed" in run.stdout
    assert callers(site) == [ANOTHER]

    shell("")
    deploy(recipe(site, version="open again"), site.cluster)
    shell(OURS)
    rollback("svc", site.cluster)
    assert redeploy("svc", site.cluster).outcome == "unchanged"
    assert site.takes(None)
    assert [event.key_change for event in site.events()] == [None, "added", None, "changed", "removed", None]
    assert "API key changed" in site.preheat("history", "svc").stdout


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [(OURS, OURS, None), (OURS, ANOTHER, "changed"), (OURS, "", "removed"), (None, OURS, "added")],
)
def test_ranks_whose_record_is_lost_are_asked_for_their_guard(site, shell, before, after, change):
    shell(before)
    deploy(recipe(site), site.cluster)
    for record in site.folder.glob("n*/data/services/svc/**/*.json"):
        if record.name == "state.json" or record.parent.name == "copies":
            record.unlink()
    if before:
        shell(None)
        refused = failure_of(deploy, recipe(site), site.cluster, force=True)
        assert "guarded by PREHEAT_API_KEY" in refused.error.message
        assert (refused.exit_code, callers(site)) == (2, [OURS])

    shell(after)
    outcome = deploy(recipe(site), site.cluster, force=True)

    assert [outcome.key_change, *(event.key_change for event in site.events())] == [change, change]
    assert any("API key" in warning for warning in outcome.warnings) == bool(change)


def test_a_stopped_service_is_not_started_under_another_key(site, shell):
    shell(OURS)
    deploy(recipe(site), site.cluster)
    stop("svc", site.cluster)
    shell(ANOTHER)

    outcome = failure_of(start, "svc", site.cluster)

    assert (outcome.exit_code, site.serving()) == (2, None)
    assert "PREHEAT_API_KEY is not the API key that the service runs under" in outcome.error.message


def test_a_move_off_a_dead_node_does_not_drop_the_guard(site, shell):
    shell(OURS)
    deploy(recipe(site), site.cluster)
    site.crash("n1")
    shell(None)

    with site.unreachable("n1"):
        outcome = failure_of(deploy, recipe(site), site.cluster, nodes=["n2"])
        another_file = shutil.copy(site.cluster, site.folder / "for-now.toml")
        assert failure_of(deploy, recipe(site), another_file, nodes=["n2"]).error == outcome.error

    assert (outcome.exit_code, site.serving()) == (2, None)
    assert "guarded by PREHEAT_API_KEY" in outcome.error.message


def test_supervision_finds_the_credentials_block_that_the_release_used(site, shell):
    block = CredentialsBlock(api_key=OURS, secrets={"LICENCE": "the-licence"})
    block.save("team-secrets", overwrite=True)
    CredentialsBlock(hf_token="for-downloads").save("operators", overwrite=True)
    with contextlib.ExitStack() as stack:
        stack.callback(CredentialsBlock.delete, "team-secrets")
        stack.callback(CredentialsBlock.delete, "operators")
        keyed = site.recipe(nodes=1, keys={"env": {"LICENCE": {"secret": "LICENCE"}}})
        deploy(keyed, site.cluster, credentials="team-secrets")
        site.crash("n1")
        shell(ANOTHER)

        assert site.supervise(credentials="operators").name == "Healed"

    assert (callers(site), site.serving()["env"]["LICENCE"]) == ([OURS], "the-licence")
    assert site.survey().state("svc").current.credentials == "team-secrets"


def test_a_deployments_run_changes_the_key_only_when_it_is_told_to(site, shell):
    def served(**more):
        parameters = {"recipe": str(recipe(site, version="new")), "cluster": str(site.cluster), **more}
        return run_flow(
            deploy, client.create_flow_run_from_deployment(form, parameters=parameters), parameters
        )

    shell(OURS)
    deploy(recipe(site), site.cluster)
    shell(ANOTHER)
    with get_client(sync_client=True) as client, contextlib.ExitStack() as stack:
        form = client.create_deployment(client.create_flow(deploy), "a form")
        stack.callback(client.delete_deployment, form)

        assert any("change_key" in warning for warning in served().warnings)
        assert (site.serving()["version"], callers(site)) == ("new", [OURS])
        assert (served(change_key=True).key_change, callers(site)) == ("changed", [ANOTHER])


def test_a_key_under_the_recipes_own_name_guards_a_rollback_too(site, shell, monkeypatch):
    deploy(recipe(site, version="open"), site.cluster)
    monkeypatch.setenv("MY_KEY", OURS)
    deploy(site.recipe(nodes=1, keys={"env": {"VLLM_API_KEY": {"secret": "MY_KEY"}}}), site.cluster)

    rollback("svc", site.cluster)

    assert (site.serving()["version"], callers(site)) == ("open", [OURS])


def test_a_service_that_a_killed_replace_stopped_comes_back_under_its_key(site, shell):
    shell(OURS)
    deploy(recipe(site), site.cluster)
    shell(None)
    site.kill_while_booting(site.recipe("rival", fault="hang"), "--replace")

    stop("rival", site.cluster)

    assert wait_until(lambda: callers(site), "the displaced service") == [OURS]
