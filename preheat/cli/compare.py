"""`preheat compare`."""

from contextlib import ExitStack
from typing import Annotated

from cyclopts import Parameter

from preheat.bench.comparison import Comparison, compare_results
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
from preheat.cli.output import out, print_json, print_warning, printable
from preheat.errors import InputError
from preheat.gates.benchmark.lookup import Lookup
from preheat.nodes.fleet import Fleet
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
    """Show two benchmark results side by side, with what differs in their plans."""
    require_writable(csv, html)
    with ExitStack() as stack:
        lookup = Lookup(lambda: stack.enter_context(_fleet(cluster)))
        comparison = compare_results(*lookup.pair(a, b))
        trend = lookup.trend(comparison.a, comparison.b) if html else []
    if json:
        print_json(comparison.model_dump(mode="json"))
    else:
        _show(comparison)
    for warning in comparison.warnings:
        print_warning(warning)
    if csv:
        write_file(csv, as_csv([comparison.a, comparison.b]))
    if html:
        from preheat.bench.report import comparison_report

        write_file(html, comparison_report(comparison, trend))


def _fleet(name: str) -> Fleet:
    if not name:
        raise InputError("a service or a recipe is compared on a cluster", hint="Add --cluster.")
    return connect(name)


def _show(comparison: Comparison) -> None:
    for label, result in comparison.sides.items():
        verdict = f" ({result.verdict.outcome})" if result.verdict else ""
        dataset = f", {result.settings.dataset} dataset" if result.points else ""
        out.print(printable(f"{label}: {result.subject.name}{verdict}{dataset}"))
    print_changes(comparison)
    out.print()
    if comparison.differences:
        print_grid(differences_grid(comparison))
    else:
        out.print("Nothing differs in their plans.")
