"""Nothing changes who may call a service by accident."""

import contextlib
import signal
import subprocess
import uuid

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

    command = site.command("deploy", recipe(site, fault="hang"))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as killed:
        next(line for line in killed.stderr if "health" in line)
        killed.send_signal(signal.SIGKILL)
    site.crash("n1")
    wait_until(lambda: not site.survey().leases, "its lease to end")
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

    assert (outcome.exit_code, site.serving()) == (2, None)
    assert "guarded by PREHEAT_API_KEY" in outcome.error.message


def test_supervision_finds_the_credentials_block_that_the_release_used(site, shell):
    block = CredentialsBlock(api_key=OURS, secrets={"LICENCE": "the-licence"})
    block.save("team-secrets", overwrite=True)
    with contextlib.ExitStack() as stack:
        stack.callback(CredentialsBlock.delete, "team-secrets")
        keyed = site.recipe(nodes=1, keys={"env": {"LICENCE": {"secret": "LICENCE"}}})
        deploy(keyed, site.cluster, credentials="team-secrets")
        site.crash("n1")
        shell(ANOTHER)

        assert site.supervise().name == "Healed"

    assert (callers(site), site.serving()["env"]["LICENCE"]) == ([OURS], "the-licence")
    assert site.survey().state("svc").current.credentials == "team-secrets"


def test_a_deploy_that_an_automation_starts_keeps_the_key(site, shell):
    shell(OURS)
    deploy(recipe(site), site.cluster)
    shell(ANOTHER)
    parameters = {"recipe": str(recipe(site, version="new")), "cluster": str(site.cluster)}
    automation = {"Prefect-Automation-ID": str(uuid.uuid4()), "Prefect-Automation-Name": "bmlnaHRseQ=="}

    with get_client(sync_client=True, httpx_settings={"headers": automation}) as client:
        run_flow(deploy, client.create_flow_run(deploy, parameters=parameters), parameters)

    assert (site.serving()["version"], callers(site)) == ("new", [OURS])
