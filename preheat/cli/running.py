"""Running a flow from the command line, and saying how it ended."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import signal
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from rich.text import Text

from preheat import progress
from preheat.cli.live import Display
from preheat.cli.output import (
    command_line,
    err,
    out,
    print_error,
    print_json,
    print_warning,
    printable,
    scaling_in_words,
)
from preheat.errors import PreheatError
from preheat.progress import human_seconds
from preheat.rollout.outcome import Outcome, RunFailed
from preheat.server.choice import ensure_server, load_no_authorities
from preheat.server.connecting import SURVEY_MODULES, dialling_ahead
from preheat.server.stored import find_cluster
from preheat.spec.gateway import Gateway

_AGENT_MODULES = (*SURVEY_MODULES, "facts.inventory", "load.web", "store.weights")
_HEADLINES = {
    "deployed": "{service} is deployed",
    "unchanged": "{service} is unchanged, and nothing was restarted",
    "started": "{service} is started",
    "stopped": "{service} is stopped",
    "prefetched": "{service} is prefetched",
    "rolled_back": "{service} is rolled back",
    "refused": "refused: nothing was changed",
    "failed": "{service} failed",
    "pruned": "pruned",
    "evaluated": "{service} is evaluated",
    "removed": "{service} is removed",
    "drained": "the node is drained",
    "resumed": "the node takes services again",
    "applied": "the cluster matches the file",
    "tuned": "the search is over, and nothing was deployed",
}


@contextlib.contextmanager
def flows_running() -> Iterator[Display]:
    """Inside, flows may be imported and called: the server is up, and their progress is shown."""
    load_no_authorities(ensure_server(err.print))
    # Prefect's own lines are in the UI. Here they would bury the progress.
    for setting in ("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"):
        os.environ.setdefault(setting, "CRITICAL")
    logging.raiseExceptions = False
    # An operator's SSH session may not last as long as a boot.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with Display() as display:
        heard = progress.listener.set(display)
        try:
            yield display
        finally:
            progress.listener.reset(heard)


def run_flow(name: str, /, **parameters: Any) -> Outcome:
    """Call `preheat.flows.NAME.NAME`."""
    cluster = parameters.get("cluster")
    with (
        flows_running() as display,
        dialling_ahead(cluster, _AGENT_MODULES) if cluster else contextlib.nullcontext(),
    ):
        flow = getattr(import_module(f"preheat.flows.{name}"), name)
        gc.freeze()
        import httpx
        from prefect.exceptions import TerminationSignal

        display.expect_run()
        try:
            outcome: Outcome = flow(**parameters)
        except RunFailed as failure:
            return failure.outcome
        except TerminationSignal:
            raise KeyboardInterrupt from None
        except httpx.HTTPError as error:
            if not isinstance(display.outcome, Outcome):
                raise PreheatError(
                    f"the Prefect server did not take the run: {_first_line(error)}",
                    hint="Try again, unset PREFECT_API_URL, or reset preheat's own: `preheat server stop`.",
                ) from error
            print_warning(f"the Prefect server did not record the end of this run: {_first_line(error)}")
            return display.outcome
        return outcome


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def report_outcome(outcome: Outcome, cluster: str, json: bool, doing: str = "run", hints: bool = True) -> int:
    """Returns the exit code. `hints` are the commands with which a client gets going."""
    for lead, failure in (
        ("", outcome.error),
        ("the previous release could not be restored: ", outcome.restore_error),
    ):
        if failure:
            print_error(f"{lead}{failure}", hint=failure.hint, log=failure.log)
    console = err if json or outcome.exit_code else out
    headline = outcome.message or _HEADLINES[outcome.outcome].format(
        service=outcome.service or f"the {doing}"
    )
    if outcome.exit_code == 3:
        headline = "a service is DOWN after the search" if doing == "search" else f"{headline}, and is DOWN"
    elif outcome.outcome == "failed" and (outcome.release or doing in ("stop", "search")):
        headline = f"the {doing} failed" + (f", and {outcome.service} is serving" if outcome.release else "")
    elif outcome.exit_code and outcome.outcome == "rolled_back":
        headline = f"the change failed, and {headline}"
    console.print(Text(printable(headline), style="bold red" if outcome.exit_code else "bold green"))
    usable = outcome.endpoint and not outcome.exit_code and hints
    gateway = _gateway_of(cluster) if outcome.endpoint else None
    steps = _next_steps(outcome, cluster, gateway) if usable else ()
    for label, value in (*_details(outcome, gateway), *steps):
        console.print(f"  {label:<10}{printable(value)}")
    if json:
        print_json(outcome.model_dump(mode="json"))
    return outcome.exit_code


def _gateway_of(cluster: str) -> Gateway | None:
    with contextlib.suppress(PreheatError):
        return find_cluster(cluster).gateway
    return None


def _next_steps(outcome: Outcome, cluster: str, gateway: Gateway | None) -> Iterator[tuple[str, str]]:
    if gateway and not gateway.open:
        yield "new key", command_line(cluster, "keys", "add", "NAME")
    yield "connect", command_line(cluster, "connect", str(outcome.service))


def _details(outcome: Outcome, gateway: Gateway | None) -> Iterator[tuple[str, str]]:
    if outcome.endpoint:
        yield (
            "serving",
            f"{outcome.model_title or outcome.model} at {outcome.endpoint}/v1 (release {outcome.release})",
        )
    for label, changes in (("changed", outcome.changes), ("tried", outcome.tried)):
        shown = [each for each in changes if each.what not in ("replicas", "API key")]
        yield from (("" if number else label, str(each)) for number, each in enumerate(shown))
    count, before = outcome.replicas or 1, outcome.replicas_before
    if before or count > 1:
        yield "replicas", scaling_in_words(before, count) if before else str(count)
    yield from _findings(outcome)
    if downtime := _downtime(outcome, gateway):
        yield "downtime", downtime
    if outcome.key_change:
        yield "API key", outcome.key_change
    if outcome.outcome in ("deployed", "started", "prefetched"):
        stages = {name: took for name, took in outcome.stages.items() if not name.startswith("trial ")}
        width = max(map(len, stages))
        for number, (name, took) in enumerate(stages.items()):
            yield "" if number else "stages", f"{name:<{width}} {human_seconds(took):>9}"


def _findings(outcome: Outcome) -> Iterator[tuple[str, str]]:
    if warmup := outcome.warmup:
        yield "asked", warmup["question"]
        timed = "first token in" if warmup.get("task", "generate") == "generate" else "in"
        yield "answer", f"{' '.join(warmup['answer'].split())[:200]} ({timed} {warmup['ttft_s']:.2f} s)"
    for gate, found in (("quality", outcome.quality), ("benchmark", outcome.benchmark)):
        if found and found.get("summary") and not outcome.error:
            yield gate, str(found["summary"])


def _downtime(outcome: Outcome, gateway: Gateway | None) -> str | None:
    if outcome.overlapped and not outcome.downtime_s:
        return "none: the old release served while the new one booted"
    if outcome.downtime_s is None:
        return None
    said = "at least " * (not outcome.downtime_exact) + human_seconds(outcome.downtime_s)
    if not (gateway and outcome.downtime_s):
        return said
    hold = f"the gateway's hold of {human_seconds(gateway.hold)}"
    if outcome.downtime_s > gateway.hold:
        return f"{said}, which is longer than {hold}, after which a request gets 503"
    return f"{said}; new requests wait, for up to {hold}"
