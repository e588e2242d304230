"""Weights over real SSH and real links. The stages run without Prefect."""

import pytest
from huggingface_hub import snapshot_download

from preheat.errors import PreheatError
from preheat.nodes.fleet import in_background
from tests.lab.harness.system import wait_until
from tests.standin.hub import model_files
from tests.supply.site import MODEL, Site, contents, published, size_of

SIZE = 48 << 20


@pytest.fixture
def site(lab, monkeypatch):
    lab.reset(keep_images=True)
    monkeypatch.setenv("no_proxy", "*")
    lab.hub.publish(MODEL, model_files(SIZE, shards=3))

    def make(nodes=3, **keys):
        cluster = lab.cluster(nodes, runtime="process", hf_endpoint=lab.hub.url, **keys)
        return Site(cluster, lab.recipe(nodes=nodes, model=MODEL, docker_image=None))

    return make


def has_model(lab, site, node):
    return contents(site.snapshot(node.name, node.home / ".cache/huggingface")) == published(lab.hub)


def downloaders(lab):
    return {request.client for request in lab.hub.requests if request.path.startswith("/cdn/")}


def test_the_last_node_receives_over_the_fabric_while_the_first_still_downloads(lab, site):
    nodes = site()
    first, _, last = lab.nodes[:3]
    lab.hub.faults.stall = 3
    fabric, management = last.fabric.received, last.management.received
    fetching = in_background(nodes.fetch)
    wait_until(lambda: last.fabric.received - fabric > SIZE / 3, "half of each shard on the last node")
    assert not list(first.home.rglob("*.safetensors"))
    assert first.fabric_ip + ":" in (listening := first.run("ss", "-Hltn"))
    lab.hub.released.set()
    fetching.result()
    assert has_model(lab, nodes, last)
    assert lab.hub.bytes_sent == size_of(lab.hub)
    assert last.management.received - management < SIZE / 20
    assert first.fabric_ip not in first.run("ss", "-Hltn") != listening


@pytest.mark.parametrize("dying", [0, 1])
def test_a_peer_that_dies_is_routed_around(lab, site, monkeypatch, dying):
    monkeypatch.setattr("preheat.nodes.node.RECONNECT_FOR", 1)
    nodes = site()
    lab.hub.faults.stall = 3
    last, before = lab.nodes[2], lab.nodes[2].fabric.received
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        delivering = in_background(lambda: nodes.deliver(delivery, chosen))
        wait_until(lambda: last.fabric.received - before > SIZE / 3, "the chain to flow")
        lab.nodes[dying].run("sh -c 'exec kill -KILL $(cat /run/sshd.pid)'", root=True, check=False)
        lab.nodes[dying].drop_ssh()
        lab.hub.released.set()
        errors = delivering.result()
    assert [isinstance(error, PreheatError) for error in errors] == [number == dying for number in range(3)]
    assert has_model(lab, nodes, last)
    assert f"giving up on {lab.nodes[dying].name}" in nodes.warnings
    assert lab.hub.bytes_sent < 1.6 * size_of(lab.hub)


def test_a_dropped_ssh_connection_loses_little(lab, site):
    nodes = site(2)
    lab.hub.faults.stall = 3
    last, before = lab.nodes[1], lab.nodes[1].fabric.received
    fetching = in_background(nodes.fetch)
    wait_until(lambda: last.fabric.received - before > SIZE * 0.45, "the chain to flow")
    assert lab.nodes[0].drop_ssh()
    fetching.result()
    assert has_model(lab, nodes, last)
    assert lab.hub.bytes_sent < 1.25 * size_of(lab.hub)


def test_the_only_node_that_has_the_weights_serves_again_after_its_connection_drops(lab, site):
    pins = site(1).fetch()
    nodes, (holder, taker) = site(2), lab.nodes[:2]
    lab.hub.faults.down = True
    taker.fabric.shape(40)
    before = taker.fabric.received
    fetching = in_background(lambda: nodes.fetch(keep=pins))
    wait_until(lambda: taker.fabric.received - before > SIZE / 10, "the copy to begin")
    assert holder.drop_ssh()
    taker.fabric.reset()
    fetching.result()
    assert has_model(lab, nodes, taker)


def test_the_controller_carries_one_copy_to_nodes_with_no_way_out(lab, site):
    nodes = site(2)
    for node in lab.nodes[:2]:
        node.lose_way_out()
    nodes.fetch()
    assert has_model(lab, nodes, lab.nodes[1])
    assert downloaders(lab) == {lab.address}
    assert lab.hub.bytes_sent == size_of(lab.hub)


def test_a_cache_on_a_nas_that_the_user_cannot_write_is_used_in_place(lab, site):
    snapshot_download(MODEL, cache_dir=lab.shared / "hf/hub", endpoint=lab.hub.url)
    lab.hub.reset()
    before = set(lab.shared.rglob("*"))
    site(2, hf_home="/mnt/hf").fetch()
    assert lab.hub.bytes_sent == 0
    assert set(lab.shared.rglob("*")) == before


def test_a_nas_named_in_the_cluster_is_copied_to_each_nodes_own_disk(lab, site):
    snapshot_download(MODEL, cache_dir=lab.shared / "hub", endpoint=lab.hub.url)
    lab.hub.reset()
    nodes = site(2, nas="/mnt")
    nodes.fetch()
    assert lab.hub.bytes_sent == 0
    assert all(has_model(lab, nodes, node) for node in lab.nodes[:2])


def test_a_full_disk_fails_its_own_node_at_once_and_no_other(lab, site):
    nodes = site(2)
    lab.nodes[0].small_disk(16)
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        full, other = nodes.deliver(delivery, chosen)
    assert "No space left on device" in full.message and "preheat prune" in full.hint
    assert other is None
    assert has_model(lab, nodes, lab.nodes[1])
