"""From the requests of one load to its figures, by the definitions of `vllm bench serve`."""

from __future__ import annotations

from preheat.agent.load.percentiles import spread_ms
from preheat.bench.load import Load
from preheat.bench.records import ClientCost, LoadShape, Point, Spread
from preheat.spec.gates import Goodput

_BUSY_CORE = 0.85
_LAG_FLOOR_MS = 5.0
_LAG_SHARE = 0.05


def point_of(shape: LoadShape, load: Load, limits: Goodput, *, other_clients: bool = False) -> Point:
    """Failed requests are counted, and take no part in any other figure."""
    times = [
        (ttft, (whole - ttft) / (tokens - 1) if tokens > 1 else None, whole)
        for ttft, whole, _, tokens in load.samples
    ]
    input_tokens = sum(sample[2] for sample in load.samples)
    output_tokens = sum(sample[3] for sample in load.samples)
    e2e = Spread(**spread_ms(whole for _, _, whole in times))
    bounds = (limits.ttft_ms, limits.tpot_ms, limits.e2e_ms)

    def rate(count: int) -> float:
        return round(count / load.seconds, 4) if load.seconds else 0.0

    def is_good(request: tuple[float | None, ...]) -> bool:
        return all((time or 0) * 1000 <= bound for time, bound in zip(request, bounds, strict=True) if bound)

    return Point(
        **shape.model_dump(),
        completed=len(load.samples),
        failed=load.failed,
        errors=load.errors,
        duration_s=round(load.seconds, 4),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        output_tokens_per_s=rate(output_tokens),
        total_tokens_per_s=rate(input_tokens + output_tokens),
        requests_per_s=rate(len(load.samples)),
        goodput_per_s=rate(sum(map(is_good, times))) if any(bounds) else None,
        ttft_ms=Spread(**spread_ms(ttft for ttft, _, _ in times)),
        tpot_ms=Spread(**spread_ms(tpot for _, tpot, _ in times if tpot is not None)),
        itl_ms=load.itl_ms,
        e2e_ms=e2e,
        client=load.client,
        saturated=bool(load.client and _is_saturated(load.client, e2e)),
        other_clients=other_clients,
    )


def why_saturated(client: ClientCost) -> str:
    if client.cpu_share > _BUSY_CORE:
        return f"the load generator was saturated, at {client.cpu_share:.0%} of a core"
    return (
        f"the load generator ran {client.lag_ms:.0f} ms late on average without filling a core, "
        "which points to other work on its machine"
    )


def _is_saturated(client: ClientCost, e2e: Spread) -> bool:
    if e2e.mean is None:
        return False
    return client.cpu_share > _BUSY_CORE or client.lag_ms > max(_LAG_FLOOR_MS, _LAG_SHARE * e2e.mean)
