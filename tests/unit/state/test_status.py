"""A service's status and history, from the records of its replicas."""

from dataclasses import replace

import pytest

from preheat.nodes.fleet import Fleet
from preheat.planning.allocation import Allocation, Share
from preheat.spec.cluster import Cluster
from preheat.state.condition import judge
from preheat.state.lease import Holder
from preheat.state.status.cluster import shown_services
from preheat.state.status.history import history_of
from preheat.state.status.nodes import node_status
from preheat.state.status.service import service_status, shown_replicas
from tests.unit.state.scene import event, ranks, record, release, surveyed

HOLDER = Holder(who="me", doing="deploy", service="svc", host="h", pid=1, since=0)


def copy(name, number, wanted):
    found = release(name, f"n{number}", service="svc" if number == 1 else f"svc#{number}")
    loaded = found.recipe.model_copy(
        update={"recipe": found.recipe.recipe.model_copy(update={"replicas": wanted})}
    )
    return found.model_copy(update={"recipe": loaded, "replica_of": "svc" if number > 1 else None})


def scene(words, wanted=3, held=False):
    """One word for each replica."""
    states, units = {}, []
    for number, word in enumerate(words.split(), 1):
        old, new = copy("old", number, wanted), copy("new", number, wanted)
        state, running = {
            "up": (record(old), ranks(old)),
            "new": (record(new), ranks(new)),
            "dead": (record(old), ranks(old, 1)),
            "off": (record(old, desired="stopped"), []),
            "booting": (record(old, new), ranks(new)),
            "failed": (record(history=(event(5, "failed", new, action="deploy"),)), []),
        }[word]
        states[old.plan.service] = state.model_copy(update={"service": old.plan.service})
        units += running
    return replace(surveyed(states["svc"], units), states=states, leases={"n1": HOLDER} if held else {})


def status(found):
    assert shown_services(found) == ["svc"]
    judged = {number: judge(found, name) for number, name in shown_replicas(found, "svc").items()}
    return service_status(found, judged, "http://gateway:4000")


@pytest.mark.parametrize(
    ("words", "given", "state", "serving"),
    [
        ("up up up", {}, "serving", [True, True, True]),
        ("up dead up", {}, "degraded", [True, False, True]),
        ("dead up up", {}, "degraded", [False, True, True]),
        ("up up", {}, "degraded", [True, True, False]),
        ("up failed off", {}, "degraded", [True, False, False]),
        ("dead dead off", {}, "down", [False, False, False]),
        ("up off off", {"wanted": 1}, "serving", [True]),
        ("up up off", {"wanted": 1}, "interrupted", [True, True]),
        ("off off off", {}, "stopped", [False]),
        ("off off up", {}, "stopping", [False, True]),
        ("new booting up", {"held": True}, "changing", [True, False, True]),
        ("new up up", {"held": True}, "changing", [True, True, True]),
        ("new booting up", {}, "interrupted", [True, False, True]),
        ("new up up", {}, "interrupted", [True, True, True]),
    ],
)
def test_a_service_is_the_sum_of_its_replicas(words, given, state, serving):
    found = status(scene(words, **given))
    assert (found.state, [each.serving for each in found.replicas]) == (state, serving)


def test_clients_are_sent_to_the_gateway_and_a_dead_replica_is_named():
    found = status(scene("up dead up"))
    assert (found.endpoint, found.engine_endpoint) == ("http://gateway:4000", "http://n1:8000")
    assert found.detail == "replica 2: rank 0 on n2 exited with code 1"
    assert [(rank.replica, rank.node, rank.port) for rank in found.ranks] == [
        (k, f"n{k}", 8000) for k in (1, 2, 3)
    ]


def test_a_replica_that_lost_its_record_is_not_shown_as_a_service():
    whole = scene("up up", wanted=2)
    found = status(replace(whole, states={"svc": whole.states["svc"]}))
    assert (found.state, found.replicas[1].state) == ("degraded", "unrecorded")


def test_history_merges_the_replicas_and_keeps_each_ones_order():
    found, old = scene("up failed"), release("old")
    events = (event(1, "deployed", old), event(9, "stopped", old), event(8, "started", old))
    found.states["svc"] = found.states["svc"].model_copy(update={"history": events})
    assert [(each.replica, each.outcome) for each in history_of(found, "svc").events] == [
        (1, "deployed"),
        (2, "failed"),
        (1, "stopped"),
        (1, "started"),
    ]


def test_a_shared_node_has_free_what_is_neither_held_nor_reserved():
    def taking(*gpus, gb=None):
        return Allocation(shares=(Share(node="n1", gpus=gpus, gpu_memory_gb=gb, gpu_size_gb=gb and 80),))

    def node(**reserved):
        cluster = Cluster(
            name="c", hardware="h100", share_nodes=True, gpus_per_node=4, nodes=[{"host": "n1"}]
        )
        return node_status(
            Fleet(cluster), replace(surveyed(record(held), ranks(held)), reserved=reserved), "n1"
        )

    old = release("old", "n1")
    held = old.model_copy(update={"plan": old.plan.model_copy(update={"allocation": taking(0, gb=20)})})
    [left] = node().free_gpu_memory_gb.values()
    assert node().free_gpus == (1, 2, 3)
    assert 40 < left <= 60

    busy = node(svc=taking(0, gb=20), other=taking(0, gb=10), whole=taking(2, 3))
    assert (busy.free_gpus, busy.free_gpu_memory_gb) == ((1,), {0: pytest.approx(left - 10)})
