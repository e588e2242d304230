"""The ports that a service gets, and the address that it listens on behind a gateway."""

import pytest

from preheat.errors import InputError, Refused
from preheat.planning.advice import exposure
from preheat.planning.allocation import clashes, machine_of
from preheat.planning.facts import Link, NodeFacts
from preheat.planning.planner import make_plan
from tests.unit.placement.yard import GATEWAY, Yard, cluster, one_machine, recipe
from tests.unit.planning.files import value

SPLIT = {"engine": "sglang", "prefill": [{}], "decode": [{}]}


@pytest.mark.parametrize(
    ("on", "port", "listening", "gets"),
    [
        ({}, None, (), [8000, 8001]),
        ({}, None, (8000, 8002), [8001, 8003]),
        (GATEWAY, 9000, (), [9000, 9001]),
        (GATEWAY, 3999, (), [3999, 4001]),
        (GATEWAY, 4000, (4001,), [4002, 4003]),
        (GATEWAY, 32767, (), [32767, 10240]),
        (GATEWAY, 50000, (), [50000, 15186]),
    ],
)
def test_a_port_avoids_neighbours_strangers_the_gateway_and_the_ephemeral_range(on, port, listening, gets):
    yard = Yard(1, **on)
    yard.nodes_say = {"listening": {machine_of(yard.cluster, "n1"): listening}}
    for name in ("a", "b", "b", "a"):
        yard.deploy(name, recipe(port=port))
    assert [int(value(yard.plan(name).ranks[0], "--port")) for name in "ab"] == gets


def test_without_a_gateway_a_recipes_port_is_binding():
    yard = Yard()
    assert [yard.deploy(name, recipe(port=9000)).nodes for name in "ab"] == [("n1",), ("n2",)]
    with pytest.raises(Refused, match="a holds port 9000 of n1; b holds port 9000 of n2") as raised:
        yard.deploy("c", recipe(port=9000))
    assert "Remove the port" in raised.value.hint
    yard.deploy("c", recipe(port=9000), replace=True)
    assert yard.displaced == ("a",)
    assert yard.deploy("c", recipe(port=9100)).shares[0].ports == (9100,)


@pytest.mark.parametrize(
    "asked",
    [
        recipe(2, required_nodes=2, port=9000, args=["--master-port", "9100"]),
        recipe(1, required_nodes=2, args=["--data-parallel-size", "2"]),
        recipe(2, engine="sglang", required_nodes=2, args=["--dist-init-addr", "127.0.0.1:9100"]),
        recipe(2, engine="sglang", args=["--dp", "2", "--enable-dp-attention"]),
        recipe(2, engine="mlx"),
        recipe(**SPLIT),
        recipe(
            **SPLIT, router={"args": ["--prometheus-port", "9100"]}, disaggregation={"bootstrap_port": 9200}
        ),
    ],
)
@pytest.mark.parametrize("share_nodes", [True, False])
def test_behind_a_gateway_a_release_fits_beside_itself_on_one_machine(asked, share_nodes):
    yard = Yard(4, each=one_machine(4), share_nodes=share_nodes, **GATEWAY)
    old, old_plan = yard.deploy("svc", asked), yard.plan("svc")
    new, new_plan = yard.deploy("svc", asked, beside=True), yard.plan("svc")
    listened = [port for plan in (old_plan, new_plan) for rank in plan.ranks for port in rank.ports]
    assert len(listened) == len(set(listened))
    for allocation, plan in ((old, old_plan), (new, new_plan)):
        assert all(set(rank.ports) <= set(allocation.on(rank.node).ports) for rank in plan.ranks)
    assert not clashes(old, new, yard.cluster)
    assert old_plan.fingerprint != new_plan.fingerprint
    assert yard.place("svc", asked).shares[0].ports == new.shares[0].ports


def test_two_releases_on_a_node_keep_their_keys_in_different_files():
    yard, asked = Yard(1, **GATEWAY), recipe(engine="sglang")
    both = yard.deploy("svc", asked), yard.place("svc", asked, beside=True)
    plans = [make_plan(asked, yard.cluster, allocation=each, api_key=True) for each in both]
    assert len({plan.ranks[0].files[0].host for plan in plans}) == 2


def node(*addresses, **known):
    links = [
        Link(interface="e", address=each, subnet=each.rpartition(".")[0] + ".0/24") for each in addresses
    ]
    return NodeFacts(home="/h", architecture="amd64", links=tuple(links), **known)


FABRIC, OFFICE, BRIDGE = "192.0.2.2", "198.51.100.2", "172.17.0.1"


@pytest.mark.parametrize(
    ("gateway", "own", "host", "listens"),
    [
        (node("192.0.2.1", "198.51.100.1"), node(FABRIC, OFFICE, address=OFFICE), None, FABRIC),
        (node("192.0.2.1"), node(FABRIC), "::", FABRIC),
        (node("198.51.100.1"), node(FABRIC, OFFICE, address=OFFICE), "0.0.0.0", OFFICE),
        (
            node("203.0.113.1"),
            node(FABRIC, OFFICE, address="nat.example", login_address=OFFICE),
            None,
            OFFICE,
        ),
        (node(BRIDGE, "198.51.100.1"), node(BRIDGE, FABRIC, OFFICE, login_address="127.0.0.1"), None, OFFICE),
        (None, node(FABRIC, OFFICE, address=OFFICE), None, OFFICE),
        (node("192.0.2.1"), node(FABRIC, OFFICE), OFFICE, OFFICE),
    ],
)
def test_an_engine_listens_on_the_one_address_that_the_gateway_reaches(gateway, own, host, listens):
    facts = {"n2": own} | ({"n1": gateway} if gateway else {})
    asked, site = recipe(host=host), cluster(**GATEWAY)
    plan = make_plan(asked, site, nodes=["n2"], facts=facts)
    assert value(plan.ranks[0], "--host") == listens
    assert plan.api.url == plan.api.endpoint == f"http://{listens}:8000"
    # The gateway's node may be down when the release is planned again.
    assert (
        make_plan(asked, site, allocation=plan.allocation, facts={"n2": own}).fingerprint == plan.fingerprint
    )


def test_on_the_gateways_machine_and_on_a_worker_it_listens_on_loopback():
    site = cluster(3, **GATEWAY)
    assert make_plan(recipe(), site).api.endpoint == "http://127.0.0.1:8000"
    ranks = make_plan(recipe(16, engine="sglang"), site, nodes=["n2", "n3"]).ranks
    assert [value(rank, "--host") for rank in ranks] == [FABRIC, "127.0.0.1"]
    with pytest.raises(InputError, match="the gateway on n1 cannot reach localhost on n2"):
        make_plan(recipe(host="localhost"), site, nodes=["n2"])


@pytest.mark.parametrize(
    ("on", "keyed", "warned"), [("n1", False, False), ("n2", False, True), ("n2", True, False)]
)
def test_an_engine_that_can_be_reached_round_the_gateway_is_warned_of(on, keyed, warned):
    plan = make_plan(recipe(), cluster(**GATEWAY), nodes=[on], api_key=keyed)
    assert ["round the gateway" in text for text in exposure(plan, recipe().recipe)] == [True] * warned


@pytest.mark.parametrize("on", [{}, GATEWAY])
def test_aliases_and_replicas_are_warned_of_only_without_a_gateway(on):
    plan = make_plan(
        recipe(aliases=["org/model", "a", "a"], replicas=2), cluster(3, **on), nodes=["n3", "n2"]
    )
    assert plan.nodes == ("n2",)
    assert ["add [gateway]" in text for text in plan.warnings] == ([] if on else [True, True])
