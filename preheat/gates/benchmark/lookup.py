"""Finds the results that `compare` names: a file, a service, one of its releases, or a recipe."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from preheat.bench.comparison import Comparison, compare_results
from preheat.bench.gate import comparable
from preheat.bench.records import Result, Subject
from preheat.errors import InputError
from preheat.gates.benchmark.subject import planned_subject, recipe_digest, subject_of
from preheat.gates.benchmark.unpinned import planned_like
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.planner import make_plan
from preheat.quality.records import Evaluation
from preheat.spec.catalogue import catalogue
from preheat.spec.finding import in_a_source
from preheat.spec.gates import Benchmark
from preheat.spec.loading import LoadedRecipe, load_recipe
from preheat.state.archive import archived_releases
from preheat.state.benchmarks import latest_by_release, stored_results, trend_of
from preheat.state.evaluations import stored_evaluations
from preheat.state.records import Release
from preheat.state.replicas import refuse_a_replica, service_of
from preheat.state.survey import Survey, survey

_LARGEST_FILE = 16 << 20


class Lookup:
    """Opens the cluster only for a name that needs it."""

    def __init__(self, open_fleet: Callable[[], Fleet]) -> None:
        self._open_fleet = open_fleet
        self._evaluated: dict[str, dict[str | None, Evaluation]] = {}
        self._unpinned: dict[str | None, LoadedRecipe] = {}

    def compare(self, first: str, second: str | None) -> Comparison:
        """A recipe that was never measured has no place and no pins, so it is planned on the other side's."""
        sides = list(self.pair(first, second))
        unknown: set[str] = set()
        for number, name in enumerate((first, second)):
            if name in self._unpinned:
                other = sides[1 - number].subject
                found = planned_like(self._fleet, self._unpinned[name], other, self._release_of(other))
                sides[number], unknown = _unmeasured(found.subject, found.caveat), unknown | found.unknown
        comparison = compare_results(*sides)
        known = tuple(each for each in comparison.differences if each.setting not in unknown)
        return comparison.model_copy(update={"differences": known})

    def _release_of(self, subject: Subject) -> Release | None:
        if not (subject.service and subject.release):
            return None
        recorded = {release.id: release for release in self._survey.state(subject.service).releases}
        return recorded.get(subject.release) or archived_releases(
            self._fleet, self._survey, subject.service
        ).get(subject.release)

    def pair(self, first: str, second: str | None) -> tuple[Result, Result]:
        if second is not None:
            a, b = (_timed_first(self._candidates(name)) for name in (first, second))
            # The newest two that measured the same thing, before the newest two.
            matches = ((one, other) for other in reversed(b) for one in reversed(a) if comparable(one, other))
            return next(matches, (a[-1], b[-1]))
        if os.path.isfile(first):
            raise InputError(f"{first} is one side of a comparison; name the other too")
        results = self._results(self._survey.known(first).service)
        every = latest_by_release(results)
        # One that the quality gate turned away never reached the benchmark.
        judged = [result for result in every if result.points or self._was_turned_away(result)]
        releases = [str(result.subject.release) for result in (judged if len(judged) > 1 else every)]
        if len(releases) < 2:
            raise InputError(
                f"a comparison needs two measured releases, and {first} has {len(releases)}",
                hint="Name a second service, release, recipe or result file.",
            )
        return self.pair(f"{first}@{releases[-2]}", f"{first}@{releases[-1]}")

    def trend(self, a: Result, b: Result) -> list[Result]:
        if "_fleet" not in self.__dict__ or not b.subject.service or a.subject.service != b.subject.service:
            return []
        return trend_of(self._results(b.subject.service), b)

    def answers(self, result: Result) -> Evaluation | None:
        """The latest of its release. Two files are compared with no cluster, and so with no answers."""
        service = result.subject.service
        known = "_fleet" in self.__dict__ and service
        return self._evaluations(str(service)).get(result.subject.release) if known else None

    def _was_turned_away(self, result: Result) -> bool:
        evaluation = self.answers(result)
        return bool(evaluation and evaluation.verdict and evaluation.verdict.breaches)

    @cached_property
    def _fleet(self) -> Fleet:
        return self._open_fleet()

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._fleet)

    def _results(self, service: str) -> list[Result]:
        """With an empty one for each release of which only the answers are known."""
        refuse_a_replica(self._survey, service)
        results = stored_results(self._nodes, service)
        timed = {result.subject.release for result in results}
        others = (each for release, each in self._evaluations(service).items() if release not in timed)
        return sorted([*results, *map(_untimed, others)], key=lambda result: result.measured_at)

    def _evaluations(self, service: str) -> dict[str | None, Evaluation]:
        if service not in self._evaluated:
            stored = stored_evaluations(self._nodes, service, "latest")
            self._evaluated[service] = {each.subject.release: each for each in stored}
        return self._evaluated[service]

    @property
    def _nodes(self) -> list[Node]:
        return [node for node in self._fleet.nodes() if node.name not in self._survey.unreachable]

    def _candidates(self, name: str) -> list[Result]:
        if name.lower().endswith(".json"):
            return [_read_file(Path(name))]
        is_recipe = os.path.exists(name) or name in catalogue() or name.endswith((".toml", ".yaml"))
        if name not in self._survey.states and (is_recipe or in_a_source(name.partition(":")[0])):
            return self._of_recipe(name)
        service, _, release = (name, "", "") if name in self._survey.states else name.partition("@")
        return self._of_release(service, release or "current")

    def _of_release(self, service: str, name: str) -> list[Result]:
        state, results = self._survey.known(service), self._results(service)
        if name in ("current", "previous"):
            release = state.current if name == "current" else state.previous
            if release is None:
                raise InputError(f"{service} has no {name} release", hint=_measured(results))
            own = [result for result in results if result.subject.release == release.id]
            return own or [_unmeasured(subject_of(release))]
        found = [result for result in results if _is_named(result.subject, name)]
        if not found:
            raise InputError(f"{service} has no measured release or digest {name}", hint=_measured(results))
        if len({one.subject.release for one in found if str(one.subject.release).startswith(name)}) > 1:
            raise InputError(f"{name} starts the names of several releases", hint=_measured(found))
        return found

    def _of_recipe(self, name: str) -> list[Result]:
        loaded = load_recipe(name, cluster=lambda: self._fleet.cluster)
        digest = recipe_digest(loaded)
        services = {service_of(self._survey, name) for name in self._survey.states}
        stored = (result for service in services for result in self._results(service))
        found = [result for result in stored if result.subject.recipe_digest == digest]
        if found:
            return sorted(found, key=lambda result: result.measured_at)
        self._unpinned[name] = loaded
        return [_unmeasured(planned_subject(make_plan(loaded, self._fleet.cluster), loaded))]


