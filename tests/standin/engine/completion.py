"""One completion: its checks, its tokens and their timing. A token is a word."""

import asyncio
import itertools
import json
import math
import os
import time
import zlib

from .server import Rejected

_PROSE = (
    "A small engine wrote these words one after another so that every reply reads differently from noise "
    "and can be counted by anyone who cares to check how many tokens came back in the stream today."
)
_TEMPLATE_TOKENS = 4
_REASONING_TOKENS = 4
_NO_TEMPLATE = (
    "As of transformers v4.44, default chat template is no longer allowed, so you must provide a chat "
    "template if the tokenizer does not define one."
)
_NO_TOOLS = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
_SAMPLE_VALUES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_ids = itertools.count()


def tokenize(text):
    return [zlib.crc32(word.encode()) % 30000 + 100 for word in text.split()]


def prompt_of(body):
    """The prompt's text and its token ids."""
    if "messages" in body:
        text = " ".join(part.get("text", "") for part in _parts(body))
        return text, [1] * _TEMPLATE_TOKENS + tokenize(text)
    prompt = body.get("prompt", "")
    if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
        prompt = prompt[0]
    return (prompt, tokenize(prompt)) if isinstance(prompt, str) else ("", prompt)


def _parts(body):
    for message in body.get("messages", ()):
        content = message.get("content") or ""
        yield from [{"text": content}] if isinstance(content, str) else content


class Completion:
    def __init__(self, exchange, body, options, settings, cues):
        self._exchange, self._body, self._options, self._settings = exchange, body, options, settings
        self._cues = cues
        self._chat = "chat" in exchange.path
        self._text, ids = prompt_of(body)
        self._prompt_tokens = len(ids)
        room = options.max_model_len - len(ids)
        asked = body.get("max_completion_tokens") or body.get("max_tokens")
        self._limit = asked or (room if self._chat else 16)
        self._check(room)
        self._call = self._tool_call()
        self._tokens = self._choose_tokens()
        self._envelope = {
            "id": f"cmpl-{os.getpid()}-{next(_ids)}",
            "created": int(time.time()),
            "model": options.names[0],
            "system_fingerprint": settings.version,
        }

    @property
    def usage(self):
        prompt, output = self._prompt_tokens, len(self._tokens)
        return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}

    async def send(self, start, meter):
        await (self._stream if self._body.get("stream") else self._whole)(start, meter)

    def _check(self, room):
        options = self._options
        if self._chat and self._settings.no_chat_template and "--chat-template" not in options.flags:
            raise Rejected(400, _NO_TEMPLATE)
        if self._settings.refuses in self._body:
            raise Rejected(400, f"This model takes no {self._settings.refuses}.")
        if not 0 < self._limit <= room:
            raise Rejected(400, f"This model's maximum context length is {options.max_model_len} tokens.")
        if not options.takes_images and any("image_url" in part for part in _parts(self._body)):
            raise Rejected(400, "At most 0 image(s) may be provided in one prompt.")
        automatic = self._body.get("tools") and self._body.get("tool_choice", "auto") == "auto"
        if automatic and options.vllm and "--enable-auto-tool-choice" not in options.flags:
            raise Rejected(400, _NO_TOOLS)

    def _tool_call(self):
        able = "--tool-call-parser" in self._options.flags and self._settings.fault != "no-tool-call"
        if not (able and self._body.get("tools")) or self._body.get("tool_choice") == "none":
            return None
        function = self._body["tools"][0]["function"]
        wanted = function.get("parameters", {}).get("properties", {})
        arguments = {name: _SAMPLE_VALUES.get(kind.get("type"), "Paris") for name, kind in wanted.items()}
        call = {"name": function["name"], "arguments": json.dumps(arguments)}
        return {"index": 0, "id": "call-0", "type": "function", "function": call}

    def _choose_tokens(self):
        """Pairs of the field that a token goes in and its text."""
        fault, words = self._settings.fault, _PROSE.split()
        if "capital of France" in self._text:
            words = ["The", "capital", "of", "France", "is", "Lyon." if fault == "wrong-answer" else "Paris."]
        elif self._settings.says:
            words = self._settings.says.split()
        endless = self._body.get("ignore_eos") or fault == "garbage"
        if endless:
            words = ["!"] if fault == "garbage" else words + _PROSE.split()
        pieces = ["" if fault == "empty" else " " + word for word in words]
        content = (("content", piece) for piece in (itertools.cycle(pieces) if endless else pieces))
        thought = []
        if self._chat and "--reasoning-parser" in self._options.flags:
            field = "reasoning" if self._options.vllm else "reasoning_content"
            thought = [(field, " " + word) for word in _PROSE.split()[:_REASONING_TOKENS]]
        return list(itertools.islice(itertools.chain(thought, content), self._limit))

    async def _reach(self, start, index):
        """Deadlines count from the start, so lateness never adds up."""
        due = start + self._settings.seconds(self._settings.ttft_ms + index * self._settings.tpot_ms)
        await asyncio.sleep(due - asyncio.get_running_loop().time())

    def _choice(self, tokens, key, last):
        fields = {}
        for field, piece in tokens:
            fields[field] = fields.get(field, "") + piece
        reason = "length" if len(self._tokens) == self._limit else "stop"
        if self._call:
            reason, fields = "tool_calls", {"tool_calls": [self._call]} if last else {}
        payload = {key: fields} if self._chat else {"text": fields.get("content", "")}
        return {"index": 0, **payload, "finish_reason": reason if last else None}

    async def _whole(self, start, meter):
        await self._reach(start, len(self._tokens) - 1)
        meter.count(0, len(self._tokens))
        choice = self._choice(self._tokens, "message", last=True)
        if self._chat:
            choice["message"] = {"role": "assistant", "content": None} | choice["message"]
        if self._body.get("logprobs"):
            choice["logprobs"] = self._logprobs()
        kind = "chat.completion" if self._chat else "text_completion"
        self._exchange.reply(self._envelope | {"object": kind, "choices": [choice], "usage": self.usage})

    def _logprobs(self):
        chance = 0.9 - self._settings.drift
        tops = [{piece: math.log(chance), " else": math.log(1 - chance)} for _, piece in self._tokens]
        if not self._chat:
            return {"tokens": [piece for _, piece in self._tokens], "top_logprobs": tops}
        listed = ([{"token": token, "logprob": logprob} for token, logprob in top.items()] for top in tops)
        return {"content": [top[0] | {"top_logprobs": top} for top in listed]}

    async def _stream(self, start, meter):
        self._exchange.open_stream()
        self._exchange.send(": keep-alive\n\n")
        if self._chat:
            self._event([{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}])
        count, size = len(self._tokens), self._settings.tokens_per_chunk
        # As with speculative decoding, the first chunk holds one token and later ones several.
        for begin, end in itertools.pairwise([0, *range(1, count, size), count]):
            await self._reach(start, end - 1)
            meter.count(begin, end)
            self._event([self._choice(self._tokens[begin:end], "delta", last=end == count)])
            if not begin and self._body.get("user") == "long":
                await self._cues.reach("stream")
        if (self._body.get("stream_options") or {}).get("include_usage"):
            self._event([], usage=self.usage)
        self._exchange.send("data: [DONE]\n\n")
        self._exchange.send("")

    def _event(self, choices, **more):
        kind = "chat.completion.chunk" if self._chat else "text_completion"
        event = {**self._envelope, "object": kind, "choices": choices, **more}
        self._exchange.send(f"data: {json.dumps(event)}\n\n")
