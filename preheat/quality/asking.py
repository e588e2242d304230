"""Puts a probe to a generating model, in the fullest form of request that its server takes."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

from preheat.bench.endpoint import CHAT, COMPLETIONS, Answer, Endpoint
from preheat.engines import engine_named
from preheat.quality.logprobs import TOP, positions_in
from preheat.quality.probes.probe import Probe
from preheat.quality.records import Position, Reply
from preheat.quality.sanity import garbling, guessing, leak

_TO_REASON = 1024
_KEPT = 600


class Asker:
    """What it learns of the server from one request, it keeps for the rest."""

    def __init__(self, endpoint: Endpoint, logprobs: bool, context: int | None) -> None:
        self._endpoint, self._context = endpoint, context
        self._standard = not endpoint.engine or engine_named(endpoint.engine).openai_logprobs
        self._logprobs = logprobs
        self._completes = True
        self.reasons = False
        self._taken: dict[str, tuple[bool, bool]] = {}
        """By route: whether it takes temperature 0, and log-probabilities."""
        self.chats = not _has_default_template(endpoint)

    def ask(self, probe: Probe, timeout: float) -> tuple[Answer, Reply]:
        answer = self._send(probe, timeout)
        if probe.ability and not self.reasons and answer.finish_reason == "length" and answer.is_thinking:
            self.reasons = True
            answer = self._send(probe, timeout)
        self.reasons |= answer.is_thinking
        return answer, self._reply(probe, answer)

    def _send(self, probe: Probe, timeout: float) -> Answer:
        path = CHAT if self.chats and (probe.chat or not self._completes) else COMPLETIONS
        for greedy, logprobs in self._forms(probe, path):
            answer = self._endpoint.ask(path, timeout, **self._body(probe, path, greedy, logprobs))
            if path == CHAT and answer.lacks_chat and self._completes and path not in self._taken:
                self.chats = False
                return self._send(probe, timeout)
            if path == COMPLETIONS and answer.status in (404, 405, 501) and self.chats:
                self._completes = False
                return self._send(probe, timeout)
            if not answer.error and probe.group:
                self._taken.setdefault(path, (greedy, logprobs))
            if not answer.error or answer.timed_out or answer.too_long:
                break
        return answer

    def _forms(self, probe: Probe, path: str) -> list[tuple[bool, bool]]:
        """The fullest first."""
        every = itertools.product((True, False), (self._logprobs, False))
        forms = [self._taken[path]] if path in self._taken else every
        return list(dict.fromkeys((greedy, logprobs and bool(probe.group)) for greedy, logprobs in forms))

    def _body(self, probe: Probe, path: str, greedy: bool, logprobs: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"max_tokens": probe.max_tokens, **({"temperature": 0} if greedy else {})}
        if logprobs:
            as_count = path == COMPLETIONS and self._standard
            body |= {"logprobs": TOP} if as_count else {"logprobs": True, "top_logprobs": TOP}
        if path == COMPLETIONS:
            return body | {"prompt": f"Q: {probe.prompt}\nA:" if probe.chat else probe.prompt}
        if probe.ability and self.reasons:
            room = self._context - probe.tokens if self._context else _TO_REASON
            body["max_tokens"] += max(min(_TO_REASON, room // 2), 0)
        if probe.tools:
            # Agents stream, and a parser of streams is other code than one of whole replies.
            body |= {"tools": probe.tools, "stream": True}
        return body | {"messages": probe.messages or [{"role": "user", "content": probe.prompt}]}

    def _reply(self, probe: Probe, answer: Answer) -> Reply:
        if answer.error:
            return probe.failure(answer.error)
        positions = positions_in(answer.document, self._standard)
        said = f"{answer.tool_name}({answer.tool_arguments})" if answer.tool_name else answer.words
        flaw = self._flaw(probe, answer, positions)
        right = _is_right(probe, answer) if probe.ability else None
        return probe.reply(self._endpoint.scrub(said)[:_KEPT], right, flaw, positions=positions)

    def _flaw(self, probe: Probe, answer: Answer, positions: Sequence[Position]) -> str | None:
        cut_short = answer.finish_reason == "length"
        if probe.tools:
            return None if cut_short else leak(answer.conclusion, tools=True)
        if not self.chats:
            # A base model may go on with blank lines, and has no markers to leak.
            return (garbling(answer.words) or guessing(positions)) if answer.words else None
        if cut_short and not answer.words:
            # Either a parser holds back a thought that has not ended, or every token was padding.
            self.reasons |= not garbling("".join(position.token or "" for position in positions))
            return None if self.reasons else "is empty"
        return garbling(answer.words) or leak(answer.reasoning + answer.text) or guessing(positions)


def _has_default_template(endpoint: Endpoint) -> bool:
    """A base model then answers chat by echoing markers that it has never seen."""
    known = engine_named(endpoint.engine).default_template if endpoint.engine else None
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        return bool(
            known and json.loads(endpoint.get(known[0])["body"])["chat_template"].startswith(known[1])
        )
    return False


def _is_right(probe: Probe, answer: Answer) -> bool:
    if probe.tool and not (answer.tool_name == probe.tool and _fits_schema(probe, answer.tool_arguments)):
        return False
    return probe.check is None or probe.check(answer.tool_arguments if probe.tool else answer.conclusion)


def _fits_schema(probe: Probe, arguments: str) -> bool:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    function = next(tool["function"] for tool in probe.tools if tool["function"].get("name") == probe.tool)
    try:
        # With a registry of its own, a `$ref` in an operator's schema is never fetched.
        jsonschema.validate(
            json.loads(arguments or "{}"), function.get("parameters", {}), registry=Registry()
        )
    except (ValueError, jsonschema.ValidationError, jsonschema.SchemaError, Unresolvable):
        return False
    return True
