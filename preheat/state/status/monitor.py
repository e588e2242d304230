"""A cluster's status with its load: once for `status`, or again and again for `top` and Prometheus."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass

from preheat.errors import NodeUnreachable
from preheat.nodes.activity import HostUse, gpu_use, host_use
from preheat.nodes.fleet import Fleet, in_background
from preheat.state.condition import judge
from preheat.state.load import Sample, load_between, sample_engine
from preheat.state.load.sampling import unanswered
from preheat.state.records import Release
from preheat.state.release_secrets import hide_secrets
from preheat.state.replicas import replica_name
from preheat.state.status.cluster import Status, surveyed_status
from preheat.state.status.loaded import Pairs, with_load, with_nodes_use
from preheat.state.status.readings import Readings
from preheat.state.survey import Survey

_WINDOW_S = 10
# A first look has no earlier sample, and takes two this far apart.
_BUSY_WINDOW_S = 1.0
_IDLE_WINDOW_S = 0.05
_NODE_PATIENCE_S = 5
_SECOND_CALL_S = 2
_ENGINE_PATIENCE_S = 3
_GPU_PATIENCE_S = 2


@dataclass(frozen=True)
class Look:
    status: Status
    surveyed: Survey
    samples: Mapping[str, Sample]
    """By record."""


def status_with_load(fleet: Fleet, only: str | None = None) -> Status:
    """A figure that cannot be had is None, and costs a few seconds at most."""
    return Monitor(fleet).look(only).status


def status_after_a_run(fleet: Fleet) -> Status:
    """Without the load. A node that gave the run no answer is not waited for a second time."""
    silent = [node.name for node in fleet.nodes() if not node.answered]
    has_asked = len(silent) < len(fleet.nodes())
    _expect_no_return(fleet)
    hosts = Readings(lambda name: host_use(fleet.node(name)), "the node")
    hosts.ask(silent if has_asked else ())
    found = hosts.collect(_SECOND_CALL_S)
    away = {name: each for name, each in found.items() if isinstance(each, NodeUnreachable)}
    return surveyed_status(fleet, away=away)[1]


class Monitor:
    """It keeps the fleet's connections, dials a lost node in the background, and remembers recent samples."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._hosts = Readings(lambda name: host_use(fleet.node(name)), "the node")
        self._gpus = Readings(lambda name: gpu_use(fleet.node(name)), "its GPU tool")
        self._earlier: deque[tuple[float, dict[str, Sample]]] = deque()
        self._has_looked = False

    def look(self, only: str | None = None) -> Look:
        first, self._has_looked = not self._has_looked, True
        self._call_the_nodes()
        # The first look waits for the nodes as long as any command does.
        hosts = {} if first else self._hosts.collect(_NODE_PATIENCE_S)
        away = {name: each for name, each in hosts.items() if not isinstance(each, HostUse)}
        self._gpus.ask(name for name in self._fleet.cluster.node_names if name not in away)
        surveyed, status = surveyed_status(self._fleet, only, away=away)
        pairs = self._pairs(surveyed, status, twice=first)
        hosts = hosts or self._hosts.collect(_NODE_PATIENCE_S, surveyed.unreachable)
        status = with_nodes_use(status, hosts, self._gpus.collect(_GPU_PATIENCE_S, surveyed.unreachable))
        return Look(with_load(status, pairs), surveyed, {name: now for name, (_, now) in pairs.items()})

    def _call_the_nodes(self) -> None:
        _expect_no_return(self._fleet)
        self._hosts.ask(self._fleet.cluster.node_names)

    def _pairs(self, surveyed: Survey, status: Status, twice: bool) -> Pairs:
        releases = _running(surveyed, status)
        for name in releases:
            # This also reads the credentials block that has its key.
            hide_secrets(surveyed.state(name), self._fleet.secrets)
        samples = self._sample(releases)
        if twice:
            samples |= self._sample_again(releases, samples)
        pairs = {name: (self._before(name, sample), sample) for name, sample in samples.items()}
        self._remember(samples)
        return pairs

    def _sample(self, releases: Mapping[str, Release]) -> dict[str, Sample]:
        def begin(release: Release) -> Future[Sample]:
            return in_background(lambda: sample_engine(self._fleet, release.plan))

        asked = {name: begin(release) for name, release in releases.items()}
        wait(asked.values(), _ENGINE_PATIENCE_S)
        return {
            name: each.result() if each.done() else unanswered(releases[name].plan)
            for name, each in asked.items()
        }

    def _sample_again(self, releases: Mapping[str, Release], first: dict[str, Sample]) -> dict[str, Sample]:
        told = {name: each for name, each in first.items() if any(s.counters for s in each.servers)}
        if not told:
            return {}
        self._remember(told)
        sampled = {name: releases[name] for name in told}
        if not any(_is_busy(None, each) for each in told.values()):
            self._fleet.stopping.wait(_IDLE_WINDOW_S)
            second = self._sample(sampled)
            if not any(_is_busy(told[name], each) for name, each in second.items()):
                return second
        self._fleet.stopping.wait(_BUSY_WINDOW_S)
        return self._sample(sampled)

    def _before(self, name: str, now: Sample) -> Sample | None:
        """The oldest that is of the same run of the engine."""
        earlier = (samples[name] for _, samples in self._earlier if name in samples)
        return next((each for each in earlier if load_between(each, now).window_s), None)

    def _remember(self, samples: dict[str, Sample]) -> None:
        now = time.monotonic()
        self._earlier.append((now, dict(samples)))
        while now - self._earlier[0][0] > _WINDOW_S:
            self._earlier.popleft()


def _is_busy(before: Sample | None, now: Sample) -> bool:
    load = load_between(before, now)
    return bool(load.running or load.queued or load.requests_per_s or load.output_tokens_per_s)


def _expect_no_return(fleet: Fleet) -> None:
    """A run waits over a minute for a node that has answered before. A view says that it is gone."""
    for node in fleet.nodes():
        node.answered = node.docker_answered = False


def _running(surveyed: Survey, status: Status) -> dict[str, Release]:
    """By record. Of a release that boots beside another, the one that clients reach."""
    names = (replica_name(each.service, one.replica) for each in status.services for one in each.replicas)
    releases = {name: judge(surveyed, name).release for name in names}
    return {name: release for name, release in releases.items() if release and surveyed.runs(release)}
