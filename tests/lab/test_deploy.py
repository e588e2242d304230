"""A deploy that goes well, through real sshd and dockerd, as a user who is not root."""

from tests import standin
from tests.lab.harness import MODEL, wait_until
from tests.lab.harness.node import UID
from tests.lab.harness.service import Service
from tests.standin.hub import model_files


def test_a_deploy_serves_repeats_without_a_restart_and_stops(fresh_lab):
    lab, service = fresh_lab, Service(fresh_lab)
    image = service.image()
    deploy = ("deploy", lab.recipe(image), "--cluster", service.cluster, "--json")

    report = lab.preheat(*deploy).expect(0).json

    assert (report["outcome"], report["image_digest"], report["error"]) == ("deployed", image.digest, None)
    assert {"weights", "image", "launch", "health", "warmup", "benchmark"} <= set(report["stages"])
    seen = service.assert_serves(image.tag)
    assert standin.describe(report["endpoint"])["started"] == seen["started"]
    for node, rank in zip(lab.nodes, seen["ranks"], strict=False):
        assert set(rank["files"]) == set(lab.hub.files(MODEL))
        assert (rank["env"]["VLLM_HOST_IP"], rank["env"]["GLOO_SOCKET_IFNAME"]) == (node.fabric_ip, "fab0")
        assert {path.lstat().st_uid for path in (node.home / ".cache").rglob("*")} == {UID}

    lab.hub.publish(MODEL, model_files(seed="a newer commit"))
    lab.hub.reset()
    assert lab.preheat(*deploy).expect(0).json["outcome"] == "unchanged"
    assert lab.hub.bytes_sent == 0
    service.assert_untouched(seen)

    service.run("stop").expect(0)
    service.assert_gone()
    service.run("status").expect(0, "svc", "stopped")


def test_logs_are_shown_by_rank_and_can_be_followed(service):
    worker = service.run("logs", "--rank", "1").expect(0, "rank 1 of 2")
    assert "rank 0 of 2" not in worker.output

    following = service.run("logs", "--follow").wait_for("rank 0 of 2").wait_for("rank 1 of 2")
    service.lab.nodes[1].containers()[0].exec_run(["sh", "-c", "echo a later line > /proc/1/fd/1"])

    assert "Traceback" not in following.wait_for("a later line").interrupt().finish().output


def test_status_sees_a_dead_worker_behind_a_healthy_head_and_a_deploy_mends_it(new_service):
    service, image = new_service, new_service.image()
    service.deploy(image).expect(0)
    service.run("status").expect(0, "svc", "serving", service.url)
    before = service.lab.serving()

    service.lab.nodes[1].containers()[0].kill()
    wait_until(lambda: not service.lab.nodes[1].containers(), "the worker to die")

    assert "exited" in service.run("status").finish().stdout
    assert service.deploy(image).expect(0).json["outcome"] == "deployed"
    service.assert_restored(before)


def test_mods_run_in_order_on_every_rank_and_the_model_is_mounted_as_real_files(new_service):
    service, image = new_service, new_service.image()
    commands = ["/mods/first.sh", "echo second >> /order", "! touch /mods/first.sh"]

    service.deploy(
        image,
        entrypoint=["vllm", "serve"],
        model_mount="/models/target",
        mods={"commands": [{"command": command} for command in commands]},
        beside={"mods/first.sh": "#!/bin/bash\necho first >> /order\n"},
    ).expect(0)

    for node, rank in zip(service.lab.nodes, service.assert_serves(image.tag)["ranks"], strict=False):
        assert node.containers()[0].exec_run("cat /order").output == b"first\nsecond\n"
        assert rank["pid"] == 1
        assert rank["model"] == "/models/target"
        files = service.lab.hub.files(MODEL).items()
        assert rank["files"] == {name: {"size": file.size, "link": False} for name, file in files}


def test_ranks_run_as_processes_over_ssh_and_outlive_the_connection(new_service):
    service, lab = new_service, new_service.lab
    service.cluster = lab.cluster(runtime="process")

    service.deploy(None, docker_image=None).expect(0)

    assert [(rank["hostname"], rank["uid"]) for rank in lab.serving()["ranks"]] == [("n1", UID), ("n2", UID)]
    assert service.ranks() == [[], []]
    service.run("stop").expect(0)
    assert not any("vllm serve" in str(node.processes()) for node in lab.nodes[:2])
