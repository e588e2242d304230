"""From a fault, through the Prefect server's automations, to a receiver."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prefect import flow
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events import emit_event

import preheat
from preheat.blocks.credentials import CredentialsBlock
from preheat.errors import InputError, PreheatError
from preheat.flows.drain import drain
from preheat.flows.remove import remove
from preheat.rollout.outcome import RunFailed
from preheat.server.automations import TAGGED_RUNS
from preheat.server.faults import Faults
from preheat.tasks.announcing import announce
from preheat.tasks.run import open_run
from preheat.upkeep.alerts import Alert, Fault
from tests import standin
from tests.flows.inbox import open_inbox
from tests.flows.site import local_cluster
from tests.lab.harness import wait_until

HOOK = {"url": {"secret": "ALERT_URL"}}


@pytest.fixture
def inbox(prefect_server, monkeypatch):
    with open_inbox(prefect_server) as inbox:
        monkeypatch.setenv("ALERT_URL", f"{inbox.url}/hooks/private-token")
        yield inbox


@pytest.fixture
def site(site, inbox):
    def edit_cluster(count=None, **changes):
        local_cluster(site.folder, 2, changes, name=inbox.name)

    site.edit_cluster = edit_cluster
    edit_cluster()
    inbox.subscribe(HOOK)
    return site


def watch(site, service="svc"):
    return preheat.watch(service, site.cluster, return_state=True)


def test_a_webhook_and_a_block_get_any_text_whole_and_the_url_stays_secret(
    inbox, prefect_server, monkeypatch
):
    url, cause = f"{inbox.url}/stored-token", "it said \"no\" \\ 'né'\n<!channel> & {{ 7 * 7 }}"
    CredentialsBlock(secrets={"STORED_URL": url}).save(inbox.name)
    fields = {"subject": "{{subject}}", "body": "{{body}}"}
    CustomWebhookNotificationBlock(name="x", url=f"{inbox.url}/block", json_data=fields).save(inbox.name)
    stored = {"url": {"secret": "STORED_URL"}, "credentials": inbox.name}
    automations = inbox.subscribe({"block": f"custom-webhook/{inbox.name}"}, stored)

    announce(Alert("slow", "slow", cause, "Wait."), inbox.name, 'a "b"')

    def notes():
        found = {note["path"]: note for note in inbox.notes if inbox.name in note["subject"]}
        return len(found) == 2 and found

    by_block, by_url = map(wait_until(notes, "both alerts").get, ("/block", "/stored-token"))
    assert by_block["subject"] == by_url["subject"] == f'a "b" on {inbox.name}: slow'
    assert by_block["body"] == by_url["body"] == f"{cause}\nWhat to do: Wait."
    assert [by_url[key] for key in ("event", "service", "cause", "hint")] == ["slow", 'a "b"', cause, "Wait."]
    assert "\n&lt;!channel&gt; &amp; {{ 7 * 7 }}\n" in by_url["text"]
    assert by_url["type"] == "application/json"

    block = f"/block_types/slug/webhook/block_documents/name/preheat-{inbox.name}-notify-2"
    assert "stored-token" not in json.dumps([automations, prefect_server.request("GET", block)["data"]])
    inbox.subscribe()
    assert prefect_server.request("GET", block) is None

    for value, said in (("", "ALERT_URL is not set"), ("hooks.example/private", "ALERT_URL is not a URL")):
        monkeypatch.setenv("ALERT_URL", value)
        with pytest.raises(InputError, match=said):
            inbox.subscribe(HOOK)


def test_a_run_and_its_subflow_that_die_together_send_one_alert_with_a_link(
    inbox, prefect_server, monkeypatch
):
    # Another test's crash must not be taken for the first of these.
    monkeypatch.setitem(TAGGED_RUNS["match"], "preheat.test", inbox.name)
    inbox.subscribe({**HOOK, "on": ["failed", "crashed"]})

    def crash(name):
        resource = {
            "prefect.resource.id": f"prefect.flow-run.{name}",
            "prefect.resource.name": f"{name} svc on {inbox.name}",
            "prefect.state-message": "Its heartbeat stopped.",
            "preheat.test": inbox.name,
        }
        flow = {"prefect.resource.id": "x", "prefect.resource.role": "flow", "prefect.resource.name": name}
        tag = {"prefect.resource.id": "prefect.tag.preheat", "prefect.resource.role": "tag"}
        emit_event("prefect.flow-run.Crashed", resource, related=[flow, tag])

    note, *others = wait_until(lambda: crash("supervise") or inbox.take(0), "the alert")
    crash("start")

    assert (others, inbox.take(0)) == ([], [])
    assert note["subject"] == f"supervise svc on {inbox.name}: crashed"
    assert note["run_url"] == prefect_server.run_url("supervise")
    assert note["body"].splitlines()[::2] == ["Its heartbeat stopped.", note["run_url"]]


def test_of_the_rounds_that_find_a_fault_at_once_one_announces_it(inbox, prefect_server):
    rounds = [Faults(prefect_server, inbox.name, f"svc{number}", []) for number in range(6)]
    fault = Fault("node", "Ünusual name / 1")
    assert not any(each.told(fault) for each in rounds)

    with ThreadPoolExecutor() as pool:
        told = list(pool.map(lambda each: each.tell(fault, "unreachable"), rounds))

    assert sorted(told) == [(), *[("unreachable",)] * 5]
    began_before, other_login, later = rounds[told.index(("unreachable",))], ["theirs"], []
    assert began_before.close(lambda _: True) == []
    assert Faults(prefect_server, inbox.name, "other", other_login).close(lambda _: True) == []
    assert Faults(prefect_server, inbox.name, "other", later).close(lambda _: True) == [fault]


def test_a_dead_node_is_announced_once_whoever_sees_it_and_again_when_it_dies_again(
    site, inbox, prefect_server
):
    preheat.deploy(site.recipe(nodes=1), site.cluster, nodes=["n2"])

    with site.unreachable("n2"):
        first = site.supervise()
        others = [site.supervise("other", nodes=["n2"]), watch(site, "other"), site.supervise()]
    assert [state.name for state in (first, *others)] == ["Unreachable"] * 2 + ["NoAnswer", "Unreachable"]
    [note] = inbox.take(1)
    assert (note["subject"], note["event"]) == (f"n2 on {inbox.name}: node unreachable", "unreachable")
    assert note["run_url"] == prefect_server.run_url(first.state_details.flow_run_id)
    assert note["body"] == f"{note['cause']}\nWhat to do: {note['hint']}\n{note['run_url']}"

    assert watch(site).name == "Skipped"
    with site.unreachable("n2"):
        site.supervise()
    inbox.expect("n2: node unreachable")


def test_a_heal_that_fails_and_backs_off_is_one_alert_for_each_receiver(site, inbox, monkeypatch):
    monkeypatch.setenv("PAGER_URL", f"{inbox.url}/pager")
    inbox.subscribe(HOOK, {"url": {"secret": "PAGER_URL"}, "on": ["crash_loop"]})
    monkeypatch.setattr("preheat.upkeep.backoff._FIRST_WAIT_S", 3600)
    preheat.deploy(
        site.recipe(nodes=1, fault="exit", good_boots=1, log_line="OSError: no more"), site.cluster
    )
    site.crash("n1")

    assert site.supervise().is_failed()
    assert [site.supervise().name, site.supervise(heal=False).name] == ["BackingOff", "Down"]
    monkeypatch.setattr("preheat.upkeep.backoff._FIRST_WAIT_S", 0)
    assert site.supervise().is_failed()

    failed, loop = inbox.take(2)
    assert (failed["event"], failed["path"]) == ("failed", "/hooks/private-token")
    assert "OSError: no more" in failed["cause"]
    assert (loop["event"], loop["path"]) == ("crash_loop", "/pager")


def test_a_crash_loop_is_one_fault_until_the_service_stays_up(site, inbox, monkeypatch):
    def after_a_crash(wait):
        monkeypatch.setattr("preheat.upkeep.backoff._FIRST_WAIT_S", wait)
        site.crash("n1")
        return site.supervise().name

    preheat.deploy(site.recipe(nodes=1), site.cluster)

    assert [after_a_crash(wait) for wait in (0, 3600, 0)] == ["Healed", "BackingOff", "Healed"]
    assert (site.supervise().name, after_a_crash(3600), after_a_crash(0)) == (
        "Healthy",
        "BackingOff",
        "Healed",
    )
    inbox.expect("svc: healed", "svc: crash loop")

    monkeypatch.setattr("preheat.upkeep.backoff._STEADY_S", 0)
    assert site.supervise().name == "Healthy"
    inbox.expect("svc: healed")


def test_a_fall_back_is_one_alert_and_a_wrong_key_has_a_subject_of_its_own(site, inbox, monkeypatch):
    monkeypatch.setenv("PREHEAT_API_KEY", "the-right-key")
    preheat.deploy(site.recipe(nodes=1, version="old"), site.cluster)
    preheat.deploy(site.recipe(nodes=1, version="new", fault="exit", good_boots=1), site.cluster)
    site.crash("n1")

    assert site.supervise().name == "Healed"
    monkeypatch.setenv("PREHEAT_API_KEY", "a-wrong-key")
    monkeypatch.setattr("preheat.state.api_key._keys_on_nodes", lambda *_: iter(()))
    monkeypatch.setattr("preheat.tasks.reporting.form_words.is_read_in_the_ui", lambda: True)
    assert [site.supervise().name, site.supervise().name] == ["Unchecked"] * 2

    notes = inbox.take(2)
    assert [note["subject"].rpartition(": ")[2] for note in notes] == ["healed", "wrong API key"]
    assert '"API key" in the credentials block' in notes[1]["hint"]
    assert "PREHEAT_API_KEY" not in notes[1]["body"]


def test_a_flow_that_fails_because_its_subflow_did_adds_no_alert(site, inbox):
    @flow
    def parent():
        with open_run(str(site.cluster), None, "") as run:
            with pytest.raises(RunFailed):
                preheat.deploy(site.recipe(nodes=1, fault="exit", boot={"attempts": 1}), site.cluster)
            raise run.failed(PreheatError("1 of 1 services failed"))

    assert parent(return_state=True).is_failed()
    [note] = inbox.take(1)
    assert note["subject"] == f"svc on {inbox.name}: failed"
    assert note["run_url"] in note["body"]


def test_slowness_a_filling_disk_and_low_memory_are_each_announced_once_and_restart_nothing(
    site, inbox, monkeypatch
):
    def rounds(count):
        return [site.supervise() for _ in range(count)][-1]

    def limits(share):
        for name in ("_LOW_DISK", "_LOW_MEMORY"):
            monkeypatch.setattr(f"preheat.upkeep.headroom.{name}", share)
        monkeypatch.setattr("preheat.upkeep.headroom._PLENTY_BYTES", 1e30)

    monkeypatch.setattr("preheat.upkeep.pace._ROUNDS_TO_WARN", 2)
    monkeypatch.setattr("preheat.upkeep.pace._ROUNDS_TO_CLEAR", 1)
    benchmark = {"concurrency": [1], "requests": 2, "input_len": [16], "output_len": [8]}
    preheat.deploy(site.recipe(keys={"benchmark": benchmark}), site.cluster)
    began = time.time()
    limits(0)
    assert "warning" not in rounds(1).message

    # The benchmark is slower on a busy machine, so the slowdown starts from what it measured.
    [stored] = site.folder.glob("n1/data/services/svc/benchmarks/*/*.json")
    was = json.loads(stored.read_text())["points"][0]["tpot_ms"]["p50"]
    standin.ask(f"http://127.0.0.1:{site.port}/standin/settings", {"tpot_ms": 2 * was + 5})
    site.edit_cluster(n2={"hardware": "dgx-spark"})
    limits(1)
    state = rounds(3)

    assert state.name == "Healthy" and "warning: the time per output token is" in state.message
    inbox.expect("n1, n2: disk filling", "n2: memory running out", "svc: slow")

    standin.ask(f"http://127.0.0.1:{site.port}/standin/settings", {"tpot_ms": 0.1})
    limits(0)
    assert "warning" not in rounds(1).message
    limits(1)
    rounds(1)
    inbox.expect("n1, n2: disk filling", "n2: memory running out")
    assert all(unit.started_at < began for unit in site.survey().units)


def test_a_removed_service_and_a_drained_node_that_is_off_are_left_in_peace(site, inbox):
    recipe = str(site.recipe(nodes=1))
    drain("n2", site.cluster)
    with site.unreachable("n2"):
        assert [watch(site).name, site.supervise(recipe=recipe).name] == ["Skipped", "Deployed"]
        assert site.supervise().name == "Healthy"
        remove("svc", site.cluster)
        ended = [site.supervise(recipe=recipe), watch(site)]

    assert [state.name for state in ended] == ["Stopped", "Skipped"]
    assert all(state.message.startswith("it was removed by") for state in ended)
    assert (site.serving(), inbox.take(0)) == (None, [])
