"""Connections that are begun before any call needs them."""

from preheat.agent.store import files
from preheat.errors import NodeUnreachable
from preheat.nodes.connection import Warmup
from preheat.nodes.fleet import in_background
from preheat.nodes.node import Node
from tests.lab.harness.system import wait_until
from tests.nodes.test_closing import all_end, processes  # noqa: F401


def test_the_command_that_was_started_ahead_goes_to_the_first_who_asks(controller, processes):  # noqa: F811
    node = controller().node("n1")
    node.dial_ahead(Warmup(["store.files"], ["cat"]))
    wait_until(lambda: len(processes) == 2, "the agent and the command to start")

    first = node.open(["cat"])
    first.send(b"there")
    assert (first.receive(), len(processes)) == (b"there", 2)
    assert node.open(["cat"]) is not first and len(processes) == 3


def test_what_nobody_used_ends_with_the_fleet(controller, processes):  # noqa: F811
    fleet = controller()
    fleet.node("n1").dial_ahead(Warmup(command=["cat"]))
    wait_until(lambda: len(processes) == 2, "the agent and the command to start")
    fleet.interrupt()
    assert all_end(processes)


def test_a_module_that_cannot_be_imported_ahead_harms_no_call(controller, tmp_path):
    node = controller().node("n1")
    node.dial_ahead(Warmup(["nothing"]))
    assert "here.toml" in node.remote(files.list_folder)(str(tmp_path))


def test_a_refused_login_is_reported_by_the_first_call_and_is_not_tried_twice(controller, monkeypatch):
    dials = []

    def refuse(node):
        dials.append(node.name)
        raise NodeUnreachable("the login was refused", node=node.name)

    monkeypatch.setattr(Node, "_dial", refuse)
    node = controller().node("n1")
    node.dial_ahead(Warmup())
    wait_until(lambda: dials, "the dial")
    assert in_background(lambda: node.home).exception(60).message == "the login was refused"
    assert dials == ["n1"]
