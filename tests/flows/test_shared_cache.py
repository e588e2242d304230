"""Two cluster files with one `hf_home`: each prunes only its own."""

import pytest

from preheat import deploy, prune, start
from tests import standin
from tests.flows.site import Site, local_cluster
from tests.standin.hub import model_files


@pytest.fixture
def other(site):
    (site.folder / "other").mkdir()
    other = Site(site.folder / "other")
    for each in (site, other):
        local_cluster(each.folder, 1, {"n1": {"hf_home": str(site.folder / "shared")}})
    yield other
    other.crash("n1")


def held(site):
    return {path.name for path in site.folder.glob("shared/hub/*/snapshots/*")}


def move_on(site, *seeds):
    """After two more releases, it no longer needs the commit that it has now."""
    for seed in seeds:
        site.hub.publish(f"lab/{seed}", model_files(1000, seed=seed))
    return lambda each: [
        deploy(each.recipe(nodes=1, keys={"model": f"lab/{seed}"}), each.cluster) for seed in seeds
    ]


def test_weights_go_only_when_the_last_cluster_that_used_them_prunes(site, other):
    deploy(other.recipe(nodes=1), other.cluster)
    [commit] = held(site)
    assert prune(site.cluster).removed == ()

    deploy(site.recipe(nodes=1), site.cluster)
    two_more = move_on(site, "a", "b")
    two_more(site)
    assert [(item.bytes, "another cluster uses" in item.what) for item in prune(site.cluster).removed] == [
        (0, True)
    ]
    site.hub.faults.down = True
    assert start("svc", other.cluster, relaunch=True).warnings == ()

    site.hub.reset()
    two_more(other)
    prune(other.cluster)
    assert commit not in held(site)
    assert len(held(site)) == 2


def test_weights_that_an_earlier_preheat_fetched_for_another_cluster_stay(site, other):
    deploy(other.recipe(nodes=1, keys={"port": standin.free_port()}), other.cluster)
    for claim in site.folder.glob("shared/hub/*/.preheat/*.claim"):
        claim.unlink()

    assert prune(site.cluster).removed == ()
    other.supervise()
    assert len(list(site.folder.glob("shared/hub/*/.preheat/*.claim"))) == 1
