"""The controller dies or is interrupted. The next run finishes or undoes its work.

What that run decides is a table in tests/unit/state/test_recovery.py. Here are the cases that only real
signals and containers can show.

Each test holds the deploy inside one stage, by making a node, the Hub or the engine slow, and kills it there.
"""

from tests.lab.harness import wait_until
from tests.standin.hub import model_files


def agents_end(lab):
    wait_until(lambda: not any("python" in str(node.processes()) for node in lab.nodes), "the agents to end")


def test_killed_at_each_stage_before_the_switch_it_leaves_the_old_release_alone(service, before):
    lab, image = service.lab, service.image(padding=[(8, "crash")])
    lab.hub.publish("lab/next", model_files(seed="next"))

    def kill_when(condition):
        service.deploy(image, model="lab/next").wait_for(condition).kill()
        agents_end(lab)
        lab.heal()
        service.assert_untouched(before)

    lab.hub.faults.throttle = 1000
    kill_when(lambda: lab.hub.faults.throttle < 1000)

    # Preflight reaches for its peer over the fabric, and waits.
    lab.nodes[1].fabric.cut()
    kill_when("preflight")

    lab.hub.faults.stall = 1000
    lab.uplink.shape(8)
    sent = lab.uplink.sent
    kill_when(lambda: lab.hub.faults.stall < 1000 and lab.uplink.sent > sent + (2 << 20))

    with service.request_in_flight():
        kill_when("draining")

    service.deploy(image, model="lab/next").expect(0)
    assert "lab--next" in service.assert_serves(image.tag)["model"]


def test_killed_while_stopping_the_old_release_the_next_run_starts_it_again(service, before):
    service.tune(stop_s=600)
    service.deploy(service.image()).wait_for(lambda: service.logged("Shutting down")).kill()

    service.run("start").expect(0, "interrupted")

    service.assert_restored(before)


def test_killed_in_each_gate_the_next_run_goes_on_with_the_ranks_that_are_up(service):
    image = service.image(hold="boot requests")
    sweep = {"enabled": True, "concurrency": [1], "input_len": [16], "output_len": [400], "requests": 1}

    def kill_when(condition):
        service.deploy(image, benchmark=sweep).wait_for(condition).kill()

    kill_when(lambda: service.is_booting(image))
    service.let_go(image, "boot")
    kill_when(service.busy)
    service.let_go(image, "requests")
    service.tune(tpot_ms=50)
    kill_when(lambda: any(body.get("max_tokens") == 400 for body in service.requests()))
    service.tune(tpot_ms=1)
    service.run("status").expect(0, "interrupted")

    service.run("start").expect(0)

    assert service.assert_serves(image.tag)["boot"] == 1


def test_ctrl_c_while_booting_restores_the_previous_release(service, before):
    image = service.image(fault="hang")
    run = service.deploy(image).wait_for(lambda: service.is_booting(image))

    run.interrupt().expect(130, "the previous release is booting again")

    assert "Traceback" not in run.output
    restored = wait_until(service.lab.serving, "the previous release")
    service.assert_restored(before)
    service.run("start").expect(0)
    service.assert_untouched(restored)


def test_ctrl_c_while_downloading_leaves_no_work_on_the_nodes(service, before):
    lab = service.lab
    lab.hub.publish("lab/stalled", model_files(seed="stalled"))
    lab.hub.faults.stall = 1000
    run = service.deploy(service.image(), model="lab/stalled").wait_for(lambda: lab.hub.faults.stall < 1000)

    run.interrupt().expect(130, "interrupted")

    service.assert_untouched(before)
    agents_end(lab)
