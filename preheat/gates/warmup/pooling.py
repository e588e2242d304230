"""Checks embedding and reranking models on their own routes."""

from __future__ import annotations

import math
from typing import Any

from preheat.bench.endpoint import EMBEDDINGS, RERANK, Answer, Endpoint
from preheat.errors import GateFailed
from preheat.gates.warmup.answers import Said
from preheat.spec.gates import Warmup

_DOCUMENTS = ("Bananas ripen faster in a paper bag.", "The capital of France is Paris.")


def check_embeddings(endpoint: Endpoint, settings: Warmup) -> Said:
    answer = endpoint.ask(EMBEDDINGS, settings.request_timeout, input=[settings.prompt, _DOCUMENTS[0]])
    vectors = [
        row.get("embedding") for row in _rows(endpoint.require(answer, "an embedding request"), "data")
    ]
    sound = [vector for vector in vectors if isinstance(vector, list) and _finite(vector) and any(vector)]
    if len(sound) != 2:
        raise _broken(endpoint, "the embeddings are missing, all zero or not finite")
    if sound[0] == sound[1]:
        raise _broken(endpoint, "two different texts got the same embedding")
    return Said(settings.prompt, f"an embedding of {len(sound[0])} dimensions", answer.ttft_s)


def check_ranking(endpoint: Endpoint, settings: Warmup) -> Said:
    answer = endpoint.ask(RERANK, settings.request_timeout, query=settings.prompt, documents=_DOCUMENTS)
    rows = _rows(endpoint.require(answer, "a rerank request"), "results")
    by_index = {row.get("index"): row.get("relevance_score", row.get("score")) for row in rows}
    scores: list[Any] = [by_index.get(index) for index in range(len(_DOCUMENTS))]
    if not _finite(scores):
        raise _broken(endpoint, "the rerank scores are missing or not finite")
    if len(set(scores)) == 1:
        raise _broken(endpoint, "two different documents got the same score")
    best = _DOCUMENTS[scores.index(max(scores))]
    if settings.expect and settings.expect.casefold() not in best.casefold():
        raise _broken(endpoint, f"the document ranked first lacks {settings.expect!r}: {best!r}")
    return Said(settings.prompt, best, answer.ttft_s)


def _rows(answer: Answer, key: str) -> list[dict[str, Any]]:
    """SGLang ranks in a bare list."""
    rows = answer.document.get(key) if isinstance(answer.document, dict) else answer.document
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def _finite(numbers: list[Any]) -> bool:
    return all(isinstance(number, int | float) and math.isfinite(number) for number in numbers)


def _broken(endpoint: Endpoint, message: str) -> GateFailed:
    return GateFailed(message, node=endpoint.node.name, hint="Check the weights, dtype and pooling flags.")
