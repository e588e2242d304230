"""One rank, from its command line to its exit."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import sys
import time

from .api import Api
from .boot import Boot
from .group import PEER_GONE, Head, Worker, WorkerLost
from .log import Log
from .options import Options, UsageError
from .server import hang_up, listen
from .settings import Settings


def main(engine):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    try:
        options = Options(engine, sys.argv[1:])
    except UsageError as error:
        print(f"{engine} serve: error: {error}", file=sys.stderr)
        sys.exit(2)
    asyncio.run(_Rank(options).run())


class _Rank:
    def __init__(self, options):
        self.options = options
        self.settings = Settings.from_env()
        self.log = Log(options.engine)
        self.boot = Boot(options, self.settings, self.log)
        self.started = time.time()
        self.api = None

    async def run(self):
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        self.log.line(f"Stand-in {self.settings.version}, rank {self.options.rank} of {self.options.nodes}")
        if not self.options.vllm:
            self.log.line(f"server_args=ServerArgs(api_key={self.options.api_key!r})")
        self.log.phase("join")
        self.boot.cues.announce(
            started=self.started,
            host=self.options.host,
            port=self.options.port,
            gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._work() if self.options.rank else self._lead())
            await stop.wait()
            await self._stop()

    def report(self):
        boot = self.boot
        return {
            "version": self.settings.version,
            "rank": self.options.rank,
            "role": self.options.role,
            "hostname": socket.gethostname(),
            "pid": os.getpid(),
            "uid": os.getuid(),
            "started": self.started,
            "argv": sys.argv[1:],
            "env": dict(os.environ),
            "model": self.options.model,
            "files": boot.files,
            "boot": boot.number,
            "compiled_s": boot.compiled_s,
        }

    async def _lead(self):
        options, head = self.options, Head(self.options, self.log)
        self.api = Api(self.boot, head, self.report)
        try:
            if not options.vllm:
                await listen(options.host, options.port, self.api.handle)
            if options.role == "prefill":
                port = int(options.get("--disaggregation-bootstrap-port", 8998))
                await listen(options.host, port, _always_ok)
            await head.gather()
            await self.boot.run()
            await head.wait_until_booted()
            if options.vllm:
                await listen(options.host, options.port, self.api.handle)
        except OSError as error:
            self.log.die(f"OSError: [Errno {error.errno}] {os.strerror(error.errno)}")
        except WorkerLost:
            await asyncio.sleep(self.settings.echo_s if self.settings.echo_s >= 0 else 86400)
            self.log.die(PEER_GONE)
        self.api.state = "up"
        self.log.phase("up", f"http://{options.host}:{options.port}")

    async def _work(self):
        worker = Worker(self.options, self.log)
        await worker.join()
        if not self.options.vllm:
            # Where ranks share a host, the head has this port already.
            with contextlib.suppress(OSError):
                await listen(self.options.host, self.options.port, _always_ok)
        await self.boot.run()
        await worker.answer(self.report())
        while True:
            await worker.answer()

    async def _stop(self):
        """SGLang drains on SIGTERM, and vLLM aborts its requests."""
        while self.api and self.api.running and not self.options.vllm:
            await asyncio.sleep(0.05)
        self.log.line("Shutting down")
        await asyncio.sleep(self.settings.stop_s)
        hang_up()
        await self.boot.cues.reach("stop")
        os._exit(0)


async def _always_ok(exchange):
    exchange.reply("")
