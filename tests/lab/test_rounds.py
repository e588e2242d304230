"""Single rounds of the watch and the supervisor, called from Python."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from preheat import status
from preheat.flows.deploy import deploy
from preheat.flows.rollback import rollback
from preheat.flows.start import start
from preheat.flows.stop import stop
from preheat.flows.supervise import supervise
from preheat.flows.watch import watch
from preheat.nodes.fleet import Fleet
from preheat.server.automations import keep_automations, zombie_automation
from preheat.spec.loading import load_cluster
from preheat.upkeep.headroom import read_gauges
from preheat.upkeep.supervision import condition_by_request
from tests import standin
from tests.flows.inbox import open_inbox
from tests.lab.harness.system import wait_until
from tests.lab.operations import QUICK, Runs

PATIENCE = {"warmup": {"rounds": 0, "request_timeout": 5}, "boot": {"drain_timeout": 1}}
FORGET_EARLIER_HEALS = "rm -f ~/.local/share/preheat/services/svc/supervision.json"


@pytest.fixture(scope="module")
def deployed(lab, prefect_server):
    lab.reset()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        cluster = str(lab.cluster(name="rounds", hf_endpoint=lab.hub.url))
        image = lab.image("rounds:latest", env={"STANDIN_VERSION": "first"})
        recipe = lab.recipe(image, **QUICK | PATIENCE)
        deploy(recipe, cluster)
        yield SimpleNamespace(
            cluster=cluster, recipe=recipe, image=image, url=f"http://{lab.nodes[0].host}:8000"
        )


@pytest.fixture
def service(deployed, lab):
    for node in lab.nodes[:2]:
        node.run(FORGET_EARLIER_HEALS)
    return deployed


@pytest.fixture
def inbox(prefect_server, monkeypatch):
    with open_inbox(prefect_server, "rounds") as inbox:
        monkeypatch.setenv("ALERT_URL", inbox.url)
        inbox.subscribe({"url": {"secret": "ALERT_URL"}, "on": ["failed", "unreachable"]})
        yield inbox


def ending(flow, service, **parameters):
    return flow("svc", service.cluster, **parameters, return_state=True).name


def containers(lab):
    return [container.id for node in lab.nodes[:2] for container in node.containers()]


def around_the_request(monkeypatch, before, after=lambda: None):
    """Makes things happen once the supervisor has seen every rank up."""

    def ask(fleet, plan):
        before()
        verdict = condition_by_request(fleet, plan)
        after()
        return verdict

    monkeypatch.setattr("preheat.upkeep.supervision.condition_by_request", ask)


def test_a_round_that_finds_nothing_sends_one_head_request_and_restarts_nothing(service, lab):
    before = containers(lab)
    lab.registry.reset()
    assert (ending(watch, service), ending(supervise, service)) == ("Unchanged", "Healthy")
    assert [method for _, method, path, *_ in lab.registry.requests() if path != "/v2/"] == ["HEAD"]
    assert containers(lab) == before


def test_a_push_for_another_architecture_restarts_nothing(service, lab):
    other = {"amd64": "arm64"}.get(service.image.architecture, "amd64")
    lab.registry.push_index("rounds:latest", [lab.image("rounds:other", architecture=other), service.image])
    assert ending(watch, service) == "Unchanged"


def test_a_registry_that_is_down_fails_the_round_and_not_the_service(service, lab, inbox):
    for rounds in (2, 1):
        lab.registry.stop()
        try:
            assert [ending(watch, service) for _ in range(rounds)] == ["NoAnswer"] * rounds
        finally:
            lab.registry.start()
        assert ending(watch, service) == "Unchanged"
    inbox.expect("svc: registry unreachable", "svc: registry unreachable")
    assert lab.serving()


def test_a_node_is_gauged_through_its_docker_and_its_ranks_logs_are_bounded(service, lab):
    with Fleet(load_cluster(service.cluster)) as fleet:
        assert {gauge.alert.node for gauge in read_gauges(fleet, fleet.nodes())} == {"n1", "n2"}
    [rank] = lab.nodes[0].containers()
    bounded = {"Type": "json-file", "Config": {"max-size": "50m", "max-file": "4"}}
    assert rank.attrs["HostConfig"]["LogConfig"] == bounded


def test_a_new_digest_keeps_the_model_and_a_rollback_from_it_is_respected(service, lab):
    before = lab.serving()
    lab.hub.publish("lab/tiny", {"README.md": "A newer commit."})
    lab.image("rounds:latest", env={"STANDIN_VERSION": "second"})
    assert ending(watch, service) == "Deployed"
    assert (lab.serving()["version"], lab.serving()["argv"]) == ("second", before["argv"])
    rollback("svc", service.cluster)
    assert ending(watch, service) == "Rejected"
    assert lab.serving()["version"] == "first"


def test_an_image_that_is_given_with_its_digest_is_not_replaced(service, lab):
    deploy(service.recipe, service.cluster, image=f"{service.image}@{service.image.digest}", force=True)
    lab.image("rounds:latest", env={"STANDIN_VERSION": "third"})
    assert (ending(watch, service), lab.serving()["version"]) == ("Skipped", "first")


def test_a_hung_docker_on_another_node_holds_up_neither_a_heal_nor_status(service, lab, monkeypatch):
    """Its requests are given no time limit, so a run that waited for one would never end."""
    monkeypatch.setattr("preheat.nodes.docker_link._TIMEOUT", None)
    monkeypatch.setattr("preheat.state.survey._ANY_RANKS_S", 3)
    wider = str(lab.cluster(3, name="rounds", hf_endpoint=lab.hub.url))
    lab.nodes[1].containers()[0].kill()

    with lab.nodes[2].docker_hung():
        assert supervise("svc", wider, return_state=True).name == "Healed"
        assert status(wider).nodes[2].error == "Docker did not answer in time"

    assert lab.serving()


def test_a_service_that_was_stopped_on_purpose_stays_stopped(service, lab):
    stop("svc", service.cluster)
    assert ending(supervise, service, recipe=str(service.recipe)) == "Stopped"
    assert ending(watch, service) == "Skipped"
    assert containers(lab) == []
    start("svc", service.cluster)


def test_a_service_that_is_merely_busy_is_left_alone(service, lab):
    before = containers(lab)
    standin.ask(f"{service.url}/standin/settings", {"hold_prompt": "One, two,"})
    with ThreadPoolExecutor() as pool:
        round_ = pool.submit(ending, supervise, service)
        wait_until(lambda: lab.serving() and round_.done(), "the round")
    standin.ask(f"{service.url}/standin/settings", {"hold_prompt": ""})
    assert (round_.result(), containers(lab)) == ("Busy", before)


def test_an_engine_that_hangs_with_every_rank_up_is_relaunched(service, lab):
    standin.ask(f"{service.url}/standin/settings", {"fault": "request-hang"})
    state = supervise("svc", service.cluster, return_state=True)
    assert state.name == "Healed"
    assert state.message.startswith("every rank runs, but a request failed twice: ")
    assert lab.serving()


def test_a_worker_that_dies_during_the_round_is_named_before_the_head_that_follows_it(
    service, lab, monkeypatch
):
    around_the_request(
        monkeypatch,
        before=lab.nodes[1].containers()[0].kill,
        after=lambda: wait_until(lambda: not lab.nodes[0].containers(), "the head to exit"),
    )
    state = supervise("svc", service.cluster, return_state=True)
    assert state.name == "Healed"
    assert state.message.startswith("rank 1 on n2 exited with code 137; rank 0 on n1 exited with code 0")


@pytest.mark.parametrize(("started_again", "expected"), [(False, "Stopped"), (True, "Locked")])
def test_a_stop_during_the_round_is_no_outage(service, lab, monkeypatch, started_again, expected):
    def command(name):
        return lambda: lab.preheat(name, "svc", "--cluster", service.cluster).expect(0)

    around_the_request(monkeypatch, command("stop"), command("start") if started_again else lambda: None)
    try:
        assert ending(supervise, service) == expected
        assert bool(containers(lab)) == started_again
    finally:
        start("svc", service.cluster)


def test_a_rebooted_node_is_healed_and_a_crash_loop_is_backed_off_from(service, lab):
    lab.nodes[1].reboot()
    assert ending(supervise, service, heal=False) == "Down"
    assert ending(supervise, service) == "Healed"
    assert lab.serving()
    lab.nodes[1].containers()[0].kill()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("preheat.upkeep.backoff._FIRST_WAIT_S", 3600)
        assert ending(supervise, service) == "BackingOff"
    assert lab.nodes[1].containers() == []
    start("svc", service.cluster)


def test_a_killed_deploy_is_completed_and_its_run_becomes_crashed(service, lab, prefect_server):
    runs = Runs(prefect_server, service.cluster.rpartition("/")[2].removesuffix(".toml"))
    slow = lab.image("rounds:slow", env={"STANDIN_LOAD_S": "4"})
    hasty = zombie_automation(silence_s=10) | {"name": "hasty"}
    keep_automations(prefect_server, [hasty])
    try:
        command = lab.spawn("deploy", service.recipe, "--cluster", service.cluster, "--image", slow)
        command.wait_for("health: ").kill()
        assert ending(supervise, service) == "Healed"
        assert lab.serving()["version"] == "slow"
        assert runs.wait_for("deploy", "Crashed")["state"]["message"] == "Its heartbeat stopped."
    finally:
        keep_automations(prefect_server, [], owning=hasty["name"])
