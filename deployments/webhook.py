"""The receiver that registries and CI jobs call. A message is only a hint to look at the registry again."""

from __future__ import annotations

import hashlib
import hmac
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio
from fastapi import FastAPI, HTTPException, Request
from starlette.requests import ClientDisconnect

from preheat.deployments.pushes import pushes_in

LARGEST_BODY = 1_000_000
BURST = 30
_PER_SECOND = 1.0
_BODY_DEADLINE_S = 10


@dataclass(frozen=True)
class Watched:
    service: str
    image: str | None
    deployment_id: str


class _Allowance:
    """A token bucket."""

    def __init__(self) -> None:
        self._left, self._at = float(BURST), time.monotonic()

    def spend(self) -> None:
        now = time.monotonic()
        self._left, self._at = min(BURST, self._left + (now - self._at) * _PER_SECOND), now
        if self._left < 1:
            raise HTTPException(429, "too many requests", headers={"Retry-After": "1"})
        self._left -= 1


def receiver(token: str, watched: Sequence[Watched], hint: Callable[[list[str]], None]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Apart, so that strangers cannot use up the registry's share.
    strangers, senders = _Allowance(), _Allowance()

    @app.post("/hooks", status_code=202)
    @app.post("/hooks/{service:path}", status_code=202)
    async def hook(request: Request, service: str | None = None) -> dict[str, list[str]]:
        body = await _body(request)
        if not _is_authentic(request, body, token.encode()):
            strangers.spend()
            raise HTTPException(401, "the token or signature is missing or wrong")
        chosen = _concerned(watched, service, body, request.headers.get("x-github-event"))
        if chosen:
            # Before the limit: not every sender tries again, and the last push of a burst counts most.
            hint([each.deployment_id for each in chosen])
            senders.spend()
        return {"looking": [each.service for each in chosen]}

    return app


def _concerned(
    watched: Sequence[Watched], service: str | None, body: bytes, event: str | None
) -> list[Watched]:
    try:
        pushes = pushes_in(body, event)
    except ValueError as error:
        raise HTTPException(400, f"the body should be empty or a JSON object: {error}") from None
    if not service:
        return [each for each in watched if any(push.may_concern(each.image) for push in pushes)]
    named = [each for each in watched if each.service == service]
    if not named:
        raise HTTPException(404, "no service of that name has `watch` set in the serve file")
    return named if pushes else []


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(_BODY_DEADLINE_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_BODY:
                    raise HTTPException(413, "the body is over 1 MB")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive") from None
    return bytes(body)


def _is_authentic(request: Request, body: bytes, token: bytes) -> bool:
    if signature := request.headers.get("x-hub-signature-256"):
        expected = f"sha256={hmac.new(token, body, hashlib.sha256).hexdigest()}"
        return hmac.compare_digest(signature.encode(), expected.encode())
    given = request.headers.get("authorization", "").rpartition(" ")[2] or request.query_params.get(
        "token", ""
    )
    return hmac.compare_digest(given.encode(), token)
