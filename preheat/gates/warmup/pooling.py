"""Checks embedding and reranking models on their own routes."""

from __future__ import annotations

from preheat.bench.endpoint import EMBEDDINGS, RERANK, Endpoint
from preheat.errors import GateFailed
from preheat.gates.warmup.answers import Said
from preheat.quality.pooling import embeddings_in, scores_in
from preheat.spec.gates import Warmup

_DOCUMENTS = ("Bananas ripen faster in a paper bag.", "The capital of France is Paris.")


def check_embeddings(endpoint: Endpoint, settings: Warmup) -> Said:
    answer = endpoint.ask(EMBEDDINGS, settings.request_timeout, input=[settings.prompt, _DOCUMENTS[0]])
    sound = embeddings_in(endpoint.require(answer, "an embedding request"))
    if len(sound) != 2:
        raise _broken(endpoint, "the embeddings are missing, all zero or not finite")
    if sound[0] == sound[1]:
        raise _broken(endpoint, "two different texts got the same embedding")
    return Said(settings.prompt, f"an embedding of {len(sound[0])} dimensions", answer.ttft_s)


def check_ranking(endpoint: Endpoint, settings: Warmup) -> Said:
    answer = endpoint.ask(RERANK, settings.request_timeout, query=settings.prompt, documents=_DOCUMENTS)
    scores = scores_in(endpoint.require(answer, "a rerank request"), len(_DOCUMENTS))
    if not scores:
        raise _broken(endpoint, "the rerank scores are missing or not finite")
    if len(set(scores)) == 1:
        raise _broken(endpoint, "two different documents got the same score")
    best = _DOCUMENTS[scores.index(max(scores))]
    if settings.expect and settings.expect.casefold() not in best.casefold():
        raise _broken(endpoint, f"the document ranked first lacks {settings.expect!r}: {best!r}")
    return Said(settings.prompt, best, answer.ttft_s)


def _broken(endpoint: Endpoint, message: str) -> GateFailed:
    return GateFailed(message, node=endpoint.node.name, hint="Check the weights, dtype and pooling flags.")
