"""From every rank's log and exit to the rank that failed first, why, and what to do."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

from preheat.diagnosis.findings import OUTLIVED_AFTER, Finding, Findings
from preheat.diagnosis.hints import hint_for
from preheat.diagnosis.kernel import kernel_finding
from preheat.diagnosis.lines import Line, log_lines
from preheat.diagnosis.setup import RankSetup
from preheat.diagnosis.signatures import Verdict, signature_named, signatures
from preheat.planning.plan import Role
from preheat.record import Record

_BEFORE, _AFTER, _TAIL, _LONG_TAIL = 6, 2, 12, 200
_LONGEST_QUOTE = 400
_ABOUT_A_GPU = re.compile(r"(?i)cuda|\bhip|[nr]ccl|gpu|device|cublas|nvml")
# Linux's numbers, as a container reports them: the controller's own may differ.
_SIGNALS = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_SIGNAL_HINTS = {
    "SIGILL": "The engine is built for a newer processor than this node's.",
    "SIGKILL": "Something killed it. `sudo dmesg` on the node shows whether the kernel did, and why.",
    "SIGTERM": "Something outside preheat stopped it, such as earlyoom or a restart of Docker.",
}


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
    setup: RankSetup = field(default_factory=RankSetup)
    kernel_log: Sequence[str] | None = None
    """What the node's kernel has logged about it. None where that cannot be read."""


class Diagnosis(Record):
    node: str
    label: str
    message: str
    hint: str
    lines: tuple[str, ...]
    verdict: Verdict
    signature: str | None = None
    tail: tuple[str, ...] = ()
    """The end of the rank's log. `lines` are only those around the cause."""


class _Blame(IntEnum):
    """Lowest first. Node clocks differ, so times only break ties."""

    KNOWN_CAUSE = auto()
    OWN_FAILURE = auto()
    GENERAL = auto()
    VANISHED = auto()
    SUSPECT = auto()
    ECHO = auto()
    NONE = auto()


@dataclass(frozen=True)
class _Reading:
    rank: RankEvidence
    lines: list[str]
    blame: _Blame
    finding: Finding | None
    killed_itself: bool = False


def diagnose(ranks: Sequence[RankEvidence], symptom: str) -> Diagnosis:
    """`symptom` is what the gate saw. With nothing to tell the ranks apart, the first is reported."""
    reading = min(map(_read, ranks), key=_order)
    rank, finding = reading.rank, reading.finding
    signature = finding.signature if finding else None
    return Diagnosis(
        node=rank.node,
        label=rank.label,
        message=_message(reading, symptom),
        hint=_hint(reading) or _read_the_logs(rank),
        lines=(*_excerpt(reading), *(f"kernel: {line}" for line in (rank.kernel_log or ())[-3:])),
        verdict=signature.verdict if signature else "unknown",
        signature=signature.id if signature else None,
        tail=tuple(reading.lines[-_LONG_TAIL:]),
    )


def fatal_line(line: str) -> bool:
    """Whether a rank that logs this can never come up, even if its process lives on."""
    parsed = Line.parse(line)
    stopping = [sign for sign in signatures() if sign.stops and sign.pattern.search(parsed.said)]
    return any(not (parsed.is_remark if s.kind == "wrapper" else parsed.may_be_remark) for s in stopping)


def boot_warnings(lines: Iterable[str], rdma: bool) -> list[str]:
    """`rdma` says that the ranks span nodes and should be using it."""
    said = [Line.parse(line).said for line in lines] if rdma else []
    signs = (sign for sign in signatures() if sign.rdma_warning and any(map(sign.pattern.search, said)))
    return [f"{sign.message}. {sign.hint}" for sign in signs]


def _order(reading: _Reading) -> tuple[int, bool, bool, float, float]:
    rank, signature = reading.rank, reading.finding.signature if reading.finding else None
    ended = math.inf if rank.finished_at is None else rank.finished_at
    return (
        reading.blame,
        rank.exit_code is None,
        # A rank that left cleanly and in silence explains less than any other.
        rank.exit_code == 0 and not reading.finding,
        ended,
        signatures().index(signature) if signature in signatures() else math.inf,
    )


def _read(rank: RankEvidence) -> _Reading:
    lines = log_lines(rank.log)
    found = Findings(lines, rank.setup)
    rank = replace(rank, setup=found.setup)
    # A rank that lives on, and has not said that it gave up, has got over its older errors.
    failed = rank.exit_code is not None or found.gave_up
    if (cause := found.first("cause")) and (failed or len(lines) - cause.place <= OUTLIVED_AFTER):
        return _Reading(rank, lines, _Blame.KNOWN_CAUSE, cause, found.killed_itself)
    blame, finding = _lesser_finding(rank, found, failed)
    if outside := _from_the_node(rank, finding, blame, len(lines)):
        sure = outside.signature and outside.signature.kind != "suspect"
        return _Reading(rank, lines, _Blame.KNOWN_CAUSE if sure else blame, outside)
    return _Reading(rank, lines, blame, finding, found.killed_itself)


