"""`preheat compare`."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated

from cyclopts import Parameter

from preheat.bench.comparison import Comparison
from preheat.bench.page import text
from preheat.bench.spreadsheet import as_csv
from preheat.bench.tables import differences_grid
from preheat.cli.bench_view import (
    CsvOption,
    HtmlOption,
    print_changes,
    print_grid,
    require_writable,
    write_file,
)
from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import command_line, out, print_json, print_warning, printable
from preheat.cli.quality_view import print_findings
from preheat.errors import InputError
from preheat.gates.benchmark.lookup import Lookup
from preheat.nodes.fleet import Fleet
from preheat.quality.comparison import compare_answers
from preheat.quality.records import Evaluation, Findings
from preheat.quality.report import parts_of
from preheat.server.connecting import connect

_SIDE = "SERVICE, SERVICE@RELEASE, SERVICE@DIGEST, SERVICE@previous, a recipe, or a file from `bench --json`."


def compare(
    a: Annotated[str, Parameter(help=_SIDE)],
    b: Annotated[str | None, Parameter(help="Likewise. Without it, A's last two measured releases.")] = None,
    /,
    *,
    cluster: ClusterOption = "",
    csv: CsvOption = None,
    html: HtmlOption = None,
    json: JsonOption = False,
) -> None:
    """Show the speed and the answers of two releases side by side, with what differs in their plans."""
    require_writable(csv, html)
    with ExitStack() as stack:
        lookup = Lookup(lambda: stack.enter_context(_fleet(cluster)))
        comparison = lookup.compare(a, b)
        trend = lookup.trend(comparison.a, comparison.b) if html else []
        ours, theirs = lookup.answers(comparison.a), lookup.answers(comparison.b)
    quality = compare_answers(ours, theirs) if ours and theirs else None
    if json:
        print_json(
            comparison.model_dump(mode="json") | {"quality": quality and quality.model_dump(mode="json")}
        )
    else:
        _show(comparison, quality)
    for warning in (*comparison.warnings, *_doubts(comparison, cluster, ours, theirs)):
        print_warning(warning)
    if csv:
        write_file(csv, as_csv([comparison.a, comparison.b]))
    if html:
        from preheat.bench.report import comparison_report

        answers = [text("h2", "Answers"), *parts_of(quality, "h3", *comparison.sides)] if quality else []
        write_file(html, comparison_report(comparison, trend, answers))


def _doubts(comparison: Comparison, cluster: str, *evaluations: Evaluation | None) -> Iterator[str]:
    for (label, result), found in zip(comparison.sides.items(), evaluations, strict=True):
        if not found and any(evaluations):
            service = result.subject.service if result.subject.release else None
            how = (
                f"; `{command_line(cluster, 'eval', service)}` takes them while it serves" if service else ""
            )
            yield f"{label}: no answers are stored{how}"
        elif found and found.verdict and found.verdict.breaches and result.points:
            yield f"{label}: these answers are from an evaluation that failed: {found.verdict.reason}"


def _fleet(name: str) -> Fleet:
    if not name:
        raise InputError("a service or a recipe is compared on a cluster", hint="Add --cluster.")
    return connect(name)


def _show(comparison: Comparison, quality: Findings | None) -> None:
    for label, result in comparison.sides.items():
        verdict = f" ({result.verdict.outcome})" if result.verdict else ""
        dataset = f", {result.settings.dataset} dataset" if result.points else ""
        name = "" if label == result.subject.name else f": {result.subject.name}"
        out.print(printable(f"{label}{name}{verdict}{dataset}"))
    print_changes(comparison)
    print_findings(quality or Findings(), *comparison.sides, examples=2)
    if comparison.differences:
        print_grid(differences_grid(comparison))
    else:
        out.print("Nothing differs in their plans.")
