"""Watching every rank while a gate waits: for an exit, a fatal line, a stall or the deadline."""

from __future__ import annotations

import math
import queue
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from functools import partial
from typing import Protocol, Self, TypeVar

import tenacity

from preheat.agent.facts import vitals
from preheat.engines import engine_named
from preheat.errors import GateFailed, TransientFault
from preheat.nodes.docker_link import DockerError
from preheat.nodes.fleet import Fleet, in_background
from preheat.nodes.node import Node
from preheat.nodes.runtime import Runtime, runtime_of
from preheat.nodes.units import Unit
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report, human_seconds, unreported
from preheat.ranks.boot_signs import Signs, Vitals
from preheat.ranks.progress_bars import Bar, bar_in
from preheat.spec.hardware import hardware_named
from preheat.supply import own_cache

Result = TypeVar("Result")

_POLL = 0.5
_LINES_A_POLL = 2000
# A rank that has logged its end usually exits by itself, and its exit code helps the diagnosis.
_DYING = 3.0
_DOCKER_PATIENCE = 600.0
# An engine whose own timeout ends a deadlock logs and exits within this time.
_LAST_WORDS = 60.0


class LogReader(Protocol):
    """What a line of a log means. `preheat.diagnosis.cause` is one."""

    def fatal_line(self, line: str) -> bool: ...

    def boot_warnings(self, lines: Iterable[str], rdma: bool) -> list[str]: ...


