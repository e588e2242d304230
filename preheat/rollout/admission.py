"""What a service's record says against a change, before anything is touched."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.planning.plan import Plan
from preheat.preflight.preview import KEEP_IMAGE, Preview
from preheat.progress import Progress, Report
from preheat.rollout.change import model_names
from preheat.secrets import API_KEY
from preheat.spec.cluster import Cluster
from preheat.spec.recipe import Recipe
from preheat.state.hold import Hold
from preheat.state.records import KeyChange, ServiceState
from preheat.state.replicas import refuse_a_replica, replica_names, service_of
from preheat.state.survey import Survey, survey


def refuse_if_moved_on(state: ServiceState, seen: int | None) -> None:
    """`seen` is the record's `seq` when automation decided on this run."""
    if seen is not None and state.seq != seen:
        raise Refused(f"{state.service} has changed since this run was decided on", stage="lock")


def refuse_rejected(state: ServiceState, draft: Preview, request: Request, report: Report) -> None:
    """Other flags may mend what failed, so a person who changed them is only warned."""
    if request.force or not (message := draft.rejection):
        return
    if request.accept_drift and draft.only_drifted:
        return
    keep = f" {KEEP_IMAGE}" if state.current and not request.image_only else ""
    if request.image_only or draft.was_tried:
        flag = "--accept-drift or --force" if draft.only_drifted else "--force"
        raise Refused(message, stage="pins", hint=f"Pass {flag} to try it again.{keep}")
    report(Progress(f"{message}.{keep}", warning=True))


def refuse_dropping_the_key(state: ServiceState, plan: Plan, found_guarded: bool = False) -> None:
    """A shell that lacks the variable would put the endpoint on the network with no guard.

    `found_guarded` stands for the record, where there is none.
    """
    guarded = state.current.plan.api.key_secret == API_KEY if state.current else found_guarded
    if guarded and not plan.api.key_secret and API_KEY not in os.environ:
        raise Refused(
            f"{state.service} is guarded by {API_KEY}, which is not set",
            stage="preflight",
            hint=f"Set it. To serve without a key, run `{API_KEY}= preheat deploy --force …`.",
        )


def refuse_changing_the_key(state: ServiceState, change: KeyChange | None) -> None:
    """For a run that nobody attends, when the recipe or the cluster file itself would change it."""
    if change:
        raise Refused(
            f"the API key of {state.service} would be {change}, which only a deploy by hand may do",
            stage="preflight",
            hint="Run `preheat deploy` with its recipe, or set `change_key` in the deploy's form.",
        )


def new_names(surveyed: Survey, plan: Plan, recipe: Recipe) -> set[str]:
    serving = surveyed.state(plan.service).serving
    return model_names(plan, recipe) - (
        model_names(serving.plan, serving.recipe.recipe) if serving else set()
    )


def refuse_taken_names(
    cluster: Cluster,
    surveyed: Survey,
    plan: Plan,
    recipe: Recipe,
    leaving: Sequence[str],
    begun_before: float = math.inf,
) -> None:
    """The gateway would take two services that share a name for replicas of one model.

    Of the releases that are still booting, only those count that were `begun_before`.
    """
    wanted = new_names(surveyed, plan, recipe)
    for other in surveyed.states.values() if cluster.gateway else ():
        service = service_of(surveyed, other.service)
        if other.service in leaving or service == plan.service or other.is_trial:
            continue
        booting = other.pending if other.journal and other.journal.began_at < begun_before else None
        for release in filter(None, (other.serving, booting)):
            for name in sorted(wanted & model_names(release.plan, release.recipe.recipe)):
                raise Refused(
                    f"the model name {name} is taken at the gateway, by {service}",
                    stage="preflight",
                    hint="Give this one another served name or alias, or stop that service.",
                )


def refuse_names_taken_since(hold: Hold) -> None:
    """Just before the record: a run that began at the same time may have asked for the same name."""
    opened, fleet = hold.state().journal, hold.fleet
    if not (fleet.cluster.gateway and opened) or opened.target.replica_of:
        return
    plan, recipe = opened.target.plan, opened.target.recipe.recipe
    if new_names(hold.surveyed, plan, recipe):
        now = survey(fleet, about=hold.service)
        refuse_taken_names(fleet.cluster, now, plan, recipe, opened.restore, opened.began_at)


def refuse_taken_records(surveyed: Survey, service: str, replicas: int) -> None:
    refuse_a_replica(surveyed, service)
    for name in replica_names(service, replicas)[1:]:
        if surveyed.sound(name).releases and service_of(surveyed, name) != service:
            said = f"{name} would be a replica of {service}, and is another service's name"
            raise Refused(said, stage="lock", hint="Choose another --name.")
