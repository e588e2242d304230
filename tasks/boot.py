"""Launching every rank and gating them. A relaunch shows in Prefect as a retry of `boot`."""

from __future__ import annotations

import math

from preheat.diagnosis import cause
from preheat.errors import GateFailed
from preheat.gates.benchmark.gate import Judgement
from preheat.gates.health import await_health, await_warmup, require_ranks
from preheat.gates.warmup.gate import WarmupResult
from preheat.nodes.docker_link import DockerError
from preheat.progress import unreported
from preheat.ranks.launch import launch_ranks
from preheat.ranks.watch import RankWatch
from preheat.rollout.attempts import Boot, described
from preheat.state.records import Release
from preheat.tasks.benchmark import benchmark_release
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import is_transient
from preheat.tasks.run import Run


@stage_task("launch")
def _launch(run: Run, boot: Boot, node: str) -> None:
    with run.timed("launch", node):
        try:
            launch_ranks(boot.hold.node(node), boot.release)
        except DockerError as error:
            if error.status is None:
                raise
            hint = "`preheat plan` prints the same launch as a `docker run` to try on the node."
            raise GateFailed(error.message, node=node, hint=hint) from error


@stage_task("health gate")
def _health(run: Run, boot: Boot, watch: RankWatch) -> None:
    with run.timed("health", limit=boot.deadline()[0]) as report:
        await_health(boot, watch, report)


@stage_task("warmup gate")
def _warmup(run: Run, boot: Boot, watch: RankWatch) -> WarmupResult:
    with run.timed("warmup") as report:
        return await_warmup(boot, watch, report)


@stage_task("boot", retry_condition_fn=is_transient)
def _attempt(run: Run, boot: Boot) -> WarmupResult:
    report = run.reporter(run.prefix + "boot")
    try:
        if boot.begin_attempt(report):
            run.join([_launch.submit(run, boot, name) for name in boot.plan.nodes])
        with RankWatch(run.fleet, boot.plan, cause) as watch:
            _health(run, boot, watch)
            warmed = _warmup(run, boot, watch)
    except GateFailed as symptom:
        raise boot.failed(symptom, report) from None
    boot.passed()
    return warmed


def bring_up(run: Run, boot: Boot) -> WarmupResult:
    retries = boot.plan.boot.attempts - 1
    return _attempt.with_options(retries=retries, retry_delay_seconds=boot.backoffs)(run, boot)


def benchmark(run: Run, boot: Boot, previous: Release | None) -> Judgement:
    """The benchmark gate. Its load may kill a rank, and then that rank is what is reported."""
    future = benchmark_release.submit(run, boot.release, previous)
    try:
        with RankWatch(run.fleet, boot.plan, exits_only=True) as watch:
            watch.during(future.wait, unreported, limit=math.inf, too_long="")
        require_ranks(boot.hold, boot.release)
    except GateFailed as symptom:
        symptom.stage = "benchmark"
        raise described(symptom, boot.diagnose(symptom)) from None
    return future.result()
