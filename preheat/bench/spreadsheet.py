"""Results as CSV, one row a point."""

from __future__ import annotations

import csv
import io
import shlex
from collections.abc import Sequence

from preheat.bench.records import Point, Result

_COUNTS = (
    *(
        "concurrency",
        "input_len",
        "output_len",
        "prefix_len",
        "requests",
        "completed",
        "failed",
        "duration_s",
    ),
    *("output_tokens_per_s", "total_tokens_per_s", "requests_per_s", "goodput_per_s"),
)
_TIMES = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms")
_FIGURES = ("mean", "p50", "p90", "p99")


def as_csv(results: Sequence[Result]) -> str:
    return csv_of([_row(result, point) for result in results for point in result.points])


def csv_of(rows: Sequence[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows([list(row) for row in rows[:1]])
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _row(result: Result, point: Point) -> dict[str, object]:
    subject = result.subject
    return {
        "measured_at": result.measured_at.isoformat(timespec="seconds"),
        **{
            name: getattr(subject, name)
            for name in ("service", "release", "model", "engine", "hardware", "gpus")
        },
        **{name: getattr(point, name) for name in _COUNTS},
        **{f"{time}_{name}": getattr(getattr(point, time), name) for time in _TIMES for name in _FIGURES},
        "client_cpu_s": point.client and point.client.cpu_s,
        "saturated": point.saturated,
        "other_clients": point.other_clients,
        "errors": "; ".join(f"{text} ({count})" for text, count in point.errors.items()),
        "verdict": result.verdict and result.verdict.outcome,
        "tool": result.settings.tool,
        "url": subject.url,
        "image": subject.image,
        "image_digest": subject.image_digest,
        "model_commits": " ".join(f"{repo}@{commit}" for repo, commit in subject.model_commits.items()),
        "flags": " ".join(
            f"{flag} {shlex.quote(value)}" if value else flag for flag, value in subject.flags.items()
        ),
        "dataset": result.settings.dataset,
    }


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text."""
    if isinstance(value, str) and (value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r\n")):
        return "'" + value
    return value
