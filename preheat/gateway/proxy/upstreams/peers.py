"""A replica's other nodes. When one of them dies, the head still takes requests, and hangs with them."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Sequence

from .link import knock

MISSES = 3
_SECONDS = 1.5
_SILENT = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH)


class Peers:
    def __init__(self) -> None:
        self._misses: dict[str, int] = {}
        """Only of those that have ever answered. The others are behind a firewall."""

    async def probe(self, addresses: Sequence[str], port: int) -> None:
        errors = await asyncio.gather(*(knock(address, port, _SECONDS) for address in addresses))
        for address, error in zip(addresses, errors, strict=True):
            self.note(address, error)

    def lost(self, addresses: Sequence[str]) -> str | None:
        return next((address for address in addresses if self._misses.get(address, 0) >= MISSES), None)

    def note(self, address: str, error: OSError | None) -> None:
        """A refused connection is an answer."""
        if error is None or isinstance(error, ConnectionError):
            self._misses[address] = 0
        elif address in self._misses and (isinstance(error, TimeoutError) or error.errno in _SILENT):
            self._misses[address] += 1
