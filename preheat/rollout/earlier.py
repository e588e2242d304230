"""Going back to any release that has served. The service and the cluster may both have moved on since."""

from __future__ import annotations

import time
from collections.abc import Mapping

from preheat.errors import InputError, Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.place import place
from preheat.placement.request import Request
from preheat.planning.allocation import Allocation, allocation_of
from preheat.planning.plan import Plan
from preheat.rollout.naming import release_named
from preheat.rollout.placing import planned_again, room_for
from preheat.rollout.recovery import current_release
from preheat.state.archive import archived_releases
from preheat.state.records import Rejection, Release, ServiceState
from preheat.state.release_settings import is_behind_gateway
from preheat.state.replicas import out_of_step, refuse_a_replica
from preheat.state.survey import Survey

_THE_SERVICES_OWN = ("replicas", "aliases")


class Earlier:
    """The release that an operator has named."""

    def __init__(self, fleet: Fleet, service: str, name: str) -> None:
        self._fleet, self._service, self._name = fleet, service, name
        self._archive: dict[str, Release] = {}

    def release(self, surveyed: Survey) -> Release:
        refuse_a_replica(surveyed, self._service)
        state = surveyed.known(self._service)
        wanted = release_named(state, self._name)
        if wanted == current_release(state).id:
            return self._current(surveyed, state)
        if recorded := [each for each in (state.pending, state.previous) if each and each.id == wanted]:
            return self._with_its_runtime(recorded[0])
        if wanted not in self._archive:
            self._archive = archived_releases(self._fleet, surveyed, self._service)
        if wanted not in self._archive:
            silent = f"These nodes did not answer: {', '.join(surveyed.unread)}. " * bool(surveyed.unread)
            said = f"no node has the record of release {wanted} of {self._service}"
            raise Refused(said, hint=f"{silent}Without it, deploy that release's recipe.")
        return self._with_its_runtime(with_todays_scale(self._archive[wanted], state, self._archive))

    def room(self, surveyed: Survey, replace: bool) -> Allocation:
        """Where it ran, if the cluster still has that place. Otherwise where a deploy would put it."""
        fleet, release = self._fleet, self.release(surveyed)
        request = Request(release.recipe, self._service, replace=replace)
        if release == surveyed.state(self._service).current:
            return room_for(fleet, surveyed, release, request)
        if any(map(surveyed.trouble_with, release.plan.nodes)):
            return place(fleet, surveyed, request)
        if is_behind_gateway(release.plan) != bool(fleet.cluster.gateway):
            return place(fleet, surveyed, request, keep=[allocation_of(release.plan)])
        return room_for(fleet, surveyed, release, request)

    def placed(self, surveyed: Survey, allocation: Allocation | None) -> Release:
        """It keeps its recorded plan, and so the cluster file's `[env]` of its day, while that still fits."""
        release = self.release(surveyed)
        if allocation is None or release == surveyed.state(self._service).current:
            return release
        try:
            again = planned_again(self._fleet, release, allocation)
        except InputError as error:
            raise self._misfit(release, error.message) from None
        stays = allocation == allocation_of(release.plan) and _ground(again) == _ground(release.plan)
        return release if stays else release.model_copy(update={"plan": again})

    def rejections(self, surveyed: Survey) -> dict[str, Rejection]:
        """Ask before the switch. They are for the record once it has passed."""
        state, release = surveyed.state(self._service), self.release(surveyed)
        self._archive = self._archive or archived_releases(self._fleet, surveyed, self._service)
        digest = last_digest_of_its_tag(release, state, self._archive)
        why = Rejection(at=time.time(), reason=f"a rollback to {release.id} went back past it")
        return {digest: why} if digest and digest != release.image_digest else {}

    def _current(self, surveyed: Survey, state: ServiceState) -> Release:
        """There is a way back to it only from a change that was cut short."""
        if state.serving and (state.journal or out_of_step(surveyed, self._service)):
            return state.serving
        start = self._fleet.command("start", self._service)
        before = f"The one before it is {state.previous.id}." if state.previous else "It has had no other."
        raise Refused(
            f"{current_release(state).id} is the current release of {self._service} already",
            hint=before if state.serving and surveyed.runs(state.serving) else f"`{start}` starts it.",
        )

    def _with_its_runtime(self, release: Release) -> Release:
        then, now = release.plan.runtime, self._fleet.cluster.runtime
        if then != now:
            raise self._misfit(release, f"its runtime was {then}, and the cluster's is {now}")
        return release

    def _misfit(self, release: Release, why: str) -> Refused:
        said = f"release {release.id} of {self._service} does not fit the cluster as it is now: {why}"
        return Refused(said, stage="plan", hint="Deploy a recipe that does, or choose a later release.")


def _ground(plan: Plan) -> object:
    """What a plan takes from its machines."""
    return plan.hardware, plan.gpu_model, plan.layouts, plan.api.endpoint


def with_todays_scale(release: Release, state: ServiceState, archive: Mapping[str, Release]) -> Release:
    """Replicas and aliases that were changed by themselves are the service's, and outlast a rollback."""
    now = current_release(state).recipe.recipe
    own = {
        key: getattr(now, key) for key in _THE_SERVICES_OWN if _set_by_itself(key, release, state, archive)
    }
    loaded = release.recipe.model_copy(update={"recipe": release.recipe.recipe.model_copy(update=own)})
    return release.model_copy(update={"recipe": loaded})


def _set_by_itself(key: str, release: Release, state: ServiceState, archive: Mapping[str, Release]) -> bool:
    """It makes no release: a record then differs from its archived copy, or no switch tells of it."""
    recorded = filter(None, (state.current, state.previous))
    if any(_value(each, key) != _value(archive.get(each.id, each), key) for each in recorded):
        return True
    switches = [event for event in state.history if event.is_success]
    last = max((number for number, event in enumerate(switches) if event.release == release.id), default=-1)
    told = [(event.model_extra or {}).get("changes") for event in switches[last + 1 :]]
    return all(each is not None and key not in (change["what"] for change in each) for each in told)


def _value(release: Release, key: str) -> object:
    return getattr(release.recipe.recipe, key)


def last_digest_of_its_tag(
    release: Release, state: ServiceState, archive: Mapping[str, Release]
) -> str | None:
    """What the digest watch is likely to find there, and would deploy in its next round."""
    served = {event.release for event in state.history if event.is_success}
    tag = release.recipe.recipe.docker_image
    alike = (
        each for each in archive.values() if each.id in served and each.recipe.recipe.docker_image == tag
    )
    return max((release, *alike), key=lambda each: each.created_at).image_digest
