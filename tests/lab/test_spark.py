"""What Sparks need from real nodes. Their RDMA ports are replayed, and no rank is given a GPU."""

import ipaddress
import json
import tomllib

import docker
import pytest

from preheat.nodes.fleet import Fleet
from preheat.planning.pins import ImagePin, Pins
from preheat.planning.planner import make_plan
from preheat.ranks.page_cache import make_room
from preheat.spec.loading import load_cluster, load_recipe
from preheat.state.records import Release
from tests.lab.harness import MODEL
from tests.lab.harness.service import QUICK
from tests.lab.harness.system import run, wait_until
from tests.lab.test_doctor import init
from tests.supply.test_weights import is_cached, visible_page_cache  # noqa: F401
from tests.unit.preflight.test_page_cache import cached_file

# The node's /dev is this machine's, so the folder is made in a copy that only the node sees.
_ROOM_FOR_RDMA = """set -e
mkdir -p /run/dev; mount -t tmpfs -o mode=755 dev /run/dev; cd /run/dev; mkdir infiniband shm pts
cp -a /dev/{null,zero,full,random,urandom,tty,ptmx,fd,stdin,stdout,stderr} .
mount --bind /dev/shm shm; mount --bind /dev/pts pts; mount --rbind /run/dev /dev
mount -t tmpfs -o mode=755 class /sys/class
"""
_ROCE_PORT = """set -e
ip address add {address}/24 dev {name}; ip link set {name} up
mkdir -p /sys/class/infiniband/roce{name}/ports/1; cd $_; mkdir -p gids gid_attrs/types gid_attrs/ndevs
echo '4: ACTIVE' > state; echo '200 Gb/sec' > rate; echo Ethernet > link_layer
echo {gid} > gids/3; echo 'RoCE v2' > gid_attrs/types/3; echo {name} > gid_attrs/ndevs/3
"""


def running_ports(node):
    links = json.loads(node.run("ip -json link"))
    return sum(link["ifname"].startswith("qsfp") and link["operstate"] == "UP" for link in links)


@pytest.fixture
def ring(lab, prefect_server):
    """Three nodes with a cable from each to the next, and no other fabric."""
    lab.reset(keep_images=True)
    nodes = lab.grow(3)
    try:
        for node in nodes:
            node.run(_ROOM_FOR_RDMA + "ip link set fab0 down", root=True)
        for cable, ends in enumerate(zip(nodes, [*nodes[1:], nodes[0]], strict=True)):
            near, far = (("name", f"qsfp{end}", "netns", node.pid) for end, node in enumerate(ends))
            run("ip", "link", "add", *near, "type", "veth", "peer", *far)
            for end, node in enumerate(ends):
                address = f"10.0.{cable}.{end + 1}"
                gid = "0000:" * 5 + "ffff:" + ipaddress.IPv4Address(address).packed.hex(":", 2)
                node.run(_ROCE_PORT.format(name=f"qsfp{end}", address=address, gid=gid), root=True)
        # The kernel takes up to a second to call a new link running, and preheat ignores it until then.
        wait_until(lambda: all(running_ports(node) == 2 for node in nodes), "the cables")
        yield lab
    finally:
        for node in nodes:
            node.run("ip link delete qsfp0; ip link set fab0 up", root=True)
            node.reboot()


