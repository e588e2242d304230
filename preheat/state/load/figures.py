"""From two samples of each replica to rates and latencies. Pure."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from preheat.engines.metrics import Counters, known_max, known_sum
from preheat.record import Record
from preheat.state.load.sampling import Sample, ServerSample

_TOTALS = (
    "requests",
    "prompt_tokens",
    "output_tokens",
    "first_tokens",
    "ttft_seconds",
    "timed_tokens",
    "decode_seconds",
)


class Load(Record):
    """None is unknown, and never stands for zero. Rates and latencies are those of `window_s`."""

    running: int | None = None
    queued: int | None = None
    held: int | None = None
    """Requests that wait for it at the gateway. They are not among `queued`."""
    kv_cache_used: float | None = None
    """From 0 to 1, of the fullest cache."""
    gpu_busy: float | None = None
    """From 0 to 1, the mean over its GPUs. A neighbour's work on a shared GPU counts too."""
    window_s: float | None = None
    requests_per_s: float | None = None
    prompt_tokens_per_s: float | None = None
    output_tokens_per_s: float | None = None
    ttft_s: float | None = None
    """The mean time to the first token. None if no reply began in the window."""
    ttft_p95_s: float | None = None
    """Estimated from the engine's buckets."""
    tpot_s: float | None = None
    """The mean time per output token."""
    first_tokens: int = 0
    """How many replies `ttft_s` is the mean of."""
    timed_tokens: int = 0
    """How many tokens `tpot_s` is the mean of."""
    ttft_since_start_s: float | None = None
    tpot_since_start_s: float | None = None
    missing: tuple[str, ...] = ()
    """Why servers are left out of these figures."""


@dataclass(frozen=True)
class _Step:
    counted: Counters
    seconds: float


def load_between(before: Sample | None, after: Sample) -> Load:
    """With no `before`, or after a restart, only what one sample can tell."""
    return load_of([(before, after)])


def load_of(replicas: Iterable[tuple[Sample | None, Sample]]) -> Load:
    """Several replicas as one: counts and rates are added, and latencies weighted."""
    pairs = list(replicas)
    now = [each for _, after in pairs for each in own_counters(after).values()]
    steps = [step for before, after in pairs for step in _steps(before, after)]
    whole, recent = summed(now), summed([step.counted for step in steps])
    return Load(
        running=None if whole.running is None else round(whole.running),
        queued=None if whole.queued is None else round(whole.queued),
        kv_cache_used=whole.kv_cache_used,
        window_s=known_max(step.seconds for step in steps),
        requests_per_s=_rate(steps, "requests"),
        prompt_tokens_per_s=_rate(steps, "prompt_tokens"),
        output_tokens_per_s=_rate(steps, "output_tokens"),
        ttft_s=_mean(recent.ttft_seconds, recent.first_tokens),
        ttft_p95_s=_quantile(recent.ttft_buckets, 0.95),
        tpot_s=_mean(recent.decode_seconds, recent.timed_tokens),
        first_tokens=round(recent.first_tokens or 0),
        timed_tokens=round(recent.timed_tokens or 0),
        ttft_since_start_s=_mean(whole.ttft_seconds, whole.first_tokens),
        tpot_since_start_s=_mean(whole.decode_seconds, whole.timed_tokens),
        missing=tuple(dict.fromkeys(s.missing for _, after in pairs for s in after.servers if s.missing)),
    )


def own_counters(sample: Sample) -> dict[str, Counters]:
    """By rank: what each server adds to the service's figures."""
    return {
        each.rank: _own(each, each.counters, sample.generates) for each in sample.servers if each.counters
    }


def summed(every: Sequence[Counters]) -> Counters:
    sums = {
        name: known_sum(getattr(each, name) for each in every) for name in ("running", "queued", *_TOTALS)
    }
    histograms = [each.ttft_buckets for each in every if each.ttft_buckets]
    # Two releases of an engine may differ in their bounds.
    shared = [bound for bound in (histograms or [{}])[0] if all(bound in each for each in histograms)]
    return Counters.model_validate(
        sums
        | {
            "kv_cache_used": known_max(each.kv_cache_used for each in every),
            "ttft_buckets": {bound: sum(each[bound] for each in histograms) for bound in shared},
        }
    )


def _own(server: ServerSample, counters: Counters, generates: bool) -> Counters:
    # A request passes through a prefill and a decode server. The second sees all of it, from its arrival.
    if server.role == "prefill":
        return Counters(queued=counters.queued, kv_cache_used=counters.kv_cache_used)
    if generates:
        return counters
    return counters.model_copy(update=dict.fromkeys(("output_tokens", "timed_tokens", "decode_seconds")))


def _steps(before: Sample | None, after: Sample) -> list[_Step]:
    if before is None or before.fingerprint != after.fingerprint:
        return []
    old, new = own_counters(before), own_counters(after)
    began, ended = ({each.rank: each.at for each in sample.servers} for sample in (before, after))
    return [
        _Step(counted, ended[rank] - began[rank])
        for rank in new
        if rank in old and ended[rank] > began[rank] and (counted := _counted(old[rank], new[rank]))
    ]


def _counted(old: Counters, new: Counters) -> Counters | None:
    """None if the server has started again. A series that has labels appears with its first count."""
    grown = {name: (getattr(new, name) or 0) - (getattr(old, name) or 0) for name in _TOTALS}
    if min(grown.values()) < 0:
        return None
    grown["output_tokens"] = max(grown["output_tokens"] + new.unfinished_tokens - old.unfinished_tokens, 0)
    buckets = {bound: count - old.ttft_buckets.get(bound, 0) for bound, count in new.ttft_buckets.items()}
    told = {name: value for name, value in grown.items() if getattr(new, name) is not None}
    return Counters.model_validate(told | {"ttft_buckets": buckets})


def _rate(steps: Sequence[_Step], name: str) -> float | None:
    counts = ((getattr(step.counted, name), step.seconds) for step in steps)
    return known_sum(count / seconds for count, seconds in counts if count is not None)


def _mean(seconds: float | None, count: float | None) -> float | None:
    return seconds / count if seconds and count else None


def _quantile(buckets: Mapping[str, float], share: float) -> float | None:
    """As Prometheus estimates it: evenly within a bucket, and never beyond the last finite bound."""
    wanted = share * max(buckets.values(), default=0)
    low, below = 0.0, 0.0
    for bound, count in sorted((float(bound), count) for bound, count in buckets.items()):
        if wanted and count >= wanted:
            return (
                (low or None)
                if math.isinf(bound)
                else low + (bound - low) * (wanted - below) / (count - below)
            )
        low, below = bound, count
    return None
