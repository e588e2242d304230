"""`doctor` and `cluster init` on real nodes, as an SSH user who is not root."""

import tomllib

import pytest

from preheat.nodes.facts import inspect_node
from preheat.nodes.fleet import Fleet
from preheat.preflight.checks.gpus import occupant_problems
from preheat.preflight.checks.ports import port_problems
from preheat.spec.loading import load_cluster
from tests.lab.harness.node import HOME, USER
from tests.lab.harness.system import wait_until

LISTEN = "import socket, time; s = socket.create_server(('', 8000)); time.sleep(600)"
SPARK = """#!/bin/sh
case "$1" in
  *fabric*) exit 2 ;;
  *compute-apps*) cat ~/apps 2>/dev/null || true ;;
  *) echo "GPU-0, [N/A], [N/A], 580.95.05, NVIDIA GB10" ;;
esac
"""


@pytest.fixture
def clean(lab):
    lab.reset()
    return lab


def replay_gb10(*nodes):
    for node in nodes:
        (node.bin / "nvidia-smi").write_text(SPARK)
        (node.bin / "nvidia-smi").chmod(0o755)


def listens(node):
    return ":1F40 " in node.run("cat", "/proc/net/tcp")


def problems(run):
    return [f"{each['node']}: {each['message']} | {each['hint']}" for each in run.json["problems"]]


def init(lab, *arguments):
    login = ("--key-file", lab.key, "--known-hosts", lab.known_hosts)
    return lab.preheat("cluster", "init", *arguments, *login)


def test_a_sound_cluster_is_ready_and_nothing_is_left_on_it(clean):
    clean.preheat("doctor", clean.recipe(), "--cluster", clean.cluster()).expect(
        0, "fab0", "svc on n1, n2: ready"
    )
    for node in clean.nodes[:2]:
        assert (list(node.home.iterdir()), node.containers(stopped=True), node.docker.images.list()) == (
            [],
            [],
            [],
        )


def test_one_run_reports_every_problem_with_its_node_and_fix(clean):
    cluster, (first, second) = clean.cluster(node_keys={"n2": {"socket_ifname": "eth9"}}), clean.grow(2)
    first.run("mkdir", "-p", f"{HOME}/.cache/huggingface/hub")
    first.run("mkdir", f"{HOME}/.cache/huggingface/hub/.locks", root=True)
    first.run(f'setsid python3 -c "{LISTEN}" >/dev/null 2>&1 &', root=True)
    second.small_disk(1)
    second.run(f"head -c 2M /dev/zero > {HOME}/.cache/filler", check=False)
    second.fabric.cut()
    wait_until(lambda: listens(first), "the listener")
    recipe = clean.recipe(extra_mounts=[{"host": "~/it's $(gone)", "container": "/x", "read_only": True}])
    found = problems(clean.preheat("doctor", recipe, "--cluster", cluster, "--json").expect(2))
    for node, *words in (
        ("n1", ".locks, which belongs to root", f"sudo chown -R {USER} {HOME}/.cache/huggingface"),
        ("n1", "port 8000 is in use by a process of root", "--set port=N"),
        ("n1", f"cannot reach n2 at {second.fabric_ip}"),
        ("n1", f"{HOME}/it's $(gone), which is mounted at /x, does not exist"),
        ("n2", "not enough space", "for weights"),
        ("n2", "the interface eth9 does not exist", f"fab0 ({second.fabric_ip})"),
    ):
        assert any(line.startswith(node) and all(word in line for word in words) for line in found), found


def test_a_node_without_ssh_and_one_without_docker_are_both_reported(clean):
    cluster = clean.cluster(node_keys={"n1": {"user": "nobody-here"}})
    denied = clean.nodes[1].bin / "docker"
    denied.write_text("#!/bin/sh\necho 'dial unix /run/docker.sock: permission denied' >&2; exit 1\n")
    denied.chmod(0o755)
    run = clean.preheat("doctor", "--cluster", cluster)
    run.expect(2, "n1: SSH authentication as nobody-here", "n2: cannot use Docker", "2 problems")
    run.expect(2, f"usermod -aG docker {USER}")


def test_what_a_foreign_container_holds_is_free_only_when_it_is_taken_over(clean):
    """The GPU is replayed. The container, its owner and its socket are real."""
    (node,), image = clean.grow(1), clean.image()
    theirs, idle = (
        node.docker.containers.run(
            image.ref, ["600"], entrypoint="sleep", name=name, network="host", detach=True
        )
        for name in ("theirs", "idle")
    )
    theirs.exec_run(["python3", "-c", LISTEN], detach=True)
    wait_until(lambda: listens(node), "the listener")
    replay_gb10(node)
    (node.home / "apps").write_text(
        f"GPU-0, {node.run('pgrep', '-f', 'create_server').strip()}, 90000, python3\n"
    )
    with Fleet(load_cluster(clean.cluster(1))) as fleet:
        ours = fleet.node("n1")

        def held(leaving):
            leaving.reload()
            pids = [leaving.attrs["State"]["Pid"]]
            return [
                *port_problems(ours, [8000], 8000, pids),
                *occupant_problems(ours, inspect_node(ours).gpus, pids),
            ]

        assert held(theirs) == []
        port, gpu = held(idle)
    assert "port 8000" in port.message and not port.warning
    assert "user root, container theirs" in gpu.message and "--takeover theirs" in gpu.hint


def test_cluster_init_writes_what_it_detects_and_never_overwrites_unasked(clean, tmp_path):
    """The GPUs are replayed."""
    nodes, file = clean.grow(2), tmp_path / "pair.toml"
    replay_gb10(*nodes)
    hosts = [f"{USER}@{node.host}" for node in nodes]
    run = init(clean, *hosts, "--out", file, "--json").expect(0)
    written = tomllib.loads(file.read_text())
    assert (written["name"], written["hardware"], written["ssh"]["user"]) == ("pair", "dgx-spark", USER)
    assert written["nodes"] == [{"name": n.name, "host": n.host, "fabric_ip": n.fabric_ip} for n in nodes]
    assert run.json["problems"] == []
    file.write_text("mine")
    init(clean, *hosts, "--out", file).expect(2, "already exists", "--force")
    (nodes[1].bin / "nvidia-smi").unlink()
    init(clean, *hosts, "--out", file, "--force", "--hardware", "z9").expect(2, "no hardware called")
    assert file.read_text() == "mine"
    init(clean, hosts[1], "--out", file, "--force").expect(0, "with hardware cpu")
    assert [path.name for path in tmp_path.iterdir()] == ["pair.toml"]


def test_a_build_is_refused_on_a_unified_memory_node_only_while_it_serves(clean):
    """The GPU is replayed, and a labelled container stands for the rank that serves."""
    (node,), image = clean.grow(1), clean.image()
    replay_gb10(node)
    beside = {"docker-images/own/Dockerfile": f"FROM {image.ref}\n"}
    recipe = clean.recipe(nodes=1, docker_image="own:1", docker_image_dir="own", beside=beside)
    doctor = ("doctor", recipe, "--cluster", clean.cluster(1, hardware="dgx-spark"))
    clean.preheat(*doctor).expect(0, "1 x NVIDIA GB10")
    labels = {"preheat.service": "svc", "preheat.node": "n1", "preheat.rank": "0"}
    node.docker.containers.run(
        image.ref, ["600"], entrypoint="sleep", labels=labels, network="host", detach=True
    )
    clean.preheat(*doctor).expect(2, "n1: own:1 must be built", "build_node", "preheat stop svc --cluster")
    clean.preheat(*doctor, "--name", "other").expect(2, "svc holds n1", "--replace")
