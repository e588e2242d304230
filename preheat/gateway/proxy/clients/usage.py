"""The tokens of a reply, read from its two ends."""

from __future__ import annotations

import re

_KEPT = 4096
_COUNT = re.compile(rb'"(\w+_tokens|prompt_n|cache_n|predicted_n)":\s*(\d{1,12})')
_PROMPT = (
    ("prompt_tokens",),
    ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    ("prompt_n", "cache_n"),
)
_COMPLETION = (("completion_tokens",), ("output_tokens",), ("predicted_n",))
_LAST_EVENT = re.compile(
    rb'(?m)^data: ?\[DONE\]|"stop":\s*true'
    rb'|(?:^event: ?|"type":\s*")(?:message_stop|response\.(?:completed|incomplete|failed))'
)
_ERROR_EVENT = re.compile(rb'\n(?:data: \{"error"|event: (?:error|response\.failed))')


class Usage:
    def __init__(self, first: bytes, *, streamed: bool) -> None:
        self._streamed = streamed
        # Anthropic's first event has the prompt's tokens.
        self._head = _counts(first[:_KEPT]) if streamed else {}
        self._tail = bytearray()
        self._events = 0

    def feed(self, chunk: bytes) -> None:
        """This runs for every token."""
        self._events += chunk.count(b"data: {")
        if len(self._tail) > 2 * _KEPT:
            self._tail = self._tail[-_KEPT:]
        self._tail += chunk

    def has_last_event(self) -> bool:
        return bool(_LAST_EVENT.search(self._tail)) or self.has_error_event()

    def has_error_event(self) -> bool:
        return self._streamed and bool(_ERROR_EVENT.search(self._tail))

    def tokens(self, *, complete: bool) -> tuple[int, int]:
        """Of the prompt and of the completion. A stream that does not say counts one for each event."""
        counts = self._head | _counts(self._tail)
        prompt, completion = _first(counts, _PROMPT), _first(counts, _COMPLETION)
        prompt = prompt or max(counts.get("total_tokens", 0) - completion, 0)
        if self._streamed and not (complete and completion):
            completion = max(completion, self._events)
        return prompt, completion


def _counts(text: bytes | bytearray) -> dict[str, int]:
    """A quote in generated text is escaped, so such text never matches."""
    return {name.decode(): int(count) for name, count in _COUNT.findall(text) if int(count)}


def _first(counts: dict[str, int], shapes: tuple[tuple[str, ...], ...]) -> int:
    return next(filter(None, (sum(counts.get(name, 0) for name in names) for names in shapes)), 0)
