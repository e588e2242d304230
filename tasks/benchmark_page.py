"""A benchmark's artifact. It is markdown, as the UI cuts a table artifact off at the window's edge."""

from __future__ import annotations

from collections.abc import Iterator

from preheat.bench.records import Result
from preheat.bench.tables import key_of, narrow_grids, short_digest
from preheat.tasks.markdown import inline, table

Charts = dict[str, tuple[str, str]]
"""A title and a `data:` URL for each kind."""


def description(result: Result) -> str:
    outcome = result.verdict.outcome if result.verdict else "on request"
    subject = result.subject
    return inline(
        f"Benchmark of {subject.name}{f' ({subject.image_tag})' * bool(subject.image_tag)}: {outcome}"
    )


def benchmark_page(result: Result, charts: Charts) -> str:
    facts = "\n".join(f"- **{name}:** {inline(value)}" for name, value in _facts(result) if value)
    parts = [f"## Benchmark of {inline(result.subject.service or result.subject.name)}", facts]
    parts += [f"> {inline(warning)}" for warning in result.warnings]
    for lengths, rates, times in narrow_grids(result):
        parts += [f"### Tokens: {lengths}", table(rates), table(times)]
    return "\n\n".join([*parts, key_of(result), *(f"![{title}]({url})" for title, url in charts.values())])


def _facts(result: Result) -> Iterator[tuple[str, str | None]]:
    subject, verdict = result.subject, result.verdict
    digest = short_digest(subject.image_digest)
    yield "Release", subject.release
    yield "Image", subject.image and subject.image.partition("@")[0] + f" ({digest})" * bool(digest)
    yield "Model", subject.model
    yield "Verdict", f"{verdict.outcome}; {verdict.reason}" if verdict else None
    how = f"the {result.settings.tool} tool and the {result.settings.dataset} dataset"
    yield "Measured", f"{result.measured_at:%Y-%m-%d %H:%M} UTC, with {how}"
