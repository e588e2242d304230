"""An engine that does no work, so that two cores leave room for the proxy.

It streams `max_tokens` chunks as vLLM writes them. A request's `user` gives the seconds between chunks,
since smg may drop fields that it does not know. With `held` there, it stops after one chunk until `/let-go`.
"""

import asyncio
import json
import sys

import uvloop
from aiohttp import web

MODEL = "bench"
HELD = "held"
WORD = b" lorem"
DONE = b"data: [DONE]\n\n"


def _event(**fields):
    head = {"id": "chatcmpl-" + "0" * 32, "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return b"data: " + json.dumps(head | fields, separators=(",", ":")).encode() + b"\n\n"


_CHUNK = _event(
    choices=[{"index": 0, "delta": {"content": WORD.decode()}, "logprobs": None, "finish_reason": None}]
)


def _ending(tokens):
    usage = {"prompt_tokens": 2000, "completion_tokens": tokens, "total_tokens": 2000 + tokens}
    last = _event(choices=[{"index": 0, "delta": {}, "finish_reason": "length"}])
    return last + _event(choices=[], usage=usage) + DONE


class Backend:
    def __init__(self):
        self.released = asyncio.Event()

    async def chat(self, request):
        body = json.loads(await request.read())
        tokens, pace, released = body["max_tokens"], body["user"], self.released
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(_CHUNK)
        if pace == HELD:
            await released.wait()
        # Counted from the last chunk, so that a backend that falls behind never sends two at once.
        pause = 0 if pace == HELD else float(pace)
        for _ in range(tokens - 1):
            await asyncio.sleep(pause)
            await response.write(_CHUNK)
        await response.write_eof(_ending(tokens))
        return response

    async def let_go(self, request):
        self.released.set()
        self.released = asyncio.Event()
        return web.Response()

    async def models(self, request):
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    async def health(self, request):
        return web.Response()


async def serve(ports):
    backend, app = Backend(), web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", backend.chat)
    app.router.add_post("/let-go", backend.let_go)
    app.router.add_get("/v1/models", backend.models)
    app.router.add_get("/health", backend.health)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    for port in ports:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve([int(port) for port in sys.argv[1:]]))
