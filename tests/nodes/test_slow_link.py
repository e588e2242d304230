"""Each time limit is shrunk to LIMIT, and each transfer takes longer than that."""

import json
import os
import threading

import pytest

from preheat.agent.store import files
from preheat.errors import Interrupted, NodeUnreachable
from preheat.nodes import agent_link
from preheat.nodes.fleet import in_background
from preheat.nodes.transport import ConnectionLost
from preheat.state.lease import Lease, holder_of
from tests.lab.harness.system import wait_until
from tests.nodes.slow_link import SlowLink

LIMIT = 3
RATE = 200_000
ENDLESS = bytes(RATE * 100)


@pytest.fixture
def link(monkeypatch):
    monkeypatch.setattr(agent_link, "_PING_EVERY", LIMIT / agent_link._PINGS_MISSED)
    start = 'importlib.import_module("preheat.agent.serve")'
    shrunk = agent_link._BOOTSTRAP.replace(start, f"{start}.SILENCE_LIMIT = {LIMIT}\n{start}")
    monkeypatch.setattr(agent_link, "_BOOTSTRAP", shrunk)
    monkeypatch.setattr(agent_link, "_program", agent_link._program.__wrapped__)
    return SlowLink(monkeypatch)


@pytest.fixture
def fleet(link, controller):
    fleet = controller()
    Lease(fleet, "deploy", "a").take(["n1"])
    link.rate = RATE
    return fleet


def under_way(link, work):
    before, future = link.sent, in_background(work)
    wait_until(lambda: link.sent > before + RATE / 4, "the upload to begin")
    return future


def test_a_long_upload_keeps_its_link_its_lease_and_other_calls_going(link, fleet, tmp_path):
    node, path, data = fleet.node("n1"), tmp_path / "large", os.urandom(RATE * LIMIT * 2)
    [lease] = tmp_path.glob("n1/data/leases/*")
    upload = under_way(link, lambda: node.remote(files.write, payload=data, timeout=LIMIT)(str(path)))
    renewed_at = json.loads(lease.read_text())["renewed_at"]

    assert "large" not in node.remote(files.list_folder)(str(tmp_path))
    wait_until(lambda: holder_of(node) and json.loads(lease.read_text())["renewed_at"] > renewed_at)
    assert not path.exists()
    upload.result(60)
    assert path.read_bytes() == data and link.opened == 1


def test_a_long_reply_keeps_its_link_and_other_calls_going(link, fleet, tmp_path):
    node, text = fleet.node("n1"), os.urandom(RATE * LIMIT * 2).hex()
    (tmp_path / "large").write_text(text)
    download = in_background(lambda: node.remote(files.read, timeout=LIMIT)(str(tmp_path), "large"))

    for _ in range(2):
        assert node.remote(files.list_folder)(str(tmp_path / "n1")) == ["data"]
    assert not download.done()
    assert download.result(60) == {"large": text} and link.opened == 1


def test_a_record_travels_compressed_and_arrives_whole(link, fleet, tmp_path):
    node, before = fleet.node("n1"), link.sent
    record = json.dumps({"ranks": [{"rank": rank, "argv": ["vllm", "serve"] * 40} for rank in range(200)]})
    node.remote(files.write, payload=record.encode())(str(tmp_path / "record"))
    assert link.sent - before < len(record) / 10
    assert node.remote(files.read)(str(tmp_path), "record") == {"record": record}


def test_the_agent_itself_may_take_long_to_arrive(link, controller):
    link.rate = len(agent_link._program()) / (LIMIT * 1.5)
    assert controller().node("n1").uid == os.getuid() and link.opened == 1


def test_an_interrupted_upload_is_abandoned_and_the_agent_hears_goodbye(link, fleet, controller, tmp_path):
    node, path = fleet.node("n1"), tmp_path / "large"
    upload = under_way(link, lambda: node.remote(files.write, payload=ENDLESS)(str(path)))

    fleet.interrupt()
    assert isinstance(upload.exception(30), Interrupted)
    link.rate = None
    wait_until(lambda: not holder_of(controller().node("n1")).connected, "the agent to end")
    assert not path.exists()


def test_the_link_goes_on_after_ctrl_c_in_the_middle_of_an_upload(link, fleet, tmp_path, monkeypatch):
    node, before, caller = fleet.node("n1"), link.sent, threading.current_thread()

    def pause(_):
        if link.sent > before + RATE / 4 and threading.current_thread() is caller:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(node, "pause", pause)
        node.remote(files.write, payload=ENDLESS[: RATE * 20])(str(tmp_path / "abandoned"))

    node.remote(files.write, payload=b"whole")(str(tmp_path / "next"))
    assert (tmp_path / "next").read_bytes() == b"whole" and link.opened == 1
    assert not (tmp_path / "abandoned").exists()


def test_a_cut_is_noticed_in_the_middle_of_an_upload(link, fleet, tmp_path):
    write = fleet.node("n1").remote(files.write, payload=ENDLESS, timeout=None, resend=False)
    upload = under_way(link, lambda: write(str(tmp_path / "large")))
    link.is_cut = True
    assert isinstance(upload.exception(30), ConnectionLost)


def test_a_call_that_hangs_times_out_while_another_uploads(link, fleet, tmp_path):
    node = fleet.node("n1")
    os.mkfifo(tmp_path / "hung")
    under_way(link, lambda: node.remote(files.write, payload=ENDLESS)(str(tmp_path / "large")))

    hung = in_background(lambda: node.remote(files.read, timeout=1)(str(tmp_path), "hung"))
    with pytest.raises(NodeUnreachable, match="gave no answer in 1 s"):
        hung.result(30)
