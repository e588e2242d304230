"""From a request to a plan, with what the nodes, the Hub and the registry say. It changes nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from preheat.errors import Refused
from preheat.nodes.facts import Inspection, inspect_node
from preheat.nodes.fleet import Fleet, together
from preheat.placement.choice import choose_nodes, displaced
from preheat.placement.request import Request, recipe_from
from preheat.planning.facts import NodeFacts
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.planning.planner import make_plan
from preheat.progress import Progress, Report
from preheat.secrets import API_KEY
from preheat.spec.cluster import Cluster
from preheat.state.survey import Survey, require_reachable, survey
from preheat.supply.pins import resolve_pins


class Preview:
    def __init__(
        self, fleet: Fleet, request: Request, nodes: Sequence[str], seen: Survey, report: Report
    ) -> None:
        self._fleet, self._request, self._nodes = fleet, request, tuple(nodes)
        self.inspections: dict[str, Inspection] = dict(
            zip(nodes, together(fleet.nodes(nodes), inspect_node), strict=True)
        )
        self.facts: dict[str, NodeFacts] = {
            name: found.facts.model_copy(update={"address": fleet.node(name).address})
            for name, found in self.inspections.items()
        }
        current = seen.state(request.name).current
        self.pins = resolve_pins(
            fleet.nodes(nodes),
            recipe_from(request.recipe, image=request.pinned_image),
            fleet.cluster,
            keep=current.pins if current and not request.update_model else None,
            hf_homes={layout.node: layout.hf_home for layout in self._plan(None).layouts},
            report=report,
        )
        self.plan = self._plan(self.pins)

    def repin(self, pins: Pins) -> None:
        """An image's own entrypoint is known only once it is built."""
        if pins != self.pins:
            self.pins, self.plan = pins, self._plan(pins)

    def _plan(self, pins: Pins | None) -> Plan:
        return make_plan(
            self._request.recipe,
            self._fleet.cluster,
            service=self._request.name,
            nodes=self._nodes,
            pins=pins,
            facts=self.facts,
            api_key=self._fleet.secrets.get(API_KEY) is not None,
        )


def refuse_offline(cluster: Cluster, request: Request) -> None:
    """All that can be found wrong without a connection."""
    plan = make_plan(request.recipe, cluster, service=request.name, nodes=request.nodes)
    if plan.blockers:
        raise Refused("; ".join(plan.blockers), stage="plan", hint="Put the files there, then try again.")


def likely_nodes(fleet: Fleet, request: Request, seen: Survey, report: Report) -> tuple[str, ...]:
    """Where a deploy would go, whoever holds the nodes now."""
    seen = dataclasses.replace(seen, leases={})
    nodes = choose_nodes(fleet.cluster, seen, dataclasses.replace(request, replace=True))
    require_reachable(seen, nodes)
    try:
        displaced(seen, request.name, nodes, request.replace)
    except Refused as refusal:
        report(Progress(f"{refusal.message}, so a deploy needs --replace", warning=True))
    return nodes


def preview(fleet: Fleet, request: Request) -> Preview:
    make_plan(request.recipe, fleet.cluster, service=request.name, nodes=request.nodes)
    warnings: list[str] = []

    def collect(progress: Progress) -> None:
        if progress.warning:
            warnings.append(progress.text)

    seen = survey(fleet)
    found = Preview(fleet, request, likely_nodes(fleet, request, seen, collect), seen, collect)
    found.plan = found.plan.model_copy(update={"warnings": (*found.plan.warnings, *warnings)})
    return found
