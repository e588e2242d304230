"""Full disks, cut links, dropped connections and rival deploys."""

from tests.lab.harness import wait_until
from tests.lab.harness.node import HOME
from tests.standin.hub import model_files


def test_a_disk_too_small_for_the_weights_is_refused_before_anything_stops(service, before):
    lab = service.lab
    lab.hub.publish("lab/large", model_files(32 << 20))
    lab.nodes[1].small_disk(8, f"{HOME}/small")

    run = service.deploy(service.image(), model="lab/large", extra_mounts=[weights_in("~/small")])

    run.expect(2, "n2", "not enough space", "preheat prune")
    assert run.json["outcome"] == "refused"
    assert not any("lab/large/resolve" in request.path for request in lab.hub.requests)
    service.assert_untouched(before)


def test_a_disk_that_fills_during_the_download_fails_while_the_old_release_serves(service, before):
    lab, node = service.lab, service.lab.nodes[1]
    lab.hub.publish("lab/filling", model_files(32 << 20, seed="filling"))
    node.small_disk(48, f"{HOME}/small")
    lab.hub.faults.stall, lab.hub.faults.after_bytes = 1000, 0

    run = service.deploy(service.image(), model="lab/filling", extra_mounts=[weights_in("~/small")])
    run.wait_for(lambda: lab.hub.faults.stall < 1000)
    node.run("cat /dev/zero > small/filler", check=False)
    lab.hub.reset()

    run.expect(1, "No space left")
    assert (run.json["outcome"], run.json["error"]["node"]) == ("failed", "n2")
    service.assert_untouched(before)


def test_a_disk_that_fills_during_the_switch_rolls_back_and_is_then_refused_untouched(new_service):
    service, nodes = new_service, new_service.lab.nodes[:2]
    for node in nodes:
        node.small_disk(16, f"{HOME}/.local")
    service.deploy(old := service.image()).expect(0)
    before, image = service.lab.serving(), service.image(hold="boot", compile_s=10)

    run = service.deploy(image).wait_for(lambda: service.is_booting(image))
    for node in nodes:
        node.run("cat /dev/zero > .local/filler", check=False)
    service.let_go(image, "boot")

    assert run.expect(1, "No space left").json["outcome"] == "rolled_back"
    service.assert_restored(before)
    service.run("status").expect(0, old.digest[:19])
    restored = service.lab.serving()
    for node in nodes:
        node.run("cat /dev/zero >> .local/filler", check=False)
    service.deploy(service.image()).expect(2, "not enough space")
    service.assert_untouched(restored)


def test_a_node_that_reboots_during_the_gate_costs_one_attempt(service):
    image = service.image(fault="hang", fault_boots=1)
    run = service.deploy(image).wait_for(lambda: service.logged("Loading weights took", 1, image))

    service.lab.nodes[1].reboot()

    run.expect(0, "n2", "reboot", "attempt 2")
    service.assert_serves(image.tag)


def test_a_cut_fabric_link_is_found_by_preflight(service, before):
    cut = service.lab.nodes[1]
    cut.fabric.cut()

    run = service.deploy(service.image()).expect(2, "cannot reach", cut.fabric_ip)

    assert run.json["outcome"] == "refused"
    cut.fabric.mend()
    service.assert_untouched(before)


def test_a_fabric_link_cut_during_boot_fails_the_gate(service, before):
    fabric, image = service.lab.nodes[1].fabric, service.image(hold="boot")
    run = service.deploy(image, boot={"stall_timeout": 5, "attempts": 1})
    run.wait_for(lambda: service.is_booting(image))

    fabric.cut()
    service.let_go(image, "boot")
    run.wait_for("hung")
    fabric.mend()

    assert run.expect(1).json["outcome"] == "rolled_back"
    service.assert_restored(before)


def test_ssh_connections_that_drop_during_the_gates_come_back(service):
    image = service.image(hold="boot requests")
    run = service.deploy(image)

    run.wait_for(lambda: service.is_booting(image))
    assert all(node.drop_ssh() for node in service.lab.nodes[:2])
    service.let_go(image, "boot")
    run.wait_for(service.busy)
    assert service.lab.nodes[0].drop_ssh()
    service.let_go(image, "requests")

    assert run.expect(0).json["outcome"] == "deployed"
    assert service.assert_serves(image.tag)["boot"] == 1


def test_of_two_deploys_at_once_one_is_refused_and_told_who_holds_the_lock(service):
    images = [service.image(), service.image()]
    # The winner waits for this request, so that it still holds the lock however late the other comes.
    with service.request_in_flight():
        runs = [service.deploy(image, boot={"drain_timeout": 600}) for image in images]
        loser = wait_until(lambda: next((run for run in runs if run.code is not None), None), "a refusal")
    winner = 1 - runs.index(loser)

    loser.expect(2, "locked by root@", f"pid {runs[winner].process.pid}")
    runs[winner].expect(0)
    service.assert_serves(images[winner].tag)


def test_requests_in_flight_are_finished_before_the_old_release_stops(service):
    image = service.image()

    with service.request_in_flight() as reply:
        run = service.deploy(image).wait_for("draining 1 request")

    assert reply.result()["choices"][0]["text"]
    run.expect(0)
    service.assert_serves(image.tag)


def weights_in(folder):
    return {"host": folder, "container": "/weights", "env": "HF_HOME"}
