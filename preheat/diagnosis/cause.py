"""From every rank's log and exit to the rank that failed first, why, and what to do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from preheat.diagnosis.findings import Finding, Findings, is_warning, log_lines, signs_in
from preheat.diagnosis.signatures import Verdict, signature_named, signatures
from preheat.planning.plan import Role
from preheat.record import Record

_BEFORE, _AFTER, _TAIL = 6, 2, 12
_OUTLIVED_AFTER = 60
# Linux's numbers, as a container reports them: the controller's own may differ.
_SIGNALS = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_SIGNAL_HINTS = {
    "SIGILL": "The engine is built for a newer processor than this node's.",
    "SIGKILL": "If nobody killed it, the node ran out of memory: see `dmesg` there.",
    "SIGTERM": "Something outside preheat stopped it, such as earlyoom or a restart of Docker.",
}
_READ_THE_LOGS = "`preheat logs SERVICE --previous` shows the whole log of every rank."


@dataclass(frozen=True)
class RankEvidence:
    """A rank as it was when the gate failed, before anything stopped it."""

    node: str
    label: str
    log: str
    exit_code: int | None = None
    finished_at: float | None = None
    oom_killed: bool = False
    role: Role = "serve"


class Diagnosis(Record):
    node: str
    label: str
    message: str
    hint: str
    lines: tuple[str, ...]
    verdict: Verdict
    signature: str | None = None


class _Blame(IntEnum):
    """Lowest first. Node clocks differ, so times only break ties."""

    KNOWN_CAUSE = auto()
    OWN_FAILURE = auto()
    GENERAL = auto()
    SUSPECT = auto()
    ECHO = auto()
    NONE = auto()


@dataclass(frozen=True)
class _Reading:
    rank: RankEvidence
    lines: list[str]
    blame: _Blame
    finding: Finding | None


def diagnose(ranks: Sequence[RankEvidence], symptom: str) -> Diagnosis:
    """`symptom` is what the gate saw. With nothing to tell the ranks apart, the first is reported."""
    reading = min(map(_read, ranks), key=_order)
    rank, finding = reading.rank, reading.finding
    signature = finding.signature if finding else None
    why = (signature.message if signature else finding.text[:300]) if finding else None
    hint = signature.hint if signature else _SIGNAL_HINTS.get(_signal(rank) or "")
    return Diagnosis(
        node=rank.node,
        label=rank.label,
        message=_message(rank, symptom, why),
        hint=hint or _READ_THE_LOGS,
        lines=_excerpt(reading),
        verdict=signature.verdict if signature else "unknown",
        signature=signature.id if signature else None,
    )


def fatal_line(line: str) -> bool:
    """Whether a rank that logs this can never come up, even if its process lives on."""
    return any(sign.stops for sign in signs_in(line)) and not is_warning(line)


def boot_warnings(lines: Iterable[str], rdma: bool) -> list[str]:
    """`rdma` says that the ranks span nodes and should be using it."""
    signs = (sign for line in (lines if rdma else ()) for sign in signs_in(line) if sign.rdma_warning)
    return list(dict.fromkeys(f"{sign.message}. {sign.hint}" for sign in signs))


def _order(reading: _Reading) -> tuple[int, bool, float, float]:
    rank, signature = reading.rank, reading.finding.signature if reading.finding else None
    ended = math.inf if rank.finished_at is None else rank.finished_at
    return (
        reading.blame,
        rank.exit_code is None,
        ended,
        signatures().index(signature) if signature else math.inf,
    )


def _read(rank: RankEvidence) -> _Reading:
    lines = log_lines(rank.log)
    found = Findings(lines)
    # A rank that lives on, and has not said that it gave up, has got over its older errors.
    failed = rank.exit_code is not None or bool(found.first("wrapper"))
    if (cause := found.first("cause")) and (failed or len(lines) - cause.place <= _OUTLIVED_AFTER):
        return _Reading(rank, lines, _Blame.KNOWN_CAUSE, cause)
    if by_exit := (
        "oom-killed" if rank.oom_killed else "command-not-found" if rank.exit_code == 127 else None
    ):
        return _Reading(rank, lines, _Blame.KNOWN_CAUSE, Finding(len(lines), "", signature_named(by_exit)))
    return _Reading(rank, lines, *_lesser_finding(rank, found, failed))


def _lesser_finding(rank: RankEvidence, found: Findings, failed: bool) -> tuple[_Blame, Finding | None]:
    exited = rank.exit_code is not None
    general, echo, error = found.first("general"), found.first("echo"), found.unknown_error()
    suspect = (found.first("last") if exited else None) or found.first("suspect") or found.first("waiting")
    if error and failed:
        return _Blame.OWN_FAILURE, error
    if echo:
        return _Blame.ECHO, echo
    if general:
        return _Blame.GENERAL, found.first("suspect") or general
    if failed:
        return _Blame.OWN_FAILURE, None if _signal(rank) else suspect
    return (_Blame.SUSPECT, suspect or error) if suspect or error else (_Blame.NONE, None)


def _signal(rank: RankEvidence) -> str | None:
    code = rank.exit_code or 0
    return _SIGNALS.get(-code if code < 0 else code - 128)


def _message(rank: RankEvidence, symptom: str, why: str | None) -> str:
    name = "the router" if rank.role == "router" else f"rank {rank.label}"
    if rank.exit_code is None:
        return f"{symptom}; on {name}: {why}" if why else symptom
    killed = f" ({signal})" if (signal := _signal(rank)) else ""
    exited = f"{name} exited with code {rank.exit_code}{killed}" + (f": {why}" if why else "")
    # A symptom that is itself an exit may be a peer's, and would name the wrong rank.
    return exited if not symptom or "exited" in symptom else f"{symptom}; {exited}"


def _excerpt(reading: _Reading) -> tuple[str, ...]:
    place = reading.finding.place if reading.finding else len(reading.lines)
    if place >= len(reading.lines):
        return tuple(dict.fromkeys(reading.lines[-_TAIL:]))
    return tuple(dict.fromkeys(reading.lines[max(0, place - _BEFORE) : place + _AFTER + 1]))
