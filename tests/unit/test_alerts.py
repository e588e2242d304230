"""Which fault an error is, who hears of it, and when a figure is worth a warning."""

import pytest
from prefect.server.events.schemas.automations import EventTrigger
from prefect.server.events.schemas.events import RelatedResource, Resource, matches

from preheat.bench.records import Point, Spread
from preheat.errors import InputError, NodeUnreachable, PreheatError
from preheat.nodes.ssh.failures import refused_login
from preheat.nodes.ssh.route import route_to
from preheat.server.automations import named_as_following, unless_following, zombie_automation
from preheat.spec.gates import Benchmark
from preheat.spec.notify import Notify
from preheat.spec.reading import validated
from preheat.state.ledger import DamagedRecord
from preheat.state.load import Load
from preheat.supply.images.registry import NoImage
from preheat.upkeep.alerts import Fault, NodesDown, RegistryDown, WrongKey, alerts_for, as_one
from preheat.upkeep.headroom import gauges_of
from preheat.upkeep.pace import Reading, Streak, readings_of

USUAL = Notify(block="a/b").on
GB = 10**9
HOP = route_to("node.example", user=None, port=None, key_file=None, known_hosts=None)[-1]


def having(error, **attributes):
    vars(error).update(attributes)
    return error


@pytest.mark.parametrize(
    ("error", "title", "fault"),
    [
        (NodeUnreachable("no route", node="n1"), "node unreachable", Fault("node", "n1")),
        (NodesDown([PreheatError("no Docker", node="n1")]), "node unreachable", Fault("node", "n1")),
        (having(RegistryDown("503"), host="ghcr.io"), "registry unreachable", Fault("registry", "ghcr.io")),
        (having(NoImage("401"), kind="denied"), "registry login refused", Fault("watch", "chat", "denied")),
        (refused_login("n1", HOP), "SSH key refused", Fault("node", "n1")),
        (NoImage("404"), "image not found", Fault("watch", "chat", "lacking")),
        (WrongKey("HTTP 401", node="n1"), "wrong API key", Fault("key", "chat")),
        (DamagedRecord("empty", node="n1"), "damaged record", Fault("record", "chat")),
        (PreheatError("odd"), "otherwise", Fault("watch", "chat")),
    ],
)
def test_each_kind_of_error_has_its_own_title_and_fault(error, title, fault):
    [alert] = alerts_for(error, "unreachable", "otherwise", Fault("watch", "chat"), "chat")
    assert (alert.title, alert.fault) == (title, fault)


def test_nodes_that_are_lost_together_are_one_alert():
    errors = [NodeUnreachable("no route", node=name, hint="Check it.") for name in ("n1", "n2")]
    alert = as_one(alerts_for(NodesDown(errors), "unreachable", "", Fault("check", "chat"), "chat"))
    assert (alert.node, alert.cause, alert.hint) == ("n1, n2", "n1: no route; n2: no route", "Check it.")


@pytest.mark.parametrize(
    ("on", "earlier", "hears"),
    [
        (USUAL, [], True),
        (USUAL, ["failed"], False),
        (USUAL, ["refused"], True),
        (USUAL, ["refused", "crash_loop"], False),
        (["crash_loop"], ["refused", "failed"], True),
        (["rolled_back", "failed"], ["healed"], True),
        (["rolled_back", "failed"], ["healed", "rolled_back"], False),
        (["deployed"], [], True),
    ],
)
def test_a_receiver_hears_of_a_fault_unless_it_has_had_an_earlier_event_about_it(on, earlier, hears):
    patterns = unless_following(on)["match"]["prefect.resource.name"]
    name = named_as_following("chat [1] on rack", earlier)
    assert any(matches(pattern, name) for pattern in patterns) == hears


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({}, "should have either block"),
        ({"block": "a/b", "url": {"secret": "X"}}, "should have either block"),
        ({"block": "a/b", "credentials": "rack"}, "only for finding the secret"),
        ({"url": "https://hooks.example/private"}, 'should be { secret = "NAME" }'),
        ({"url": ""}, 'should be { secret = "NAME" }'),
        ({"url": {"secret": "https://hooks.example/private"}}, "not its value"),
        ({"block": "https://hooks.example/private"}, "For a webhook, write url"),
    ],
)
def test_a_mistake_in_notify_is_refused_without_repeating_a_url(table, said):
    with pytest.raises(InputError) as raised:
        validated(Notify, table, "serve.toml")
    assert said in str(raised.value) and "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "tag", "is_ours"),
    [("deploy chat on rack", "rack", True), ("hotfix", "preheat", True), ("calm-otter", "theirs", False)],
)
def test_our_runs_under_any_name_are_watched_for_silence_until_a_state_of_any_name(name, tag, is_ours):
    run = Resource({"prefect.resource.id": "prefect.flow-run.1", "prefect.resource.name": name})
    related = [
        RelatedResource(
            {"prefect.resource.id": id, "prefect.resource.role": role, "prefect.resource.name": "deploy"}
        )
        for id, role in (("prefect.flow.1", "flow"), (f"prefect.tag.{tag}", "tag"))
    ]
    triggers = [EventTrigger(**each) for each in zombie_automation()["trigger"]["triggers"]]
    assert any(each.covers_resources(run, related) for each in triggers) == is_ours
    assert all(each.expects("prefect.flow-run.RolledBack") for each in triggers)


