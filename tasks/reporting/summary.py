"""What a run has to tell: how it ended, what changed, and what serves now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from preheat.diagnosis.cause import Diagnosis
from preheat.planning.names import image_tag
from preheat.progress import human_bytes, human_seconds
from preheat.rollout.outcome import Failure, Outcome
from preheat.rollout.tuned import Tuned
from preheat.state.differences import Difference
from preheat.state.status import ServiceStatus, Status
from preheat.tasks.in_time import publish_markdown
from preheat.tasks.markdown import block, inline, link
from preheat.tasks.reporting.overview import services_table

_CHANGES_IN_A_MESSAGE = 4
_DOWN = 3
_CHANGES_NOTHING = ("refused", "prefetched", "pruned")


@dataclass(frozen=True)
class Account:
    outcome: Outcome
    blamed: Sequence[Diagnosis] = ()
    """The ranks that failed: the new release's, and then any of the old one's."""
    cluster: Status | None = None
    """As it was when the run ended, if the run looked."""
    overview_url: str | None = None

    @property
    def message(self) -> str:
        """One paragraph of plain text."""
        hint = self.outcome.error.hint if self.outcome.error else None
        return sentences(self.outcome.sentence, self._verdict, self.effect, hint and f"What to do: {hint}")

    @property
    def effect(self) -> str:
        """What changed or was tried, and what serves now."""
        outcome = self.outcome
        return sentences(_listed("Changed", outcome.changes), _listed("Tried", outcome.tried), self._now)

    @property
    def summary(self) -> str:
        outcome = self.outcome
        parts = [f"# {inline(outcome.headline)}", inline(self._now), _bullets(self._facts())]
        if outcome.changes:
            parts += ["## What changed", _bullets(map(_change, outcome.changes))]
        if outcome.tried:
            parts += ["## What was tried", _bullets(map(_change, outcome.tried))]
        if outcome.error:
            parts += ["## Why it failed", *_cause(outcome.error)]
        if warnings := [each for each in outcome.warnings if each != str(outcome.error)]:
            parts += ["## Warnings", _bullets(map(inline, warnings))]
        if self.cluster:
            parts += [f"## On {inline(self.cluster.cluster)}", services_table(self.cluster)]
        if self.overview_url:
            parts += [link("What serves at this moment", self.overview_url)]
        return "\n\n".join(filter(None, parts))

    @property
    def diagnosis(self) -> str:
        outcome = self.outcome
        tails = ["\n".join(rank.tail) for rank in self.blamed]
        parts = ["# Diagnosis", f"**{inline(self._now)}**" if self._now else ""]
        for title, failure in (
            ("", outcome.error),
            ("The old release did not come back", outcome.restore_error),
        ):
            if failure:
                parts += [
                    title and f"## {title}",
                    f"Stage: {inline(failure.stage or 'none')}",
                    *_cause(failure),
                ]
                parts += [block(failure.log)] if failure.log and failure.log not in tails else []
        for rank in (each for each in self.blamed if each.tail):
            title = f"The end of the log of rank {rank.label} on {rank.node}"
            parts += [f"## {inline(title)}", block("\n".join(rank.tail))]
        return "\n\n".join(filter(None, parts))

    @property
    def _now(self) -> str:
        outcome = self.outcome
        if outcome.release and outcome.endpoint:
            return f"{_lead(outcome)}: {_release(outcome)}."
        if outcome.outcome in ("stopped", "removed"):
            return f"Nothing serves as {outcome.service} now."
        spared = "What serves was not changed." if outcome.outcome in _CHANGES_NOTHING else ""
        if self.cluster and outcome.service:
            return f"{spared} {_as_found(self.cluster, outcome.service)}".strip()
        if outcome.exit_code == _DOWN:
            return f"{outcome.service} is DOWN." if outcome.restore_error else "A service is DOWN."
        return spared

    @property
    def _verdict(self) -> str | None:
        """A search's. One that has no winner fails with it."""
        outcome = self.outcome
        return outcome.reason if isinstance(outcome, Tuned) and outcome.winner is not None else None

    def _facts(self) -> Iterator[str]:
        outcome = self.outcome
        facts = {
            "Search": self._verdict,
            "Downtime": _downtime(outcome),
            "Quality": outcome.quality and outcome.quality.get("summary"),
            "Benchmark": outcome.benchmark and outcome.benchmark.get("summary"),
            "Freed": outcome.removed and human_bytes(sum(item.bytes for item in outcome.removed)),
        }
        return (f"**{name}:** {inline(str(value))}" for name, value in facts.items() if value)


def publish_account(account: Account) -> None:
    outcome = account.outcome
    publish_markdown("summary", inline(outcome.headline[:300]), account.summary)
    if outcome.error:
        publish_markdown("diagnosis", inline(str(outcome.error)[:300]), account.diagnosis)


def sentences(*parts: str | None) -> str:
    return " ".join(each if each.endswith((".", "?")) else f"{each}." for each in parts if each)


def _lead(outcome: Outcome) -> str:
    if not outcome.exit_code:
        return "Serving now"
    if outcome.outcome != "rolled_back":
        return "Still serving"
    return "The old release never stopped" if outcome.overlapped else "The old release is back"


def _as_found(cluster: Status, name: str) -> str:
    found = next((each for each in cluster.services if each.service == name), None)
    if found and any(replica.serving for replica in found.replicas):
        return f"Serving now: {_release(found)}."
    if found:
        return f"{name} is {found.state}."
    return f"Nothing serves as {name}." if all(node.reachable for node in cluster.nodes) else ""


def _release(serving: Outcome | ServiceStatus) -> str:
    count = (serving.replicas or 1) if isinstance(serving, Outcome) else serving.replicas_wanted
    about = [
        f"{serving.model_title} at {serving.endpoint}/v1",
        serving.image and f"image {image_tag(serving.image)}",
        f"release {serving.release}",
        f"{count} replicas" if count > 1 else f"on {', '.join(serving.nodes)}",
    ]
    return ", ".join(each for each in about if each)


def _downtime(outcome: Outcome) -> str | None:
    if outcome.overlapped and not outcome.downtime_s:
        return "none"
    if outcome.downtime_s is None:
        return None
    return "at least " * (not outcome.downtime_exact) + human_seconds(outcome.downtime_s)


def _listed(lead: str, changes: Sequence[Difference]) -> str:
    said = [str(_shortened(each)) for each in changes[:_CHANGES_IN_A_MESSAGE]]
    more = [f"and {len(changes) - len(said)} more"] if len(changes) > len(said) else []
    return f"{lead} {'; '.join([*said, *more])}" if said else ""


def _change(change: Difference) -> str:
    return inline(str(_shortened(change)))


def _shortened(change: Difference) -> Difference:
    """Images of one repository are told apart by their tags."""
    if change.what != "image" or not (change.before and change.after):
        return change
    if change.before.rpartition("/")[0] != change.after.rpartition("/")[0]:
        return change
    old, new = change.before.rpartition("/")[2], change.after.rpartition("/")[2]
    return change.model_copy(update={"before": old, "after": new})


def _cause(failure: Failure) -> list[str]:
    return [block(str(failure)), *([f"**What to do:** {inline(failure.hint)}"] if failure.hint else [])]


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
