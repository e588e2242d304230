"""The routing table: which upstreams answer to which name."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ..formats import Backend, Route
from ..refusals import Refusal, unknown_model
from .cards import Card
from .upstream import Upstream

Targets = dict[Upstream, str]
"""Each with the name that its engine knows the model by."""


class Table:
    def __init__(self, folder: Path, changed: Callable[[], None]) -> None:
        self._folder, self._changed = folder, changed
        self._upstreams: dict[tuple[str, ...], Upstream] = {}
        self._names: dict[str, Targets] = {}
        self.current: list[Upstream] = []
        """Those that a route names. The others only finish their requests."""

    def apply(self, routes: Iterable[Route], silence: float) -> None:
        self.current = [self._upstream(route, silence) for route in routes if not route.removed]
        for upstream in self._upstreams.values():
            route = upstream.route
            if (
                upstream in self.current
                and route.url
                and not route.held
                and route.paused_until <= time.time()
            ):
                upstream.resume()
            else:
                upstream.hold()
        self._index()

    async def prune(self) -> None:
        gone = [
            key for key, each in self._upstreams.items() if each not in self.current and not each.in_flight
        ]
        await asyncio.gather(*(self._upstreams.pop(key).link.close() for key in gone))

    def targets(self, name: str) -> Targets:
        if name in self._names:
            return self._names[name]
        # SGLang names an adapter as MODEL:ADAPTER.
        model, _, adapter = name.rpartition(":")
        bases = self._names.get(model, {})
        return {each: f"{base}:{adapter}" for each, base in bases.items() if _is_adapter(each, adapter)}

    def only_model(self) -> str:
        """Engines take a request that names no model, and so does a gateway with one."""
        models = {upstream.route.model for upstream in self.current}
        if len(models) != 1:
            message = "The body needs a `model`, as a string in a JSON object or as a field of a form."
            raise Refusal(400, "model_required", f"{message} GET /v1/models lists the names.")
        return models.pop()

    def cards(self) -> list[Card]:
        return [self.card(name) for name in sorted(self._names)]

    def card(self, name: str) -> Card:
        if not (targets := self.targets(name)):
            raise unknown_model(name)
        listed = next((each.cards[known] for each, known in targets.items() if known in each.cards), {})
        return {"object": "model", "created": 0, "owned_by": "preheat"} | listed | {"id": name}

    def backends(self) -> tuple[Backend, ...]:
        at = defaultdict(list)
        for upstream in self._upstreams.values():
            if upstream.in_flight or upstream in self.current:
                at[upstream.replica, upstream.route.url].append(upstream)
        return tuple(_backend(*place, upstreams) for place, upstreams in sorted(at.items()))

    def _upstream(self, route: Route, silence: float) -> Upstream:
        key = route.replica, route.url, route.release, route.model
        if key not in self._upstreams:
            self._upstreams[key] = Upstream(route, self._folder, silence, self._index)
        self._upstreams[key].route = route
        return self._upstreams[key]

    def _index(self) -> None:
        """A name in a route hides the same name in another engine's listing."""
        listed: dict[str, Targets] = defaultdict(dict)
        routed: dict[str, Targets] = defaultdict(dict)
        for upstream in self.current:
            for name in upstream.cards:
                listed[name][upstream] = name
            for name in (upstream.route.model, *upstream.route.aliases):
                routed[name][upstream] = upstream.route.model
        self._names = {**listed, **routed}
        self._changed()


def _is_adapter(upstream: Upstream, name: str) -> bool:
    return bool(upstream.cards.get(name, {}).get("parent"))


def _backend(replica: str, url: str, upstreams: list[Upstream]) -> Backend:
    routed, up = any(each.routed for each in upstreams), any(each.up for each in upstreams)
    return Backend(replica, url, routed, up, sum(each.in_flight for each in upstreams))
