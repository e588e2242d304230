"""Reads an OpenAI-style reply, and notes when each token came."""

from __future__ import annotations

import json
import time
from array import array
from typing import Any

from preheat.agent.load.web_client import Reply

_LONGEST_ERROR = 600
_decode = json.JSONDecoder().raw_decode


def complaint(document: Any) -> str:
    """The engine's own words, from any of the shapes that its errors take."""
    while isinstance(document, dict):
        inner = document.get("error") or document.get("message") or document.get("detail")
        if not inner:
            break
        document = inner
    return " ".join(str(document).split())[:_LONGEST_ERROR]


class Completion(Reply):
    """Without `keeps_text` it is part of a load, and the timeout counts from its latest token."""

    def __init__(self, timeout: float, keeps_text: bool = False) -> None:
        super().__init__(timeout)
        self.first = self.last = 0.0
        self.gaps = array("d")
        self.input_tokens = self.output_tokens = 0
        self.finish_reason: str | None = None
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.tool_name: list[str] = []
        self.tool_arguments: list[str] = []
        self.document: Any = None
        self.counted = False
        self._keeps_text = keeps_text
        self._ended = False
        self._partial = b""

    @property
    def deadline(self) -> float:
        return (self.sent if self._keeps_text else max(self.sent, self.last)) + self.timeout

    def feed(self, data: bytes) -> None:
        if not self.is_stream:
            self.body += data
            return
        now = time.perf_counter()
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                event = line[5:].strip().decode(errors="replace")
                if event == "[DONE]":
                    self._ended = True
                elif event:
                    self._read_event(event, now)

    def conclude(self) -> None:
        """Decide, once the reply is over, whether it was a good one."""
        if self.error:
            return
        if not self.is_stream:
            self._read_document()
        elif not (self._ended or self.finish_reason):
            self.error = "the stream ended in the middle of a reply"
        elif not self.first:
            self.error = "the stream held no token"
        elif not self.counted:
            self.output_tokens = len(self.gaps) + 1

    def _read_document(self) -> None:
        text = self.body.decode(errors="replace")
        try:
            self.document = json.loads(text)
        except ValueError:
            self.error = f"the reply is not JSON: {complaint(text)}"
        if self.status != 200:
            self.error = f"HTTP {self.status}: {complaint(self.document or text)}"
        elif not self.error:
            self.first = self.last = time.perf_counter()
            if isinstance(self.document, dict):
                self._read_event(text.strip(), self.last)

    def _read_event(self, text: str, now: float) -> None:
        try:
            event = _decode(text)[0]
            if event.get("error") or event.get("object") == "error":
                self.error = complaint(event)
            if usage := event.get("usage"):
                self.input_tokens = int(usage.get("prompt_tokens") or 0)
                self.output_tokens = int(usage.get("completion_tokens") or 0)
                self.counted = True
            if choices := event.get("choices"):
                self._read_choice(choices[0], now)
        except (ValueError, AttributeError, TypeError, LookupError):
            self.error = f"the reply is not in OpenAI's format: {complaint(text)}"

    def _read_choice(self, choice: dict[str, Any], now: float) -> None:
        finish, delta = choice.get("finish_reason"), choice.get("delta") or choice.get("message") or {}
        text = choice.get("text") or delta.get("content")
        thought = delta.get("reasoning") or delta.get("reasoning_content")
        calls = delta.get("tool_calls")
        # A token may have no text of its own, such as half of a character. A role is not a token.
        if text or thought or calls or ("text" in choice and not finish):
            if self.first:
                self.gaps.append(now - self.last)
            self.first, self.last = self.first or now, now
        if finish:
            self.finish_reason = str(finish)
            self.first, self.last = self.first or now, now
            if finish in ("abort", "error"):
                self.error = f"the engine ended the request with finish_reason {finish}"
        if self._keeps_text:
            self.text.append(str(text or ""))
            self.reasoning.append(str(thought or ""))
            for function in (call.get("function") or {} for call in calls or () if not call.get("index")):
                self.tool_name.append(str(function.get("name") or ""))
                self.tool_arguments.append(str(function.get("arguments") or ""))
