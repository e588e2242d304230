import json
import os

import pytest

from preheat.errors import LeaseLost
from preheat.nodes.fleet import attempts
from preheat.state.lease import Lease, NodeBusy, holder_of


def rewrite(folder, **fields):
    [path] = folder.glob("n1/data/leases/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_rival_is_refused_with_the_holders_name_until_it_lets_go(controller):
    first, second = Lease(controller(), "deploy a", "a"), Lease(controller(), "deploy b", "b")
    first.take(["n1"])
    with pytest.raises(NodeBusy, match=f"n1: .*pid {os.getpid()}, deploy a"):
        second.take(["n1"])

    first.release()
    second.take(["n1"])
    assert holder_of(controller().node("n1")).service == "b"


def test_of_rivals_that_name_the_nodes_in_any_order_exactly_one_wins(controller):
    rivals = [(Lease(controller(), "deploy", "a"), names) for names in [["n1", "n2"], ["n2", "n1"]] * 2]
    assert attempts(rivals, lambda rival: rival[0].take(rival[1])).count(None) == 1


def test_a_holder_keeps_its_lease_across_a_new_connection(controller):
    fleet = controller()
    lease = Lease(fleet, "deploy", "a")
    lease.take(["n1"])
    fleet.restart()
    assert not holder_of(controller().node("n1")).connected

    lease.check(fleet.node("n1"))
    assert holder_of(controller().node("n1")).connected


def test_a_holder_that_comes_back_too_late_may_change_nothing(controller, tmp_path):
    fleet = controller()
    late, rival = Lease(fleet, "deploy", "a"), Lease(controller(), "deploy", "b")
    late.take(["n1"])
    fleet.restart()
    rewrite(tmp_path, renewed_at=0)
    rival.take(["n1"])
    rival.release()

    with pytest.raises(LeaseLost, match="took the node"):
        late.check(fleet.node("n1"))
