"""Measures every point of a workload, one after another."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from preheat.bench.dialect import Dialect, dialect_of
from preheat.bench.endpoint import Endpoint
from preheat.bench.engine_tool import EngineTool
from preheat.bench.load import Load, send_load
from preheat.bench.points import point_of, why_saturated
from preheat.bench.records import LoadShape, Point, Result, Subject
from preheat.bench.text import text_dialect_of
from preheat.bench.traffic import Traffic, at_rest, others_between
from preheat.bench.workload import shapes_of
from preheat.errors import InputError
from preheat.nodes.node import AgentError
from preheat.progress import Progress, Report, human_seconds
from preheat.spec.gates import Benchmark

_LENGTH_TOLERANCE = 0.05


@dataclass
class Sweep:
    endpoint: Endpoint
    subject: Subject
    settings: Benchmark
    read_traffic: Callable[[], Traffic]
    report: Report
    tool: EngineTool | None = None

    def measure(self) -> Result:
        if self.tool and self.settings.dataset == "text":
            own = replace(self, tool=None, settings=self.settings.model_copy(update={"tool": "preheat"}))
            return _warned(own.measure(), "the engine's tool cannot send the text dataset, so preheat's did")
        try:
            return self._measure_all()
        except AgentError as error:
            if not (offline := self.tool and self.tool.instead_of(self.settings, error)):
                raise
            self.settings, failure = offline, error
        result = self._measure_all()
        warning = (
            "the prompts are random tokens, as the tool failed with the ShareGPT text that it downloads; "
            f'dataset = "random-ids" in [benchmark] skips that try ({failure})'
        )
        return _warned(result, warning)

    def _measure_all(self) -> Result:
        began, limit = datetime.now(UTC), self.settings.time_limit
        shapes, warnings = self._shapes_that_fit()
        deadline = None if limit is None else time.monotonic() + limit
        points: list[Point] = []
        for shape in shapes:
            left = None if deadline is None else deadline - time.monotonic()
            if points and limit and left is not None and left <= 0:
                warnings.append(f"{shape.label}: left out, as the time limit is {human_seconds(limit)}")
                continue
            point, load = self._measure(shape, left)
            points.append(point)
            warnings += (f"{shape.label}: {doubt}" for doubt in self._doubts(point, load))
            if load.timed_out and not point.completed:
                warnings.append("the sweep ended early, as the server had stopped answering")
                break
        if not self._dialect.calibrated:
            warnings.append("the server did not count the tokens of a sample, so prompt lengths are guesses")
        return Result(
            measured_at=began,
            subject=self.subject,
            settings=self.settings,
            points=tuple(points),
            warnings=tuple(warnings),
        )

    @cached_property
    def _dialect(self) -> Dialect:
        find = text_dialect_of if self.settings.dataset == "text" else dialect_of
        return find(self.endpoint, self.settings.request_timeout)

    def _shapes_that_fit(self) -> tuple[list[LoadShape], list[str]]:
        context, fitting, warnings = self.endpoint.context_length(), [], []
        for shape in shapes_of(self.settings):
            output = shape.output_len if self.endpoint.task == "generate" else 0
            if context and shape.prefix_len + shape.input_len + output > context:
                warnings.append(f"{shape.label}: left out, as the model's context is {context} tokens")
            else:
                fitting.append(shape)
        if not fitting:
            raise InputError(
                f"no point of the workload fits the model's context of {context} tokens",
                hint="Shorten the input, output or prefix length.",
            )
        return fitting, warnings

    def _measure(self, shape: LoadShape, time_limit: float | None) -> tuple[Point, Load]:
        def progress(finished: int) -> None:
            done = f"{finished} of " if finished else ""
            self.report(Progress(f"{shape.label}: {done}{shape.requests} requests"))

        progress(0)
        # Finding the dialect sends requests, which must not look like another client's.
        dialect = self._dialect
        before = at_rest(self.read_traffic, self.endpoint.node.pause)
        if self.tool is None:
            load = send_load(self.endpoint, dialect, shape, self.settings, time_limit, progress)
            unmeasured = 1 if shape.prefix_len else 0
        else:
            load, unmeasured = self.tool.run(shape, self.settings, dialect.refused_fields), 1
        after = at_rest(self.read_traffic, self.endpoint.node.pause)
        others = others_between(before, after, ours=len(load.samples) + load.failed + unmeasured)
        return point_of(shape, load, self.settings.goodput, other_clients=others), load

    def _doubts(self, point: Point, load: Load) -> Iterator[str]:
        sent = point.completed + point.failed
        if point.failed:
            yield f"{point.failed} of {sent} requests failed: {next(iter(point.errors), 'no reason given')}"
        if sent < point.requests:
            yield f"time ran out after {sent} of {point.requests} requests"
        if point.requests < point.concurrency:
            yield f"{point.requests} requests cannot fill {point.concurrency} streams"
        if point.other_clients:
            yield "other clients were using the server"
        if point.saturated and point.client:
            yield f"{why_saturated(point.client)}; the server may be faster than this"
        if load.uncounted:
            yield "the server sent no usage, so each chunk counts as one token"
        elif point.completed and self.settings.range_ratio == 1 and self.endpoint.task == "generate":
            yield from _inexact_lengths(point)


def _warned(result: Result, warning: str) -> Result:
    return result.model_copy(update={"warnings": (warning, *result.warnings)})


def _inexact_lengths(point: Point) -> Iterator[str]:
    for name, tokens, wanted in (
        ("prompts", point.input_tokens, point.input_len + point.prefix_len),
        ("replies", point.output_tokens, point.output_len),
    ):
        if abs(tokens / point.completed - wanted) > _LENGTH_TOLERANCE * wanted:
            yield f"{name} averaged {tokens / point.completed:.1f} tokens, not {wanted}"
