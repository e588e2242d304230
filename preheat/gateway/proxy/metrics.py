"""What /metrics gives. Labels come only from routes and keys' names, never from what a client sent."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .formats import Backend

HUNG_UP = 499
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_PREFIX = "preheat_gateway_"


@dataclass
class Outcome:
    """What became of one request."""

    model: str = ""
    key: str = ""
    status: int = HUNG_UP
    error: str = ""
    arrived: float = field(default_factory=time.monotonic)
    first_byte: float | None = None
    tokens: tuple[int, int] = (0, 0)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.backends: tuple[Backend, ...] = ()
        self._requests = self._counter("requests", "Requests that have ended.", "code")
        self._errors = self._counter("errors", "Requests that were refused, failed or were cut.", "reason")
        self._tokens = self._counter("tokens", "Tokens of prompts and of completions.", "kind")
        self.retries = self._counter("retries", "Times that a request was sent again.")
        self._total = self._histogram("request_seconds", "From a request's arrival to its reply's end.")
        self._first = self._histogram(
            "first_byte_seconds", "From a request's arrival to its first byte back."
        )
        self.held = Gauge(
            f"{_PREFIX}held_requests", "Requests that wait.", ("model", "key"), registry=self.registry
        )
        self.registry.register(_Backends(lambda: self.backends))
        ProcessCollector(registry=self.registry)

    def record(self, outcome: Outcome) -> None:
        labels = outcome.model, outcome.key
        self._requests.labels(*labels, outcome.status).inc()
        if outcome.error:
            self._errors.labels(*labels, outcome.error).inc()
        if outcome.first_byte is not None:
            self._first.labels(*labels).observe(outcome.first_byte - outcome.arrived)
            self._total.labels(*labels).observe(time.monotonic() - outcome.arrived)
        for kind, count in zip(("prompt", "completion"), outcome.tokens, strict=True):
            if count:
                self._tokens.labels(*labels, kind).inc(count)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, meaning, ("model", "key", *labels), registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(_PREFIX + name, meaning, ("model", "key"), buckets=_SECONDS, registry=self.registry)


class _Backends(Collector):
    def __init__(self, backends: Callable[[], tuple[Backend, ...]]) -> None:
        self._backends = backends

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ("replica", "url")
        up = GaugeMetricFamily(f"{_PREFIX}backend_up", "Whether it gets requests.", labels=labels)
        busy = GaugeMetricFamily(f"{_PREFIX}in_flight_requests", "Requests that it has.", labels=labels)
        for backend in self._backends():
            up.add_metric((backend.replica, backend.url), backend.up)
            busy.add_metric((backend.replica, backend.url), backend.in_flight)
        yield from (up, busy)
