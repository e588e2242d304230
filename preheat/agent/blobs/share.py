"""This node's link in a chain: it fetches the run's blobs, and offers them to its peers."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TypedDict

from preheat.agent.blobs.arrival import ABANDONED, ABSENT, HELD, Arrival
from preheat.agent.blobs.blob import Blob, BlobFields
from preheat.agent.blobs.checking import check
from preheat.agent.blobs.fetcher import Fetcher
from preheat.agent.blobs.listener import Listener, peer_handler
from preheat.agent.blobs.piece import Supply
from preheat.agent.blobs.sources import Source
from preheat.agent.blobs.workers import MOST_STREAMS
from preheat.agent.calls import Call, Failure
from preheat.agent.store.turns import try_lock

TICK = 0.5
_STALE_AFTER = 7 * 24 * 3600


class Offer(TypedDict):
    """One node's part in a transfer."""

    token: str
    blobs: list[BlobFields]
    layers: bool
    distrust: bool
    listen: bool
    address: str | None
    port: int


shares: dict[str, Share] = {}
"""Those that are open, by their run's token."""


class Share:
    def __init__(self, offer: Offer) -> None:
        self.layers: bool = offer["layers"]
        """Layers are fetched only when Docker or a peer asks for them, and the lowest first."""
        self.arrivals = {blob["digest"]: Arrival(Blob(**blob), offer["distrust"]) for blob in offer["blobs"]}
        self.closed = threading.Event()
        self.fetcher: Fetcher | None = None
        self.supply: Supply | None = None
        self.listeners: dict[str, Listener] = {}
        self._asked: set[str] = set()
        self._distrust: bool = offer["distrust"]
        if offer["listen"]:
            self._listen(offer)

    def find(self, digest: str, fetch: bool) -> Arrival | None:
        arrival = None if self.closed.is_set() else self.arrivals.get(digest)
        if arrival and fetch and self.layers:
            self._asked.add(digest)
            if fetcher := self.fetcher:
                fetcher.want(arrival)
        return arrival

    def run(self, call: Call, sources: list[Source], uncache: bool) -> None:
        for digest, arrival in self.arrivals.items():
            if arrival.state == ABANDONED:
                self.arrivals[digest] = Arrival(arrival.blob, self._distrust)
        try:
            for arrival in check(call, list(self.arrivals.values()), uncache):
                call.emit({"warning": f"{arrival.blob.name} has changed on disk; fetching it again"})
            folders = {arrival.blob.notes for arrival in self.arrivals.values() if arrival.state != HELD}
            with contextlib.ExitStack() as locks:
                for folder in sorted(folders):
                    locks.enter_context(self._locked(call, folder))
                self._fetch(call, sources, uncache)
        finally:
            self.abandon_the_rest()

    def abandon_the_rest(self) -> None:
        """So that no peer waits for what will not come."""
        for arrival in self.arrivals.values():
            if arrival.state != HELD:
                arrival.become(ABANDONED)

    @property
    def uses_the_uplink(self) -> bool:
        fetcher, source = self.fetcher, self.supply and self.supply.latest
        if not fetcher or fetcher.idle.is_set() or not source:
            return False
        return source.uplink and source.not_before < time.monotonic()

    def close(self) -> None:
        self.closed.set()
        for listener in self.listeners.values():
            listener.close()
        if fetcher := self.fetcher:
            fetcher.stop()

    def _listen(self, offer: Offer) -> None:
        address = offer["address"] or [*os.environ.get("SSH_CONNECTION", "").split()[2:3], "127.0.0.1"][0]
        # After a reconnect, the peers still know the port that the last agent had.
        for port in (offer["port"], 0):
            with contextlib.suppress(OSError):
                self.listeners["peers"] = Listener(address, port, peer_handler(offer["token"], self.find))
                return

    def _fetch(self, call: Call, sources: list[Source], uncache: bool) -> None:
        arrivals = list(self.arrivals.values())
        for arrival in arrivals:
            # Whoever held the lock may have fetched it.
            if arrival.state == ABSENT and arrival.blob.is_verified():
                arrival.become(HELD)
        supply = self.supply = Supply(sources, lambda text: call.emit({"warning": text}))
        if not self.layers:
            supply.before_uplink = lambda: _let_layers_pass(supply)
        fetcher = self.fetcher = Fetcher(arrivals, supply, 1 if self.layers else MOST_STREAMS, uncache)
        try:
            for digest in list(self._asked if self.layers else self.arrivals):
                fetcher.want(self.arrivals[digest])
            fetcher.start()
            self._watch(call, fetcher, supply)
        finally:
            self.fetcher = None
            fetcher.stop()

    def _watch(self, call: Call, fetcher: Fetcher, supply: Supply) -> None:
        while True:
            over = (self.closed if self.layers else fetcher.idle).wait(TICK)
            if fetcher.error:
                raise fetcher.error
            call.emit(
                {
                    "text": f"from {supply.latest.name}" if supply.latest else "connecting",
                    "done": sum(arrival.received for arrival in fetcher.wanted),
                    "total": sum(arrival.blob.size for arrival in fetcher.wanted),
                }
            )
            if over:
                return
            self._raise_if_stopped(call)
            fetcher.save()

    def _raise_if_stopped(self, call: Call) -> None:
        if call.cancelled.is_set() or self.closed.is_set():
            raise Failure("the transfer was stopped", kind="stopped")

    @contextlib.contextmanager
    def _locked(self, call: Call, folder: str) -> Iterator[None]:
        os.makedirs(folder, 0o700 if self.layers else 0o777, exist_ok=True)
        with open(os.path.join(folder, "lock"), "ab") as file:
            while not try_lock(file.fileno()):
                call.emit({"text": f"waiting for another run that writes to {folder}"})
                time.sleep(TICK)
                self._raise_if_stopped(call)
            self._remove_stale_partials(folder)
            yield

    def _remove_stale_partials(self, folder: str) -> None:
        for entry in os.scandir(folder):
            digest, _, kind = entry.name.partition(".")
            unwanted = kind.startswith("partial") and digest not in self.arrivals
            if unwanted and time.time() - entry.stat().st_mtime > _STALE_AFTER:
                os.unlink(entry.path)


def _let_layers_pass(supply: Supply) -> None:
    """With the image first over the uplink, Docker unpacks it while the weights come."""
    while any(share.layers and share.uses_the_uplink for share in list(shares.values())):
        if supply.stopped.wait(0.02):
            return
