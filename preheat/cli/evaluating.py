"""`preheat eval`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from preheat.cli import options
from preheat.cli.bench_view import require_writable, write_file
from preheat.cli.quality_view import print_findings
from preheat.cli.running import report_outcome, run_flow
from preheat.quality.records import Verdict
from preheat.quality.report import quality_report


def evaluate(
    service: options.ServiceArgument,
    /,
    *,
    cluster: options.ClusterOption,
    html: Annotated[Path | None, Parameter(help="Write a report to this file.")] = None,
    json: options.JsonOption = False,
) -> int:
    """Check a running service's answers, as the quality gate does. Exits 1 if they fail."""
    require_writable(html)
    outcome = run_flow("evaluate", service=service, cluster=cluster)
    verdict = Verdict.model_validate(outcome.quality["verdict"]) if outcome.quality else None
    if verdict and not json:
        # An error shows the worst prompts itself.
        print_findings(verdict, examples=0 if outcome.error else 3)
    if verdict and html:
        write_file(html, quality_report(f"{service}@{outcome.release}", verdict))
    return report_outcome(outcome, cluster, json, "evaluation", hints=False)
