"""Services on one shared node, each changed by a controller of its own."""

import os
import signal

from preheat.progress import unreported
from preheat.state.hold import Hold
from tests.lab.harness.system import wait_until


def test_deploys_at_once_get_gpus_and_ports_of_their_own(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=3)
    names = ["a", "b", "c"]
    for name in names:
        site.cues.hold(name, "boot")
    deploys = [site.deploy(name, name=name) for name in names]
    for name, deploy in zip(names, deploys, strict=True):
        site.wait_at(deploy, name, "boot")
    site.cues.release()

    for deploy in deploys:
        deploy.expect(0)
    plans = [site.survey().state(name).serving.plan for name in names]
    assert sorted(plan.gpus_on("n1") for plan in plans) == [(0,), (1,), (2,)]
    assert len({rank.port for rank in site.cues.ranks()}) == 3


def test_a_boot_holds_up_no_neighbour_and_only_a_deploy_keeps_a_prune_out(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=3)
    site.cues.hold("slow", "boot")
    slow = site.deploy("slow", name="slow")
    booting = site.wait_at(slow, "slow", "boot")

    site.deploy("v1").expect(0)
    [rank] = site.cues.ranks("v1")
    os.kill(rank.pid, signal.SIGKILL)
    wait_until(lambda: not any(unit.running for unit in site.survey().units if unit.service == "svc"))
    assert site.run("start", "svc").expect(0).json["outcome"] == "started"
    site.run("stop", "svc").expect(0)
    site.deploy("other", name="slow").expect(2, "slow is locked by")
    spare = site.folder / "n1/data/jit/of-no-release"
    spare.mkdir()
    site.run("prune", "--yes").expect(2, "the node is locked by")

    assert site.cues.waiting("slow", "boot") == {booting}
    site.cues.release()
    slow.expect(0)
    assert site.cues.versions() == ["slow"]

    site.cues.hold("v1", "boot")
    start = site.run("start", "svc")
    site.wait_at(start, "v1", "boot")
    site.run("prune", "--yes").expect(0)
    site.cues.release()
    start.expect(0)
    assert (spare.exists(), site.cues.versions()) == (False, ["slow", "v1"])


def test_healing_falls_back_to_the_previous_release_during_a_prune(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=1)
    for version in ("old", "new"):
        site.deploy(version).expect(0)
    site.cues.spoil("new")
    site.crash("n1")

    with site.fleet() as fleet:
        Hold(fleet, "", "prune", unreported).take(lambda _: ["n1"])
        site.run("rollback", "svc").expect(2, "the node is locked by")
        assert site.supervise().name == "Healed"

    assert site.cues.versions() == ["old"]


def test_a_boot_that_fails_on_the_shared_cache_gets_its_own_and_leaves_that_one(new_site):
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=2)
    site.deploy("n1", name="neighbour").expect(0)
    [shared] = (site.folder / "n1/data/jit").iterdir()
    before = {path: path.stat().st_ino for path in shared.rglob("*")}

    site.deploy("v1", fault="stale-cache").expect(0, "trying again with an empty compile cache")

    assert site.cues.versions() == ["n1", "v1"]
    assert before and before == {path: path.stat().st_ino for path in before}
    assert any(shared.with_name(f"{shared.name}.own-svc.1").iterdir())
