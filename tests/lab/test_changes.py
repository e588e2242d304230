"""Two replicas in containers behind the gateway's, under clients that stream throughout."""

import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from preheat import status, supervise, watch
from preheat.rollout.outcome import RunFailed
from tests.clients import Clients
from tests.lab.harness import gateway, wait_until
from tests.lab.operations import QUICK

TAG = "changes:latest"


def push(lab, version, **settings):
    settings = {"version": version, "tpot_ms": 100} | settings
    return lab.image(TAG, env={f"STANDIN_{name.upper()}": value for name, value in settings.items()})


def ranks(nodes):
    """The containers of the service, running or not."""
    return [
        SimpleNamespace(node=node, container=each, version=variable.partition("=")[2])
        for node in nodes
        for each in node.containers(stopped=True)
        for variable in each.attrs["Config"]["Env"]
        if variable.startswith("STANDIN_VERSION=")
    ]


def versions(nodes):
    return sorted(rank.version for rank in ranks(nodes))


@pytest.fixture(scope="module")
def site(lab, prefect_server):
    nodes = lab.grow(3)
    lab.reset(keep_images=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        table = gateway.table(lab)
        cluster = str(lab.cluster(3, name="changes", hf_endpoint=lab.hub.url, gateway=table))
        keys = {"replicas": 2, "args": ["--served-model-name", "svc"], "boot": {"attempts": 1}}
        # At these streams' pace, the quality gate would use up its whole minute on every boot.
        keys["quality"] = {"time_limit": 3}
        recipe = lab.recipe(push(lab, "first"), nodes=1, **QUICK | keys)
        lab.preheat("deploy", recipe, "--cluster", cluster).expect(0)
        key = lab.preheat("keys", "add", "clients", "--cluster", cluster, "--json").expect(0).json["key"]
        yield SimpleNamespace(nodes=nodes, cluster=cluster, clients=lambda: Clients(gateway.url(lab), key))
    lab.reset(keep_images=True)


def test_the_controllers_network_reaches_the_gateway_and_no_engine(site):
    assert versions(site.nodes) == ["first"] * 2 and site.clients().ask().whole
    for rank in ranks(site.nodes):
        words = rank.container.attrs["Args"]
        port = int(words[words.index("--port") + 1])
        [listener] = rank.node.run("ss", "-Hltn", f"sport = {port}").splitlines()
        near = "127.0.0.1" if rank.node is site.nodes[0] else rank.node.fabric_ip
        assert listener.split()[3] == f"{near}:{port}"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((rank.node.host, port))


def test_the_watch_boots_a_new_image_beside_the_old_and_rejects_a_broken_one(site, lab):
    with site.clients() as clients, ThreadPoolExecutor() as pool:
        push(lab, "second", hold="boot")
        this_round = pool.submit(watch, "svc", site.cluster, return_state=True)
        try:
            wait_until(lambda: this_round.done() or "second" in versions(site.nodes), "the new container")
            assert clients.versions() == {"first"}
            assert versions(site.nodes) == ["first", "first", "second"]
        finally:
            for node in site.nodes:
                node.run("touch", "/dev/shm/standin-second-boot")
        assert this_round.result().name == "Deployed"
        assert clients.versions() == {"second"} and versions(site.nodes) == ["second"] * 2

        serving = [rank.container.id for rank in ranks(site.nodes)]
        push(lab, "broken", fault="garbage")
        with pytest.raises(RunFailed, match="one token repeated"):
            watch("svc", site.cluster)

        assert watch("svc", site.cluster, return_state=True).name == "Rejected"
        assert [rank.container.id for rank in ranks(site.nodes)] == serving
    assert {reply.version for reply in clients.replies} == {"first", "second"}


def test_a_lost_node_is_routed_round_replaced_and_tidied_when_it_returns(site):
    before = ranks(site.nodes)
    victim = next(rank.node for rank in before if rank.node is not site.nodes[0])
    others = [node for node in site.nodes if node is not victim]
    with site.clients() as clients:
        clients.served()
        victim.management.cut()
        victim.fabric.cut()
        begun = list(clients.replies)
        wait_until(lambda: all(reply.ended for reply in begun), "the streams from before the cut to end")
        assert all(reply.status == 200 and reply in begun for reply in clients.take_failures())
        clients.served()

        assert supervise("svc", site.cluster, return_state=True).name == "Healed"
        assert [rank.node for rank in ranks(others)] == others
        clients.served()

        victim.heal()
        assert len(ranks([victim])) == 1
        assert supervise("svc", site.cluster, return_state=True).name == "Healthy"
        assert not ranks([victim]) and versions(others) == [rank.version for rank in before]
        assert [service.state for service in status(site.cluster).services] == ["serving"]
        clients.served()