def point(concurrency, ttft, tpot):
    spreads = {"ttft_ms": Spread(p50=ttft), "tpot_ms": Spread(p50=tpot)}
    return Point.model_construct(
        concurrency=concurrency, input_len=128, output_len=32, prefix_len=0, **spreads
    )


def load(ttft=50, tpot=10, replies=10, prompt=100, running=0, queued=0):
    return Load(
        window_s=60,
        running=running,
        queued=queued,
        ttft_s=ttft / 1000,
        tpot_s=tpot / 1000,
        first_tokens=replies,
        timed_tokens=30 * replies,
        prompt_tokens_per_s=prompt * replies / 60,
    )


@pytest.mark.parametrize(
    ("seen", "settings", "slow"),
    [
        (load(), {}, []),
        (load(tpot=14), {}, []),
        (load(tpot=16), {}, ["tpot_ms"]),
        (load(tpot=16), {"max_regression": 0.5}, []),
        (load(tpot=99), {"max_regression": 1}, []),
        (load(ttft=140), {}, []),
        (load(ttft=160), {}, ["ttft_ms"]),
        (load(tpot=25, running=8), {}, []),
        (load(tpot=25, replies=600), {}, []),
        (load(tpot=35, running=8), {}, ["tpot_ms"]),
        (load(tpot=500, running=10, queued=30), {}, []),
        (load(ttft=3000, prompt=20_000), {}, []),
        (load(tpot=500, running=40), {"goodput": {"tpot_ms": 100}}, ["tpot_ms"]),
        (load(ttft=3000, prompt=20_000), {"goodput": {"ttft_ms": 2000}}, ["ttft_ms"]),
        (load(), {"goodput": {"e2e_ms": 300}}, ["e2e_ms"]),
        (load(tpot=500, running=40), {"floors": {"tpot_ms": 100}}, ["tpot_ms"]),
        (load(tpot=12), {"floors": {"concurrency": 1, "tpot_ms": 11}}, ["tpot_ms"]),
        (load(tpot=12, running=3), {"floors": {"concurrency": 1, "tpot_ms": 11}}, []),
        (load(), {"floors": {"output_tokens_per_s": 1000}}, []),
        (Load(), {"goodput": {"ttft_ms": 1}}, []),
    ],
)
def test_slow_is_judged_at_a_load_that_was_measured_or_by_a_stated_limit(seen, settings, slow):
    readings = readings_of(seen, Benchmark(**settings), [point(1, 50, 10), point(16, 200, 20)])
    assert [each.metric for each in readings if each.is_slow] == slow


def test_an_embedder_is_slow_to_reply_and_has_no_first_token():
    slow, *_ = readings_of(load(ttft=160), Benchmark(), [point(1, 50, 10)], generates=False)
    assert str(slow).startswith("the time of a request is 160.0 ms")


@pytest.mark.parametrize(
    ("rounds", "is_slow"),
    [
        ("SS", False),
        ("SSS", True),
        ("SSgSS", False),
        ("S.S.S", True),
        ("SSSgggg", True),
        ("SSSggggg", False),
        ("SSSggggSgggg", True),
        ("SSSnnnnnn", True),
        ("SSS......", True),
    ],
)
def test_a_warning_comes_and_goes_only_with_a_streak(rounds, is_slow):
    """Slow, good, near the limit, or a round that can tell nothing."""
    streak = Streak()
    for value in map({"S": 150, "g": 50, "n": 95}.get, rounds):
        streak = streak.after([Reading("tpot_ms", value, 100, "the limit is 100", True)] if value else [])
    assert bool(streak.cause) == is_slow


@pytest.mark.parametrize(
    ("size", "free", "memory", "unified", "states"),
    [
        (1000, 500, 1, False, ["clear"]),
        (1000, 99, 1, False, ["low"]),
        (1000, 120, 1, False, ["between"]),
        (30_000, 1000, 1, False, ["clear"]),
        (1000, 500, 3, True, ["clear", "low"]),
        (1000, 500, 5, True, ["clear", "between"]),
        (1000, 500, 8, True, ["clear", "clear"]),
    ],
)
def test_a_shortage_clears_only_well_above_its_limit(size, free, memory, unified, states):
    found = {
        "disks": [{"mount": "/", "size_bytes": size * GB, "free_bytes": free * GB}],
        "memory_bytes": 128 * GB,
        "memory_available_bytes": memory * GB,
    }
    gauges = gauges_of("n1", found, unified, "preheat prune")
    assert ["low" if each.is_low else "clear" if each.is_clear else "between" for each in gauges] == states
