"""How long a source that fails is kept, and how it comes back."""

from types import SimpleNamespace

import pytest

from preheat.agent.blobs.origins import origin_from
from preheat.agent.blobs.trouble import Trouble, Unreachable
from preheat.nodes.fleet import in_background
from preheat.supply.transfer.relay import Relay
from tests.standin.repos import Synthetic
from tests.supply.site import MODEL, contents, published
from tests.supply.test_hub_faults import until


@pytest.mark.parametrize(
    ("kind", "requests", "kept"),
    [
        pytest.param(Unreachable, [(0, 0), (1, 1), (2.5, 2.5)], True, id="away for a moment"),
        pytest.param(Unreachable, [(0, 0), (3, 3)], False, id="refused"),
        pytest.param(Unreachable, [(0, 5)], False, id="one connection timed out"),
        pytest.param(Trouble, [(0, 30), (30, 80)], True, id="answers with errors"),
        pytest.param(Trouble, [(0, 0), (60, 60)], False, id="answers with errors for a minute"),
    ],
)
def test_when_an_origin_is_left_for_the_controller(monkeypatch, kind, requests, kept):
    clock = SimpleNamespace()
    monkeypatch.setattr("preheat.agent.blobs.sources.time", SimpleNamespace(monotonic=lambda: clock.now))
    origin = origin_from({"endpoint": "http://127.0.0.1:1", "token": None, "stall": 30})
    for began, ended in requests:
        clock.now = 100 + ended
        origin.failed(kind("no"), 100 + began)
    clock.now += 3600
    assert origin.usable is kept


def test_a_hub_that_comes_back_takes_over_from_the_controller_inside_a_span(site, hub, monkeypatch):
    hub.publish(MODEL, {"model.safetensors": Synthetic(size := 1 << 18)})
    nodes, carry, relayed = site(1), Relay._carry, []

    def probed():
        return any(request.range == "bytes=0-0" for request in hub.requests)

    def carry_once_the_hub_is_back(relay, node, request):
        relayed.append(request)
        hub.faults.down = False
        until(lambda: hub.bytes_sent and probed())
        carry(relay, node, request)

    monkeypatch.setattr(Relay, "_carry", carry_once_the_hub_is_back)
    with nodes.run() as chosen, nodes.weights(chosen) as delivery:
        hub.faults.down = True
        assert in_background(lambda: nodes.deliver(delivery, chosen)).result(120) == [None]
    assert contents(nodes.snapshot("a")) == published(hub)
    assert "giving up on the Hub until it answers again" in nodes.warnings
    assert len(relayed) == 1
    assert hub.requests[-1].range.endswith(f"-{size - 1}")
