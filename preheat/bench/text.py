"""The workload of natural text: its corpus, and how many tokens a server makes of it."""

from __future__ import annotations

import functools
import random
import tomllib
from importlib import resources

from preheat.agent.load.prose import Document, last_words, weight
from preheat.agent.load.text_prompts import heading, task
from preheat.bench.dialect import Dialect, dialect_of, first_taken
from preheat.bench.endpoint import CHAT, COMPLETIONS, Endpoint

# Without it, a model with no chat template goes on with the question, or ends at once.
_CUE = "\n\nAnswer:\n"
_SAMPLE_WEIGHT = 400
_USUAL_RATES = {"task": 1.0, "prose": 1.0, "code": 1.0}


@functools.cache
def corpus() -> dict[str, list[str]]:
    """It travels with each load of text, and not with the agent, which every connection carries."""
    return tomllib.loads(resources.files("preheat.bench").joinpath("text.toml").read_text("utf-8"))


def text_dialect_of(endpoint: Endpoint, timeout: float) -> Dialect:
    """It has no `ignore_eos`: what a model writes after its natural end is not natural text."""
    if endpoint.task == "generate":
        chat = Dialect(model=endpoint.model, path=CHAT)
        plain = Dialect(model=endpoint.model, path=COMPLETIONS, cue=_CUE)
        dialect = first_taken(endpoint, [chat, plain], timeout)
    else:
        dialect = dialect_of(endpoint, timeout)
    context, head = endpoint.context_length(), heading(random.Random(0))
    overhead = _tokens_in(endpoint, dialect, f"{head}Hello", timeout)
    counted = {
        kind: (_tokens_in(endpoint, dialect, f"{head}Hello {sample}", timeout) - overhead) / weight(sample)
        for kind, sample in (_samples(context) if overhead else {}).items()
    }
    calibrated = bool(counted) and min(counted.values()) > 0
    found = {"overhead": overhead - 1, "rates": counted} if calibrated else {}
    usual = {"overhead": weight(head), "rates": _USUAL_RATES}
    return dialect.model_copy(
        update={"prompts": "text", "room": context, "calibrated": calibrated, **(found or usual)}
    )


def _samples(context: int | None) -> dict[str, str]:
    """Always the same, so that one tokenizer always gets the same prompts."""
    length, dice = min(_SAMPLE_WEIGHT, max((context or 1 << 20) // 3, 20)), random.Random(0)
    tasks = (task(corpus(), kind, turn, dice, 1) for turn in range(5) for kind in ("code", "prose"))
    return {
        "task": last_words(" ".join(map("".join, tasks)), length),
        **{kind: Document(corpus(), kind, "", length).excerpt(length, dice) for kind in ("prose", "code")},
    }


def _tokens_in(endpoint: Endpoint, dialect: Dialect, text: str, timeout: float) -> int:
    """0 if the server does not say, or will not take so long a text."""
    if endpoint.task == "generate":
        answer = endpoint.generate(dialect.path, text + dialect.cue, 1, timeout)
    elif endpoint.task == "embed":
        answer = endpoint.ask(dialect.path, timeout, input=text)
    else:
        answer = endpoint.ask(dialect.path, timeout, query=corpus()["query"][0], documents=[text])
    if answer.timed_out or not answer.status:
        endpoint.require(answer, f"a request to {endpoint.url}")
    if answer.input_tokens or endpoint.task != "rerank":
        return answer.input_tokens
    # Some rerankers give only a total.
    match answer.document:
        case {"usage": {"total_tokens": int(total)}}:
            return total
    return 0
