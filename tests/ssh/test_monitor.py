"""`top` and the exporter keep their connections, and outlive a node."""

import signal

import pytest

from preheat.nodes.fleet import Fleet
from preheat.spec.cluster import Cluster
from preheat.state.status import monitor
from tests.lab.harness.system import wait_until


@pytest.mark.parametrize("client", ["paramiko"])
def test_one_login_serves_every_look_and_a_node_that_goes_is_seen_to_come_back(site, monkeypatch):
    cluster = Cluster.model_validate(site.cluster() | {"runtime": "process"})
    with Fleet(cluster) as fleet:
        watching = monitor.Monitor(fleet)

        def node():
            return watching.look().status.nodes[0]

        assert [node().reachable, bool(node().host), site.node.logins] == [True, True, 1]

        site.node.signal_connections(signal.SIGKILL)
        site.node.stop()
        assert not node().reachable
        site.node.restart()
        wait_until(lambda: node().reachable, "the node to come back")

        monkeypatch.setattr(monitor, "_NODE_PATIENCE_S", 0.2)
        site.node.signal_connections(signal.SIGSTOP)
        try:
            assert node().error == "the node did not answer in time"
        finally:
            site.node.signal_connections(signal.SIGCONT)
        wait_until(lambda: node().reachable, "the node to answer again")
        assert site.node.logins == 1
