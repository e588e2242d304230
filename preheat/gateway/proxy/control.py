"""The control API, on a loopback port of its own."""

from __future__ import annotations

import asyncio
import hmac
from typing import Protocol

from aiohttp import web

from .formats import Status, dump
from .headers import bearer
from .refusals import Refusal


class Controlled(Protocol):
    secret: bytes

    def status(self) -> Status: ...
    async def reload(self) -> None: ...
    async def retire(self) -> None: ...


async def serve_control(proxy: Controlled) -> int:
    """Returns the port."""

    async def answer(request: web.BaseRequest) -> web.Response:
        presented = bearer(request).encode(errors="surrogateescape")
        if not (proxy.secret and hmac.compare_digest(presented, proxy.secret)):
            return Refusal(401, "invalid_secret", "Steering the gateway takes its secret.").response()
        match request.method, request.path:
            case "POST", "/reload":
                await proxy.reload()
            case "POST", "/retire":
                await proxy.retire()
            case "GET", "/status":
                pass
            case _:
                return Refusal(
                    404, "unknown_route", "Use GET /status, POST /reload or POST /retire."
                ).response()
        return web.json_response(text=dump(proxy.status()))

    handler = web.Server(answer, access_log=None, keepalive_timeout=30)
    server = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", 0)
    return int(server.sockets[0].getsockname()[1])
