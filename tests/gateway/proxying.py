"""A real proxy in a process of its own, and small engines that misbehave on request."""

import asyncio
import contextlib
import dataclasses
import functools
import json
import socket
import sys
from pathlib import Path

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from preheat.gateway import proxy as package
from preheat.gateway.proxy import folder
from preheat.gateway.proxy.formats import (
    Instance,
    Key,
    Keys,
    Limits,
    Route,
    Settings,
    Status,
    dump,
    key_hash,
    load,
)

KEY, SECRET = "key-of-ana", "the-secret"
CHAT = "/v1/chat/completions"
EVENT = b'data: {"choices":[{"delta":{"content":"word"}}]}\n\n'
DONE = b"data: [DONE]\n\n"


def scenario(test):
    """Runs an async test, whose one argument is a `Rig`. The proxies must log no traceback."""

    def run(tmp_path):
        async def main():
            async with contextlib.AsyncExitStack() as stack, asyncio.timeout(120):
                client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
                await test(Rig(tmp_path, stack, await stack.enter_async_context(client)))

        asyncio.run(main())
        for log in tmp_path.glob("*.log"):
            assert "Traceback" not in log.read_text(), log.read_text()

    return run


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := await held if asyncio.iscoroutine(held := condition()) else held):
            await asyncio.sleep(0.02)
    return value


