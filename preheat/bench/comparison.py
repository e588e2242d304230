"""Two results side by side: their figures, and what differs in their plans."""

from __future__ import annotations

from pydantic import computed_field

from preheat.bench.gate import figure
from preheat.bench.labels import Labels, labels_of
from preheat.bench.records import Result, Subject
from preheat.bench.workload import same_workload
from preheat.record import Record

METRICS = {
    "output_tokens_per_s": "output tokens/s",
    "requests_per_s": "requests/s",
    "goodput_per_s": "good requests/s",
    "ttft_ms": "TTFT p50, ms",
    "tpot_ms": "TPOT p50, ms",
    "itl_ms": "ITL p50, ms",
    "failed": "failed requests",
}


class Difference(Record):
    setting: str
    a: str | None
    b: str | None


class Change(Record):
    point: str
    metric: str
    a: float | None
    b: float | None
    change: float | None
    """`b` against `a`: -0.3 is 30% lower."""


class Comparison(Record):
    a: Result
    b: Result
    differences: tuple[Difference, ...]
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def labels(self) -> Labels:
        return labels_of(self.a, self.b)

    @property
    def sides(self) -> dict[str, Result]:
        """Each result under its label."""
        return {self.labels.a: self.a, self.labels.b: self.b}


def compare_results(a: Result, b: Result) -> Comparison:
    ours, theirs = settings_of(a.subject), settings_of(b.subject)
    differences = [
        Difference(setting=name, a=ours.get(name), b=theirs.get(name))
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    labels = labels_of(a, b)
    warnings = [f"{side}: {text}" for side, one in ((labels.a, a), (labels.b, b)) for text in one.warnings]
    if a.points and b.points and not same_workload(a.settings, b.settings):
        datasets = dict.fromkeys((a.settings.dataset, b.settings.dataset))
        which = f", with the {' and '.join(datasets)} datasets" if len(datasets) > 1 else ""
        warnings.append(f"the two sides were measured on different workloads{which}")
    return Comparison(
        a=a, b=b, differences=tuple(differences), changes=tuple(_changes(a, b)), warnings=tuple(warnings)
    )


def settings_of(subject: Subject) -> dict[str, str]:
    found: dict[str, object] = {
        "model": subject.model,
        **{f"commit of {repo}": commit for repo, commit in subject.model_commits.items()},
        "engine": subject.engine,
        "image": subject.image,
        "image digest": subject.image_digest,
        "hardware": subject.hardware,
        "GPU model": subject.gpu_model,
        "GPUs": subject.gpus,
        "nodes": ", ".join(subject.nodes),
        "endpoint": subject.url,
        **{flag: value or "on" for flag, value in subject.flags.items()},
        **{f"env {name}": value or '""' for name, value in subject.env.items()},
        **{f"mod {number}": command for number, command in enumerate(subject.mods, 1)},
    }
    return {name: str(value) for name, value in found.items() if value}


def _changes(a: Result, b: Result) -> list[Change]:
    changes = []
    for label in dict.fromkeys(point.label for point in (*a.points, *b.points)):
        for metric in METRICS:
            one, other = (
                figure(point, metric) if point else None for point in (a.point(label), b.point(label))
            )
            if one or other:
                change = round(other / one - 1, 4) if one and other is not None else None
                changes.append(Change(point=label, metric=metric, a=one, b=other, change=change))
    return changes
