"""The manual's task pages, followed one after another on two lab nodes.

Only the hosts, the images and the webhook's port differ from what the pages say. To save time, the first
deploy alone runs the slow gates, and nothing is supervised. The Hub has the models under their real names.
"""

import json
import uuid

import pytest

from preheat import load_recipe
from tests import standin
from tests.conftest import ROOT
from tests.lab.harness import gateway, wait_until
from tests.lab.harness.node import USER
from tests.lab.harness.reader import Reader, blocks_of

PAGES = ("first-cluster", "team", "nightly", "maintenance")
RECIPES = ("starter", "qwen3-14b", "qwen3-embedding")
QUICK = "benchmark.enabled = false, quality.enabled = false, warmup.rounds = 0"
CHAT_FOLDER = ".cache/huggingface/hub/models--Qwen--Qwen3-14B-AWQ"


class Manual:
    def __init__(self, lab, folder):
        self.lab, self.cluster = lab, f"pair-{uuid.uuid4().hex[:6]}"
        self._left = {page: list(blocks_of((ROOT / f"docs/{page}.md").read_text())) for page in PAGES}
        self._make_known()
        image, self._nightly = lab.image("stable:1"), self.push_nightly("monday")
        # Two slots on each node stand for its GPUs.
        slots = "sed -i '1a gpus_per_node = 2' pair.toml"
        swaps = {
            "ops@": f"{USER}@",
            "gpu1": "n1",
            "gpu2": "n2",
            "http://gpu1:4000": gateway.url(lab),
            "--out pair.toml": f"--out pair.toml --name {self.cluster}",
            "echo '[gateway]'": f"{slots}; printf '[gateway]\\nimage = \"{gateway.table(lab)['image']}\"\\n'",
            "plan starter": f"plan starter --image {image}",
            "deploy starter": f"deploy starter --image {image}",
            "set = {": f"supervise = false\nset = {{ {QUICK},",
            '["embed"] }': f'["embed"] }}\nimage = "{image}"',
            "= 32 }": f'= 32 }}\nimage = "{image}"',
            "vllm/vllm-openai:nightly": str(self._nightly),
            "[webhook]": f"[webhook]\nport = {(port := standin.free_port())}",
            ":4210": f":{port}",
        }
        self.reader = Reader(folder, lab.env() | {"PREHEAT_HOME": str(folder / ".preheat")}, swaps)

    def _make_known(self):
        lab = self.lab
        for name in RECIPES:
            lab.hub.publish(load_recipe(name).recipe.model)
        (lab.home / ".ssh").mkdir()
        hosts = "".join(f"Host {node.name}\n  HostName {node.host}\n" for node in lab.grow(2))
        login = f"Host *\n  IdentityFile {lab.key}\n  UserKnownHostsFile {lab.known_hosts}\n"
        (lab.home / ".ssh/config").write_text(hosts + login)

    def push_nightly(self, version):
        return self.lab.image("engine:nightly", env={"STANDIN_VERSION": version})

    def read(self, page, through=None):
        """Follow a page to the end of a section, or to its own. A test run alone reads the pages before."""
        for earlier in PAGES[: PAGES.index(page)]:
            self.read(earlier)
        left = self._left[page]
        last = (
            max(n for n, block in enumerate(left) if block.section == through) if through else len(left) - 1
        )
        return "".join(self.reader.follow(left.pop(0)) for _ in range(last + 1))

    def services(self):
        status = self.reader.run("preheat status --json 2>/dev/null")
        return {service["service"]: service for service in json.loads(status)["services"]}

    def version(self):
        """Of the image that answers a client of `chat`."""
        key = self.reader.run('echo "$PREHEAT_GATEWAY_KEY"').strip()
        request = {"model": "chat", "prompt": "Hello", "max_tokens": 1}
        return standin.ask(f"{gateway.url(self.lab)}/v1/completions", request, key=key)["system_fingerprint"]


@pytest.fixture(scope="module")
def manual(lab, prefect_server, tmp_path_factory):
    lab.reset(keep_images=True)
    manual = Manual(lab, tmp_path_factory.mktemp("reader"))
    yield manual
    manual.reader.end_jobs()
    ours = {"deployments": {"name": {"like_": manual.cluster}}}
    for deployment in prefect_server.request("POST", "/deployments/filter", ours):
        prefect_server.request("DELETE", f"/deployments/{deployment['id']}")
    lab.reset(keep_images=True)


def test_a_first_cluster_answers_a_client(manual):
    assert "starter is deployed" in manual.read("first-cluster", through="Deploy a model")
    said = manual.read("first-cluster", through="Send a request")
    assert '"chat.completion"' in said and "Paris" in said
    manual.read("first-cluster")
    assert manual.services() == {}


def test_a_teams_models_share_one_url_and_only_the_edited_one_changes(manual):
    said = manual.read("team", through="Give out keys")
    assert '"chat"' in said and '"embedding"' in said
    before = manual.services()
    manual.read("team")
    after = manual.services()
    assert {name for name in after if after[name]["release"] != before[name]["release"]} == {"chat"}


def test_a_nightly_is_followed_and_can_be_rolled_back(manual):
    manual.read("nightly", through="Watch the tag")
    assert manual.version() == "monday"
    manual.push_nightly("tuesday")
    manual.read("nightly", through="Look now")
    wait_until(lambda: manual.version() == "tuesday", "the new build to serve", 240)
    wait_until(
        lambda: not json.loads(manual.reader.run("preheat status --json 2>/dev/null"))["locks"],
        "its run to end",
    )
    manual.read("nightly")
    assert manual.version() == "monday"
    manual.reader.end_jobs()


def test_a_node_is_emptied_and_a_retired_models_disk_is_freed(manual):
    def weights_of_chat():
        """Large files are named by SHA-256. The small ones are the same in every model of the local Hub."""
        blobs = [path for node in manual.lab.nodes[:2] for path in node.home.glob(f"{CHAT_FOLDER}/blobs/*")]
        return [path for path in blobs if len(path.name) == 64]

    manual.read("maintenance", through="Take a node out for repair")
    where = {name: (each["state"], each["nodes"]) for name, each in manual.services().items()}
    assert where == {"chat": ("serving", ["n1"]), "embed": ("serving", ["n1"])}
    manual.read("maintenance", through="Retire a model")
    assert weights_of_chat()
    manual.read("maintenance")
    assert not weights_of_chat()
    assert list(manual.services()) == ["embed"]
