"""Stopping a cluster's gateway, wherever it runs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.agent.gateway import instances
from preheat.errors import PreheatError
from preheat.gateway import launch
from preheat.gateway.address import folder_of
from preheat.gateway.instances import Launch, Proxies, locked
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.progress import Progress, Report, human_seconds, requests_in_words, unreported

GRACE = 60.0


def stop_gateway(fleet: Fleet, report: Report = unreported, grace: float = GRACE) -> bool:
    """Whether it was running. It stays down until `gateway start` or a deploy. Keys and routes are kept.

    Every node is asked, so that it can be stopped after `[gateway]` has left the cluster file.
    """
    outcomes = attempts(fleet.nodes(), lambda node: _stop_on(fleet, node, report, grace))
    for node, outcome in zip(fleet.nodes(), outcomes, strict=True):
        if isinstance(outcome, PreheatError):
            if node.answered or node.name == fleet.cluster.gateway_node:
                raise outcome
            report(Progress(f"{outcome}; a gateway that runs there was not stopped", warning=True))
    return any(outcome is True for outcome in outcomes)


def _stop_on(fleet: Fleet, node: Node, report: Report, grace: float) -> bool:
    if node.name != fleet.cluster.gateway_node and not Proxies.on(node).of(fleet.cluster):
        return False
    with locked(node, report):
        found = Proxies.on(node)
        own = found.of(fleet.cluster)
        if own or not found.running:
            node.remote(instances.mark_stopped)(folder_of(node), True)
        running = [each for each in own if each in found.running]
        for each in running:
            launch.retire(node, each)
        _wait_for_requests(node, running, report, grace)
        for each in own[:-1]:
            launch.remove(node, each)
        # The last one's container stays, for its log, and to keep its image from being pruned.
        for runner in (launch.runner_of(node, each) for each in own[-1:]):
            runner.stay_down()
            runner.kill()
    return bool(running)


def _wait_for_requests(node: Node, launches: Sequence[Launch], report: Report, grace: float) -> None:
    """Until they exit, because one that counts no request may still be sending the end of a reply."""
    names, deadline, told = {each.id for each in launches}, time.monotonic() + grace, False
    while left := [status for name, status in Proxies.on(node).statuses.items() if name in names]:
        count = sum(status.requests for status in left)
        requests = requests_in_words(count)
        if time.monotonic() >= deadline:
            if count:
                report(Progress(f"cutting {requests} after {human_seconds(grace)}", warning=True))
            return
        if count and not told:
            report(Progress(f"waiting up to {human_seconds(grace)} for {requests}"))
            told = True
        node.pause(0.05)
