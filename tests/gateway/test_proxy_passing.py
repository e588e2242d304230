"""What reaches an engine through the proxy, and what comes back."""

import asyncio
import io
import json
from types import SimpleNamespace

import openai
from aiohttp import web

from preheat.gateway.proxy import endpoints, folder
from preheat.gateway.proxy.formats import Key, Keys, dump, key_hash
from tests import standin
from tests.gateway.proxying import CHAT, DONE, EVENT, KEY, SECRET, chat, head, scenario, status_of, until


@scenario
async def test_every_inference_route_passes_byte_for_byte_with_the_routes_own_key(rig):
    (engine,) = await rig.serving("a", key="engine-key")
    body = b'{ "prompt":[1,2,  3],"x":1e3, "caf\xc3\xa9":"\\u00e9","model" : "ch\\u0061t"}\n'
    answer = bytes(range(256))

    async def teapot(_):
        return web.Response(status=418, body=answer, headers={"X-Request-Id": "7", "Content-Type": "a/b"})

    engine.reply = teapot
    sent = {"x-api-key": KEY, "Authorization": "Bearer other", "Cookie": "a=b", "anthropic-version": "1"}
    for path in endpoints.INFERENCE:
        reply = await rig.send(body, f"{path}?beta=true&q=a%26b", headers=sent)
        assert (reply.status, await reply.read()) == (418, answer)
        assert (reply.headers["X-Request-Id"], reply.content_type) == ("7", "a/b")
        seen = engine.seen[-1]
        assert (seen.target, seen.body) == (f"{path}?beta=true&q=a%26b", body)
        assert seen.headers.getall("Authorization") == ["Bearer engine-key"]
        assert seen.headers["anthropic-version"] == "1"
        assert KEY not in str(seen.headers) and "Cookie" not in seen.headers

    await rig.route(engine)
    reader, _ = await rig.connect(head(CHAT, "X-Latin: caf\xe9", f"Authorization: Bearer {KEY}", body="{}"))
    assert await status_of(reader) == 418
    assert "Authorization" not in engine.seen[-1].headers
    assert engine.probes == 1


@scenario
async def test_an_alias_is_the_only_change_to_a_body(rig):
    (engine,) = await rig.serving("a", model='org/"m"', aliases=("fast",))
    template = b'{"messages":[{"model":"fast","image":"' + b"A" * 30_000_000 + b'"}], "model":  %s ,"n":1}'

    assert await rig.ask(io.BytesIO(template % b'"fast"'), chunked=True) == (200, "a")
    assert engine.seen[-1].body == template % b'"org/\\"m\\""'

    form = (
        b'--x\r\nContent-Disposition: form-data; name="file"; filename="model"\r\n\r\nfast\r\n'
        b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\n%s\r\n--x--\r\n'
    )
    headers = {"x-api-key": KEY, "Content-Type": "multipart/form-data; boundary=x"}
    assert await rig.ask(form % b"fast", "/v1/audio/transcriptions", headers=headers) == (200, "a")
    assert engine.seen[-1].body == form % b'org/"m"'


@scenario
async def test_no_spelling_of_a_path_reaches_an_admin_route(rig):
    (engine,) = await rig.serving("a")
    for target in [
        "/flush_cache",
        "/v1/load_lora_adapter",
        "/slots/0?action=erase",
        "/reload",
        f"{CHAT}/../../../sleep",
        f"{CHAT}/%2e%2e/%2e%2e/%2e%2e/sleep",
        f"{CHAT};/sleep",
        f"/sleep?{CHAT}",
        f"/{CHAT}",
        "/v1/responses/..%2f..%2fsleep",
        "/v1/responses/../cancel",
        "/v1/models/../../sleep",
        f"{engine.url}/sleep",
    ]:
        for method in ("GET", "POST"):
            reader, _ = await rig.connect(head(target, method=method, body='{"model":"chat"}'))
            assert await status_of(reader) == 404, target
    assert await rig.ask(method="GET") == (405, "method_not_allowed")
    assert engine.seen == []


