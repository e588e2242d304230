"""One request's way to an engine: waiting for a replica, choosing it, and trying another."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Iterable

from aiohttp import web

from ..bodies import Body
from ..endpoints import GENERATING, RESPONSE_ID
from ..gateway import Gateway
from ..members import json_text
from ..metrics import Outcome
from ..refusals import Refusal, unknown_model
from ..upstreams.affinity import Conversation, conversation_of
from ..upstreams.balance import choose
from ..upstreams.table import Targets
from ..upstreams.upstream import Upstream
from .attempt import Lost, Reply, Undelivered, attempt
from .relay import relay

DELIVERIES = 2
"""How many engines may fail with one request, in case it is the request that kills them."""

_tickets = itertools.count()


class Forwarding:
    def __init__(self, gateway: Gateway, request: web.BaseRequest, outcome: Outcome) -> None:
        self._gateway, self._request, self._outcome = gateway, request, outcome
        self._body = Body(gateway.buffered)
        self._ticket = next(_tickets)
        self._name = ""
        self._conversation = Conversation()
        self._keeper: Upstream | None = None
        self._failed: list[str] = []
        self._waited = 0.0

    async def by_model(self) -> web.StreamResponse:
        body, table = self._body, self._gateway.table
        try:
            await body.read(self._request, self._gateway.settings.limits)
            self._name = body.model.value if body.model else table.only_model()
            targets = table.targets(self._name)
            if len(targets) > 1 and self._request.rel_url.raw_path in GENERATING:
                await self._find_conversation(targets)
            return await self._forward()
        finally:
            body.release()

    async def by_response(self, response_id: str) -> web.StreamResponse:
        self._keeper = await _keeper_of(response_id, self._gateway.table.current)
        if not self._keeper:
            raise Refusal(
                404, "response_not_found", f"No engine in service has the response `{response_id}`."
            )
        self._name = self._keeper.route.model
        return await self._forward()

    async def _find_conversation(self, targets: Targets) -> None:
        body = self._body
        self._conversation = conversation_of(next(iter(targets.values())), body.data, body.members)
        previous = json_text(body.data, body.members.get("previous_response_id"))
        if previous and RESPONSE_ID.fullmatch(previous.value):
            self._keeper = await _keeper_of(previous.value, targets)

    async def _forward(self) -> web.StreamResponse:
        while True:
            upstream, model = await self._choose()
            with upstream.busy():
                if reply := await self._try(upstream, model):
                    self._body.release()
                    self._conversation = Conversation()
                    return await relay(self._gateway, self._request, reply, self._outcome)
            self._gateway.metrics.retries.labels(self._outcome.model, self._outcome.key).inc()

    async def _choose(self) -> tuple[Upstream, str]:
        while targets := self._gateway.table.targets(self._name):
            self._outcome.model = next(iter(targets.values()))
            if usable := [upstream for upstream in targets if upstream.up]:
                affinity = self._gateway.affinity
                usable = [self._keeper] if self._keeper in usable and self._keeper else usable
                upstream = choose(usable, affinity.replica_of(self._conversation), self._failed)
                affinity.remember(self._conversation, upstream.replica)
                return upstream, targets[upstream]
            await self._wait()
        raise unknown_model(self._name)

    async def _wait(self) -> None:
        gateway, began = self._gateway, time.monotonic()
        self._require_time()
        left, limit = gateway.settings.hold - self._waited, gateway.settings.limits.held_requests
        with gateway.metrics.held.labels(self._outcome.model, self._outcome.key).track_inprogress():
            await gateway.waiting.wait(self._ticket, self._name, left, limit)
        self._waited += time.monotonic() - began

    def _require_time(self) -> None:
        if self._waited >= (hold := self._gateway.settings.hold):
            message = f"The model `{self._name}` is being changed or is down, and was not back in {hold:g} s."
            raise Refusal(503, "model_unavailable", f"{message} Try again shortly.")

    async def _try(self, upstream: Upstream, model: str) -> Reply | None:
        """None when the request should be sent again."""
        began = time.monotonic()
        try:
            reply = await self._attempt(upstream, model)
        except Undelivered:
            # Engines that are healthy but take no request must not pass it between them for ever.
            if self._waited:
                self._require_time()
            self._waited += time.monotonic() - began
            return None
        except Lost as lost:
            await upstream.recheck()
            if not self._may_retry(upstream):
                message = (
                    f"The request was sent {DELIVERIES} times and failed. At {upstream.replica}, {lost}."
                )
                raise Refusal(502, "engine_lost", message) from None
            return None
        return await self._unless_retried(upstream, reply) if reply.failed else reply

    async def _attempt(self, upstream: Upstream, model: str) -> Reply:
        def move_on() -> None:
            if self._has_other(upstream) and not waiting.expired():
                waiting.reschedule(0)

        try:
            async with asyncio.timeout(None) as waiting:
                upstream.on_peer_lost.add(move_on)
                return await attempt(upstream, self._request, self._body, model)
        except TimeoutError:
            raise Lost("one of its nodes is silent") from None
        finally:
            upstream.on_peer_lost.discard(move_on)

    def _has_other(self, upstream: Upstream) -> bool:
        return any(each.up for each in self._gateway.table.targets(self._name) if each is not upstream)

    async def _unless_retried(self, upstream: Upstream, reply: Reply) -> Reply | None:
        """An error from a healthy engine is the request's own, unless it says that another may do better."""
        kept = False
        try:
            await upstream.recheck()
            worth_it = not upstream.up or (
                reply.response.status in (502, 503, 504) and self._has_other(upstream)
            )
            kept = not (worth_it and self._may_retry(upstream))
        finally:
            if not kept:
                reply.response.close()
        return reply if kept else None

    def _may_retry(self, upstream: Upstream) -> bool:
        self._failed.append(upstream.replica)
        return len(self._failed) < DELIVERIES


async def _keeper_of(response_id: str, upstreams: Iterable[Upstream]) -> Upstream | None:
    """The engines are asked, so that a response is still found after the gateway is replaced."""
    asked = list(upstreams)
    answers = await asyncio.gather(*(each.has(f"/v1/responses/{response_id}") for each in asked))
    return next(itertools.compress(asked, answers), None)
