"""Forgetting a service: its record, its files, and whatever a node that was away has kept of it."""

from __future__ import annotations

from collections.abc import Iterable

from preheat.agent.store import files
from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.progress import Progress, Report
from preheat.ranks.teardown import retire
from preheat.rollout.routing import Traffic, try_to_steer
from preheat.rollout.stopping import stop_service
from preheat.rollout.switch import Switch
from preheat.spec.tuning import Boot
from preheat.state import ledger
from preheat.state.hold import Hold
from preheat.state.removals import damaged_files, strays
from preheat.state.survey import Survey, accounts_for


def nodes_to_remove_from(surveyed: Survey, record: str) -> list[str]:
    """As for a stop, but the record may be damaged, or gone."""
    state = surveyed.state(record)
    return [unit.node for unit in surveyed.units_of(record) if not accounts_for(state, unit)]


def stop_for_good(switch: Switch, report: Report) -> None:
    """A node that is away may never return, so it holds up no removal. One that answers must obey."""
    try:
        stop_service(switch, report)
    except (Interrupted, LeaseLost):
        raise
    except PreheatError:
        away = switch.state.unstopped
        if switch.state.serving or not (away and all(map(switch.hold.surveyed.trouble_with, away))):
            raise
        said = f"{switch.hold.service} may still run on {', '.join(away)}"
        report(Progress(f"{said}; the first run that reaches it there ends it", warning=True))


def forget(switch: Switch, report: Report) -> None:
    """The files go first: once the record says that it is removed, nothing tells that they are left."""
    hold = switch.hold
    answering = hold.fleet.nodes(name for name in hold.surveyed.views if name not in hold.surveyed.unread)
    _warn(attempts(answering, lambda node: ledger.forget(node, hold.service)), hold.service, report)
    switch.forget()
    try_to_steer(hold.fleet, switch.state, Traffic.NONE, report)


def remove_strays(hold: Hold, report: Report) -> None:
    if units := [unit for unit in strays(hold.surveyed, hold.service) if not hold.trouble_with(unit.node)]:
        where = ", ".join(f"rank {unit.label} on {unit.node}" for unit in units)
        report(Progress(f"{hold.service} was removed, and so is what it left behind: {where}", warning=True))
        retire(hold, units, Boot().stop_timeout, report)


def catch_up(fleet: Fleet, surveyed: Survey, record: str, names: Iterable[str], report: Report) -> None:
    """Tell these nodes of a removal. It needs no lease, as a node that has a newer record is left alone."""
    state = surveyed.state(record)

    def tell(node: Node) -> None:
        ledger.write_copy(node, fleet.cluster.name, state)
        # The copy that was just written may have replaced a damaged one.
        damaged = set(damaged_files(surveyed, record, node.name))
        node.remote(files.remove)(sorted(damaged - {ledger.copy_path(node, fleet.cluster.name, record)}))
        # A node that the name's new service uses has that one's files.
        if not any(node.name in release.plan.nodes for release in state.releases):
            ledger.forget(node, record, state.seq)

    _warn(attempts(fleet.nodes(names), tell), record, report)


def _warn(outcomes: Iterable[PreheatError | None], record: str, report: Report) -> None:
    for error in filter(None, outcomes):
        if isinstance(error, Interrupted):
            raise error
        report(Progress(f"some files of {record} were not removed: {error}", warning=True))