@scenario
async def test_names_are_merged_from_routes_and_engines_and_outlast_a_hold_and_a_restart(rig):
    a, b = await rig.engine("a"), await rig.engine("b")
    a.cards = [
        {"id": "org/chat", "owned_by": "vllm", "max_model_len": 4096},
        {"id": "sql", "owned_by": "vllm", "parent": "org/chat"},
        {"id": "embed", "owned_by": "vllm"},
        {"id": "only/in-the-cache"},
    ]
    route = {"model": "org/chat", "aliases": ("fast",)}
    await rig.route(a, **route)
    first = await rig.start()
    await first.shows(a=True)
    assert await rig.ask({"prompt": "the only model needs no name"}) == (200, "a")
    await rig.route(b, model="embed")

    assert [card["id"] for card in (await rig.get("/v1/models"))["data"]] == [
        "embed",
        "fast",
        "org/chat",
        "sql",
    ]
    assert (await rig.get("/v1/models/fast"))["max_model_len"] == 4096
    assert (await rig.get("/v1/models/org%2Fchat"))["id"] == (await rig.get("/v1/models/org/chat"))["id"]
    for name, known_as in {"sql": "sql", "fast": "org/chat", "fast:sql": "org/chat:sql"}.items():
        assert await rig.ask(chat(name)) == (200, "a")
        assert a.seen[-1].json["model"] == known_as
    assert [await rig.ask(chat("embed")) for _ in range(2)] == [(200, "b")] * 2
    assert await rig.ask(chat("fast:nope")) == (404, "model_not_found")
    assert await rig.ask(path="/v1/models/nope", method="GET") == (404, "model_not_found")
    for nameless in ({}, {"model": 7}, b"not JSON", b""):
        assert await rig.ask(nameless) == (400, "model_required")

    await rig.route(a, **route, held=True)
    first.process.kill()
    await first.process.wait()
    second = await rig.start("second")
    waiting = rig.later(chat("sql"))
    await second.holds(1)
    await rig.route(a, **route)
    assert await waiting == (200, "a")


@scenario
async def test_a_stored_response_is_read_cancelled_and_continued_where_it_is(rig):
    a, b = await rig.serving("a", "b")

    async def has_none(request):
        return web.json_response({"engine": "a"}, status=404 if "resp_" in request.path else 200)

    a.reply = has_none

    assert await rig.ask(path="/v1/responses/resp_1?starting_after=2", method="GET") == (200, "b")
    assert await rig.ask(path="/v1/responses/resp_1/cancel") == (200, "b")
    for _ in range(3):
        body = {"model": "chat", "input": "more", "previous_response_id": "resp_1"}
        assert await rig.ask(body, "/v1/responses") == (200, "b")
    b.reply = has_none
    assert await rig.ask(path="/v1/responses/resp_1", method="GET") == (404, "response_not_found")


@scenario
async def test_a_client_that_hangs_up_closes_the_engines_request(rig):
    (engine,) = await rig.serving("a")
    stream = await rig.send(chat(stream=True))
    assert await stream.content.readexactly(len(EVENT)) == EVENT
    engine.reply = engine.when_let_go
    unanswered = rig.later(chat())
    await until(lambda: engine.running == 2)

    stream.close()
    unanswered.cancel()

    await until(lambda: engine.running == 0)
    assert (await rig.proxy.status()).backends[0].in_flight == 0
    assert await rig.metric("requests_total", code="499") == 2
    assert await rig.metric("errors_total") == 0


@scenario
async def test_a_client_that_hangs_up_at_the_last_event_was_served(rig):
    """OpenAI's SDK does that, and vLLM ends its reply a moment later."""
    (engine,) = await rig.serving("a")

    async def slow_to_end(request):
        response = await engine.begin(request)
        await response.write(EVENT + DONE)
        await engine.go.wait()

    engine.reply = slow_to_end
    stream = await rig.send(chat(stream=True))
    await stream.content.readuntil(DONE)

    stream.close()

    await until(lambda: engine.running == 0)
    assert await rig.metric("requests_total", code="200") == await rig.metric("requests_total") == 1


