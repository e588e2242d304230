"""Finds the most exact form of request that a server takes."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from preheat.agent.load.prompts import HIGHEST_ID, LOWEST_ID, WORDS
from preheat.bench.endpoint import CHAT, COMPLETIONS, EMBEDDINGS, RERANK, Endpoint
from preheat.engines import engine_named
from preheat.record import Record

_PROBE_WORDS = 4


class Dialect(Record):
    model: str
    path: str
    prompts: Literal["ids", "words", "text"] = "words"
    ignore_eos: bool = False
    overhead: int = 0
    """Tokens that the server adds to a prompt, such as a chat template's."""
    refused_fields: tuple[str, ...] = ()
    cue: str = ""
    """Ends each prompt of text."""
    rates: dict[str, float] = Field(default_factory=dict)
    """For each kind of text, the tokens in one unit of its weight."""
    calibrated: bool = True
    """False if the rates are guesses."""
    room: int | None = None
    """The context that a request of text must fit."""


def dialect_of(endpoint: Endpoint, timeout: float) -> Dialect:
    if endpoint.task != "generate":
        return Dialect(model=endpoint.model, path=EMBEDDINGS if endpoint.task == "embed" else RERANK)
    return first_taken(endpoint, _candidates(endpoint), timeout)


def first_taken(endpoint: Endpoint, candidates: list[Dialect], timeout: float) -> Dialect:
    errors = []
    for dialect in candidates:
        prompt = [LOWEST_ID, HIGHEST_ID] if dialect.prompts == "ids" else " ".join(WORDS[:_PROBE_WORDS])
        extra = {"ignore_eos": True} if dialect.ignore_eos else {}
        answer = endpoint.generate(dialect.path, prompt, 1, timeout, **extra)
        if not answer.error:
            sent = len(prompt) if dialect.prompts == "ids" else _PROBE_WORDS
            overhead, refused = max(answer.input_tokens - sent, 0), tuple(sorted(endpoint.refused_fields))
            return dialect.model_copy(update={"overhead": overhead, "refused_fields": refused})
        if answer.timed_out or answer.status in (401, 403) or not (answer.status or dialect.prompts == "ids"):
            endpoint.require(answer, f"a request to {endpoint.url}")
        errors.append(answer.error)
    telling = next((error for error in errors if not error.startswith("HTTP 404")), errors[0])
    raise endpoint.failure(f"a request to {endpoint.url}", telling, timed_out=False)


def _candidates(endpoint: Endpoint) -> list[Dialect]:
    ids = Dialect(model=endpoint.model, path=COMPLETIONS, prompts="ids", ignore_eos=True)
    words = [
        Dialect(model=endpoint.model, path=path, ignore_eos=ignore_eos)
        for path in (COMPLETIONS, CHAT)
        for ignore_eos in (True, False)
    ]
    return words if endpoint.engine and not engine_named(endpoint.engine).token_prompts else [ids, *words]
