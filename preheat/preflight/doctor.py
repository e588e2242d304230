"""Preflight on its own, going on past every failure so that one run shows all that is wrong."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from preheat.errors import PreheatError, Refused
from preheat.nodes.facts import Inspection, inspect_node
from preheat.nodes.fleet import Fleet, attempts, together
from preheat.placement.likely import at_rest
from preheat.placement.place import in_the_way, require_room
from preheat.placement.request import Request
from preheat.planning.allocation import allocation_of
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.planning.planner import make_plan
from preheat.planning.pools import kinds
from preheat.preflight.checklist import Preflight, Problem, connection_problems
from preheat.preflight.preview import preview
from preheat.state.lease import busy
from preheat.state.replicas import replica_names
from preheat.state.survey import Survey, survey


@dataclass(frozen=True)
class Checked:
    inspections: Mapping[str, Inspection]
    """Of the nodes that answered."""
    plan: Plan | None
    problems: tuple[Problem, ...]

    @property
    def passed(self) -> bool:
        return all(problem.warning for problem in self.problems)


def check_all(fleet: Fleet, request: Request | None = None) -> Checked:
    """With a request, only the nodes that it would use are judged. The rest can earn only a warning."""
    if request:
        _unpinned_plan(fleet, request, {})
    inspections, silent = _inspect(fleet)
    unusable = [*silent, *connection_problems(fleet, inspections)]
    plan, pins, unplanned = _plan(fleet, request, inspections) if request else (None, None, [])
    surveyed = survey(fleet, inspections)
    # What preheat's own ranks hold is reported once, as the service that has the nodes.
    ours = [unit for unit in surveyed.units if unit.running]
    loaded = request.recipe if request else None
    preflights = [
        Preflight(fleet, plan, pins, loaded, alike, ours, {unit.node for unit in ours})
        for alike in ([inspections] if plan else _by_kind(fleet, inspections))
    ]
    judge = {name: each for each in preflights for name in each.inspections if not plan or name in plan.nodes}
    found = together(fleet.nodes(judge), lambda node: judge[node.name].check(node))
    by_node = [problem for problems in found for problem in problems]
    access = [replace(each, warning=bool(plan and each.node not in plan.nodes)) for each in unusable]
    advice = [Problem(None, text, warning=True) for text in (plan.warnings if plan else ())]
    distinct: dict[tuple[str | None, str], Problem] = {}
    for problem in (
        *unplanned,
        *access,
        *_claims(fleet, surveyed, request, plan),
        *by_node,
        *(problem for each in preflights for problem in each.check_together()),
        *advice,
    ):
        distinct.setdefault((problem.node, problem.message), problem)
    cabled = {name: own for each in preflights for name, own in each.inspected.items()}
    return Checked(inspections | cabled, plan, tuple(distinct.values()))


def _inspect(fleet: Fleet) -> tuple[dict[str, Inspection], list[Problem]]:
    outcomes = dict(zip(fleet.cluster.node_names, attempts(fleet.nodes(), inspect_node), strict=True))
    return (
        {name: found for name, found in outcomes.items() if isinstance(found, Inspection)},
        [Problem.of(error, name) for name, error in outcomes.items() if isinstance(error, PreheatError)],
    )


def _by_kind(fleet: Fleet, inspections: Mapping[str, Inspection]) -> list[dict[str, Inspection]]:
    """Nodes that never share a service need no common driver or fabric."""
    facts = {name: found.facts for name, found in inspections.items()}
    return [
        {name: inspections[name] for name in kind.gpus} for kind in kinds(fleet.cluster, list(facts), facts)
    ]


def _claims(fleet: Fleet, surveyed: Survey, request: Request | None, plan: Plan | None) -> Iterator[Problem]:
    for name, holder in surveyed.leases.items():
        if not plan or name in plan.nodes:
            refusal = busy(name, holder)
            yield Problem(name, refusal.message, refusal.hint, warning=True)
    if request and plan and (rival := surveyed.holders.get(request.name)):
        refusal = busy(plan.nodes[0], rival, request.name)
        yield Problem(None, refusal.message, refusal.hint, warning=True)
    if request and plan:
        try:
            _require_its_place(fleet, at_rest(surveyed), request, plan)
        except Refused as taken:
            yield Problem.of(taken)


def _require_its_place(fleet: Fleet, surveyed: Survey, request: Request, plan: Plan) -> None:
    in_the_way(fleet.cluster, surveyed, request.name, allocation_of(plan), request.replace)
    if (count := request.recipe.recipe.replicas) > 1:
        require_room(fleet, surveyed, request.for_replicas, replica_names(request.name, count))


def _plan(
    fleet: Fleet, request: Request, inspections: Mapping[str, Inspection]
) -> tuple[Plan, Pins | None, list[Problem]]:
    """When the Hub, the registry or a node fails, an unpinned plan still has ports and paths to check."""
    try:
        draft = preview(fleet, replace(request, replace=True))
    except PreheatError as error:
        return _unpinned_plan(fleet, request, inspections), None, [Problem.of(error)]
    return draft.plan, draft.pins, []


def _unpinned_plan(fleet: Fleet, request: Request, inspections: Mapping[str, Inspection]) -> Plan:
    """Raises for a recipe that cannot run on this cluster, whatever the nodes say."""
    facts = {name: found.facts for name, found in inspections.items()}
    return make_plan(request.recipe, fleet.cluster, service=request.name, nodes=request.nodes, facts=facts)
