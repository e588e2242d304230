"""Which nodes a service gets."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.planning.planner import nodes_needed
from preheat.spec.cluster import Cluster
from preheat.state.lease import busy
from preheat.state.survey import Survey, require_reachable


def holders(surveyed: Survey, service: str) -> dict[str, str]:
    """The other services, by the nodes they hold. An interrupted switch holds none: any run may undo it."""
    held: dict[str, str] = {}
    for other in (name for name in surveyed.services if name != service):
        state = surveyed.state(other)
        unproven = state.pending.plan.fingerprint if state.pending else None
        running = [
            unit.node for unit in surveyed.units_of(other) if unit.running and unit.fingerprint != unproven
        ]
        held |= dict.fromkeys([*running, *(state.serving.plan.nodes if state.serving else ())], other)
    return held


def displaced(surveyed: Survey, service: str, nodes: Sequence[str], replace: bool) -> tuple[str, ...]:
    """The services that must stop for this one to have `nodes`."""
    held = {node: other for node, other in holders(surveyed, service).items() if node in nodes}
    if held and not replace:
        raise _taken(f"{service} cannot have its nodes", held)
    return tuple(dict.fromkeys(held.values()))


def choose_nodes(
    cluster: Cluster, surveyed: Survey, request: Request, preferred: Sequence[str] = ()
) -> tuple[str, ...]:
    """Those asked for; else its own, then `preferred`, then the first free ones in the cluster's order."""
    if request.nodes is not None:
        return request.nodes
    need, service = nodes_needed(request.recipe, cluster), request.name
    held, state = holders(surveyed, service), surveyed.state(service)
    last = state.serving or state.pending or state.current
    own = [name for name in (last.plan.nodes if last else ()) if name in cluster.node_names]
    unsettled = {
        name for other in surveyed.states.values() if other.pending for name in other.pending.plan.nodes
    }
    leased = {name for name, holder in surveyed.leases.items() if holder.connected}
    usable = [name for name in cluster.node_names if name not in surveyed.unreachable and name not in leased]
    candidates = [
        *(name for name in own if request.replace or name not in held),
        *preferred,
        *sorted((name for name in usable if name not in held), key=lambda name: name in unsettled),
        *(usable if request.replace else ()),
    ]
    chosen = tuple(dict.fromkeys(candidates))[:need]
    if len(chosen) == need:
        return chosen if own else tuple(name for name in cluster.node_names if name in chosen)
    for name in sorted(leased - set(chosen)):
        raise busy(name, surveyed.leases[name])
    require_reachable(surveyed, [name for name in cluster.node_names if name not in held])
    raise _taken(f"{service} needs {need} of the cluster's nodes, and {len(chosen)} can be had", held)


def _taken(problem: str, held: dict[str, str]) -> Refused:
    services = dict.fromkeys(held.values())
    who = "; ".join(f"{other} holds {', '.join(n for n in held if held[n] == other)}" for other in services)
    return Refused(
        f"{problem}: {who}" if who else problem,
        stage="lock",
        hint="Stop that service, or pass --replace to take its nodes and give them back on failure.",
    )