@scenario
async def test_keys_are_checked_before_the_body_and_change_with_no_restart(rig):
    (engine,) = await rig.serving("a")
    for refused in ({}, {"x-api-key": key_hash(KEY)}, {"Authorization": KEY}, {"x-api-key": SECRET}):
        assert await rig.ask(chat(), headers=refused) == (401, "invalid_api_key")
    for path in ("/metrics", "/v1/models", "/nowhere"):
        assert await rig.ask(path=path, method="GET", headers={}) == (401, "invalid_api_key")
    assert await rig.ask(path="/health", method="GET", headers={}) == (200, None)
    reader, _ = await rig.connect(head(CHAT, "Content-Length: 1000").replace(KEY, "wrong\xff"))
    assert await status_of(reader) == 401
    reader, _ = await rig.connect(head().replace(KEY, f"{KEY}\0"))
    assert await status_of(reader) == 400
    assert KEY not in (rig.folder / "first.log").read_text()
    steering = f"http://127.0.0.1:{rig.proxy.instance.control_port}/retire"
    for token in (KEY, ""):
        assert (await rig.client.post(steering, headers={"Authorization": f"Bearer {token}"})).status == 401
    assert engine.seen == []

    rig.write(folder.KEYS, dump(Keys((Key("bo", key_hash("new")),))))
    await rig.reload()
    assert await rig.ask(chat()) == (401, "invalid_api_key")
    assert await rig.ask(chat(), headers={"Authorization": "bearer new"}) == (200, "a")

    (rig.folder / folder.KEYS).unlink()
    await rig.reload()
    assert await rig.ask(chat(), headers={"x-api-key": "new"}) == (401, "invalid_api_key")
    rig.configure(open=True)
    await rig.reload()
    assert await rig.ask(chat(), headers={}) == await rig.ask(chat()) == (200, "a")


@scenario
async def test_a_browser_and_curl_get_the_answers_that_they_wait_for(rig):
    (engine,) = await rig.serving("a")
    page = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    preflight = await rig.send(method="OPTIONS", headers=page)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    for headers in (page, page | {"x-api-key": KEY}):
        assert (await rig.send(chat(), headers=headers)).headers["Access-Control-Allow-Origin"] == "*"

    body = json.dumps(chat(stream=True))
    reader, writer = await rig.connect(head(CHAT, "Expect: 100-continue", f"Content-Length: {len(body)}"))
    assert await status_of(reader) == 100
    writer.write(body.encode())
    assert await status_of(reader) == 200
    engine.go.set()
    assert EVENT in await reader.readuntil(DONE)


@scenario
async def test_openais_sdk_is_served_by_the_standin_and_its_tokens_are_counted(rig):
    running = standin.running("--api-key", "engine-key", "--served-model-name", "chat", "extra")
    url = await asyncio.to_thread(rig.stack.enter_context, running)
    await rig.route(SimpleNamespace(name="a", url=url), key="engine-key", aliases=("fast",))
    await rig.start()
    sdk = await rig.stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{rig.url}/v1", api_key=KEY))
    create = sdk.chat.completions.create

    whole = await create(**chat("fast", "one two three"), max_tokens=5)
    options = {"stream": True, "stream_options": {"include_usage": True}, "max_tokens": 7}
    *_, last = [chunk async for chunk in await create(**chat("chat", "four five"), **options)]
    for name in ("nope", "nor this"):
        assert await rig.ask(chat(name)) == (404, "model_not_found")

    assert [model.id async for model in sdk.models.list()] == ["chat", "extra", "fast"]
    mine = {"model": "chat", "key": "ana"}
    for kind in ("prompt", "completion"):
        told = sum(getattr(reply.usage, f"{kind}_tokens") for reply in (whole, last))
        assert await rig.metric("tokens_total", **mine, kind=kind) == told > 0
    for name in ("requests_total", "request_seconds_count", "first_byte_seconds_count"):
        assert await rig.metric(name, **mine) == 2
    assert await rig.metric("errors_total", model="", key="ana", reason="model_not_found") == 2
    assert await rig.metric("backend_up", replica="a") == 1


@scenario
async def test_a_conversation_stays_on_its_replica_while_others_spread(rig):
    await rig.serving("a", "b", "c", aliases=("fast",))

    def talk(*turns):
        body = chat("fast" if len(turns) == 3 else "chat", *turns)
        body["messages"].insert(0, {"role": "system", "content": "Be brief. " * 1000})
        return rig.ask(body)

    homes = {topic: await talk(topic) for topic in ("cats", "dogs", "owls")}

    assert {name for _, name in homes.values()} == {"a", "b", "c"}
    for topic in ("owls", "owls", "dogs", "cats"):
        assert await talk(topic, "yes", "why") == await talk(topic, "yes", "why", "so", "and") == homes[topic]
