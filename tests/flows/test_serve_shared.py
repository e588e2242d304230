"""`preheat serve`, with two services on one shared node."""

import os
import signal
import uuid

import httpx
import tomlkit

import preheat
from tests import standin
from tests.lab.harness.command import Command


def test_one_service_is_deployed_and_has_a_replica_healed_while_its_neighbour_boots(new_site, tmp_path):
    # `serve` stores the cluster under its name, on a server that other tests share.
    name = f"shared-{uuid.uuid4().hex[:6]}"
    site = new_site(nodes=1, share_nodes=True, gpus_per_node=4, name=name)
    recipes = [site.recipe("slow", "slow"), site.recipe("quick", "quick", {"replicas": 2})]
    common = {"cluster": str(site.cluster), "nodes": ["n1"], "supervise": "24h"}
    services = [{"recipe": str(recipe), **common} for recipe in recipes]
    metrics = {"port": standin.free_port()}
    (tmp_path / "serve.toml").write_text(
        tomlkit.dumps({"name": name, "metrics": metrics, "services": services})
    )

    def scraped():
        return httpx.get(f"http://127.0.0.1:{metrics['port']}/metrics", trust_env=False, timeout=60).text

    def states():
        return {each.service: each.state for each in preheat.status(site.cluster).services}

    site.cues.hold("slow", "boot")
    serve = Command(["serve", "--config", tmp_path / "serve.toml"], os.environ, tmp_path / "serve")
    try:
        serve.wait_for(lambda: site.cues.waiting("slow", "boot"), 300)
        serve.wait_for(lambda: states().get("quick") == "serving", 300)
        first, second = site.cues.ranks("quick")
        os.kill(second.pid, signal.SIGKILL)
        serve.wait_for(lambda: {rank.pid for rank in site.cues.ranks("quick")} - {first.pid, second.pid}, 300)
        serve.wait_for(lambda: states() == {"quick": "serving", "slow": "changing"}, 300)
        assert site.cues.ranks("quick")[0].pid == first.pid
        site.cues.release()
        serve.wait_for(lambda: states() == {"quick": "serving", "slow": "serving"}, 300)
        serve.wait_for(
            lambda: f'outages_total{{cause="crashed",cluster="{name}",service="quick"}} 1' in scraped()
        )
    finally:
        serve.kill()