def chat(model="chat", *turns, **fields):
    messages = [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    return {"messages": messages, "model": model, **fields}


@dataclasses.dataclass
class Seen:
    target: str
    headers: dict
    body: bytes
    connection: int
    """Rises in the order that connections were accepted."""

    @property
    def json(self):
        return json.loads(self.body)


class Engine:
    """It answers with its name. A stream sends one event, and ends once `go` is set."""

    def __init__(self, name):
        self.name, self.port, self.health, self.cards = name, 0, 200, []
        self.seen, self.probes, self.running = [], 0, 0
        self._accepted = []
        self.go = asyncio.Event()
        self.reply = self.as_usual

    async def start(self, sock=None):
        sock = sock or socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self.socket, self.port = sock, sock.getsockname()[1]
        self.url = "http://{}:{}".format(*sock.getsockname())
        self._handler = web.Server(self._answer, handler_cancellation=True, auto_decompress=False)
        self._server = await asyncio.get_running_loop().create_server(self._accept, sock=sock, backlog=1024)

    def stop_accepting(self):
        self._server.close()

    def kill(self):
        self.stop_accepting()
        for connection in self._handler.connections:
            if connection.transport:
                connection.transport.abort()

    async def as_usual(self, request):
        if b'"stream": true' not in self.seen[-1].body:
            return web.json_response({"engine": self.name})
        response = await self.begin(request)
        await response.write(EVENT)
        await self.go.wait()
        await response.write(DONE)
        return response

    async def when_let_go(self, _):
        await self.go.wait()
        return web.json_response({"engine": self.name})

    async def begin(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Engine": self.name})
        await response.prepare(request)
        return response

    def _accept(self):
        self._accepted.append(self._handler())
        return self._accepted[-1]

    async def _answer(self, request):
        if request.path == "/health":
            self.probes += 1
            return web.Response(status=self.health)
        if request.path == "/v1/models":
            return web.json_response({"data": self.cards})
        connection = self._accepted.index(request.protocol)
        self.seen.append(Seen(request.raw_path, request.headers, await request.content.read(), connection))
        self.running += 1
        try:
            return await self.reply(request)
        finally:
            self.running -= 1


class Proxy:
    def __init__(self, client, process, instance):
        self._client, self.process, self.instance = client, process, instance

    async def control(self, method, path):
        url = f"http://127.0.0.1:{self.instance.control_port}{path}"
        async with self._client.request(method, url, headers={"Authorization": f"Bearer {SECRET}"}) as reply:
            return load(Status, await reply.read())

    async def status(self):
        return await self.control("GET", "/status")

    async def holds(self, count):
        async def enough():
            return (await self.status()).held == count

        await until(enough)

    async def shows(self, **ups):
        async def agreed():
            return ups.items() <= {each.replica: each.up for each in (await self.status()).backends}.items()

        await until(agreed)


class Rig:
    def __init__(self, path, stack, client):
        self.folder, self.stack, self.client = path, stack, client
        self.proxies = []
        self.settings = Settings(host="127.0.0.1", port=0, hold=100)
        self.configure()
        self.write(folder.KEYS, dump(Keys((Key("ana", key_hash(KEY)),))))
        self.write(folder.SECRET, SECRET + "\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".draft").write_text(text)
        path.with_suffix(".draft").replace(path)

    def configure(self, limits=None, **settings):
        self.settings = dataclasses.replace(self.settings, limits=Limits(**limits or {}), **settings)
        self.write(folder.SETTINGS, dump(self.settings))

    async def engine(self, name, sock=None):
        engine = Engine(name)
        await engine.start(sock)
        self.stack.callback(engine.kill)
        return engine

    async def serving(self, *names, **route):
        """A proxy, with a replica of `chat` for each name."""
        engines = [await self.engine(name) for name in names]
        for engine in engines:
            await self.route(engine, **route)
        await self.start()
        await self.proxy.shows(**dict.fromkeys(names, True))
        return engines

    async def route(self, engine, **fields):
        route = Route(**{"replica": engine.name, "model": "chat", "url": engine.url} | fields)
        self.write(folder.route_file(route.replica), dump(route))
        await self.reload()

    async def reload(self):
        return [
            await each.control("POST", "/reload") for each in self.proxies if each.process.returncode is None
        ]

    async def spawn(self, name):
        """It runs as the package `proxy`, as it would alone in a container."""
        argv = [sys.executable, "-m", "proxy", self.folder, "--instance", name]
        with (self.folder / f"{name}.log").open("a") as log:
            environment = {"PYTHONPATH": str(self._code), "PYTHONDONTWRITEBYTECODE": "1"}
            process = await asyncio.create_subprocess_exec(*argv, stderr=log, env=environment, cwd=self._code)
        self.stack.push_async_callback(_end, process)
        return process

    async def start(self, name="first"):
        path = self.folder / folder.instance_file(name)
        process = await self.spawn(name)

        def ready():
            assert process.returncode is None, (self.folder / f"{name}.log").read_text()
            instance = path.exists() and load(Instance, path.read_text())
            return instance and instance.ready and instance.pid == process.pid and instance

        self.proxy = Proxy(self.client, process, await until(ready))
        self.proxies.append(self.proxy)
        self.port = self.proxy.instance.port
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = dataclasses.replace(self.settings, port=self.port)
        self.write(folder.SETTINGS, dump(self.settings))
        return self.proxy

    async def send(self, body=None, path=CHAT, *, method="POST", headers=None, **options):
        """The reply, with its body unread."""
        headers = {"Authorization": f"Bearer {KEY}"} if headers is None else headers
        options |= {"json": body} if isinstance(body, dict) else {"data": body}
        return await self.client.request(method, self.url + path, headers=headers, **options)

    async def ask(self, body=None, path=CHAT, **options):
        """The status, and the engine's name or the error's code."""
        reply = await self.send(body, path, **options)
        content = await reply.json()
        return reply.status, content["error"]["code"] if "error" in content else content.get("engine")

    def later(self, *arguments, **options):
        return asyncio.ensure_future(self.ask(*arguments, **options))

    async def get(self, path):
        return await (await self.send(path=path, method="GET")).json()

    async def connect(self, sent=""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.stack.callback(writer.close)
        writer.write(sent.encode("latin-1"))
        return reader, writer

    async def metric(self, name, **labels):
        text = await (await self.send(path="/metrics", method="GET")).text()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        named = [sample for sample in samples if sample.name == f"preheat_gateway_{name}"]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    @functools.cached_property
    def _code(self):
        (self.folder / "code").mkdir()
        (self.folder / "code" / "proxy").symlink_to(Path(package.__file__).parent)
        return self.folder / "code"


def head(target=CHAT, *lines, method="POST", version="1.1", body=None):
    """A request as its bytes, with the key."""
    length = [] if body is None else [f"Content-Length: {len(body)}"]
    first = [f"{method} {target} HTTP/{version}", "Host: gateway", f"x-api-key: {KEY}"]
    return "\r\n".join([*first, *lines, *length, "", body or ""])


async def status_of(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def _end(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()
