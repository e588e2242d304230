import time

import pytest

from preheat.agent.load.completion import Completion
from preheat.bench.endpoint import CHAT, Endpoint
from tests import standin
from tests.bench.replies import DONE, STREAM, delta, event, text, whole


def timed(monkeypatch, *pieces):
    """Feed a stream whose Nth piece arrives at second N."""
    now = 0
    monkeypatch.setattr(time, "perf_counter", lambda: now)
    reply = Completion(10)
    reply.is_stream = True
    for piece in pieces:
        now += 1
        reply.feed(piece)
    monkeypatch.undo()
    reply.conclude()
    return reply


@pytest.mark.parametrize("field", ["content", "reasoning", "reasoning_content"])
def test_the_first_token_is_not_a_comment_or_a_role_and_may_be_reasoning(monkeypatch, field):
    opening = (b": ping\n\n", delta(role="assistant", content=""))
    reply = timed(monkeypatch, *opening, delta(**{field: "a"}), delta("stop", content="b"), DONE)
    assert (reply.error, reply.first, reply.last, list(reply.gaps)) == (None, 3, 4, [1])


def test_tokens_are_counted_from_usage_which_does_not_lengthen_the_request(monkeypatch):
    usage = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}})
    reply = timed(monkeypatch, text("a"), text("b c d e", "length"), usage, DONE)
    assert (reply.input_tokens, reply.output_tokens, reply.last) == (7, 5, 2)


def test_without_usage_each_chunk_is_a_token(monkeypatch):
    reply = timed(monkeypatch, text("a"), text(""), text("c"), text("", "stop"))
    assert (reply.output_tokens, reply.counted) == (3, False)


def test_a_chunked_stream_may_be_cut_anywhere(node, scripted):
    body = (delta(content="Pa") + delta("stop", content="rís") + DONE).replace(b"\n", b"\r\n")
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    raw = head + b"".join(b"%x;x=1\r\n%b\r\n" % (len(part), part) for part in (body[:30], body[30:], b""))

    def bytewise(*_):
        for byte in raw:
            time.sleep(0.0002)
            yield bytes([byte])

    answer = Endpoint(node, scripted(bytewise), "m").generate(CHAT, "?", 2, 60)
    assert (answer.error, answer.text) == (None, "París")


@pytest.mark.parametrize(
    ("pieces", "error"),
    [
        ([whole(500, {"error": {"message": "out of\nmemory"}})], "HTTP 500: out of memory"),
        ([whole(400, {"object": "error", "message": "too long"})], "HTTP 400: too long"),
        ([b"HTTP/1.0 502 Bad Gateway\r\n\r\n<h1>nginx</h1>"], "HTTP 502: <h1>nginx</h1>"),
        ([b"HTTP/1.0 200 OK\r\n\r\n<html>"], "the reply is not JSON: <html>"),
        ([STREAM, delta(content="a"), event({"error": {"message": "engine died"}}), DONE], "engine died"),
        ([STREAM, delta(content="a")], "the stream ended in the middle of a reply"),
        ([STREAM, delta(content="a"), delta("abort"), DONE], "finish_reason abort"),
        ([STREAM, DONE], "the stream held no token"),
        ([STREAM, b"data: [1]\n\n", DONE], "not in OpenAI's format"),
        ([b"SSH-2.0-OpenSSH_9.2\r\n"], "the reply is not HTTP"),
        ([], "the connection closed before the reply ended"),
    ],
)
def test_a_bad_reply_is_an_error_in_the_servers_own_words(node, scripted, pieces, error):
    assert error in Endpoint(node, scripted(lambda *_: pieces), "m").generate(CHAT, "?", 2, 60).error


def test_pings_do_not_keep_a_hung_request_alive(node, scripted):
    def pings(*_):
        yield STREAM
        while True:
            time.sleep(0.02)
            yield b": ping\n\n"

    assert Endpoint(node, scripted(pings), "m").generate(CHAT, "?", 2, 0.2).timed_out


def test_get_gives_the_status_and_body_or_why_there_is_none(node, scripted):
    busy = node.call("web.get", {"url": scripted(lambda path, _: [whole(503, path)]) + "/health"})
    assert (busy["status"], busy["body"]) == (503, '"/health"')
    closed = node.call("web.get", {"url": f"http://127.0.0.1:{standin.free_port()}/health"})
    assert (closed["status"], closed["error"]) == (0, "connection refused")
