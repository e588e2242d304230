"""What a service's record says against a change, before anything is touched."""

from __future__ import annotations

import os

from preheat.errors import Refused
from preheat.placement.request import Request
from preheat.planning.plan import Plan
from preheat.preflight.preview import KEEP_IMAGE, Preview
from preheat.progress import Progress, Report
from preheat.secrets import API_KEY
from preheat.state.records import KeyChange, ServiceState


def refuse_if_moved_on(state: ServiceState, seen: int | None) -> None:
    """`seen` is the record's `seq` when automation decided on this run."""
    if seen is not None and state.seq != seen:
        raise Refused(f"{state.service} has changed since this run was decided on", stage="lock")


def refuse_rejected(state: ServiceState, draft: Preview, request: Request, report: Report) -> None:
    """Other flags may mend what failed, so a person who changed them is only warned."""
    if request.force or not (message := draft.rejection):
        return
    keep = f" {KEEP_IMAGE}" if state.current and not request.image_only else ""
    if request.image_only or draft.was_tried:
        raise Refused(message, stage="pins", hint=f"Pass --force to try it again.{keep}")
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
