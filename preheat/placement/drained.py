"""Keeping services away from drained nodes, and saying so."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from preheat.errors import Refused
from preheat.nodes.fleet import Fleet
from preheat.placement.deciding import Placing
from preheat.state.survey import Survey


def refuse_drained(fleet: Fleet, surveyed: Survey, nodes: Iterable[str]) -> None:
    for name in surveyed.drained_among(nodes):
        raise Refused(
            f"{name} was {surveyed.drained[name]}, so nothing is launched on it",
            stage="lock",
            hint=f"Use other nodes, or put it back in use: `{fleet.command('node', 'resume', name)}`.",
        )


@contextlib.contextmanager
def telling_of_drains(fleet: Fleet, surveyed: Survey) -> Iterator[None]:
    """A refusal for lack of room names the nodes that were left out."""
    try:
        yield
    except Refused as refusal:
        drained = list(surveyed.drained)
        if not drained or type(refusal) is not Refused or refusal.stage != "lock":
            raise
        resume = fleet.command("node", "resume", drained[0])
        raise Refused(
            f"{refusal.message}; {', '.join(drained)} {'are' if drained[1:] else 'is'} drained",
            node=refusal.node,
            stage=refusal.stage,
            hint=f"{refusal.hint or ''} `{resume}` lets {drained[0]} take services again.".strip(),
        ) from None


def nodes_to_spare(placing: Placing) -> Sequence[str]:
    """A service with nowhere to go may stay as it is, so that a deploy which changes nothing still passes."""
    request, surveyed = placing.request, placing.surveyed
    serving = surveyed.state(request.name).serving
    if not (serving and surveyed.runs(serving)) or placing.beside or request.avoid or request.force:
        return ()
    alone = serving.recipe.recipe.model_copy(update={"replicas": 1})
    same = alone.model_dump() == request.recipe.recipe.model_dump()
    return surveyed.drained_among(serving.plan.nodes) if same else ()
