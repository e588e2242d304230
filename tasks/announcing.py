"""The events that runs send, which notifications pass on."""

from __future__ import annotations

from prefect.events import emit_event

from preheat.planning.names import event_resource
from preheat.rollout.outcome import Outcome

_TOO_LARGE_FOR_AN_EVENT = {"warmup", "quality", "benchmark", "warnings", "removed"}


def announce_outcome(outcome: Outcome) -> None:
    names = [name for name in (outcome.cluster, outcome.service) if name]
    emit_event(
        f"preheat.{outcome.outcome}",
        resource={
            "prefect.resource.id": event_resource(*names),
            "prefect.resource.name": " on ".join(reversed(names)),
            **({"preheat.service": outcome.service} if outcome.service else {}),
        },
        payload={
            "message": outcome.sentence,
            **outcome.model_dump(mode="json", include=Outcome.model_fields.keys() - _TOO_LARGE_FOR_AN_EVENT),
        },
    )
