"""The clients' routes."""

from __future__ import annotations

import asyncio

from aiohttp import web
from prometheus_client import generate_latest

from .. import endpoints, headers
from ..formats import key_hash
from ..gateway import Gateway
from ..metrics import Outcome
from ..refusals import Refusal
from .forwarding import Forwarding

_MODELS = "/v1/models"


async def answer(gateway: Gateway, request: web.BaseRequest) -> web.StreamResponse:
    """The reply has been written when this returns."""
    path = request.rel_url.raw_path
    if request.method == "OPTIONS":
        return await _send(gateway, request, headers.preflight(request))
    if path == "/health":
        return await _send(gateway, request, web.json_response({"status": "ok"}))
    outcome = Outcome()
    try:
        outcome.key = _key_name(gateway, request)
        return await _route(gateway, request, outcome)
    except Refusal as refusal:
        outcome.status, outcome.error = refusal.status, refusal.code
        return await _send(gateway, request, refusal.response())
    finally:
        if path != "/metrics" or outcome.error:
            gateway.metrics.record(outcome)


def _key_name(gateway: Gateway, request: web.BaseRequest) -> str:
    presented = headers.presented_keys(request)
    for key in presented:
        if (name := gateway.key_names.get(key_hash(key))) is not None:
            return name
    if gateway.settings.open:
        return ""
    problem = (
        "The key is not valid." if presented else "Send a key as `Authorization: Bearer` or `x-api-key`."
    )
    raise Refusal(401, "invalid_api_key", f"{problem} The operator makes one with `preheat keys add NAME`.")


async def _route(gateway: Gateway, request: web.BaseRequest, outcome: Outcome) -> web.StreamResponse:
    method, path = request.method, request.rel_url.raw_path
    if path in endpoints.INFERENCE:
        if method != "POST":
            raise Refusal(405, "method_not_allowed", f"{path} takes POST, not {method}.")
        return await Forwarding(gateway, request, outcome).by_model()
    if response_id := endpoints.stored_response(method, path):
        return await Forwarding(gateway, request, outcome).by_response(response_id)
    response = await _own_page(gateway, request)
    outcome.status = response.status
    return await _send(gateway, request, response)


async def _own_page(gateway: Gateway, request: web.BaseRequest) -> web.Response:
    path = request.rel_url.raw_path
    if request.method in ("GET", "HEAD"):
        if path == _MODELS:
            return web.json_response({"object": "list", "data": gateway.table.cards()})
        if path.startswith(f"{_MODELS}/"):
            return web.json_response(gateway.table.card(request.path.removeprefix(f"{_MODELS}/")))
        if path == "/metrics":
            gateway.metrics.backends = gateway.table.backends()
            text = await asyncio.to_thread(generate_latest, gateway.metrics.registry)
            return web.Response(
                body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            )
    message = f"The gateway has no route {request.method} {path[:200]}. It passes on inference routes only."
    raise Refusal(404, "unknown_route", message)


async def _send(gateway: Gateway, request: web.BaseRequest, response: web.Response) -> web.Response:
    if response.status == 405:
        response.headers["Allow"] = "POST"
    await gateway.begin(request, response)
    await response.write_eof()
    return response
