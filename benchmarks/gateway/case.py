"""The `gateway` case of `make bench`."""

import contextlib
import functools
import gc
import resource
import subprocess

import uvloop

from benchmarks.gateway import measures, paths, smg

_STREAMS = 4096
_REQUESTS, _LARGE_REQUESTS, _LARGE_BYTES = 1000, 100, 4_000_000

_ROWS = (
    ("TTFT, median, ms", "ttft", "median_ms"),
    ("TTFT, p99, ms", "ttft", "p99_ms"),
    ("TTFT with a 4 MB body, median, ms", "ttft_large", "median_ms"),
    ("TTFT with a 4 MB body, p99, ms", "ttft_large", "p99_ms"),
    ("CPU a chunk, µs", "cpu", "us_a_chunk"),
    ("chunks that arrived together", "cpu", "chunks_a_read"),
    ("streams open at once", "waves", "open_at_once"),
    ("streams that failed", "waves", "failed"),
    ("memory with all of them open, MB", "waves", "resident_mb"),
    ("memory, later waves against the second", "waves", "growth"),
    ("memory, end of long streams against their start", "long_streams", "growth"),
)


def gateway(scale):
    """The gateway's latency, CPU time and memory, beside smg and a direct connection. Needs no lab."""
    _allow_open_files(3 * _STREAMS)
    starters = {"gateway": paths.gateway}
    try:
        starters["smg"] = functools.partial(paths.smg, smg.install())
    except subprocess.CalledProcessError as error:
        print(f"\nsmg {smg.VERSION} could not be installed, so it is left out:\n{error.output[-1000:]}")
    with paths.backend() as (direct, replicas):
        results = uvloop.run(_measure(direct, functools.partial(_proxies, starters, replicas), scale))
    return results | {"smg_version": smg.VERSION if "smg" in starters else None}


def _allow_open_files(needed):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < needed:
        raise SystemExit(f"this case needs {needed} open files, and `ulimit -Hn` allows {most}; raise it")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextlib.contextmanager
def _proxies(starters, replicas):
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(start(replicas)) for name, start in starters.items()}


async def _measure(direct, proxies, scale):
    # Or the collector's walks over all that the other cases import would count as latency.
    gc.freeze()
    requests, large, streams = (max(2, round(n * scale)) for n in (_REQUESTS, _LARGE_REQUESTS, _STREAMS))
    with proxies() as servers:
        results = {
            "ttft": await measures.ttft({"direct": direct} | servers, requests),
            "ttft_large": await measures.ttft({"direct": direct} | servers, large, _LARGE_BYTES),
            "cpu": await measures.cpu(servers, scale),
        }
    # New processes, since a leak could hide in the memory that large bodies have left free.
    with proxies() as servers:
        results["long_streams"] = {
            name: await measures.long_streams(name, server, scale) for name, server in servers.items()
        }
        results["waves"] = await measures.waves(servers, direct, streams)
    return results


def side_by_side(results):
    names = ("direct", "gateway", "smg")
    yield " " * 48 + "".join(f"{name:>10}" for name in names)
    for title, measure, key in _ROWS:
        figures = (results[measure].get(name, {}).get(key, "-") for name in names)
        yield f"{title:<48}" + "".join(f"{figure:>10}" for figure in figures)
