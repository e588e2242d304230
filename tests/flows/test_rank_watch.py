"""The watch on a release's ranks, between its gates."""

import threading

import preheat
from preheat.ranks.watch import RankWatch


class Alarmist:
    """It warns at its first look, and `has_warned` at its second."""

    def __init__(self):
        self.looks, self.has_warned = 0, threading.Event()

    def fatal_line(self, line):
        return False

    def boot_warnings(self, lines, rdma):
        self.looks += 1
        if self.looks == 1:
            return ["NCCL fell back to TCP"]
        self.has_warned.set()
        return []


def test_a_warning_that_is_read_before_the_first_gate_is_told_in_it(site):
    preheat.deploy(site.recipe(nodes=1), site.cluster)
    plan, reader, told = site.survey().state("svc").current.plan, Alarmist(), []
    with site.fleet() as fleet, RankWatch(fleet, plan, reader) as watch:
        assert reader.has_warned.wait(60)
        for _ in range(2):
            watch.during(lambda: None, told.append, limit=60, too_long="never")
    assert [each.text for each in told if each.warning] == ["n1: NCCL fell back to TCP"]
