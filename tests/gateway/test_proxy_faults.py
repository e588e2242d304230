"""The proxy when engines are held, busy, broken or dead, and when clients go past its limits."""

import asyncio
import json
import socket
import time

import aiohttp
import pytest
from aiohttp import web

from preheat.gateway.proxy import folder
from preheat.gateway.proxy.formats import MIB, Backend, Held
from preheat.gateway.proxy.loop import Loop
from preheat.gateway.proxy.upstreams import link
from tests.gateway.proxying import CHAT, DONE, EVENT, Engine, chat, head, scenario, status_of, until


@scenario
async def test_a_held_route_drains_and_its_requests_go_in_order_to_the_next_once_it_is_healthy(rig):
    (old,) = await rig.serving("a")
    stream = await rig.send(chat(stream=True))
    await rig.route(old, held=True)
    waiting = []
    for number in range(6):
        waiting.append(rig.later(chat(number=number)))
        await rig.proxy.holds(number + 1)
    waiting.pop().cancel()
    await rig.proxy.holds(5)

    status = await rig.proxy.status()
    assert (status.backends, status.held_for) == (
        (Backend("a", old.url, False, False, 1),),
        (Held("chat", 5),),
    )
    assert await rig.metric("held_requests", model="chat", key="ana") == 5

    new = await rig.engine("new")
    new.health = 503
    await rig.route(new, replica="a")
    await until(lambda: new.probes >= 2)
    assert new.seen == []
    new.health = 200

    assert await asyncio.gather(*waiting) == [(200, "new")] * 5
    in_order = sorted(new.seen, key=lambda seen: seen.connection)
    assert [seen.json["number"] for seen in in_order] == list(range(5))
    assert Backend("a", old.url, False, False, 1) in (await rig.proxy.status()).backends
    old.go.set()
    assert await stream.read() == EVENT + DONE
    assert (await rig.proxy.status()).backends == (Backend("a", new.url, True, True, 0),)
    assert (len(old.seen), old.probes, await rig.metric("held_requests")) == (1, 1, 0)


@scenario
async def test_a_wait_ends_with_the_pause_the_route_or_the_hold(rig):
    (engine,) = await rig.serving("a")
    lapse = time.time() + 1
    await rig.route(engine, paused_until=lapse)
    assert await rig.ask(chat()) == (200, "a")
    assert time.time() >= lapse

    rig.configure({"held_requests": 1})
    await rig.route(engine, url="")
    waiting = rig.later(chat())
    await rig.proxy.holds(1)
    assert await rig.ask(chat()) == (429, "too_many_held")
    await rig.route(engine, removed=True)
    assert await waiting == (404, "model_not_found")

    rig.configure(hold=0.2)
    await rig.route(engine, held=True)
    refused = await rig.send(chat())
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    assert (await refused.json())["error"].keys() == {"message", "type", "param", "code"}


@scenario
async def test_a_killed_replica_loses_only_the_streams_that_it_had_begun(rig):
    (a,) = await rig.serving("a")
    begun = await rig.send(chat(stream=True))
    old_client, _ = await rig.connect(head(version="1.0", body=json.dumps(chat(stream=True))))
    await old_client.readuntil(EVENT)

    async def headers_only(request):
        await a.begin(request)
        await a.go.wait()

    unanswered = []
    for reply in (a.when_let_go, headers_only):
        a.reply = reply
        unanswered.append(rig.later(chat()))
        await until(lambda: a.running == 2 + len(unanswered))
    await rig.route(await rig.engine("b"))

    a.kill()

    assert await asyncio.gather(*unanswered) == [(200, "b")] * 2
    with pytest.raises(aiohttp.ClientPayloadError):
        await begun.read()
    with pytest.raises(ConnectionResetError):
        await old_client.read()
    assert [await rig.ask(chat()) for _ in range(3)] == [(200, "b")] * 3
    assert await rig.metric("errors_total") == await rig.metric("errors_total", reason="cut") == 2
    await a.start()
    await rig.proxy.shows(a=True)


