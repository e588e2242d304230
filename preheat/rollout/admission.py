"""What a service's record says against a change, before anything is touched."""

from __future__ import annotations

import os
import time

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet, together
from preheat.placement.request import Request
from preheat.planning.plan import Plan
from preheat.preflight.preview import Preview
from preheat.progress import Progress, Report
from preheat.ranks.launch import check_startable
from preheat.secrets import API_KEY
from preheat.state.records import Release, ServiceState
from preheat.state.release_secrets import secret_names
from preheat.state.survey import Survey


def refuse_if_moved_on(state: ServiceState, seen: int | None) -> None:
    if seen is not None and state.seq != seen:
        raise Refused(f"{state.service} has changed since this run was decided on", stage="lock")


def refuse_rejected(state: ServiceState, draft: Preview, request: Request, report: Report) -> None:
    """Other flags may mend what failed, so a person who changed them is only warned."""
    image = draft.pins.image
    why = state.rejected.get(image.digest) if image else None
    if not (image and why) or request.force:
        return
    when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(why.at))
    message = f"the digest {image.digest} of {image.reference} was rejected on {when}: {why.reason}"
    if request.image_only or why.fingerprint == draft.plan.fingerprint:
        raise Refused(message, stage="pins", hint="Pass --force to try it again.")
    report(Progress(message, warning=True))


def refuse_dropping_the_key(state: ServiceState, plan: Plan) -> None:
    """A shell that lacks the variable would put the endpoint on the network with no guard."""
    guarded = state.current is not None and state.current.plan.api.key_secret == API_KEY
    if guarded and not plan.api.key_secret and API_KEY not in os.environ:
        raise Refused(
            f"{state.service} is guarded by {API_KEY}, which is not set",
            stage="preflight",
            hint=f"Set it. To serve without a key, run `{API_KEY}= preheat deploy --force …`.",
        )


def refuse_unrecorded(seen: Survey, service: str) -> None:
    if not seen.state(service).releases and any(unit.running for unit in seen.units_of(service)):
        raise Refused(
            f"{service} is running, but this data_dir has no record of it, so it could not be restored",
            stage="preflight",
            hint="Use the SSH user and data_dir that deployed it, or pass --force to go on with no way back.",
        )


def refuse_without_way_back(fleet: Fleet, seen: Survey, old: Release) -> None:
    """A release that is down already has nothing to lose."""
    plan = old.plan
    if not seen.runs(old):
        return
    try:
        for name in secret_names(plan):
            fleet.secrets.require(name)
        together(fleet.nodes(plan.nodes), lambda node: check_startable(node, old))
    except Refused as error:
        raise Refused(
            f"the release of {plan.service} in service could not be restored: {error.message}",
            node=error.node,
            stage="preflight",
            hint="Mend that, or pass --force to go on with no way back.",
        ) from error
