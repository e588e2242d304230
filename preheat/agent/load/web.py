"""Single requests to an engine, made from its own node."""

from __future__ import annotations

import asyncio
import json
from typing import Any, TypedDict

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.load.completion import Completion
from preheat.agent.load.web_client import Client, Reply, Target

_LONGEST_BODY = 4 << 20


class Page(TypedDict):
    status: int
    body: str
    error: str | None
    timed_out: bool


class Answer(TypedDict):
    status: int
    error: str | None
    timed_out: bool
    text: str
    reasoning: str
    tool_name: str
    tool_arguments: str
    finish_reason: str | None
    input_tokens: int
    output_tokens: int
    ttft_s: float
    document: Any


def exchange(call: Call, target: Target, request: bytes, reply: Reply) -> None:
    async def run() -> None:
        client = Client(target)
        sending = asyncio.ensure_future(client.send(request, reply))
        try:
            while not (await asyncio.wait([sending], timeout=0.2))[0]:
                if call.cancelled.is_set():
                    raise Failure("the request was cancelled")
            sending.result()
        finally:
            client.close()

    asyncio.run(run())


@operation
def get(call: Call, url: str, timeout: float = 10, key: str | None = None) -> Page:
    """`status` is 0 when no whole reply came, and `error` then says why."""
    target, reply = Target(url, key), Reply(timeout)
    exchange(call, target, target.request(""), reply)
    return {
        "status": 0 if reply.error else reply.status,
        "body": reply.body[:_LONGEST_BODY].decode(errors="replace"),
        "error": reply.error,
        "timed_out": reply.timed_out,
    }


@operation
def ask(call: Call, url: str, key: str | None, path: str, body: dict[str, Any], timeout: float) -> Answer:
    """POST to an inference route, and read its stream or its one JSON document."""
    target, reply = Target(url, key), Completion(timeout, keeps_text=True)
    exchange(call, target, target.request(path, json.dumps(body).encode()), reply)
    reply.conclude()
    return {
        "status": reply.status,
        "error": reply.error,
        "timed_out": reply.timed_out,
        "text": "".join(reply.text),
        "reasoning": "".join(reply.reasoning),
        "tool_name": "".join(reply.tool_name),
        "tool_arguments": "".join(reply.tool_arguments),
        "finish_reason": reply.finish_reason,
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "ttft_s": max(reply.first - reply.sent, 0),
        "document": reply.document,
    }
