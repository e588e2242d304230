"""The new weights are in the real page cache before the old release stops."""

import pytest

from preheat import progress
from preheat.agent.blobs.blob import uncache
from preheat.flows.deploy import deploy
from preheat.flows.prefetch import prefetch
from preheat.flows.rollback import rollback
from preheat.flows.start import start
from tests.standin.hub import model_files
from tests.supply.test_weights import is_cached, visible_page_cache  # noqa: F401
from tests.unit.preflight.test_preload import is_resident

pytestmark = pytest.mark.usefixtures("visible_page_cache")


class AtTheStop:
    """A listener that notes what serves, and whose weights are resident, as the stage `stop` begins."""

    def __init__(self, site):
        self.site, self.seen = site, None

    def shards(self, model="*"):
        return list(self.site.folder.glob(f"n*/hub/hub/models--lab--{model}/snapshots/*/*.safetensors"))

    def stage_began(self, stage, node):
        if stage == "stop":
            whole = {name for name in ("tiny", "next") if all(map(is_resident, self.shards(name)))}
            self.seen = self.site.serving(), whole

    def __getattr__(self, name):
        return lambda *_: None

    def during(self, flow, *arguments, **options):
        for shard in self.shards():
            uncache(str(shard))
        assert len(self.shards()) == 8 and not any(map(is_cached, self.shards()))
        token = progress.listener.set(self)
        try:
            return flow(*arguments, self.site.cluster, **options)
        finally:
            progress.listener.reset(token)


def test_a_deploy_and_a_rollback_preload_every_node_and_nothing_else_does(site):
    site.hub.publish("lab/next", model_files(1 << 20, seed="next"))
    assert "preload" not in deploy(site.recipe(version="old"), site.cluster).stages
    recipe, watch = site.recipe(version="new", keys={"model": "lab/next"}), AtTheStop(site)
    prefetch(recipe, site.cluster)

    changed = watch.during(deploy, recipe)
    assert (watch.seen[0]["version"], watch.seen[1]) == ("old", {"next"})
    assert (changed.outcome, changed.warnings) == ("deployed", ())

    assert watch.during(deploy, recipe).outcome == "unchanged"
    assert not any(map(is_cached, watch.shards()))

    watch.during(rollback, "svc")
    assert (watch.seen[0]["version"], watch.seen[1]) == ("new", {"tiny"})

    site.crash("n2")
    healed = watch.during(start, "svc")
    assert (healed.outcome, watch.seen[1]) == ("started", set())
