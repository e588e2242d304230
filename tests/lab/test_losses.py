"""Nodes that lose their name, their images, their Docker or their power."""

import json
import os
import pty

from tests.lab.harness import wait_until
from tests.lab.operations import QUICK

KEY = {"PREHEAT_API_KEY": "the-services-key"}


def lose_images(node):
    for container in node.containers(stopped=True):
        container.remove(force=True)
    node.docker.images.prune({"dangling": False})


def test_a_renamed_node_and_another_key_do_not_stand_in_the_way_back(new_service):
    service, lab = new_service, new_service.lab
    service.deploy(old := service.image(), secrets=KEY).expect(0)
    service.cluster = lab.cluster(node_keys={"n2": {"name": "worker"}})

    run = service.deploy(service.image(fault="exit"), secrets={"PREHEAT_API_KEY": "another-key"}).expect(1)

    assert (run.json["outcome"], run.json["error"]["node"]) == ("rolled_back", "worker")
    service.assert_serves(old.tag, key=KEY["PREHEAT_API_KEY"])
    service.run("stop").expect(0)


def test_a_lost_image_comes_from_a_peer_and_else_from_the_registry_by_its_digest(service, before):
    lab = service.lab
    lab.image(f"standin:{before['version']}", env={"STANDIN_VERSION": "the tag has moved"})
    lab.registry.stop()
    lose_images(lab.nodes[0])
    service.run("start").expect(0, "fetching it again")
    service.assert_serves(before["version"])

    lab.registry.start()
    for node in lab.nodes[:2]:
        lose_images(node)
    service.run("start").expect(0)
    service.assert_serves(before["version"])


def test_a_restart_of_docker_during_a_boot_is_not_held_against_the_image(service, before):
    image, worker = service.image(hold="boot"), service.lab.nodes[1]

    run = service.deploy(image, boot={"attempts": 1}).wait_for(lambda: service.is_booting(image))
    worker.restart_docker()
    assert run.expect(1, "n2: dockerd was restarted").json["outcome"] == "rolled_back"
    assert image.digest not in service.run("history", "--json").expect(0).json["rejected"]

    run = service.deploy(image).wait_for(lambda: service.is_booting(image))
    worker.restart_docker()
    run.wait_for("attempt 2")
    service.let_go(image, "boot")
    run.expect(0)
    service.assert_serves(image.tag)


def test_a_service_moves_off_a_node_without_power_which_is_cleared_when_it_returns(new_service):
    service, lab = new_service, new_service.lab
    first = service.deploy(image := service.image(), nodes=1).expect(0).json
    lab.nodes[0].power_off()
    assert service.run("status", "--json").expect(0).json["services"][0]["release"] == first["release"]

    service.deploy(image, "--nodes", "n2", nodes=1).expect(0, "going on without n1")
    lab.nodes[0].reboot()

    service.run("status").expect(0, "svc serving", "(left behind)")
    assert service.run("start", "--json").expect(0).json["outcome"] == "unchanged"
    assert service.ranks() == [[], ["svc"]]


def test_a_flag_edit_after_a_rejected_nightly_can_keep_the_image_in_service(new_service):
    service, lab = new_service, new_service.lab
    good = lab.image("standin:nightly", env={"STANDIN_VERSION": "good"})
    words = (lab.recipe(good, **QUICK), "--cluster", service.cluster)
    lab.preheat("deploy", *words).expect(0)
    bad = lab.image("standin:nightly", env={"STANDIN_VERSION": "bad", "STANDIN_FAULT": "exit"})
    lab.preheat("deploy", *words).expect(1)
    before, edited = wait_until(lab.serving, "the old release"), (*words, "--set", "max-num-seqs=7")

    lab.preheat("plan", *edited).expect(0, f"{bad.digest} of {bad} was rejected", "--keep-image")
    keyboard, terminal = pty.openpty()
    asked = lab.spawn("deploy", *edited, stdin=terminal).wait_for("try that image again?")
    os.write(keyboard, b"\n")
    asked.expect(2, "--keep-image")
    os.close(keyboard), os.close(terminal)
    service.assert_untouched(before)

    lab.registry.stop()
    kept = lab.preheat("deploy", *edited, "--keep-image", "--json").expect(0)
    assert json.loads(kept.stdout)["image_digest"] == good.digest
    assert "7" in service.assert_serves("good")["argv"]