def _is_named(subject: Subject, name: str) -> bool:
    digest = subject.image_digest or ""
    return any(text.startswith(name) for text in (subject.release or "", digest, digest.partition(":")[2]))


def _measured(results: list[Result]) -> str:
    releases = [str(result.subject.release) for result in latest_by_release(results)]
    return f"Measured releases: {', '.join(releases[-10:]) or 'none'}."


def _unmeasured(subject: Subject, caveat: str = "") -> Result:
    warning = f"it has not been measured on this cluster, so only its plan is compared{caveat}"
    return Result(
        measured_at=datetime.now(UTC), subject=subject, settings=Benchmark(), points=(), warnings=(warning,)
    )


def _untimed(evaluation: Evaluation) -> Result:
    verdict = evaluation.verdict
    why = f", as its answers failed: {verdict.reason}" if verdict and verdict.breaches else ""
    said = {"measured_at": evaluation.measured_at, "warnings": (f"it has no benchmark{why}",)}
    return _unmeasured(evaluation.subject).model_copy(update=said)


def _timed_first(results: list[Result]) -> list[Result]:
    return [result for result in results if result.points] or results


def _read_file(path: Path) -> Result:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_LARGEST_FILE)
        # PowerShell's `>` writes UTF-16.
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return Result.model_validate_json(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (UnicodeError, ValidationError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        why = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip() if first else str(error)
        raise InputError(
            f"{path} is not a benchmark result: {why}", hint="`preheat bench --json` writes one."
        ) from error
