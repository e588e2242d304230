"""Launching every rank and gating them. A relaunch shows in Prefect as a retry of `boot`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from preheat.errors import GateFailed
from preheat.gates.benchmark.gate import BenchmarkGate
from preheat.gates.health import HealthGate
from preheat.gates.protocol import Candidate, Gate
from preheat.gates.quality.gate import QualityGate
from preheat.gates.warmup.gate import WarmupGate
from preheat.record import Record
from preheat.rollout.attempts import BootAttempts
from preheat.tasks.benchmark import publish_result
from preheat.tasks.defining import stage_task
from preheat.tasks.delivery import is_transient
from preheat.tasks.quality import publish_judgement
from preheat.tasks.run import Run

BOOT_GATES: tuple[Gate, ...] = (HealthGate(), WarmupGate())
UNMEASURED_GATES: tuple[Gate, ...] = (*BOOT_GATES, QualityGate(publish_judgement))
ALL_GATES: tuple[Gate, ...] = (*UNMEASURED_GATES, BenchmarkGate(publish_result))


@stage_task("launch")
def _launch(run: Run, boot: BootAttempts, node: str) -> None:
    with run.timed("launch", node) as report:
        boot.launch(node, report)


def _pass(run: Run, gate: Gate, candidate: Candidate) -> Record | None:
    @stage_task(f"{gate.name} gate")
    def check(run: Run) -> Record | None:
        with run.timed(gate.name, limit=candidate.deadline()[0] if gate.boots else None) as report:
            result = gate.check(candidate, report)
            candidate.require_ranks()
            return result

    return check(run)


@stage_task("boot", retry_condition_fn=is_transient)
def _attempt(run: Run, boot: BootAttempts, gates: Sequence[Gate]) -> dict[str, Any]:
    report = run.reporter(run.prefix + "boot")
    try:
        with contextlib.ExitStack() as watched:
            with boot.hold.booting(boot.plan, report):
                if boot.begin_attempt(report):
                    run.join([_launch.submit(run, boot, name) for name in boot.plan.nodes])
                candidate = watched.enter_context(boot.candidate())
                results = {gate.name: _pass(run, gate, candidate) for gate in gates if gate.boots}
            boot.booted(candidate, report)
            results |= {gate.name: _pass(run, gate, candidate) for gate in gates if not gate.boots}
    except GateFailed as symptom:
        raise boot.failed(symptom, report) from None
    return {name: result.model_dump(mode="json") for name, result in results.items() if result}


def bring_up(run: Run, boot: BootAttempts, gates: Sequence[Gate] = BOOT_GATES) -> dict[str, Any]:
    """What each gate found, by its name."""
    # One to spare, for a try without the compile cache. `boot` decides which are used.
    retries = boot.plan.boot.attempts
    try:
        return _attempt.with_options(retries=retries, retry_delay_seconds=boot.backoffs)(run, boot, gates)
    except GateFailed:
        run.blamed += filter(None, [boot.blamed])
        raise
