"""One release of one replica, and whether it can take requests."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from ..formats import Route
from . import cards
from .link import BROKEN, Link
from .patience import patience
from .peers import Peers

TCP_PROBE_EVERY = 1.0
HEALTH_EVERY = 0.25
HEALTH_SECONDS = 30.0
RECHECK_SECONDS = 2.0
ASK_SECONDS = 5.0

log = logging.getLogger(__name__)
_turns = itertools.count(1)


class Upstream:
    def __init__(self, route: Route, folder: Path, silence: float, came_up: Callable[[], None]) -> None:
        self.route, self._folder, self._came_up = route, folder, came_up
        self.link = Link(route.url, silence)
        self.cards = cards.recall(folder, route)
        self.up = False
        """It is routed, its health route has answered 200, and it has not failed since."""
        self.in_flight = self.last_chosen = 0
        self.probed = asyncio.Event()
        self.on_peer_lost: set[Callable[[], None]] = set()
        """Each is called after every probe that finds another of the replica's nodes dead."""
        self._peers = Peers()
        self._lost_peer: str | None = None
        self._fell = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self._rechecking: asyncio.Task[None] | None = None

    @property
    def replica(self) -> str:
        return self.route.replica

    @property
    def routed(self) -> bool:
        return self._watching is not None

    @property
    def credentials(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.route.key}"} if self.route.key else {}

    def resume(self) -> None:
        self._watching = self._watching or asyncio.create_task(self._watch())

    def hold(self) -> None:
        if self._watching:
            self._watching.cancel()
        self._watching, self.up = None, False
        self.link.trust(False)

    def fail(self, reason: str) -> None:
        """Its requests go on, since only their own connections can tell a dead engine from a busy one."""
        if self.up:
            log.warning("%s is down at %s: %s", self.replica, self.route.url, reason)
            self.up = False
            self.link.trust(False)
            self._fell.set()

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self.in_flight += 1
        self.last_chosen = next(_turns)
        try:
            yield
        finally:
            self.in_flight -= 1

    async def recheck(self) -> None:
        """After a request has failed, learn whether the engine has. Requests that fail together ask once."""
        if self.up:
            if not self._rechecking or self._rechecking.done():
                self._rechecking = asyncio.create_task(self._recheck())
            await asyncio.shield(self._rechecking)

    async def has(self, target: str) -> bool:
        if not self.up:
            return False
        with self.busy(), contextlib.suppress(*BROKEN):
            return await self._status(target, ASK_SECONDS) == 200
        return False

    async def _recheck(self) -> None:
        try:
            if (status := await self._status(self.route.health_path, RECHECK_SECONDS)) != 200:
                self.fail(f"{self.route.health_path} answered {status}")
        except TimeoutError:
            pass
        except BROKEN as error:
            self.fail(str(error))

    async def _watch(self) -> None:
        await asyncio.gather(self._watch_engine(), self._watch_peers())

    async def _watch_peers(self) -> None:
        while True:
            probing = self._peers.probe(self.route.peers, self.link.port)
            await asyncio.gather(probing, asyncio.sleep(TCP_PROBE_EVERY))
            self._lost_peer = self._peers.lost(self.route.peers)
            if self._lost_peer:
                self.fail(f"its node {self._lost_peer} is silent")
                for notify in self.on_peer_lost:
                    notify()

    async def _watch_engine(self) -> None:
        while True:
            if not self._lost_peer and await self._is_healthy():
                await self._learn()
                await self._serve()
            self.probed.set()
            await asyncio.sleep(HEALTH_EVERY)

    async def _serve(self) -> None:
        """No HTTP probes from here on: SGLang's /health generates a token."""
        log.info("%s is up at %s", self.replica, self.route.url)
        self.up = True
        self.link.trust(True)
        self._fell.clear()
        self.probed.set()
        self._came_up()
        while self.up:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TCP_PROBE_EVERY):
                    await self._fell.wait()
            if self.up and not await self.link.accepts():
                self.fail("it accepts no connection")

    async def _is_healthy(self) -> bool:
        try:
            return await self._status(self.route.health_path, HEALTH_SECONDS) == 200
        except BROKEN:
            return False

    async def _status(self, target: str, seconds: float) -> int:
        asking = self.link.fresh.get(self.link.url(target), headers=self.credentials, allow_redirects=False)
        async with patience(seconds), asking as reply:
            return reply.status

    async def _learn(self) -> None:
        url = self.link.url("/v1/models")
        asking = self.link.fresh.get(url, headers=self.credentials, allow_redirects=False)
        with contextlib.suppress(*BROKEN, ValueError):
            async with patience(ASK_SECONDS), asking as reply:
                reply.raise_for_status()
                self.cards = cards.cards_in(await reply.json(content_type=None))
            await asyncio.to_thread(cards.save, self._folder, self.route, self.cards)
