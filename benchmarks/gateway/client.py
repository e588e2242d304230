"""A client that counts a stream's chunks without parsing them."""

import asyncio
import base64
import dataclasses
import json
import random
import time

import aiohttp

from benchmarks.gateway.backend import DONE, MODEL, WORD

_TURNS = 9
_WORDS = ("the", "a", "of", "cluster", "model", "request", '"quoted"', "naïve", "release\n", "token")


def chat(conversation, tokens, pace, image_bytes=0):
    """About 8 kB of a conversation, with `model` after `messages`, as OpenAI's SDK sends it."""
    chance = random.Random(conversation)
    roles = ["system", *(("user", "assistant")[turn % 2] for turn in range(_TURNS))]
    messages = [{"role": role, "content": " ".join(chance.choices(_WORDS, k=120))} for role in roles]
    if image_bytes:
        url = "data:image/jpeg;base64," + base64.b64encode(chance.randbytes(image_bytes * 3 // 4)).decode()
        text = {"type": "text", "text": messages[-1]["content"]}
        messages[-1]["content"] = [text, {"type": "image_url", "image_url": {"url": url}}]
    settings = {"max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
    body = {"messages": messages, "model": MODEL, **settings, "user": str(pace)}
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


@dataclasses.dataclass
class Stream:
    tokens: int
    """How many were asked for."""
    ttft_s: float | None = None
    chunks: int = 0
    reads: int = 0
    error: str | None = None
    begun: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    """Set at the first token, or at the failure that came in its place."""

    async def run(self, session, body):
        try:
            await self._read(session, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            self.error = type(error).__name__
        self.begun.set()
        return self

    async def _read(self, session, body):
        began, rest, done = time.perf_counter(), b"", False
        async with session.post("/v1/chat/completions", data=body) as response:
            if response.status != 200:
                self.error = f"HTTP {response.status}"
                return
            async for data in response.content.iter_any():
                events, end, rest = (rest + data).rpartition(b"\n\n")
                self.chunks += events.count(WORD)
                self.reads += 1
                done = (events + end).endswith(DONE)
                if self.chunks and self.ttft_s is None:
                    self.ttft_s = time.perf_counter() - began
                    self.begun.set()
        if self.chunks != self.tokens or not done:
            self.error = "incomplete"


def connect(path):
    headers = {"Authorization": f"Bearer {path.key}", "Content-Type": "application/json"}
    timeout = aiohttp.ClientTimeout(sock_connect=120, sock_read=120)
    return aiohttp.ClientSession(
        path.url, headers=headers, timeout=timeout, connector=aiohttp.TCPConnector(limit=0)
    )


def start(session, bodies, tokens):
    """Open a stream for each body at once. Gives the streams, and what to await for their end."""
    streams = [Stream(tokens) for _ in bodies]
    return streams, asyncio.gather(*(s.run(session, body) for s, body in zip(streams, bodies, strict=True)))