class RankWatch:
    """Each node has its own threads, so one that is reconnecting hides nothing on the others."""

    def __init__(
        self, fleet: Fleet, plan: Plan, reader: LogReader | None = None, *, exits_only: bool = False
    ) -> None:
        self.plan = plan
        self._reader, self._exits_only = reader, exits_only
        self.ended = threading.Event()
        self._healthy = False
        self._nodes = fleet.nodes(plan.nodes)
        self._phases = [(re.compile(pattern), label) for pattern, label in engine_named(plan.engine).phases]
        self._report: Report = unreported
        self._untold: queue.SimpleQueue[Progress] = queue.SimpleQueue()
        """A warning may be read while no gate is running to report it."""
        self._phase = "starting"
        self._reached: dict[tuple[str, str], int] = {}
        self._progressed = time.monotonic()
        self._looked = dict.fromkeys(plan.nodes, self._progressed)
        self._pids: dict[str, list[int]] = {}
        self._doomed: tuple[float, GateFailed] | None = None
        self._open_bars: dict[tuple[str, str], Bar | None] = {}
        self._bar_to_show: Bar | None = None
        self._silent_at = -math.inf

    def __enter__(self) -> Self:
        watchers = (self._watch_ranks,) if self._exits_only else (self._watch_ranks, self._watch_vitals)
        self._watchers = [in_background(partial(watch, node)) for node in self._nodes for watch in watchers]
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()

    def note_healthy(self) -> None:
        """Boot lines that are read after this are old news."""
        self._phase, self._healthy = "warming up", True
        self._open_bars, self._bar_to_show, self._silent_at = {}, None, -math.inf

    def note_booted(self) -> None:
        """From here on only an exit counts. A long measurement logs nothing, and is no hang."""
        self._exits_only = True

    @property
    def fell_silent(self) -> bool:
        """Whether no rank made progress for long, just now. A deadline or the engine may end a hang first."""
        return time.monotonic() - self._silent_at < _LAST_WORDS

    def progressed(self) -> None:
        self._progressed = time.monotonic()

    def during(self, work: Callable[[], Result], report: Report, *, limit: float, too_long: str) -> Result:
        """Run `work`, unless the service fails first."""
        self._report = report
        self.progressed()
        deadline, future = time.monotonic() + limit, in_background(work)
        try:
            while not wait([future], timeout=0.1).done:
                self._tell_warnings()
                self._judge(limit)
                if time.monotonic() > deadline:
                    raise self._stuck(too_long, None)
            return future.result()
        finally:
            self._tell_warnings()
            self._report = unreported

    def _tell_warnings(self) -> None:
        while not self._untold.empty():
            self._report(self._untold.get())

    def _judge(self, limit: float) -> None:
        for watcher in self._watchers:
            if watcher.done():
                watcher.result()
        if self._doomed and not self._exits_only and time.monotonic() - self._doomed[0] > _DYING:
            raise self._doomed[1]
        # Time in which a node could not be seen is no evidence of a hang.
        quiet = min(self._looked.values()) - self._progressed
        if not self._exits_only and quiet > min(self.plan.boot.stall_timeout, limit) / 2:
            self._silent_at = time.monotonic()
        if not self._exits_only and quiet > self.plan.boot.stall_timeout:
            hint = "If this boot is only slow and silent, raise stall_timeout under [boot]."
            raise self._stuck(f"the service hung: no rank made progress for {human_seconds(quiet)}", hint)

    def _stuck(self, message: str, hint: str | None) -> TransientFault:
        """The rank that got least far is the likeliest cause, since the others wait for it."""
        reached = sorted(self._reached.copy().items(), key=lambda item: item[1])
        bars = {rank: f", at {bar}" for rank, bar in self._open_bars.copy().items() if bar}
        if self._healthy or not reached or reached[0][1] == reached[-1][1]:
            seen = self._phase + next(iter(bars.values()), "")
            return TransientFault(f"{message} (last seen: {seen})", hint=hint)
        (node, label), step = reached[0]
        behind = self._phases[step][1] + bars.pop((node, label), "")
        where = f"last seen: {self._phase}{next(iter(bars.values()), '')}, and on rank {label} {behind}"
        return TransientFault(f"{message} ({where})", node=node, hint=hint)

    def _watch_ranks(self, node: Node) -> None:
        runtime, signs = runtime_of(node, self.plan.runtime), Signs()
        # Apart from the log's, or a line that was seen before its end would be a repeat, and go unread.
        early_signs = Signs()
        cursors: dict[str, str | None] = {}
        routers = {rank.label for rank in self.plan.ranks if rank.role == "router"}

        def look() -> None:
            # A router that waits for its workers logs and allocates without end, so only its exit counts.
            units = [
                unit for unit in running_ranks(runtime, node.name, self.plan) if unit.label not in routers
            ]
            self._pids[node.name] = [unit.pid for unit in units if unit.pid]
            for unit in () if self._exits_only else units:
                chunk = runtime.log(unit, tail=_LINES_A_POLL, after=cursors.get(unit.id))
                cursors[unit.id] = chunk.cursor
                self._read(unit, [line for line in chunk.text.splitlines() if signs.is_news(line)])
                for frame in runtime.unfinished(unit):
                    if early_signs.is_news(frame):
                        self._note_news(unit, frame)
                    else:
                        # The log may have brought a line from before this bar only now.
                        self._note_bar(unit, frame)

        # A node that is loading a terabyte can keep dockerd from answering for minutes.
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(DockerError),
            stop=tenacity.stop_after_delay(_DOCKER_PATIENCE) | tenacity.stop_when_event_set(self.ended),
            wait=tenacity.wait_fixed(2),
            reraise=True,
        )
        patiently(look)
        while not self.ended.wait(_POLL):
            patiently(look)

    def _watch_vitals(self, node: Node) -> None:
        signs, plan = Signs(), self.plan
        writable = [
            m for rank in plan.ranks if rank.node == node.name for m in rank.mounts if not m.read_only
        ]
        caches = [own_cache.in_use(node, plan), *(m.host for m in writable if _is_cache(m.kind, m.host))]
        containers, gpus = plan.runtime == "docker", hardware_named(plan.hardware).vendor is not None
        while not (self.ended.wait(min(5, plan.boot.stall_timeout / 8)) or self._exits_only):
            sample = node.remote(vitals.sample, timeout=600)(
                self._pids.get(node.name, []), caches, containers, gpus
            )
            if doing := signs.activity(Vitals.model_validate(sample)):
                self.progressed()
            # A bar is shown from here, so at a pace that a log can bear.
            bar, self._bar_to_show = self._bar_to_show, None
            if bar or doing:
                self._report(Progress(f"{self._phase} ({bar or doing})"))
            self._looked[node.name] = time.monotonic()

    def _read(self, unit: Unit, lines: list[str]) -> None:
        for line in lines:
            self._note_news(unit, line)
            if not self._doomed and self._reader and self._reader.fatal_line(line):
                self._doomed = time.monotonic(), GateFailed("the engine gave up", node=unit.node)
        rdma = len(self._nodes) > 1 and any("NCCL_IB_HCA" in rank.env for rank in self.plan.ranks)
        for warning in self._reader.boot_warnings(lines, rdma) if self._reader else ():
            self._untold.put(Progress(f"{unit.node}: {warning}", warning=True))

    def _note_news(self, unit: Unit, line: str) -> None:
        self.progressed()
        self._note_phase(unit, line)
        if self._note_bar(unit, line):
            self._bar_to_show = self._open_bars.get((unit.node, unit.label))

    def _note_bar(self, unit: Unit, line: str) -> bool:
        if bar := bar_in(line):
            self._open_bars[unit.node, unit.label] = None if bar.finished else bar
        return bool(bar)

    def _note_phase(self, unit: Unit, line: str) -> None:
        """The service is in the furthest phase that any rank has reached."""
        step = next((step for step, (pattern, _) in enumerate(self._phases) if pattern.search(line)), None)
        if step is None or self._healthy:
            return
        further = step > max(self._reached.copy().values(), default=-1)
        self._open_bars[unit.node, unit.label] = None
        self._reached[unit.node, unit.label] = max(step, self._reached.get((unit.node, unit.label), 0))
        if further:
            self._phase, self._bar_to_show = self._phases[step][1], None
            self._report(Progress(self._phase))


def running_ranks(runtime: Runtime, node: str, plan: Plan) -> list[Unit]:
    """A plan's ranks on one node. Any exit is a failure, whatever its code."""
    units = {unit.label: unit for unit in runtime.units() if unit.is_of(plan)}
    for label in (rank.label for rank in plan.ranks if rank.node == node):
        if label not in units:
            raise GateFailed(f"rank {label} is gone: something other than preheat removed it", node=node)
        if not units[label].running:
            raise GateFailed(f"rank {label} exited", node=node)
    return list(units.values())


def _is_cache(kind: str, path: str) -> bool:
    """Recipes mount caches of their own. Other mounts may be far too large to walk."""
    return kind == "extra" and bool(re.search("cache|jit", path, re.IGNORECASE))
