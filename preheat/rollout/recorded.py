"""Starting a release from its record. It needs no registry, Hub or recipe file."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import Refused
from preheat.nodes.facts import inspect_node
from preheat.nodes.fleet import together
from preheat.preflight.checklist import Preflight
from preheat.ranks.launch import check_startable
from preheat.state.hold import Hold
from preheat.state.records import Release, ServiceState
from preheat.state.release_secrets import secret_names


def current_release(state: ServiceState) -> Release:
    if state.current is None:
        raise Refused(f"{state.service} has no recorded release", hint="Deploy its recipe.")
    return state.current


def previous_release(state: ServiceState) -> Release:
    if state.previous is None:
        raise Refused(f"{state.service} has no previous release to go back to", hint="It has had only one.")
    return state.previous


def checks_for(hold: Hold, release: Release, others: Sequence[str]) -> Preflight:
    """Refuses at once if a secret or a file is gone. The rest is for preflight to find."""
    for name in secret_names(release.plan):
        hold.fleet.secrets.require(name)
    nodes = hold.fleet.nodes(release.plan.nodes)
    together(nodes, lambda node: check_startable(node, release))
    inspections = dict(zip(release.plan.nodes, together(nodes, inspect_node), strict=True))
    leaving = [unit for name in (hold.service, *others) for unit in hold.seen.units_of(name)]
    return Preflight(hold.fleet, release.plan, release.pins, None, inspections, leaving)
