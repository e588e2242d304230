import time
import urllib.error
import urllib.request

import pytest

from preheat.agent.blobs.arrival import PIECE
from preheat.errors import Interrupted, TransientFault
from preheat.nodes.fleet import in_background
from preheat.supply.weights.delivery import missing_weight_bytes
from tests.standin.hub import model_files
from tests.standin.repos import Synthetic
from tests.supply.site import MODEL, contents, published, size_of


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def fetch_with(nodes, hub, **faults):
    """The faults begin once the model is pinned."""
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        vars(hub.faults).update(faults)
        assert nodes.deliver(delivery, chosen) == [None] * len(chosen)
    assert contents(nodes.snapshot(chosen[-1].name)) == published(hub)


@pytest.mark.parametrize("fault", ["expire", "cut", "stall"])
def test_a_broken_download_goes_on_from_where_it_stopped(site, hub, monkeypatch, fault):
    monkeypatch.setattr("preheat.supply.transfer.chain.STALL_SECONDS", 2)
    hub.publish(MODEL)
    fetch_with(site(2), hub, **{fault: 2})
    assert getattr(hub.faults, fault) == 0
    assert hub.bytes_sent < 1.25 * size_of(hub)


def test_a_throttled_download_waits_as_long_as_it_is_asked_to(site, hub):
    hub.publish(MODEL)
    nodes = site(2)
    fetch_with(nodes, hub, throttle=3, retry_after=1)
    assert "429 Too Many Requests; waiting 1 s" in nodes.warnings
    assert hub.bytes_sent == size_of(hub)


def test_wrong_bytes_that_went_down_the_chain_are_replaced_on_every_node(site, hub):
    hub.publish(MODEL, model_files(shards=1))
    nodes = site()
    fetch_with(nodes, hub, corrupt=1)
    assert "came with the wrong hash" in nodes.warnings
    assert hub.bytes_sent == size_of(hub) + (1 << 20)


def test_a_file_that_is_always_wrong_is_never_published(site, hub):
    hub.publish(MODEL, model_files(shards=1))
    hub.faults.corrupt = 100
    nodes = site(1)
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        (error,) = nodes.deliver(delivery, chosen)
    assert "its copy has the wrong hash" in error.message
    assert not list(nodes.cache("a").rglob(hub.files(MODEL)["model-00001-of-00001.safetensors"].etag))


def test_a_mirror_that_ignores_ranges_works(site, hub):
    hub.publish(MODEL, {"model.safetensors": Synthetic(PIECE + 999)})
    fetch_with(site(2), hub, ignore_ranges=True)


def test_after_an_outage_the_same_delivery_can_be_asked_again(site, hub):
    hub.publish(MODEL)
    nodes = site(2)
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        hub.faults.down = True
        errors = nodes.deliver(delivery, chosen)
        assert all(isinstance(error, TransientFault) for error in errors)
        assert "the Hub: 127.0.0.1" in errors[0].message
        hub.faults.down = False
        assert nodes.deliver(delivery, chosen) == [None, None]
    assert contents(nodes.snapshot("b")) == published(hub)


def test_a_node_that_cannot_write_does_not_hold_up_the_next(site, hub):
    hub.publish(MODEL)
    nodes = site()
    nodes.cache("b").parent.mkdir()
    nodes.cache("b").write_text("a file where the cache should be")
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        first, second, third = nodes.deliver(delivery, chosen)
    assert (first, second.node, third) == (None, "b", None)
    assert hub.bytes_sent == size_of(hub)


def test_a_later_run_resumes_inside_a_file(site, hub):
    hub.publish(MODEL, {"model.safetensors": Synthetic(8 << 20)})
    hub.faults.stall = 1
    nodes = site(1)
    with nodes.run() as (node,), nodes.weights([node]) as delivery:
        delivering = in_background(lambda: delivery.deliver(node))
        until(lambda: missing_weight_bytes(node, nodes.plan, nodes.pins) < 6 << 20)
        nodes.fleet.interrupt()
        assert isinstance(delivering.exception(), Interrupted)
    hub.reset()
    nodes.fetch()
    assert hub.bytes_sent < 6 << 20
    assert contents(nodes.snapshot("a")) == published(hub)


def test_two_runs_at_once_fetch_one_copy(site, hub):
    hub.publish(MODEL, model_files(16 << 20))
    runs = [in_background(nodes.fetch) for nodes in (site(1), site(1))]
    assert runs[0].result() == runs[1].result()
    assert hub.bytes_sent == size_of(hub)


def test_a_node_serves_only_the_runs_blobs_to_the_runs_token_while_the_run_lasts(site, hub):
    hub.publish(MODEL)
    nodes, blob = site(2), hub.files(MODEL)["config.json"].etag

    def status(path, token):
        headers = {"Authorization": f"Bearer {token}", "Range": "bytes=0-1"}
        request = urllib.request.Request(f"http://127.0.0.1:{offer['port']}/{path}", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return reply.status
        except urllib.error.HTTPError as error:
            return error.code

    with nodes.run() as chosen:
        with nodes.weights(chosen) as delivery:
            nodes.deliver(delivery, chosen)
            offer = delivery._chain.offer(chosen[0])
            assert status(blob, offer["token"]) == 206
            assert status(blob, "guessed") == 403
            assert status(f"../blobs/{blob}", offer["token"]) == 404
        with pytest.raises(urllib.error.URLError, match="refused"):
            status(blob, offer["token"])
