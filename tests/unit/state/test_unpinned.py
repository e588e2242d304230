"""`compare` with a recipe whose other side has no record to plan it on, as with another cluster's file."""

import pytest

from preheat.bench.comparison import settings_of
from preheat.gates.benchmark.subject import subject_of
from preheat.gates.benchmark.unpinned import planned_like
from preheat.nodes.fleet import Fleet
from preheat.spec.cluster import Cluster
from tests.unit.state.test_differences import ARGS, DRAFT, release

CLUSTER = Cluster(name="c", hardware="h100", nodes=[{"host": "10.0.0.1"}, {"host": "10.0.0.2"}])
WIDE = {"required_nodes": 2, "tensor_parallel_size": 16}


@pytest.mark.parametrize(
    ("served", "written", "differing"),
    [
        ({}, {}, set()),
        (WIDE, WIDE, set()),
        (DRAFT, DRAFT, set()),
        ({"cluster": {"gateway": {}, "share_nodes": True}, "key": "s:1"}, {}, set()),
        ({}, {"model": "org/m@1111111"}, set()),
        ({}, {"model": "org/m@2222222"}, {"commit of org/m"}),
        ({}, {"docker_image": "standin:2"}, {"image"}),
        ({}, {"docker_image": "standin@sha256:" + "b" * 64}, {"image", "image digest"}),
        ({}, {"args": ARGS[:2], "env": {"A": "1"}, "port": 9000}, {"--dtype", "env A", "--port"}),
    ],
)
def test_only_what_the_recipe_decides_can_differ(served, written, differing):
    other = subject_of(release(nodes=["n3", "n2"] if served is WIDE else ["n3"], **served))
    found = planned_like(Fleet(CLUSTER), release(**written).recipe, other, None)
    ours, theirs = settings_of(found.subject), settings_of(other)
    assert {name for name in ours | theirs if ours.get(name) != theirs.get(name)} - found.unknown == differing
