"""From a request to a plan, with what the nodes, the Hub and the registry say. It changes nothing."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from preheat.errors import Refused
from preheat.nodes.facts import Inspection, inspect_node
from preheat.nodes.fleet import Fleet, together
from preheat.placement.likely import at_rest, likely_allocation
from preheat.placement.place import place
from preheat.placement.request import Request, recipe_from
from preheat.planning.advice import exposure
from preheat.planning.allocation import Allocation, allocation_of, is_allocating
from preheat.planning.facts import NodeFacts
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.planning.planner import make_plan
from preheat.progress import Progress, Report
from preheat.secrets import API_KEY, is_key
from preheat.spec.cluster import Cluster
from preheat.spec.loading import LoadedRecipe
from preheat.state.api_key import KEY_CHANGES, hash_for, key_change, with_keys
from preheat.state.differences import Difference, between
from preheat.state.probe import key_change_by_asking
from preheat.state.records import KeyChange, Rejection, Release, ServiceState
from preheat.state.survey import Survey, survey
from preheat.supply.pins import resolve_pins

KEEP_IMAGE = "Pass --keep-image to stay on the image in service."


class Preview:
    def __init__(
        self,
        fleet: Fleet,
        request: Request,
        nodes: Sequence[str],
        surveyed: Survey,
        report: Report,
        allocation: Allocation | None = None,
    ) -> None:
        """Without an allocation, it takes what a deploy would on those nodes."""
        self._state = state = surveyed.sound(request.name)
        self._fleet, self.request, self.surveyed = fleet, request, surveyed
        self.recipe = _with_image_in_service(request.recipe, state) if request.keep_image else request.recipe
        self.recorded_plans = [release.plan for each in surveyed.states.values() for release in each.releases]
        if allocation is None and is_allocating(fleet.cluster):
            allocation = place(fleet, at_rest(surveyed), replace(request, nodes=tuple(nodes), replace=True))
        self._allocation, self._nodes = allocation, allocation.nodes if allocation else tuple(nodes)
        self.inspections = inspected(fleet, self._nodes)
        self.facts = facts_of(fleet, self.inspections)
        current = state.current
        own = current.pins if current else None
        fixed = request.pins or (own if request.keep_image else None)
        self.pins = resolve_pins(
            fleet.nodes(self._nodes),
            recipe_from(self.recipe, image=request.pinned_image),
            fleet.cluster,
            keep=request.pins or (None if request.update_model else own),
            hf_homes={layout.node: layout.hf_home for layout in self._plan(None).layouts},
            report=report,
            image=fixed.image if fixed else None,
            may_lack=_served_unpinned(current) if current else (),
        )
        self.plan = self._plan(self.pins)

    @property
    def allocation(self) -> Allocation:
        return allocation_of(self.plan)

    def move_to(self, allocation: Allocation) -> None:
        """Plan again, with the same pins."""
        known = {name: found for name, found in self.inspections.items() if name in allocation.nodes}
        known |= inspected(self._fleet, [name for name in allocation.nodes if name not in known])
        self.inspections = {name: known[name] for name in allocation.nodes}
        self.facts = facts_of(self._fleet, self.inspections)
        self._allocation, self._nodes = allocation, allocation.nodes
        self.plan = self._plan(self.pins)

    def repin(self, pins: Pins) -> None:
        """An image's own entrypoint is known only once it is built."""
        if pins != self.pins:
            self.pins, self.plan = pins, self._plan(pins)

    @property
    def changes(self) -> tuple[Difference, ...]:
        """How it differs from the service's current release. A new service has none to differ from."""
        if (current := self._state.current) is None:
            return ()
        # `plan` may have been stripped of its key's hash, and a new key is a difference.
        return between(current, Release.of(self._plan(self.pins), self.pins, self.recipe))

    @property
    def rejection(self) -> str | None:
        """What is known against the image, in words."""
        image, why = self.pins.image, self._rejected
        if not (image and why):
            return None
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(why.at))
        return f"the digest {image.digest} of {image.reference} was rejected on {when}: {why.reason}"

    @property
    def was_tried(self) -> bool:
        """Whether this very plan is the one that failed."""
        return self._rejected is not None and self._rejected.fingerprint == self.plan.fingerprint

    @property
    def only_drifted(self) -> bool:
        return self._rejected is not None and self._rejected.drifted

    @property
    def _rejected(self) -> Rejection | None:
        return self._state.rejected.get(self.pins.image.digest) if self.pins.image else None

    @property
    def key_change(self) -> KeyChange | None:
        """Ranks whose record is lost are asked."""
        if self._state.current:
            return key_change(self._state.current.plan.api, self.plan.api)
        running = {unit.node for unit in self.surveyed.units_of(self.plan.service) if unit.running}
        if self._state.releases or self.plan.api.node not in running:
            return None
        return key_change_by_asking(self._fleet.node(self.plan.api.node), self.plan)

    @property
    def passes_over_a_key(self) -> bool:
        """Whether the run's secrets offer an API key that the plan does not take."""
        api = self.plan.api
        offered = self._fleet.secrets.get(api.key_secret or API_KEY)
        return offered is not None and not (api.key_hash and is_key(offered, api.key_hash))

    @property
    def exposure(self) -> list[str]:
        return list(exposure(self.plan, self.recipe.recipe))

    @property
    def cautions(self) -> list[str]:
        """What the record says against this deploy, for whoever can still decide otherwise."""
        keep = f". {KEEP_IMAGE}" if self._state.current else ""
        change, serving = self.key_change, self._state.serving
        said = [self.rejection and self.rejection + keep, change and KEY_CHANGES[change]]
        said += [
            f"the release in service has a rank on {name}, which is not in the cluster file. "
            "While that release serves, a deploy needs --force, and has no way back"
            for name in (serving.plan.nodes if serving else ())
            if name not in self._fleet.cluster.node_names
        ]
        return list(filter(None, said))

    def _plan(self, pins: Pins | None) -> Plan:
        state, secrets = self._state, self._fleet.secrets
        kept = state.current.plan.api if state.current and self.request.keep_key else None
        recorded = filter(None, (state.current, state.pending))
        plan = make_plan(
            self.recipe,
            self._fleet.cluster,
            service=self.request.name,
            nodes=self._nodes,
            allocation=self._allocation,
            pins=pins,
            facts=self.facts,
            api_key=bool(kept.key_secret if kept else secrets.get(API_KEY)),
            former_names={new: old for each in recorded for new, old in each.plan.former_names.items()},
        )
        if not (pins and plan.api.key_secret):
            return plan
        key = secrets.get(plan.api.key_secret)
        return plan.with_key_hash(
            (kept and kept.key_hash) or (hash_for(key, state, secrets) if key else None)
        )


