"""Closing a node while a connection or a channel is being made."""

import threading

import pytest

from preheat.agent.store import files
from preheat.errors import Interrupted
from preheat.nodes.fleet import in_background
from preheat.nodes.local import LocalTransport
from preheat.nodes.node import Node
from tests.lab.harness.system import wait_until


class Held:
    """Holds a method, just before or just after its work, until the test lets it go."""

    def __init__(self, monkeypatch, owner, name, *, after):
        self.reached, self.let_go, self.ended = (threading.Event() for _ in range(3))
        method = getattr(owner, name)

        def held(*given):
            try:
                result = method(*given) if after else None
                self.reached.set()
                self.let_go.wait(60)
                return result if after else method(*given)
            finally:
                self.ended.set()

        monkeypatch.setattr(owner, name, held)


@pytest.fixture
def processes(monkeypatch):
    """All that the local nodes start. `cat` takes Docker's place, since a daemon need not be here."""
    started, open_directly = [], LocalTransport.open

    def record(transport, argv):
        stream = open_directly(transport, ["sh", "-c", "cat >/dev/null"] if argv[0] == "docker" else argv)
        started.append(stream._process)
        return stream

    monkeypatch.setattr(LocalTransport, "open", record)
    return started


def all_end(processes):
    return wait_until(lambda: all(each.poll() is not None for each in processes), "every process to end", 20)


@pytest.mark.parametrize("closer", ["fleet", "node"])
@pytest.mark.parametrize(
    ("owner", "step", "after"),
    [(Node, "_dial", True), (LocalTransport, "open", False), (LocalTransport, "open", True)],
    ids=["dialling", "before the agent starts", "as the agent starts"],
)
def test_a_close_ends_a_connection_that_is_being_made_and_does_not_wait_for_it(
    controller, processes, monkeypatch, tmp_path, closer, owner, step, after
):
    fleet, held = controller(), Held(monkeypatch, owner, step, after=after)
    node, before = fleet.node("n1"), set(threading.enumerate())
    call = in_background(lambda: node.remote(files.write)(str(tmp_path / "late")))
    assert held.reached.wait(60)

    fleet.interrupt() if closer == "fleet" else node.close()
    assert isinstance(call.exception(10), Interrupted) and not held.ended.is_set()

    held.let_go.set()
    wait_until(lambda: set(threading.enumerate()) <= before, "the connection's threads to end", 20)
    assert all_end(processes) and not node.connected and not (tmp_path / "late").exists()


def test_a_node_that_was_closed_connects_again_for_a_later_call(controller, tmp_path):
    node = controller().node("n1")
    node.remote(files.write)(str(tmp_path / "first"))
    node.close()
    assert not node.connected
    assert "first" in node.remote(files.list_folder)(str(tmp_path))


@pytest.mark.parametrize("after", [False, True])
def test_a_close_ends_a_docker_channel_that_is_being_opened(controller, processes, monkeypatch, after):
    fleet = controller()
    node = fleet.node("n1")
    assert node.home
    held = Held(monkeypatch, LocalTransport, "open", after=after)
    request = in_background(lambda: node.docker(lambda api: api.containers()))
    assert held.reached.wait(60)

    fleet.interrupt()
    held.let_go.set()
    assert isinstance(request.exception(10), Interrupted) and all_end(processes)


def test_closing_docker_alone_ends_a_channel_that_is_being_opened(controller, processes, monkeypatch):
    node = controller().node("n1")
    assert node.home
    held = Held(monkeypatch, LocalTransport, "open", after=True)
    in_background(lambda: node.docker(lambda api: api.containers()))
    assert held.reached.wait(60)

    channel = processes[-1]
    node.docker.close()
    held.let_go.set()
    assert all_end([channel])
