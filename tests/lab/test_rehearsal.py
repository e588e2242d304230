"""The rehearsal in real containers, beside a service that must not notice it."""

from preheat.diagnosis.start_errors import start_hint
from preheat.flows.watch import watch
from preheat.nodes.facts import Gpu, Usage
from preheat.nodes.fleet import Fleet
from preheat.planning.plan import ContainerOptions, RankSpec
from preheat.preflight.rehearsal.gpu_access import gpu_problem
from preheat.spec.loading import load_cluster
from tests.lab.harness.system import wait_until

TOO_OLD = (
    "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, "
    "please update your driver to a newer version, or use an earlier cuda container"
)


def mods(*commands):
    return {"entrypoint": ["vllm", "serve"], "mods": {"commands": [{"command": each} for each in commands]}}


def rehearsals(node):
    return [each for each in node.containers(stopped=True) if "preheat.rehearsal" in each.labels]


def test_a_mod_that_fails_on_one_node_is_refused_without_its_secret_and_nothing_stops(service, before):
    env = {"TOKEN": {"secret": "MOD_TOKEN"}, "RANK": {"from": "node_rank"}}
    failing = mods(
        'test "$HOSTNAME" = "n$((RANK + 1))"', 'echo "cannot patch with $TOKEN" >&2; exit "$((RANK * 3))"'
    )

    run = service.deploy(service.image(), env=env, secrets={"MOD_TOKEN": "hunter2-hunter2"}, **failing)

    error = run.expect(2, "exit code 3: cannot patch with ********", "boot.rehearse=false").json["error"]
    assert (error["stage"], error["node"]) == ("rehearsal", "n2")
    assert "hunter2" not in run.output
    service.assert_untouched(before)


def test_a_mod_that_wants_what_only_a_launch_has_is_warned_of_and_deployed(service):
    first, image = service.lab.nodes[0], service.image()
    first.run("rm -rf ~/notes && mkdir ~/notes")
    mounts = [{"host": "~/notes", "container": "/notes"}]

    run = service.deploy(image, extra_mounts=mounts, **mods("echo ran >> /notes/log"))

    run.expect(0, "the rehearsal settled nothing", "Read-only file system")
    assert (first.home / "notes/log").read_text() == "ran\n"
    assert [rank["boot"] for rank in service.assert_serves(image.tag)["ranks"]] == [1, 1]


def test_it_shares_nothing_with_the_service_and_ends_with_a_killed_controller(service, before):
    first = service.lab.nodes[0]
    run = service.deploy(service.image(), **mods("touch /cache/jit/litter /tmp/waiting; sleep 3600"))
    run.wait_for(lambda: any(each.status == "running" for each in rehearsals(first)), 300)
    (container,) = rehearsals(first)
    wait_until(lambda: container.exec_run("ls /tmp/waiting").exit_code == 0, "the mod to run")

    run.kill()

    host = container.attrs["HostConfig"]
    assert "host" not in (host["NetworkMode"], host["IpcMode"]) and not host["Privileged"]
    assert not any(mount["RW"] for mount in container.attrs["Mounts"])
    assert not list(first.home.rglob("litter"))
    wait_until(lambda: not any(map(rehearsals, service.lab.nodes[:2])), "the rehearsal to end")
    service.assert_untouched(before)


def test_the_watch_rehearses_a_digest_once(service, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    service.deploy(service.lab.image("watched:latest", files={"/old.py": "x"}), **mods("rm /old.py")).expect(
        0
    )
    before = service.lab.serving()
    service.lab.image("watched:latest", files={"/new.py": "x"})
    cluster = str(service.lab.cluster(hf_endpoint=service.lab.hub.url))

    first, second = (watch(service.name, cluster, return_state=True) for _ in range(2))

    assert (first.name, second.name) == ("Refused", "Rejected")
    assert "the mod `rm /old.py` failed" in second.message
    service.assert_untouched(before)


def test_docker_itself_is_asked_for_the_gpus(lab):
    lab.reset(keep_images=True)
    first, image = lab.grow(1)[0], lab.image("cuda:13", env={"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"})
    first.run("docker", "pull", image)
    options = ContainerOptions(gpus=True)
    rank = RankSpec(node="n1", rank=0, image=str(image), entrypoint=None, args=(), env={}, options=options)
    hook = first.bin / "nvidia-container-runtime-hook"

    def problem(driver="580.95.05"):
        usage = Usage(driver=driver, gpus=(Gpu(name="NVIDIA H200"),))
        with Fleet(load_cluster(lab.cluster(1))) as fleet:
            found = gpu_problem(fleet.node("n1"), rank, usage, 120, start_hint, image_serves=False)
        assert not first.containers(stopped=True)
        return found and {"warning" if found.warning else "refusal": f"{found.message} | {found.hint}"}

    def toolkit(script):
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)

    assert "Install nvidia-container-toolkit" in problem()["refusal"]
    try:
        toolkit(f"echo '{TOO_OLD}' >&2; exit 1")
        first.restart_docker()
        assert "The image needs CUDA 13.0" in problem()["refusal"]
        toolkit("echo 'nvidia-container-cli: initialization error: driver rpc error: timed out' >&2; exit 1")
        assert "settled nothing" in problem()["warning"]
        toolkit("exit 0")
        assert problem() is None
        assert "the driver 570.86.15 has CUDA 12.8" in problem("570.86.15")["refusal"]
    finally:
        hook.unlink(missing_ok=True)
        first.restart_docker()
