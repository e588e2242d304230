"""Results on the nodes, beside their service's releases."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from preheat.bench.gate import comparable
from preheat.bench.records import Result
from preheat.nodes.node import Node
from preheat.state.ledger import read_documents, write_document

_FOLDER = "benchmarks"


def save_result(nodes: Sequence[Node], result: Result) -> None:
    path = f"{_FOLDER}/{result.subject.release}/{result.measured_at:%Y%m%d-%H%M%S-%f}.json"
    write_document(nodes, str(result.subject.service), path, result.model_dump_json(indent=1))


def stored_results(nodes: Sequence[Node], service: str) -> list[Result]:
    """Oldest first. A damaged file is passed over: it must not stop a deploy."""
    results = []
    for text in read_documents(nodes, service, f"{_FOLDER}/*/*.json").values():
        with contextlib.suppress(ValidationError):
            results.append(Result.model_validate_json(text))
    return sorted(results, key=lambda result: result.measured_at)


def latest_by_release(results: Iterable[Result]) -> list[Result]:
    return list({result.subject.release: result for result in results}.values())


def trend_of(results: Iterable[Result], newest: Result) -> list[Result]:
    """One result for each release that was measured as `newest` was, in the order of their deploys."""
    alike = [result for result in (*results, newest) if result.points and comparable(result, newest)]
    return latest_by_release(alike)
