"""Latency, CPU time and memory. `servers` maps a path's name to its running process."""

import asyncio
import collections
import contextlib
import statistics
import time

from benchmarks.gateway import client
from benchmarks.gateway.backend import HELD
from preheat.agent.load.percentiles import spread_ms

_WARMUP = 10
_CPU_STREAMS, _CPU_CHUNKS, _CPU_PACE_S, _CPU_ROUNDS = 300, 200, 0.03, 3
_WAVES, _WAVE_CHUNKS = 5, 4
_LONG_STREAMS, _LONG_CHUNKS, _LONG_PACE_S = 100, 1500, 0.004


def _in_turn(servers, rounds):
    """Each round starts one path later, so that none always follows the same other."""
    names = list(servers)
    for number in range(rounds):
        for place in range(len(names)):
            yield number, names[(number + place) % len(names)]


def _errors(streams):
    return dict(collections.Counter(stream.error for stream in streams if stream.error))


def _require_whole(name, streams):
    if errors := _errors(streams):
        raise RuntimeError(f"streams failed on the path `{name}`, so its figure would mean nothing: {errors}")


async def ttft(servers, requests, image_bytes=0):
    """One request at a time on a connection that is kept, with the same bodies on every path."""
    seen = {name: [] for name in servers}
    async with contextlib.AsyncExitStack() as stack:
        sessions = {name: await stack.enter_async_context(client.connect(s)) for name, s in servers.items()}
        for turn, (number, name) in enumerate(_in_turn(servers, _WARMUP + requests)):
            if turn % len(servers) == 0:
                body = client.chat(number, 2, 0.001, image_bytes)
            stream = await client.Stream(2).run(sessions[name], body)
            _require_whole(name, [stream])
            seen[name].append(stream.ttft_s)
    spreads = {name: spread_ms(seconds[_WARMUP:]) for name, seconds in seen.items()}
    return {"requests": requests, "body_bytes": len(body)} | {
        name: {
            "median_ms": round(ms["p50"], 2),
            "p99_ms": round(ms["p99"], 2),
            "added_ms": round(ms["p50"] - spreads["direct"]["p50"], 2),
            "added_p99_ms": round(ms["p99"] - spreads["direct"]["p99"], 2),
        }
        for name, ms in spreads.items()
    }


async def cpu(servers, scale):
    """A proxy's CPU time for whole streams, over their chunks."""
    tokens = max(2, round(_CPU_CHUNKS * scale))
    bodies = [client.chat(number, tokens, _CPU_PACE_S) for number in range(_CPU_STREAMS)]
    chunks, costs, reads = tokens * len(bodies), collections.defaultdict(list), collections.Counter()
    for _, name in _in_turn(servers, _CPU_ROUNDS):
        async with client.connect(servers[name]) as session:
            before = servers[name].cpu_seconds()
            streams, ended = client.start(session, bodies, tokens)
            await ended
            costs[name].append(round((servers[name].cpu_seconds() - before) / chunks * 1e6, 1))
        _require_whole(name, streams)
        reads[name] += sum(stream.reads for stream in streams)
    return {"streams": len(bodies), "chunks": chunks} | {
        name: {
            "us_a_chunk": statistics.median(runs),
            "runs_us": runs,
            # Above 1, chunks were passed on together, which costs less.
            "chunks_a_read": round(chunks * len(runs) / reads[name], 2),
        }
        for name, runs in costs.items()
    }


async def waves(servers, direct, count):
    """Streams on new connections, which the backend keeps open until every one has had a token."""
    bodies = [client.chat(number, _WAVE_CHUNKS, HELD) for number in range(count)]
    seen = {name: [] for name in servers}
    for _, name in _in_turn(servers, _WAVES):
        seen[name].append(await _wave(servers[name], direct, bodies))
    return {"streams": count} | {name: _wave_summary(found) for name, found in seen.items()}


async def _wave(server, direct, bodies):
    async with client.connect(server) as session, client.connect(direct) as backend:
        began = time.monotonic()
        streams, ended = client.start(session, bodies, _WAVE_CHUNKS)
        for stream in streams:
            await stream.begun.wait()
        wave = {
            "open_at_once": sum(not stream.error for stream in streams),
            "seconds_to_open": round(time.monotonic() - began, 2),
            "resident_mb": server.resident_mb(),
        }
        await backend.post("/let-go")
        await ended
    return wave | {"errors": _errors(streams)}


def _wave_summary(found):
    # The first wave makes the heap and the pool of connections, so growth counts from the second.
    _, second, *later = (wave["resident_mb"] for wave in found)
    return {
        "open_at_once": min(wave["open_at_once"] for wave in found),
        "failed": sum(sum(wave["errors"].values()) for wave in found),
        "resident_mb": max(second, *later),
        "growth": round(max(later) / second, 3),
        "waves": found,
    }


async def long_streams(name, server, scale):
    """Memory when a tenth of the chunks have passed, and at nine tenths."""
    tokens = max(100, round(_LONG_CHUNKS * scale))
    bodies = [client.chat(number, tokens, _LONG_PACE_S) for number in range(_LONG_STREAMS)]
    chunks, resident = tokens * len(bodies), []
    async with client.connect(server) as session:
        streams, ended = client.start(session, bodies, tokens)
        for share in (0.1, 0.9):
            while sum(stream.chunks for stream in streams) < share * chunks and not ended.done():
                await asyncio.sleep(0.02)
            resident.append(server.resident_mb())
        await ended
    _require_whole(name, streams)
    return {"chunks": chunks, "resident_mb": resident, "growth": round(resident[1] / resident[0], 3)}
