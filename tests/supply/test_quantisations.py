"""Quantisations are different files of one commit."""

from types import SimpleNamespace

import pytest

from preheat.errors import Refused
from preheat.supply.unused import remove_unused, unused_weights
from tests.supply.site import MODEL, contents

REPO = {"m-Q4_0.gguf": "four", "m-Q8_0.gguf": "eight", "m-F16.gguf": "sixteen", "mmproj-F16.gguf": "eyes"}


def serving(site, quant, **keys):
    return site(1, recipe={"engine": "llama.cpp", "model": f"{MODEL}:{quant}", **keys})


@pytest.mark.parametrize("keys", [{}, {"model_mount": "/models/target"}])
def test_pruning_keeps_the_quantisations_of_the_releases_that_are_kept(site, hub, keys):
    hub.publish(MODEL, REPO)
    releases = []
    for quant in ("F16", "Q8_0", "Q4_0"):
        nodes = serving(site, quant, **keys)
        nodes.fetch(keep=releases[-1].pins if releases else None)
        releases.append(SimpleNamespace(plan=nodes.plan, pins=nodes.pins))
    assert hub.sent == {name: len(text) for name, text in REPO.items()}

    def left_after_pruning(keep):
        with nodes.run(nodes.pins) as (node,):
            for removable in unused_weights(node, keep, [str(nodes.cache("a"))]):
                remove_unused(node, removable)
        return {data.decode() for data in contents(nodes.cache("a")).values()} & set(REPO.values())

    assert left_after_pruning(releases[1:]) == {"eight", "four", "eyes"}
    assert set(contents(nodes.snapshot("a"))) == set(REPO) - {"m-F16.gguf"}
    left_after_pruning([])
    assert contents(nodes.cache("a")) == {}


def test_a_quantisation_that_came_after_the_services_commit_needs_update_model(site, hub):
    hub.publish(MODEL, REPO)
    pins = serving(site, "Q4_0").fetch()
    hub.publish(MODEL, REPO | {"m-Q6_K.gguf": "six"})
    with pytest.raises(
        Refused, match=f"{MODEL} at .*: it has no Q6_K; name one of F16, Q4_0, Q8_0"
    ) as raised:
        serving(site, "Q6_K").fetch(keep=pins)
    assert "--update-model" in raised.value.hint
    assert serving(site, "Q6_K").fetch().models[0].size == len("six" + "eyes")
