"""Results of an engine with a given timing."""

from datetime import UTC, datetime

from preheat.bench.load import Load
from preheat.bench.points import point_of
from preheat.bench.records import ClientCost, Result, Spread, Subject
from preheat.bench.workload import shapes_of
from preheat.spec.gates import Benchmark


def result(ttft=0.1, tpot=0.02, *, tokens=None, failed=0, others=False, cpu=0.1, subject=None, **table):
    settings, points = Benchmark.model_validate(table), []
    for shape in shapes_of(settings):
        count = tokens or shape.output_len
        whole = ttft + tpot * (count - 1)
        load = Load(
            samples=[(ttft, whole, shape.input_len, count)] * max(shape.requests - failed, 0),
            itl_ms=Spread(p50=tpot * 1000),
            seconds=whole * shape.requests / shape.concurrency,
            failed=min(failed, shape.requests),
            client=ClientCost(processes=1, cpu_s=1, cpu_share=cpu, lag_ms=1),
        )
        points.append(point_of(shape, load, settings.goodput, other_clients=others))
    about = Subject(**{"model": "lab/tiny", "service": "svc", "release": "r1"} | (subject or {}))
    return Result(measured_at=datetime.now(UTC), subject=about, settings=settings, points=points)
