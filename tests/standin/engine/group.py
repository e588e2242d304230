"""Ranks meet on the master port, and every request needs all of them."""

import asyncio
import json
import os

_LINE_LIMIT = 16 << 20
PEER_GONE = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"


class WorkerLost(Exception):
    pass


class Head:
    def __init__(self, options, log):
        self._options, self._log = options, log
        self._workers = []
        self._all_joined = asyncio.Event()
        self._step = None
        self.reports = []

    async def gather(self):
        if self._options.nodes > 1:
            await asyncio.start_server(self._admit, *self._options.master, limit=_LINE_LIMIT)
            await self._all_joined.wait()
            await self._exchange()

    async def wait_until_booted(self):
        reports = [json.loads(line) for line in await self._exchange()]
        self.reports = sorted(reports, key=lambda report: report["rank"])

    async def step(self):
        """One round trip to every worker, shared by the requests that arrive during it."""
        if self._workers:
            if self._step is None or self._step.done():
                self._step = asyncio.ensure_future(self._exchange())
            await asyncio.shield(self._step)

    async def _admit(self, reader, writer):
        # A preflight or a port scan connects too, and says nothing.
        if await reader.readline() != b"join\n":
            writer.close()
            return
        self._workers.append((reader, writer))
        self._log.line(f"{len(self._workers) + 1}/{self._options.nodes} ranks connected")
        if len(self._workers) + 1 == self._options.nodes:
            self._all_joined.set()

    async def _exchange(self):
        try:
            for _, writer in self._workers:
                writer.write(b"\n")
            return [await reader.readuntil() for reader, _ in self._workers]
        except (OSError, asyncio.IncompleteReadError) as error:
            raise WorkerLost from error


class Worker:
    def __init__(self, options, log):
        self._options, self._log = options, log

    async def join(self):
        source = os.environ.get("VLLM_HOST_IP" if self._options.vllm else "SGLANG_HOST_IP")
        while True:
            try:
                self._reader, self._writer = await asyncio.open_connection(
                    *self._options.master, local_addr=(source, 0) if source else None
                )
                break
            except OSError:
                await asyncio.sleep(0.05)
        self._writer.write(b"join\n")
        await self.answer()

    async def answer(self, report=None):
        try:
            await self._reader.readuntil()
        except (OSError, asyncio.IncompleteReadError):
            await asyncio.sleep(1)
            self._log.die(PEER_GONE)
        self._writer.write(json.dumps(report).encode() + b"\n")
