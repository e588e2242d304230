"""Clients that stream from the stand-in all through a test, never retry, and note how each request ends."""

import dataclasses
import itertools
import json
import threading

import httpx

from tests.lab.harness.system import wait_until

TOKENS = 12
_PATIENCE_S = 400


@dataclasses.dataclass(eq=False)
class Reply:
    """`version` and `pid` are the rank's, from its first chunk on."""

    status: int | None = None
    version: str | None = None
    pid: int | None = None
    tokens: int = 0
    ended: bool = False
    fault: str | None = None

    @property
    def whole(self):
        return self.ended and not self.fault


class Clients:
    """Leaving the context asserts that no request failed or was cut, but for those of `take_failures`."""

    def __init__(self, url, key=None, model="svc", streams=4):
        self.url, self.model = url.removesuffix("/v1"), model
        self.replies, self._taken = [], set()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._over, self._numbers = threading.Event(), itertools.count()
        self._streams, self._threads = streams, []

    def __enter__(self):
        for number in range(self._streams):
            self._begin(self._keep_asking, number % 2)
        return self

    def __exit__(self, kind, *_):
        self._over.set()
        if kind is None:
            wait_until(lambda: not any(thread.is_alive() for thread in self._threads), "the last requests")
            self.assert_whole()

    def ask(self):
        """One request, here and now."""
        with self._connection(keep_alive=False) as http:
            return self._stream(http, Reply(), "once")

    def long_stream(self):
        """A request that has begun, and goes no further while the stand-in's `stream` stage is held."""
        self.replies.append(reply := Reply())
        self._begin(self._ask_long, reply)
        wait_until(lambda: reply.tokens or reply.ended, "the long stream to begin")
        assert not reply.ended, reply
        return reply

    def served(self, count=12):
        """The next requests to be sent, once all of them have ended whole."""
        first = len(self.replies)

        def ended():
            self.assert_whole()
            batch = self.replies[first : first + count]
            return len(batch) == count and all(reply.ended for reply in batch) and batch

        batch = wait_until(ended, f"{count} requests to be served")
        assert all(reply.whole for reply in batch), batch
        return batch

    def versions(self, count=12):
        """Which versions serve now."""
        return {reply.version for reply in self.served(count)}

    def are_held(self):
        """Whether every stream waits for its first byte."""
        return sum(reply.status is None and not reply.ended for reply in self.replies) >= self._streams

    def take_failures(self):
        failed = self._failures()
        self._taken.update(failed)
        return failed

    def assert_whole(self):
        failed = self._failures()
        assert not failed, f"{len(failed)} of {len(self.replies)} requests failed or were cut: {failed[:5]}"

    def _failures(self):
        return [reply for reply in list(self.replies) if reply.fault and reply not in self._taken]

    def _begin(self, work, *arguments):
        self._threads.append(thread := threading.Thread(target=work, args=arguments, daemon=True))
        thread.start()

    def _connection(self, keep_alive):
        limits = httpx.Limits(max_keepalive_connections=int(keep_alive))
        return httpx.Client(headers=self._headers, limits=limits, timeout=_PATIENCE_S, trust_env=False)

    def _keep_asking(self, keep_alive):
        with self._connection(keep_alive) as http:
            while not self._over.is_set():
                self.replies.append(reply := Reply())
                if not self._stream(http, reply, "steady").whole:
                    self._over.wait(0.2)

    def _ask_long(self, reply):
        with self._connection(keep_alive=False) as http:
            self._stream(http, reply, "long")

    def _stream(self, http, reply, user):
        # Each is a conversation of its own, so that no replica is preferred for its cache.
        messages = [{"role": "user", "content": f"{next(self._numbers)} is my number."}]
        body = {"messages": messages, "model": self.model, "max_tokens": TOKENS, "stream": True, "user": user}
        try:
            with http.stream("POST", f"{self.url}/v1/chat/completions", json=body) as response:
                reply.status = response.status_code
                reply.fault = _read(response, reply) if reply.status == 200 else repr(response.read())
        except (httpx.HTTPError, ValueError, LookupError) as error:
            reply.fault = repr(error)
        reply.ended = True
        return reply


def _read(response, reply):
    """What is wrong with the stream, or None."""
    ids, data = set(), None
    for line in response.iter_lines():
        if line.startswith("data: ") and (data := line.removeprefix("data: ")) != "[DONE]":
            event = json.loads(data)
            if "error" in event:
                return data
            ids.add(event["id"])
            reply.version, reply.pid = event["system_fingerprint"], int(event["id"].split("-")[1])
            reply.tokens += len(event["choices"][0]["delta"].get("content", "").split())
    if (data, reply.tokens, len(ids)) != ("[DONE]", TOKENS, 1):
        return f"{reply.tokens} tokens of {len(ids)} completions, and then {data}"
    return None
