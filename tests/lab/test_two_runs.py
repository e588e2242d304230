"""Runs that bring one image to the same nodes at once, as deploys on shared nodes do."""

import threading

from preheat.nodes.fleet import together
from tests.lab.test_images import built, layer_bytes, layers_on, push, site  # noqa: F401


def pull_at_once(runs):
    pinned = threading.Barrier(len(runs))

    def pull(run):
        with run.run() as nodes, run.image(nodes) as delivery:
            pinned.wait(120)
            assert run.deliver(delivery, nodes) == [None] * len(nodes)
        return run.pins

    return together(runs, pull)


def test_an_image_is_pulled_once_and_built_once_and_builds_of_one_name_stay_apart(lab, site, push):  # noqa: F811
    image = push()
    runs = [site(image) for _ in range(3)]
    pins, *_ = pull_at_once(runs)
    for node in lab.nodes[:2]:
        assert layers_on(node, pins) == [layer.diff_id for layer in image.layers]
    assert layer_bytes(lab.registry) < 2 * image.size
    assert [run.warnings for run in runs] == [""] * 3

    runs = [built(site, image, text) for text in ("first", "first", "second")]
    first, same, second = (layers_on(lab.nodes[1], pins) for pins in pull_at_once(runs))
    assert first == same != second
    assert sum(any("building on" in each.text for each in run.told) for run in runs) == 2
