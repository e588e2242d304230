"""Nothing is stopped that could not be started again."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.node import Node
from preheat.preflight.checks.software import command_problems
from preheat.preflight.checks.supplies import path_problems
from preheat.ranks.launch import check_startable
from preheat.state.condition import ranks_of
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.release_secrets import require_secrets
from preheat.state.serving import Effort, is_serving
from preheat.state.survey import Survey

_FORCE = "Or pass --force to go on with no way back."
STOP_FIRST = "Or stop it first, to go on with no way back."


class WayBack:
    """The releases that a change will stop. One that is down already has nothing to lose."""

    def __init__(self, hold: Hold, services: Sequence[str], otherwise: str = _FORCE) -> None:
        self._fleet, self._surveyed, self._otherwise = hold.fleet, hold.surveyed, otherwise
        for name in services:
            refuse_unrecorded(hold.surveyed, name)
        serving = filter(None, (hold.state(name).serving for name in services))
        self.releases = [each for each in serving if _may_be_serving(hold.fleet, hold.surveyed, each)]

    def require(self, *, supplies: bool = True) -> None:
        """Ask before a long delivery, and after it with the `supplies` too, which it may have mended."""
        for release in self.releases:
            _require(self._fleet, self._surveyed, release, supplies, self._otherwise)


def refuse_unrecorded(surveyed: Survey, service: str) -> None:
    if not surveyed.state(service).releases and any(unit.running for unit in surveyed.units_of(service)):
        raise Refused(
            f"{service} is running, but this data_dir has no record of it, so it could not be restored",
            stage="preflight",
            hint="Use the SSH user and data_dir that deployed it, or pass --force to go on with no way back.",
        )


def refuse_without_way_back(fleet: Fleet, surveyed: Survey, old: Release) -> None:
    if _may_be_serving(fleet, surveyed, old):
        _require(fleet, surveyed, old, supplies=True)


def _may_be_serving(fleet: Fleet, surveyed: Survey, release: Release) -> bool:
    """A node that is down has most likely taken it along. One that only left the cluster file has not."""
    if surveyed.runs(release):
        return True
    head = release.plan.api.node
    if head not in fleet.cluster.node_names:
        return all(rank.state in ("running", "unreachable") for rank in ranks_of(surveyed, release))
    return head not in surveyed.unread and is_serving(fleet, release.plan, Effort.ONCE).serving


def _require(
    fleet: Fleet, surveyed: Survey, release: Release, supplies: bool, otherwise: str = _FORCE
) -> None:
    try:
        _require_nodes(surveyed, release)
        require_secrets(release, fleet.secrets)
        together(fleet.nodes(release.plan.nodes), lambda node: _require_on(node, release, supplies))
    except Refused as error:
        raise Refused(
            f"the release of {release.plan.service} in service could not be restored: {error.message}",
            node=error.node,
            stage="preflight",
            hint=" ".join(filter(None, [error.hint, otherwise])),
        ) from error


def _require_nodes(surveyed: Survey, release: Release) -> None:
    for rank in ranks_of(surveyed, release):
        if trouble := surveyed.trouble_with(rank.node):
            said = f"its node {rank.node} cannot be used: {trouble.message}"
            raise Refused(said, hint=trouble.hint)
        if rank.unit is None and release.node_ids.get(rank.node) != surveyed.node_ids.get(rank.node):
            said = f"its rank {rank.label} runs on another machine than the one now called {rank.node}"
            raise Refused(said, hint="Put that machine back in the cluster file, under any name.")


def _require_on(node: Node, release: Release, supplies: bool) -> None:
    """A mounted folder that is gone counts even if it could be made, as nobody knows what it held."""
    plan = release.plan
    ranks = [rank for rank in plan.ranks if rank.node == node.name]
    commands = command_problems(node, ranks) if plan.runtime == "process" else ()
    for problem in (*path_problems(node, plan, ranks), *commands):
        raise Refused(
            problem.message.removesuffix(", so an empty folder will be made"),
            node=node.name,
            hint="Put it back.",
        )
    if supplies:
        check_startable(node, release)