@scenario
async def test_a_stream_that_ends_by_closing_is_cut_unless_it_had_its_last_event(rig):
    (engine,) = await rig.serving("a")

    async def as_http_1_0(request):
        ending = DONE if engine.seen[-1].json["whole"] else b""
        request.transport.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + EVENT + ending
        )
        request.transport.close()
        return web.Response()

    engine.reply = as_http_1_0

    assert await (await rig.send(chat(whole=True))).read() == EVENT + DONE
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await rig.send(chat(whole=False))).read()


@scenario
async def test_a_request_that_kills_engines_reaches_only_two(rig):
    engines = await rig.serving("a", "b", "c", "d")
    for engine in engines:

        async def die(request, engine=engine):
            engine.kill()
            return web.Response()

        engine.reply = die

    assert await rig.ask(chat()) == (502, "engine_lost")
    assert sorted(len(engine.seen) for engine in engines) == [0, 0, 1, 1]


@scenario
async def test_an_engines_error_is_passed_on_unless_the_engine_is_what_failed(rig):
    a, b = await rig.serving("a", "b")

    async def fails(request):
        wanted = a.seen[-1].json
        a.health = wanted["health"]
        if wanted["status"] == 200:
            return web.Response(body=b'data: {"error": {}}\n\n', content_type="text/event-stream")
        return web.json_response({"engine": "a"}, status=wanted["status"])

    a.reply = fails
    for status, health, expected in [
        (400, 200, (400, "a")),
        (500, 200, (500, "a")),
        (503, 200, (200, "b")),
        (500, 503, (200, "b")),
        (200, 503, (200, "b")),
    ]:
        a.health, before = 200, len(a.seen)
        await rig.proxy.shows(a=True)
        while len(a.seen) == before:
            answer = await rig.ask(chat(status=status, health=health))
        assert answer == expected
        assert (await rig.proxy.status()).backends[0].up == (health == 200)
    assert b.probes == 1

    async def fails_midway(_):
        return web.Response(body=EVENT + b'data: {"error": {}}\n\n' + DONE, content_type="text/event-stream")

    b.reply = fails_midway
    assert (await (await rig.send(chat())).read()).endswith(DONE)
    assert await rig.metric("errors_total", reason="engine_error") == 2


@scenario
async def test_a_stale_connection_is_no_failure(rig):
    (engine,) = await rig.serving("a")
    used = set()

    async def once_a_connection(request):
        if request.protocol in used:
            request.transport.abort()
        used.add(request.protocol)
        return web.json_response({"engine": "a"})

    engine.reply = once_a_connection

    for _ in range(3):
        assert await asyncio.gather(*(rig.ask(chat()) for _ in range(5))) == [(200, "a")] * 5
    assert len(engine.seen) > 15
    assert (engine.probes, await rig.metric("retries_total")) == (1, 0)


@scenario
async def test_an_engine_that_is_slow_to_accept_keeps_its_requests(rig):
    rig.configure({"silence_seconds": 3})
    (engine,) = await rig.serving("a")
    stream = await rig.send(chat(stream=True))
    engine.reply = engine.when_let_go
    unanswered = rig.later(chat())
    await until(lambda: engine.running == 2)

    with engine.socket.dup() as unattended:
        engine.stop_accepting()
        unattended.listen(0)
        with socket.create_connection(unattended.getsockname()):
            await rig.proxy.shows(a=False)
            await asyncio.sleep(4)
            engine.go.set()

            assert await stream.read() == EVENT + DONE
            assert await unanswered == (200, "a")
    assert len(engine.seen) == 2


def test_the_proxys_own_lag_is_not_held_against_an_engine(monkeypatch):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.05)

    async def main():
        engine = Engine("a")
        await engine.start()
        way = link.Link(engine.url, silence=6)
        asking = asyncio.gather(way.accepts(), way.fresh.get(way.url("/health")))
        while not asking.done():
            time.sleep(0.1)
            await asyncio.sleep(0)
        await way.close()
        engine.kill()
        return asking.result()

    with asyncio.Runner(loop_factory=Loop) as runner:
        accepts, reply = runner.run(main())

    assert (accepts, reply.status) == (True, 200)


