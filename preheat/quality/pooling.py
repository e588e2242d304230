"""Puts a probe to an embedder or a reranker."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from preheat.bench.endpoint import EMBEDDINGS, RERANK, Answer, Endpoint
from preheat.quality.drift import packed
from preheat.quality.probes.probe import Probe
from preheat.quality.records import Reply

_KEPT = 200


def ask_to_rank(endpoint: Endpoint, probe: Probe, timeout: float) -> tuple[Answer, Reply]:
    if endpoint.task == "embed":
        answer = endpoint.ask(EMBEDDINGS, timeout, input=[probe.prompt, *probe.documents])
        vectors = embeddings_in(answer)
        sound = len(vectors) == len(probe.documents) + 1 and len({len(vector) for vector in vectors}) == 1
        scores = [_cosine(vectors[0], vector) for vector in vectors[1:]] if sound else []
        kept = [*vectors[0], *vectors[-1]] if sound else []
    else:
        answer = endpoint.ask(RERANK, timeout, query=probe.prompt, documents=probe.documents)
        kept = scores = scores_in(answer, len(probe.documents))
    if answer.error or not scores:
        return answer, probe.failure(answer.error or "its numbers are missing, all zero or not finite")
    best = probe.documents[scores.index(max(scores))]
    right = probe.check is not None and probe.check(best)
    return answer, probe.reply(best[-_KEPT:], right, vector=packed(kept) if probe.group else None)


def embeddings_in(answer: Answer) -> list[list[float]]:
    """Those that are finite and not all zero."""
    vectors = (row.get("embedding") for row in _rows(answer, "data"))
    return [vector for vector in vectors if isinstance(vector, list) and _finite(vector) and any(vector)]


def scores_in(answer: Answer, documents: int) -> list[float]:
    """In the documents' order. Empty unless each has a finite one."""
    rows = _rows(answer, "results")
    by_index = {row.get("index"): row.get("relevance_score", row.get("score")) for row in rows}
    scores: list[Any] = [by_index.get(index) for index in range(documents)]
    return scores if _finite(scores) else []


def _rows(answer: Answer, key: str) -> list[dict[str, Any]]:
    """SGLang ranks in a bare list."""
    rows = answer.document.get(key) if isinstance(answer.document, dict) else answer.document
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def _finite(numbers: list[Any]) -> bool:
    return all(isinstance(number, int | float) and math.isfinite(number) for number in numbers)


def _cosine(one: Sequence[float], other: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(one, other, strict=True)) / (math.hypot(*one) * math.hypot(*other))