def test_a_ring_is_given_its_weights_and_meets_on_the_management_network(ring, tmp_path):
    nodes, recipe = ring.nodes[:3], ring.recipe(nodes=3, **QUICK)
    ends = {node.name: {"fabric_ip": f"10.0.{cable}.1"} for cable, node in enumerate(nodes)}
    ring.preheat("doctor", "--cluster", ring.cluster(3, node_keys=ends)).expect(2, "cabled as a ring")
    cluster = tmp_path / "ring.toml"
    init(ring, *(f"deployer@{node.host}" for node in nodes), "--out", cluster).expect(0)
    assert not any("fabric_ip" in node for node in tomllib.loads(cluster.read_text())["nodes"])

    ring.preheat("deploy", recipe, "--cluster", cluster).expect(0)

    for node, rank in zip(nodes, ring.serving()["ranks"], strict=True):
        assert set(rank["files"]) == set(ring.hub.files(MODEL))
        assert (rank["env"]["VLLM_HOST_IP"], rank["env"]["GLOO_SOCKET_IFNAME"]) == (node.host, "eth0")
        assert rank["env"]["NCCL_IB_SUBNET_AWARE_ROUTING"] == "1"
    weights = sum(file.size for file in ring.hub.files(MODEL).values())
    assert ring.hub.bytes_sent < 2 * weights

    # The third node builds for the other two, and each of its ports reaches only one of them.
    cluster.write_text('build_node = "n3"\n' + cluster.read_text())
    beside = {"docker-images/own/Dockerfile": f"FROM {ring.image().ref}\nRUN echo built > /built\n"}
    built = ring.recipe(docker_image="own:1", docker_image_dir="own", beside=beside)
    fetched = ring.preheat("prefetch", built, "--cluster", cluster, "--nodes", "n1,n2").expect(0)
    assert "giving up on" not in fetched.output


class CachedNode:
    """A node with a model and another file in its page cache, and a release's image."""

    def __init__(self, lab):
        lab.reset(keep_images=True)
        (self.node,), image = lab.grow(1), lab.image()
        self.lab, self.recipe, self.warnings = lab, load_recipe(lab.recipe(image, nodes=1)), []
        self.pin = ImagePin(reference=image.ref, source="registry", digest=image.digest)
        self.node.docker.images.pull(image.ref).tag(self.pin.local_tag)

    def left_by_a_launch(self, **keys):
        paths = {"model": ".cache/huggingface/hub/models--old/blobs/0", "other": "a-layer"}
        files = {name: cached_file(self.node.home / path) for name, path in paths.items()}
        cluster, pins = load_cluster(self.lab.cluster(1, hardware="dgx-spark", **keys)), Pins(image=self.pin)
        with Fleet(cluster) as fleet:
            release = Release.of(make_plan(self.recipe, cluster, pins=pins), pins, self.recipe)
            make_room(fleet.node("n1"), release, lambda progress: self.warnings.append(progress.text))
        assert self.node.containers(stopped=True) == []
        return [name for name, file in files.items() if is_cached(file)]


@pytest.mark.usefixtures("visible_page_cache")
def test_without_a_privileged_container_the_models_are_dropped_and_the_launch_goes_on(lab, monkeypatch):
    spark, asked = CachedNode(lab), []

    def refuse(api, container):
        asked.append(api.inspect_container(container))
        raise docker.errors.APIError("refused", explanation="authorization denied by plugin")

    monkeypatch.setattr(docker.APIClient, "start", refuse)
    assert (spark.left_by_a_launch(docker={"privileged": False}), spark.warnings, asked) == (
        ["other"],
        [],
        [],
    )
    assert spark.left_by_a_launch() == ["other"]
    (warning,), (container,) = spark.warnings, asked
    assert "not all of n1's page cache was dropped" in warning and "authorization denied" in warning
    assert container["HostConfig"]["Privileged"] and "/proc/sys/vm/drop_caches" in container["Args"][-1]


@pytest.mark.usefixtures("visible_page_cache")
def test_privileged_ranks_start_on_an_empty_page_cache(lab):
    """The only test that empties this machine's page cache."""
    spark = CachedNode(lab)
    try:
        options = {"entrypoint": ["sh", "-c", ":"], "network": "host", "privileged": True}
        spark.node.docker.containers.run(spark.pin.local_tag, **options, remove=True)
    except docker.errors.APIError as error:
        pytest.skip(f"this machine cannot run a privileged container: {error.explanation}")
    assert (spark.left_by_a_launch(), spark.warnings) == ([], [])
