"""The two charts: throughput against latency, and the trend across a service's releases."""

from __future__ import annotations

import base64
import io
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from preheat.bench.gate import figure
from preheat.bench.records import Point, Result
from preheat.bench.tables import lengths_of, short_digest

# Okabe and Ito's colours, which colour-blind readers can tell apart. Their red is kept for breaches.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#444444")
BREACH = "#d55e00"
MARKERS = "os^DvP*X"
WIDE, NARROW = 10.0, 6.5
"""Inches. Prefect's UI shrinks an image to under 600 px, and its text with it."""
_TIMES = {"tpot_ms": "median time per output token (ms)", "ttft_ms": "median time to first token (ms)"}
_POOLED_TIMES = {"ttft_ms": "median latency (ms)"}
_LOG_FROM = 20
_TREND_PANELS = 6
_LETTERS_PER_INCH = 12.4
_LONGEST_TAG = 11


def latency_chart(results: Mapping[str, Result], width: float = WIDE) -> Figure:
    """A colour for each result and set of lengths, and a marker for each concurrency."""
    curves = {
        f"{name}: {lengths}" if len(results) > 1 else lengths: list(points)
        for name, result in results.items()
        for lengths, points in itertools.groupby(result.points, partial(lengths_of, result=result))
    }
    every = [point for points in curves.values() for point in points]
    markers = dict(zip(sorted({point.concurrency for point in every}), itertools.cycle(MARKERS)))
    colours = dict(zip(curves, itertools.cycle(COLOURS)))
    rate, rate_name = _rate_of(every)
    names = _TIMES if any(point.output_tokens for point in every) else _POOLED_TIMES
    times = [time for time in names if any(figure(point, time) for point in every)] or ["ttft_ms"]
    columns = min(max(int(_LETTERS_PER_INCH * width) // (max(map(len, curves), default=0) + 8), 1), 4)
    rows = math.ceil(len(curves) / columns) + math.ceil(len(markers) / columns)
    chart = Figure(figsize=(width, 4 + 0.22 * rows), layout="constrained")
    chart.suptitle("Throughput against latency: up and to the left is better", x=0.01, ha="left")
    for axes, time in zip(chart.subplots(1, len(times), squeeze=False)[0], times, strict=True):
        for name, points in curves.items():
            drawn = [(x, figure(point, rate) or 0, point) for point in points if (x := figure(point, time))]
            axes.plot([x for x, _, _ in drawn], [y for _, y, _ in drawn], color=colours[name])
            for x, y, point in drawn:
                axes.plot(x, y, color=colours[name], marker=markers[point.concurrency])
        finish(axes, names[time], rate_name)
        scale(axes)
    _legend(chart, colours, markers, columns)
    return chart


def trend_chart(results: Sequence[Result], width: float = WIDE) -> Figure:
    """A panel for each point of the newest workload, as their scales lie far apart."""
    # A release's label takes most of an inch.
    results = results[-int(width) :]
    points = results[-1].points[-_TREND_PANELS:]
    rate, rate_name = _rate_of(points)
    chart = Figure(figsize=(width, 1.8 + 1.5 * len(points)), layout="constrained")
    chart.suptitle(f"{rate_name.capitalize()} by release, oldest first", x=0.01, ha="left")
    panels = chart.subplots(len(points), 1, sharex=True, squeeze=False)[:, 0]
    for axes, point in zip(panels, points, strict=True):
        for place, value, colour in _bars(results, point.label, rate):
            axes.bar_label(
                axes.bar(place, value, 0.6, color=colour), fmt=f"{value:,.{0 if value > 99 else 1}f}"
            )
        axes.set_title(
            f"concurrency {point.concurrency}, {lengths_of(point, results[-1])}", loc="left", fontsize=10
        )
        finish(axes, "", "")
        axes.grid(visible=False, axis="x")
    panels[-1].set_xticks(
        range(len(results)), [_release_name(result) for result in results], fontsize=9, parse_math=False
    )
    panels[-1].set_xlim(-0.6, max(len(results), 5) - 0.4)
    return chart


def data_url(chart: Figure) -> str:
    image = io.BytesIO()
    chart.savefig(image, format="png", dpi=1200 / chart.get_figwidth(), facecolor="white")
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _rate_of(points: Sequence[Point]) -> tuple[str, str]:
    if any(point.output_tokens for point in points):
        return "output_tokens_per_s", "output tokens/s"
    return "requests_per_s", "requests/s"


def scale(axes: Axes) -> None:
    """A sweep can span three orders of magnitude, and its small points must stay apart."""
    for name, (low, high) in (("x", axes.dataLim.intervalx), ("y", axes.dataLim.intervaly)):
        if 0 < low < high / _LOG_FROM:
            axes.set(**{f"{name}scale": "log", f"{name}lim": (low / 1.4, high * 1.4)})
        elif high > 0:
            axes.set(**{f"{name}lim": (0, high * 1.12)})
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:,g}")


def _bars(results: Sequence[Result], label: str, rate: str) -> Iterator[tuple[int, float, str]]:
    colours = {"breached": BREACH, "inconclusive": "#999999"}
    for place, result in enumerate(results):
        if point := result.point(label):
            outcome = result.verdict.outcome if result.verdict else ""
            yield place, figure(point, rate) or 0, colours.get(outcome, COLOURS[0])


def _release_name(result: Result) -> str:
    digest = short_digest(result.subject.image_digest)[:8] or "no image"
    outcome = result.verdict.outcome if result.verdict else ""
    tag = result.subject.image_tag or ""
    tag = tag if len(tag) <= _LONGEST_TAG else f"…{tag[1 - _LONGEST_TAG :]}"
    return f"{tag}\n{digest}\n{result.measured_at:%b %d}\n{result.measured_at:%H:%M}\n{outcome}"


def finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.set_ylim(0, axes.dataLim.ymax * 1.2 if axes.dataLim.ymax > 0 else 1)
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def _legend(chart: Figure, colours: Mapping[str, str], markers: Mapping[int, str], columns: int) -> None:
    keys = {name: Line2D([], [], color=colour) for name, colour in colours.items()}
    for streams, marker in markers.items():
        keys[f"concurrency {streams}"] = Line2D([], [], color="#666666", marker=marker, linestyle="")
    legend = chart.legend(keys.values(), keys, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        # A dollar sign in a service's name is not mathematics.
        text.set_parse_math(False)