def _lesser_finding(rank: RankEvidence, found: Findings, failed: bool) -> tuple[_Blame, Finding | None]:
    exited = rank.exit_code is not None
    general, echo, error = found.first("general"), found.first("echo"), found.unknown_error()
    suspect = (found.first("last") if exited else None) or found.first("suspect") or found.first("waiting")
    if error and failed:
        return _Blame.OWN_FAILURE, error
    if (killed := found.first("killed")) and not (general and general.place < killed.place):
        return _Blame.OWN_FAILURE, killed
    if echo:
        return _Blame.ECHO, echo
    if general:
        return _Blame.GENERAL, found.first("suspect") or general
    if vanished := found.first("vanished"):
        return _Blame.VANISHED, vanished
    if failed:
        return _Blame.OWN_FAILURE, None if _signal(rank) else suspect
    # The rank lives on, so the error's family and its verdict do not apply.
    suspect = suspect or (error and replace(error, signature=None))
    return (_Blame.SUSPECT, suspect) if suspect else (_Blame.NONE, None)


def _from_the_node(rank: RankEvidence, finding: Finding | None, blame: _Blame, end: int) -> Finding | None:
    """What the kernel or the runtime knows, where that says more than the rank's own log."""
    kernel, place = rank.kernel_log or (), finding.place if finding else end
    if killed := kernel_finding(kernel, place, "killed"):
        return killed
    if rank.oom_killed or rank.exit_code == 127:
        return Finding(end, "", signature_named("oom-killed" if rank.oom_killed else "command-not-found"))
    # A driver's line names no container, so it may be about another's GPU.
    if finding and blame is _Blame.OWN_FAILURE and not _ABOUT_A_GPU.search(finding.text):
        return None
    unexplained = blame is _Blame.VANISHED or (blame is _Blame.OWN_FAILURE and not finding)
    suspect = kernel_finding(kernel, place, "suspect") if unexplained else None
    return kernel_finding(kernel, place, "cause") or suspect


def _hint(reading: _Reading) -> str | None:
    rank, finding = reading.rank, reading.finding
    if finding and finding.signature:
        setup = rank.setup if rank.kernel_log is None else rank.setup.with_traits("kernel-log")
        return hint_for(finding.signature, finding.text, setup)
    if finding or reading.killed_itself:
        return None
    if _signal(rank) == "SIGKILL" and rank.setup.meets("sglang"):
        return f"SGLang ends itself with SIGKILL after any error. {_read_the_logs(rank)}"
    if _signal(rank) == "SIGKILL" and rank.setup.meets("unified-memory"):
        return f"{_SIGNAL_HINTS['SIGKILL']} The likeliest reason is memory, which the GPU shares."
    return _SIGNAL_HINTS.get(_signal(rank) or "")


def _read_the_logs(rank: RankEvidence) -> str:
    return f"`{rank.setup.names['logs']}` shows the whole log of every rank."


def _signal(rank: RankEvidence) -> str | None:
    code = rank.exit_code or 0
    return _SIGNALS.get(-code if code < 0 else code - 128)


def _why(finding: Finding) -> str:
    quote = finding.text if len(finding.text) <= _LONGEST_QUOTE else f"{finding.text[:_LONGEST_QUOTE]}..."
    if not (signature := finding.signature):
        return quote
    worth_quoting = quote and signature.kind in ("cause", "error", "killed", "last")
    return f"{signature.message}: {quote}" if worth_quoting else signature.message


def _message(reading: _Reading, symptom: str) -> str:
    rank, why = reading.rank, reading.finding and _why(reading.finding)
    name = "the router" if rank.role == "router" else f"rank {rank.label}"
    if rank.exit_code is None:
        return f"{symptom}; on {name}: {why}" if why else symptom
    killed = f" ({signal})" if (signal := _signal(rank)) and not reading.killed_itself else ""
    exited = f"{name} exited with code {rank.exit_code}{killed}" + (f": {why}" if why else "")
    # A symptom that is itself an exit may be a peer's, and would name the wrong rank.
    return exited if not symptom or "exited" in symptom else f"{symptom}; {exited}"


def _excerpt(reading: _Reading) -> tuple[str, ...]:
    place = reading.finding.place if reading.finding else len(reading.lines)
    if place >= len(reading.lines):
        return tuple(dict.fromkeys(reading.lines[-_TAIL:]))
    return tuple(dict.fromkeys(reading.lines[max(0, place - _BEFORE) : place + _AFTER + 1]))
