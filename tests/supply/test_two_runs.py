"""Runs that bring the same weights to the same nodes at once."""

from preheat.nodes.fleet import together
from tests.standin.hub import model_files
from tests.supply.site import MODEL, contents, published, size_of


def test_all_succeed_and_the_hub_sends_the_model_once(site, hub):
    hub.publish(MODEL, model_files(48 << 20))
    runs = [site(2) for _ in range(3)]

    together(runs, lambda run: run.fetch())

    for node in "ab":
        assert contents(runs[0].snapshot(node)) == published(hub)
    assert hub.bytes_sent == size_of(hub)
    assert [run.warnings for run in runs] == [""] * 3
