"""Marking a node as drained or resumed, and finding what is on it."""

from __future__ import annotations

import functools
import time

from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.planning.allocation import allocation_of
from preheat.progress import Progress, Report
from preheat.state.condition import judge
from preheat.state.drains import DrainMark
from preheat.state.lease import whoami
from preheat.state.ledger import write_mark
from preheat.state.records import Release
from preheat.state.survey import Survey


def new_mark(cluster: str, surveyed: Survey, node: str, drained: bool) -> DrainMark:
    """A node that is off cannot give its id, so its releases and its last mark are asked."""
    last, now = surveyed.marks.get(node), time.time()
    recorded = (each.node_ids.get(node) for state in surveyed.states.values() for each in state.releases)
    ids = (surveyed.node_ids.get(node), last.node_id if last else None, *recorded)
    return DrainMark(
        node=node,
        node_id=next(filter(None, ids), None),
        cluster=cluster,
        drained=drained,
        seq=max(int(now * 1000), last.seq + 1 if last else 0),
        at=now,
        by=whoami(),
    )


def mark_node(fleet: Fleet, surveyed: Survey, node: str, drained: bool, report: Report) -> None:
    """On every node that answers. A second drain keeps the first one's name and time."""
    mark = surveyed.drained.get(node) if drained else None
    mark = mark or new_mark(fleet.cluster.name, surveyed, node, drained)
    names = [name for name in surveyed.views if name not in surveyed.unread]
    errors = list(filter(None, attempts(fleet.nodes(names), functools.partial(write_mark, mark=mark))))
    if len(errors) == len(names):
        first = (errors or list(surveyed.unreachable.values()))[0]
        said = f"{node} could not be marked, as no node took the mark: {first}"
        raise PreheatError(said, hint=first.hint)
    missed = {*surveyed.unread, *(error.node for error in errors if error.node)} - {node}
    if missed:
        said = f"the mark did not reach {', '.join(sorted(missed))}; supervision copies it there later"
        report(Progress(said, warning=True))


def records_on(surveyed: Survey, node: str) -> list[str]:
    """Those that should serve there, or are on their way to. The largest come first, while there is room."""
    found: dict[str, Release] = {}
    for name, state in sorted(surveyed.states.items()):
        # An interrupted deploy of a stopped service is no reason to start it.
        for release in filter(None, (state.serving, state.pending) if state.serving else ()):
            if node in release.plan.nodes:
                found.setdefault(name, release)
    return sorted(found, key=lambda name: _size(found[name]), reverse=True)


def _size(release: Release) -> tuple[int, float, float]:
    shares, whole = allocation_of(release.plan).shares, float("inf")
    gpus = sum(whole if share.gpus is None else len(share.gpus) for share in shares)
    return len(shares), gpus, shares[0].gpu_memory_gb or whole


def untidy_on(surveyed: Survey, node: str) -> list[str]:
    """The records that have left ranks there, or whose stop missed it."""

    def is_untidy(name: str) -> bool:
        found = judge(surveyed, name)
        return node in found.state.unstopped or any(unit.node == node for unit in found.leftovers)

    return [] if surveyed.trouble_with(node) else list(filter(is_untidy, surveyed.states))


def still_on(surveyed: Survey, node: str) -> dict[str, str]:
    """By record: why it would suffer if the node were switched off now."""
    running = {unit.service for unit in surveyed.units if unit.node == node and unit.running}
    found = {
        name: f"it is {judge(surveyed, name).condition}"
        for name in (*sorted(running), *records_on(surveyed, node))
    }
    holders = [each.holder for each in surveyed.service_leases if each.live and each.node == node]
    holders += [holder for name, holder in surveyed.leases.items() if name == node]
    at_work = (holder for holder in holders if holder.connected and holder.service)
    return found | {str(holder.service): f"{holder} is at work on it" for holder in at_work}
