"""Checks what a generating model says: to a question, with a tool, and about an image."""

from __future__ import annotations

import base64
import json
import re
import struct
import zlib
from dataclasses import dataclass
from typing import Any

from preheat.bench.endpoint import CHAT, COMPLETIONS, Answer, Endpoint
from preheat.errors import GateFailed
from preheat.quality.sanity import garbling
from preheat.spec.gates import Warmup

_SHORT, _LONG = 24, 2048
_TEMPLATE_ROOM = 64
# A small base model may meet a question with blank lines, and still go on with prose.
_OPENINGS = ("Once upon a time, in a small village by the", "The three largest cities in Europe are")
_REPEATS = re.compile(r"(.{1,24}?)\1{7,}")
_BROKEN = "This points to bad weights, a wrong quantization or a kernel that does not suit the GPU."
_TOOL = {
    "name": "get_weather",
    "description": "Get the present weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@dataclass(frozen=True)
class Said:
    question: str
    text: str
    ttft_s: float


class Examiner:
    def __init__(
        self, endpoint: Endpoint, settings: Warmup, context: int | None, strict: bool = True
    ) -> None:
        """`strict` also fails what the quality gate would call garbled."""
        self._endpoint, self._settings, self._context, self._strict = endpoint, settings, context, strict

    def answer(self) -> Said:
        question, expect = self._settings.prompt, self._settings.expect
        path, prompt = CHAT, question
        answer = self._generate(path, prompt, self._settings.answer_tokens or _SHORT)
        if answer.lacks_chat:
            path, prompt = COMPLETIONS, f"Q: {question}\nA:" if question.endswith("?") else question
            answer = self._generate(path, prompt, self._settings.answer_tokens or _SHORT)
        self._endpoint.require(answer, "the warmup question")
        if self._needs_longer(answer):
            answer = self._endpoint.require(
                self._generate(path, prompt, _LONG, answer), "the warmup question"
            )
        if expect and _holds(answer, expect):
            return Said(question, answer.words, answer.ttft_s)
        for opening in _OPENINGS if path == COMPLETIONS and not expect else ():
            if self._flaw(answer):
                question = opening
                answer = self._endpoint.require(self._generate(path, opening, _SHORT), "a warmup request")
        self._require_sane(answer, f"the answer to {question!r}")
        if expect:
            raise self._failure(
                f"the answer to {question!r} lacks {expect!r}: {_excerpt(answer)}",
                "If that answer is right, change expect or answer_tokens under [warmup].",
            )
        return Said(question, answer.words, answer.ttft_s)

    def try_tool(self) -> str | None:
        prompt = "What is the weather in Paris now? Use the tool."
        fields: dict[str, Any] = {"tools": [{"type": "function", "function": _TOOL}], "tool_choice": "auto"}
        answer = self._generate(CHAT, prompt, 2 * _SHORT, **fields)
        if answer.finish_reason == "length" or (answer.tool_name and not _is_object(answer.tool_arguments)):
            answer = self._generate(CHAT, prompt, _LONG // 4, answer, **fields)
        if answer.refused:
            return self._doubt("tools", f"a request with a tool was refused: {answer.error}")
        self._endpoint.require(answer, "a request with a tool")
        if answer.tool_name == _TOOL["name"] and _is_object(answer.tool_arguments):
            return None
        said = repr(f"{answer.tool_name}({answer.tool_arguments})") if answer.tool_name else _excerpt(answer)
        return self._doubt("tools", f"no valid tool call came back, so check the tool-call parser: {said}")

    def try_image(self) -> str | None:
        image = {"type": "image_url", "image_url": {"url": _red_square()}}
        answer = self._generate(CHAT, [image, {"type": "text", "text": "What colour is this image?"}], _SHORT)
        if answer.refused:
            return self._doubt("images", f"a request with an image was refused: {answer.error}")
        self._require_sane(
            self._endpoint.require(answer, "a request with an image"), "the answer about an image"
        )
        return None

    def _generate(
        self, path: str, prompt: Any, max_tokens: int, earlier: Answer | None = None, **fields: Any
    ) -> Answer:
        if self._context:
            used = earlier.input_tokens if earlier and earlier.input_tokens else _TEMPLATE_ROOM
            max_tokens = max(min(max_tokens, self._context - used - 1), min(max_tokens, _SHORT // 2))
        return self._endpoint.generate(path, prompt, max_tokens, self._settings.request_timeout, **fields)

    def _needs_longer(self, answer: Answer) -> bool:
        if self._settings.answer_tokens or answer.finish_reason != "length" or _repeats(answer):
            return False
        expect = self._settings.expect
        return answer.is_thinking or bool(expect and not _holds(answer, expect))

    def _require_sane(self, answer: Answer, what: str) -> None:
        if flaw := self._flaw(answer):
            raise self._failure(f"{what} {flaw}", _BROKEN)

    def _flaw(self, answer: Answer) -> str | None:
        if not answer.words.strip("\0\ufffd"):
            return "is empty"
        flaw = "is one token repeated" if _repeats(answer) else self._strict and garbling(answer.words)
        return f"{flaw}: {_excerpt(answer)}" if flaw else None

    def _doubt(self, switch: str, message: str) -> str:
        """A model may decline a tool or an image and still be sound, unless the recipe insists."""
        if getattr(self._settings, switch):
            raise self._failure(message, f"To go without this check, set {switch} = false under [warmup].")
        return self._endpoint.scrub(message)

    def _failure(self, message: str, hint: str) -> GateFailed:
        return GateFailed(self._endpoint.scrub(message), node=self._endpoint.node.name, hint=hint)


def _holds(answer: Answer, expected: str) -> bool:
    return expected.casefold() in answer.words.casefold()


def _repeats(answer: Answer) -> bool:
    packed = "".join(answer.words.split())
    longest = max((len(run[0]) for run in _REPEATS.finditer(packed)), default=0)
    return longest > 0.8 * len(packed)


def _excerpt(answer: Answer) -> str:
    words = answer.words
    return repr(words if len(words) <= 200 else words[:200] + "…")


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _red_square(side: int = 224) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xd0\x10\x10" * side) * side))
    png = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(png).decode()