def inspected(fleet: Fleet, nodes: Sequence[str]) -> dict[str, Inspection]:
    return dict(zip(nodes, together(fleet.nodes(nodes), inspect_node), strict=True))


def facts_of(fleet: Fleet, inspections: Mapping[str, Inspection]) -> dict[str, NodeFacts]:
    return {
        name: found.facts.model_copy(update={"address": fleet.node(name).address})
        for name, found in inspections.items()
    }


def _served_unpinned(release: Release) -> set[str]:
    """Before adapters and tokenizers were pinned, `a/b` could be a folder in the image."""
    named = {word for rank in release.plan.ranks for arg in rank.args for word in re.split(r'[="]', arg)}
    return named - {pin.repo for pin in release.pins.models}


def _with_image_in_service(loaded: LoadedRecipe, state: ServiceState) -> LoadedRecipe:
    if state.current is None:
        raise Refused(f"--keep-image: {state.service} has no release whose image could be kept", stage="pins")
    theirs = state.current.recipe
    image = {key: getattr(theirs.recipe, key) for key in ("docker_image", "docker_image_dir", "local_image")}
    folder = {key: getattr(theirs, key) for key in ("image_dir", "image_dir_digest")}
    return loaded.model_copy(
        update={"recipe": loaded.recipe.model_copy(update=image), "missing_image": (), **folder}
    )


def refuse_offline(cluster: Cluster, request: Request) -> None:
    """All that can be found wrong without a connection."""
    plan = make_plan(request.recipe, cluster, service=request.name, nodes=request.nodes)
    kept = request.recipe.missing_image if request.keep_image else ()
    if blockers := [blocker for blocker in plan.blockers if blocker not in kept]:
        hint = request.recipe.recipe.files_from or "Put the files there, then try again."
        raise Refused("; ".join(blockers), stage="plan", hint=hint)
    if scripts := request.recipe.unapproved:
        raise Refused(f"{request.name}: {scripts.complaint}", stage="plan", hint=scripts.remedy)


def likely_nodes(fleet: Fleet, request: Request, surveyed: Survey, report: Report) -> tuple[str, ...]:
    return likely_allocation(fleet, request, surveyed, report).nodes


def preview(fleet: Fleet, request: Request) -> Preview:
    make_plan(request.recipe, fleet.cluster, service=request.name, nodes=request.nodes)
    warnings: list[str] = []

    def collect(progress: Progress) -> None:
        if progress.warning:
            warnings.append(progress.text)

    surveyed = with_keys(fleet, survey(fleet, about=request.name, needed=request.nodes or ()), request.name)
    allocation = likely_allocation(fleet, request, surveyed, collect)
    found = Preview(fleet, request, allocation.nodes, surveyed, collect, allocation)
    warnings = [*found.plan.warnings, *found.exposure, *warnings, *found.cautions]
    found.plan = found.plan.with_key_hash(None).model_copy(update={"warnings": tuple(warnings)})
    return found