@scenario
async def test_bodies_past_the_limits_are_refused_and_leave_no_bytes_counted(rig):
    rig.configure({"body_bytes": 1000, "buffered_bytes": 1500, "stall_seconds": 1})
    (engine,) = await rig.serving("a")
    large = chat("chat", "x" * 900)

    reader, _ = await rig.connect(head(CHAT, "Content-Length: 1001", "Expect: 100-continue"))
    assert await status_of(reader) == 413
    assert await rig.ask(chat("chat", "x" * 1000), chunked=True) == (413, "body_too_large")
    assert await rig.ask(b"x" * MIB) == (413, "body_too_large")
    assert await rig.ask(large, compress="deflate") == (415, "compressed_body")
    reader, _ = await rig.connect(head(CHAT, "Content-Length: 1000") + "x" * 999)
    assert await status_of(reader) == 408

    streams = [await rig.send(large | {"stream": True}) for _ in range(3)]
    assert [stream.status for stream in streams] == [200] * 3
    engine.reply = engine.when_let_go
    unanswered = rig.later(large)
    await until(lambda: engine.running == 4)
    assert await rig.ask(large) == (429, "buffers_full")
    engine.go.set()
    assert await unanswered == await rig.ask(large) == (200, "a")


@scenario
async def test_idle_connections_are_closed_by_count_and_by_age_but_a_quiet_stream_is_not(rig):
    rig.configure({"idle_connections": 2})
    (engine,) = await rig.serving("a")
    stream = await rig.send(chat(stream=True))
    readers = [(await rig.connect(sent))[0] for sent in ("", "", "POST /v1/comp")]

    assert await readers[0].read() == b""
    assert not readers[2].at_eof()
    rig.configure({"idle_seconds": 0.5})
    assert await readers[2].read() == b""
    engine.go.set()
    assert await stream.read() == EVENT + DONE


@scenario
async def test_a_client_that_stops_reading_slows_the_engine_and_is_then_dropped(rig):
    rig.configure({"stall_seconds": 2})
    (engine,) = await rig.serving("a")
    written = []

    async def floods(request):
        response = await engine.begin(request)
        while len(written) < 1000:
            written.append(await response.write(bytes(MIB)))
        return response

    engine.reply = floods
    await rig.connect(head(body=json.dumps(chat())))

    await until(lambda: written and not engine.running)
    assert len(written) < 100


@scenario
async def test_damaged_files_change_nothing_and_let_nobody_in(rig):
    (engine,) = await rig.serving("a")
    await rig.route(engine, replica="b", model="other")
    damaged = {
        folder.route_file("a"): "{",
        folder.route_file("c"): '{"format": 1, "replica": "c", "model": "c", "url": "http://x:y"}',
        folder.route_file("d"): '{"format": 2, "replica": "d", "model": "d"}',
        folder.KEYS: '{"format": 1, "keys": 7}',
    }
    for name, text in (damaged | {folder.SETTINGS: '{"format": 1, "open": "no"}'}).items():
        rig.write(name, text)

    (status,) = await rig.reload()

    assert {problem.split(":")[0] for problem in status.problems} == {*damaged, folder.SETTINGS}
    assert await rig.ask(chat()) == await rig.ask(chat("other")) == (200, "a")
    assert await rig.ask(chat(), headers={}) == (401, "invalid_api_key")
    assert await (await rig.spawn("unsettled")).wait() == 1
    assert "The gateway cannot read settings.json: open has" in (rig.folder / "unsettled.log").read_text()

    rig.configure(port=0)
    restarted = await rig.start("restarted")
    assert await rig.ask(chat("other")) == (401, "invalid_api_key")
    assert [backend.replica for backend in (await restarted.status()).backends] == ["b"]
