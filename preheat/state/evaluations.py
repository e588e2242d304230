"""A release's answers on the nodes: those that make it a reference, and the latest that were judged."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Literal

from pydantic import ValidationError

from preheat.nodes.fleet import attempts
from preheat.nodes.node import Node
from preheat.quality.records import Evaluation
from preheat.state.ledger import read_documents, write_document

Kind = Literal["reference", "latest"]
_FOLDER = "quality"


def save_evaluation(nodes: Sequence[Node], service: str, kind: Kind, evaluation: Evaluation) -> None:
    """Each replaces the one before it, so that a schedule of them fills no disk."""
    path = f"{_FOLDER}/{evaluation.subject.release}/{kind}.json"
    write_document(nodes, service, path, evaluation.model_dump_json())


def stored_evaluations(
    nodes: Sequence[Node], service: str, kind: Kind, release: str = "*"
) -> list[Evaluation]:
    """One a release, oldest first. A node that was away may hold an older one, and a damaged one is none."""
    pattern, found = f"{_FOLDER}/{release}/{kind}.json", []
    answers = attempts(nodes, lambda node: read_documents([node], service, pattern))
    for text in {text for texts in answers if isinstance(texts, dict) for text in texts.values()}:
        with contextlib.suppress(ValidationError):
            found.append(Evaluation.model_validate_json(text))
    found.sort(key=lambda each: (each.measured_at, len(each.replies)))
    return sorted({each.subject.release: each for each in found}.values(), key=lambda each: each.measured_at)
