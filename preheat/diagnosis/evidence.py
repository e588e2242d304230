"""Gathering what the nodes and the ranks can say about a failed gate."""

from __future__ import annotations

import time
from collections.abc import Sequence

from preheat.agent.facts import kernel_log
from preheat.diagnosis.cause import Diagnosis, RankEvidence, diagnose
from preheat.diagnosis.kernel import lines_about
from preheat.diagnosis.setup import RankSetup
from preheat.errors import GateFailed, PreheatError
from preheat.nodes.fleet import Fleet, attempts, together
from preheat.nodes.node import Node
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.planning.plan import Plan

_LINES = 3000
_KERNEL_LOG_SECONDS = 3600


class NodeFaults:
    """Notes how the nodes stand before a launch, to tell afterwards whether one of them was restarted."""

    def __init__(self, fleet: Fleet, plan: Plan) -> None:
        self._fleet, self._plan = fleet, plan
        self._before = together(fleet.nodes(plan.nodes), self._standing)

    def find(self) -> Diagnosis | None:
        now = attempts(self._fleet.nodes(self._plan.nodes), lambda node: self._standing(node, settled=True))
        for name, before, after in zip(self._plan.nodes, self._before, now, strict=True):
            if isinstance(after, tuple) and after[0] != before[0]:
                return _restart(name, "rebooted", "the node rebooted", "`journalctl -b -1`")
            if isinstance(after, tuple) and not before[1] <= after[1]:
                return _restart(name, "docker-restarted", "dockerd was restarted", "`journalctl -u docker`")
        return None

    def _standing(self, node: Node, settled: bool = False) -> tuple[str, frozenset[str]]:
        daemon = runtime_of(node, self._plan.runtime).daemon(settled=settled)
        return node.boot_id, daemon


def diagnose_ranks(fleet: Fleet, plan: Plan, units: Sequence[Unit], symptom: GateFailed) -> Diagnosis | None:
    ranks = {rank.label: rank for rank in plan.ranks}

    def evidence_of(unit: Unit) -> RankEvidence:
        node, rank = fleet.node(unit.node), ranks[unit.label]
        return RankEvidence(
            unit.node,
            unit.label,
            log=runtime_of(node, unit.runtime).log(unit, tail=_LINES).text,
            exit_code=None if unit.running else 137 if unit.exit_code is None else unit.exit_code,
            finished_at=unit.finished_at,
            oom_killed=unit.oom_killed,
            role=rank.role,
            setup=RankSetup.of(plan, rank, fleet),
            kernel_log=_kernel_log(node, unit),
        )

    started = [unit for unit in units if unit.label in ranks and unit.started_at]
    started.sort(key=lambda unit: (unit.node != symptom.node, list(ranks).index(unit.label)))
    evidence = [each for each in attempts(started, evidence_of) if isinstance(each, RankEvidence)]
    return diagnose(evidence, symptom.message) if evidence else None


def described(symptom: GateFailed, found: Diagnosis | None) -> GateFailed:
    if found is None:
        return GateFailed(
            symptom.message, node=symptom.node, hint=symptom.hint, stage=symptom.stage, log=symptom.log
        )
    return GateFailed(
        found.message,
        node=found.node,
        hint=found.hint if found.signature else symptom.hint or found.hint,
        stage=symptom.stage,
        log="\n".join(found.lines),
    )


def _kernel_log(node: Node, unit: Unit) -> list[str] | None:
    # A rank that has served for days has outlived what the kernel said then.
    moment = max(unit.started_at or 0, (unit.finished_at or time.time()) - _KERNEL_LOG_SECONDS)
    try:
        lines = node.remote(kernel_log.since, timeout=20)(moment)
    except PreheatError:
        return None
    container = unit.id if unit.runtime == "docker" else None
    return None if lines is None else list(lines_about(lines, container))


def _restart(node: str, signature: str, message: str, where: str) -> Diagnosis:
    hint = f"If it happens again, look for the cause in {where} there."
    return Diagnosis(
        node=node, label="", message=message, hint=hint, lines=(), verdict="transient", signature=signature
    )
