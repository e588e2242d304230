"""A service that the release of format 1 deployed, with that release's own code."""

import json
import subprocess
import sys

import pytest

from preheat import deploy, evaluate, rollback
from tests.conftest import ROOT
from tests.flows.conftest import site  # noqa: F401
from tests.flows.site import local_cluster
from tests.nodes.test_ledger import holds
from tests.supply.conftest import hub  # noqa: F401

RELEASE = "0a2a1ea"
EARLY = {"quality": None}
KEY = "the-services-key"


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not reach {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def run(program):
        check = f"import preheat; assert preheat.__file__.startswith({str(folder)!r})\n"
        subprocess.run([sys.executable, "-c", check + program], cwd=folder, check=True)

    return run


def test_its_records_open_whole_and_nothing_is_restarted(site, earlier, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PREHEAT_API_KEY", KEY)
    one, two = (site.recipe(name, keys=EARLY, version=name) for name in ("one", "two"))
    earlier(
        "from preheat.flows.deploy import deploy\n"
        f"for recipe in {[str(one), str(two)]}: deploy(recipe, {str(site.cluster)!r}, 'svc')"
    )
    stored = json.loads((site.folder / "n1/data/services/svc/state.json").read_text())
    pid = site.serving()["pid"]

    assert holds(site.survey().state("svc").model_dump(mode="json"), stored)
    assert (site.status().state, site.supervise().name) == ("serving", "Healthy")

    # It knew no node's id and no key's hash. Its ranks tell both.
    site.edit_cluster(n2={"name": "worker"})
    assert deploy(two, site.cluster, "svc").outcome == "unchanged"
    assert evaluate("svc", site.cluster).quality["verdict"]["outcome"] == "passed", (
        "that deploy took a reference"
    )
    assert site.serving()["pid"] == pid
    monkeypatch.setenv("PREHEAT_API_KEY", "another-key")
    rollback("svc", site.cluster)
    assert (site.serving()["version"], site.takes(KEY)) == ("one", True)

    # A controller that has not been upgraded still reads what this one wrote.
    earlier(
        f"from preheat.cli.main import run; assert not run(['history', 'svc', '-c', {str(site.cluster)!r}])"
    )


def test_a_tokenizer_that_it_left_unpinned_is_pinned_without_a_restart(site, earlier, hub):  # noqa: F811
    local_cluster(site.folder, hf_endpoint=hub.url)
    hub.publish("lab/tiny")
    commit = hub.publish("lab/tokenizer", {"tokenizer.json": "{}"})
    args = ["--tokenizer", "lab/tokenizer", "-sc.model", "/nvme/draft", "--lora-modules", "a=in-image/lora"]
    recipe = site.recipe("one", keys=EARLY, args=args)
    earlier(f"from preheat.flows.deploy import deploy; deploy({str(recipe)!r}, {str(site.cluster)!r}, 'svc')")
    pid = site.serving()["pid"]

    assert deploy(recipe, site.cluster, "svc").outcome == "unchanged"
    assert site.survey().state("svc").current.pins.models[1].commit == commit
    hub.publish("lab/tokenizer", {"tokenizer.json": "[]"})
    assert deploy(recipe, site.cluster, "svc").outcome == "unchanged"
    assert site.serving()["pid"] == pid

    deploy(recipe, site.cluster, "svc", update_model=True)
    assert site.serving()["pid"] != pid
