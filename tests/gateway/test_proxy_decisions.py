"""The proxy's decisions, as tables."""

import asyncio
import errno
import json
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preheat.gateway.proxy import members
from preheat.gateway.proxy.clients.usage import Usage
from preheat.gateway.proxy.upstreams.affinity import PARSED, Affinity, conversation_of
from preheat.gateway.proxy.upstreams.balance import choose
from preheat.gateway.proxy.upstreams.peers import Peers


def members_of(body):
    return asyncio.run(members.json_members(body))


def model_of(body):
    body = bytearray(body)
    found = members.json_text(body, members_of(body).get("model"))
    return found and found.value


@pytest.mark.parametrize(
    ("body", "model"),
    [
        (b'\n{ "model"\n:\t"a" }', "a"),
        (b'{"x":{"model":"b"},"model":"a","y":[{"model":"c"}]}', "a"),
        (b'{"x":"model","y":"{\\"model\\":\\"b\\"","z":"\\\\","model":"a"}', "a"),
        (b'{"model":"b","model":"a"}', "a"),
        (b'{"a\\"model":"b"}', None),
        (b'[{"model":"b"}]', None),
        (b'{"model":null}', None),
        (b'{"model":"\xff"}', None),
        (b'{"model":"' + b"a" * 2000 + b'"}', None),
        (b'{"model":"a', None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_only_the_top_level_model_counts(body, model):
    assert model_of(body) == model


words = st.lists(st.sampled_from(["model", '"', "\\", "{", "}", "[", "]", ":", "é"]), max_size=4).map("".join)
names = st.just("model") | words
flat = words | st.integers(0, 9)
values = flat | st.lists(flat | st.dictionaries(names, flat, max_size=2), max_size=2)


@settings(deadline=None)
@given(st.dictionaries(names, values, max_size=4), st.integers(1, 40), st.booleans())
def test_the_model_is_the_one_that_a_parser_finds_wherever_the_windows_fall(document, window, ascii_only):
    with mock.patch.object(members, "WINDOW", window):
        found = model_of(json.dumps(document, ensure_ascii=ascii_only).encode())

    assert found == (document["model"] if isinstance(document.get("model"), str) else None)


@pytest.mark.parametrize(
    ("disposition", "boundary", "model"),
    [
        ('Content-Disposition: form-data; name="model"', "x", "a"),
        ("Content-Type: text/plain\r\ncontent-disposition: form-data; name=model", '"x"', "a"),
        ('Content-Disposition: form-data; name="model"\r\nContent-Type: text/plain', "x; charset=utf-8", "a"),
        ('Content-Disposition: form-data; name="file"; filename="model"', "x", None),
        ('Content-Disposition: form-data; name="models"', "x", None),
        ('Content-Disposition: form-data; name="model"', "y", None),
    ],
)
def test_a_forms_model_is_its_field_of_that_name(disposition, boundary, model):
    body = bytearray(f"--x\r\n{disposition}\r\n\r\na\r\n--x--\r\n".encode())

    found = asyncio.run(members.form_model(body, f"multipart/form-data; boundary={boundary}"))

    assert (found and found.value) == model


@pytest.mark.parametrize(
    ("in_flight", "cached_on", "failed", "chosen"),
    [
        ((3, 1, 2), None, "", "b"),
        ((1, 1, 1), None, "", "c"),
        ((4, 0, 0), "a", "", "a"),
        ((5, 0, 1), "a", "", "b"),
        ((129, 100, 110), "a", "", "a"),
        ((130, 100, 110), "a", "", "b"),
        ((2, 1, 3), "gone", "", "b"),
        ((0, 9, 8), "a", "a", "c"),
        ((0,), None, "a", "a"),
    ],
)
def test_the_least_busy_is_chosen_unless_one_not_much_busier_has_the_prefix(
    in_flight, cached_on, failed, chosen
):
    usable = [
        SimpleNamespace(replica=name, in_flight=count, last_chosen=-age)
        for age, (name, count) in enumerate(zip("abc", in_flight, strict=False))
    ]

    assert choose(usable, cached_on, list(failed)).replica == chosen


def talk(*turns, field="messages"):
    said = [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    return {field: [{"role": "system", "content": "Be brief."}, *said]}


def conversation(document, model="chat"):
    body = bytearray(json.dumps(document).encode())
    return conversation_of(model, body, members_of(body))


MARKED = [{"type": "text", "text": "q", "cache_control": {"type": "ephemeral"}}]
IMAGE = "A" * PARSED
FOLLOWS = {
    "the next turn": (talk("q"), talk("q", "a", "r"), True),
    "the next turn of Responses": (talk("q", field="input"), talk("q", "a", "r", field="input"), True),
    "a cache mark that has moved": (talk(MARKED), talk("q", "a", MARKED), True),
    "retrieved text that is dropped": (talk("q", "a", "r + text"), talk("q", "a", "r", "b", "s"), True),
    "a long request again": (talk("q" * 5000), talk("q" * 5000), True),
    "a text that grows": ({"prompt": "q" * 1500}, {"prompt": "q" * 1500 + "r" * 600}, True),
    "token ids that grow": ({"prompt": [*range(1500)]}, {"prompt": [*range(2100)]}, True),
    "a body too large to parse": (talk(IMAGE), {"n": 1} | talk(IMAGE, "a", "r"), True),
    "a turn that adds an image": (talk("q"), talk("q", "a", IMAGE), True),
    "another large body": (talk(IMAGE), talk("B" + IMAGE), False),
    "a short request again": (talk("q"), talk("q"), False),
    "only the system prompt": (talk("q"), talk("r", "a", "s"), False),
    "only the examples": (talk("q" * 5000, "a", "r"), talk("q" * 5000, "a", "s"), False),
    "no turns": ({"messages": []}, {"messages": []}, False),
    "nonsense": ({"messages": [{}, 7]}, {"messages": None}, False),
}


@pytest.mark.parametrize(("earlier", "later", "follows"), FOLLOWS.values(), ids=FOLLOWS)
def test_a_request_follows_the_one_that_it_continues(earlier, later, follows):
    affinity = Affinity()
    affinity.remember(conversation(earlier), "a")

    assert affinity.replica_of(conversation(later)) == ("a" if follows else None)
    assert affinity.replica_of(conversation(later, "another model")) is None


def test_the_oldest_conversation_is_forgotten_first():
    affinity = Affinity(capacity=2)
    for topic in "abac":
        affinity.remember(conversation(talk(topic)), topic)

    assert [affinity.replica_of(conversation(talk(topic, "so", "and"))) for topic in "abc"] == [
        "a",
        None,
        "c",
    ]


def events(*documents):
    return "".join(f"data: {json.dumps(document)}\n\n" for document in documents)


WORDS = [{"text": 'it said "completion_tokens": 99'}] * 500
STARTED = {"message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}}}
OPENAI = {"usage": {"prompt_tokens": 7, "completion_tokens": 9, "details": {"reasoning_tokens": 2}}}
RESPONSES = {"usage": {"input_tokens": 7, "details": {"cached_tokens": 4}, "output_tokens": 9}}
TIMINGS = {"timings": {"cache_n": 4, "prompt_n": 3, "predicted_n": 9}}
REPLIES = {
    "OpenAI": (json.dumps({"choices": WORDS} | OPENAI), True, (7, 9)),
    "an embedding": ('{"usage":{"prompt_tokens":7,"total_tokens":7}}', True, (7, 0)),
    "a reranking": ('{"usage":{"total_tokens":7}}', True, (7, 0)),
    "no usage": ('{"text":"data: {"}', True, (0, 0)),
    "OpenAI's stream": (events(*WORDS, OPENAI), True, (7, 9)),
    "Responses": (events(*WORDS, {"response": RESPONSES}), True, (7, 9)),
    "Anthropic": (events(STARTED, *WORDS, {"usage": {"input_tokens": 0, "output_tokens": 9}}), True, (7, 9)),
    "llama.cpp": (events(*WORDS, TIMINGS), True, (7, 9)),
    "llama.cpp with usage": (events(*WORDS, OPENAI | TIMINGS), True, (7, 9)),
    "a stream with no usage": (events(*WORDS) + "data: [DONE]\n\n", True, (0, 500)),
    "a stream that is cut": (events(STARTED, *WORDS), False, (7, 501)),
}


@pytest.mark.parametrize(("reply", "complete", "tokens"), REPLIES.values(), ids=REPLIES)
def test_tokens_are_read_from_a_replys_ends(reply, complete, tokens):
    first, *others = reply.encode().splitlines(keepends=True)
    halves = [half for line in others for half in (line[:-8], line[-8:])]
    usage = Usage(first, streamed=reply.startswith("data:"))

    for chunk in (first, *halves):
        usage.feed(chunk)

    assert usage.tokens(complete=complete) == tokens


PROBES = {
    "a": None,
    "r": ConnectionRefusedError(),
    "s": TimeoutError(),
    "u": OSError(errno.EHOSTUNREACH, "no route to host"),
    "m": OSError(errno.EMFILE, "too many open files"),
}


@pytest.mark.parametrize(
    ("history", "lost"),
    [
        ("asss", True),
        ("rsus", True),
        ("ass", False),
        ("assrs", False),
        ("asssr", False),
        ("sssss", False),
        ("ammm", False),
    ],
)
def test_a_peer_is_lost_when_it_has_answered_and_then_stays_silent(history, lost):
    peers = Peers()

    for probe in history:
        peers.note("worker", PROBES[probe])

    assert peers.lost(["worker"]) == ("worker" if lost else None)


@pytest.mark.parametrize(
    ("event", "last"),
    [
        ("data: [DONE]", True),
        ('event: message_stop\ndata: {"type":"message_stop"}', True),
        ('data: {"type": "response.completed", "response": {}}', True),
        ('event: response.incomplete\ndata: {"response": {}}', True),
        ('data: {"content": "", "stop": true}', True),
        ('data: {"error": {"message": "it died"}}', True),
        ('data: {"content": "", "stop": false}', False),
    ],
)
def test_a_streams_last_event_is_known_but_not_when_a_model_quotes_it(event, last):
    def ends(text):
        usage = Usage(b"", streamed=True)
        usage.feed(f"data: {{}}\n\n{text}\n\n".encode())
        return usage.has_last_event()

    assert ends(event) is last
    assert not ends("data: " + json.dumps({"content": f"\n{event}\n\n"}))
