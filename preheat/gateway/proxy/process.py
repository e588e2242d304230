"""One instance of the proxy, from its start to the end of its last request."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
from pathlib import Path
from typing import Any

from .clients.listener import Listener
from .control import serve_control
from .folder import instance_file, retired_file
from .formats import Instance, Status, dump
from .gateway import Gateway
from .state import Reader, State

REREAD_EVERY = 1.0
"""This also ends a pause, and makes up for a writer that was killed before it asked for a reload."""
FIRST_PROBES_SECONDS = 2.0

log = logging.getLogger(__name__)


class CannotStart(Exception):
    pass


class Process:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._instance = Instance(name, os.getpid(), control_port=0)
        self._reader, self._reading = Reader(folder, name), asyncio.Lock()
        self._gateway = Gateway(folder)
        self._listener: Listener | None = None
        self._stopping: asyncio.Task[None] | None = None
        self._problems: tuple[str, ...] = ()
        self._signalled, self._announced = False, True
        self.secret = b""

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        try:
            await self._start()
            await self._follow()
        finally:
            self._withdraw()
            self._gateway.table.apply((), 0)
            await self._gateway.table.prune()

    def status(self) -> Status:
        requests = self._listener.connections.requests if self._listener else 0
        backends, waiting = self._gateway.table.backends(), self._gateway.waiting
        return Status(self._instance, backends, len(waiting), requests, self._problems, waiting.by_model())

    async def reload(self) -> None:
        await self._read()

    async def retire(self) -> None:
        try:
            (self._folder / retired_file(self._instance.id)).touch()
        except OSError as error:
            log.warning("cannot note that this instance is retired: %s", error)
        await asyncio.shield(self._stop())

    async def _start(self) -> None:
        await self._read()
        if self._stopping:
            return
        # Whoever writes a file after the next read finds this instance, and asks it to reload.
        self._announce(control_port=await serve_control(self))
        probes = asyncio.gather(*(each.probed.wait() for each in self._gateway.table.current if each.routed))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(probes, FIRST_PROBES_SECONDS)
        state = await self._read()
        if not self._stopping:
            self._listen(state)

    def _listen(self, state: State) -> None:
        settings = state.settings
        if settings is None or (settings.tls_cert and not state.tls):
            raise CannotStart("cannot read " + "; ".join(state.problems))
        try:
            self._listener = Listener(self._gateway, state.tls if settings.tls_cert else None)
        except (OSError, OverflowError) as error:
            raise CannotStart(f"cannot listen on {settings.host}:{settings.port}: {error}") from None
        self._announce(ready=True, port=self._listener.port)
        log.info("listening on %s:%d", settings.host, self._listener.port)

    async def _follow(self) -> None:
        while self._listener and not self._listener.finished:
            await asyncio.sleep(0.1 if self._stopping else REREAD_EVERY)
            await self._read()
            await self._gateway.table.prune()
            self._listener.connections.close_expired()
            if not self._announced:
                self._announce()

    async def _read(self) -> State:
        async with self._reading:
            state = await asyncio.to_thread(self._reader.read)
            self._gateway.apply(state)
        for problem in set(state.problems) - set(self._problems):
            log.warning("cannot read %s", problem)
        self.secret, self._problems = state.secret, state.problems
        if self._listener and self._listener.tls:
            self._listener.tls = state.tls
        if state.retired:
            self._stop()
        return state

    def _on_signal(self) -> None:
        if self._signalled:
            self._withdraw()
            os._exit(1)
        self._signalled = True
        self._stop()

    def _stop(self) -> asyncio.Task[None]:
        self._stopping = self._stopping or asyncio.create_task(self._stop_listening())
        return self._stopping

    async def _stop_listening(self) -> None:
        log.info("retiring: no new connections, and an exit when the requests have ended")
        self._gateway.retiring = True
        if self._listener:
            await self._listener.stop()
            self._announce(ready=False, retiring=True)

    def _announce(self, **changes: Any) -> None:
        """On a full disk it serves all the same, and tries again."""
        self._instance = dataclasses.replace(self._instance, **changes)
        path = self._folder / instance_file(self._instance.id)
        try:
            path.parent.mkdir(exist_ok=True)
            path.with_suffix(".new").write_text(dump(self._instance))
            path.with_suffix(".new").replace(path)
            self._announced = True
        except OSError as error:
            if self._announced:
                log.warning("cannot write %s, so preheat cannot find this instance: %s", path, error)
            self._announced = False

    def _withdraw(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / instance_file(self._instance.id)).unlink()
