from preheat.flows.prefetch import prefetch
from tests.flows.site import local_cluster


def test_a_prefetch_fills_the_node_of_every_replica_and_no_other(site):
    cluster = local_cluster(site.folder, 3, share_nodes=True)
    recipe = site.recipe(nodes=1, keys={"replicas": 2})
    recipe.write_text(recipe.read_text().replace(f"port = {site.port}\n", ""))

    assert prefetch(recipe, cluster).outcome == "prefetched"

    filled = site.folder.glob("n*/hub/hub/*/snapshots/*/config.json")
    assert sorted(path.relative_to(site.folder).parts[0] for path in filled) == ["n1", "n2"]
