"""Bringing a plan's weights to every node, verified, in a cache that loads offline."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Self

from preheat.agent.store import weights
from preheat.nodes.fleet import attempts
from preheat.nodes.node import AgentError, Node
from preheat.planning.pins import Pins
from preheat.planning.plan import NodeLayout, Plan
from preheat.progress import Progress, Report, human_bytes, unreported
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import hardware_named
from preheat.supply.transfer.background import Background, Once
from preheat.supply.transfer.chain import Chain, Member, progress_of
from preheat.supply.weights.hub import Hub
from preheat.supply.weights.shared_cache import cache_writers


def missing_weight_bytes(node: Node, plan: Plan, pins: Pins) -> int:
    return node.remote(weights.survey)(_wanted(node, plan, pins))["missing"]


def check_weights(node: Node, plan: Plan, pins: Pins, report: Report = unreported) -> None:
    """Uses no network, and hashes only the files that were touched since they were verified."""
    try:
        assemble = node.remote(weights.assemble, on_event=lambda e: report(progress_of(node, e)), timeout=600)
        assemble(_wanted(node, plan, pins))
    except AgentError as error:
        if error.kind == "damaged":
            start = f"preheat start {shlex.quote(plan.command_name)}"
            error.hint = f"`{start}`, or `preheat prefetch` with its recipe, fetches it again."
        raise


def claim_weights(node: Node, plan: Plan, pins: Pins) -> None:
    """Tell every other cluster that shares the cache that this node uses them."""
    node.remote(weights.claim)(_wanted(node, plan, pins))


def drop_page_cache(node: Node, plan: Plan, pins: Pins) -> None:
    """Where the GPU shares the CPU's memory, cached weights take the room that loading them needs."""
    node.remote(weights.drop_pages)(_wanted(node, plan, pins))


class WeightsDelivery:
    """The first `deliver` starts every node, because each feeds the next. They serve until the block ends."""

    def __init__(
        self,
        nodes: Sequence[Node],
        plan: Plan,
        pins: Pins,
        cluster: Cluster,
        verify: bool = False,
        peers: Sequence[Node] = (),
    ) -> None:
        """`peers` need no weights, and may have them to give."""
        self._peers = peers
        # With one order for all runs, two of them cannot each wait for a lock that the other holds.
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._plan, self._pins, self._cluster, self._verify = plan, pins, cluster, verify
        self._begun = Once(self._begin)
        self._chain: Chain | None = None
        self._fetches: dict[Node, Background] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._chain:
            self._chain.close()

    def deliver(self, node: Node, report: Report = unreported) -> None:
        unclaimed = self._begun.result(node.name, report)
        fetch = unclaimed.pop(node, None)
        if fetch is None and self._chain:
            fetch = Background(lambda told: self._fetch(node, told))
        if fetch:
            fetch.follow(report)
        check_weights(node, self._plan, self._pins, report)
        size = sum(model.size for model in self._pins.models)
        report(Progress(f"{human_bytes(size)} verified" if size else "in place"))

    def _begin(self, report: Report) -> dict[Node, Background]:
        attempts(self._nodes, lambda node: claim_weights(node, self._plan, self._pins))
        surveys = attempts(self._nodes, lambda node: node.remote(weights.survey)(self._wanted(node)))
        if not self._verify and all(isinstance(found, dict) and not found["unverified"] for found in surveys):
            return {}
        reached = [node for node, found in zip(self._nodes, surveys, strict=True) if isinstance(found, dict)]
        writers = cache_writers({node: node.path(self._plan.layout(node.name).hf_home) for node in reached})
        members = attempts([node for node in reached if writers[node] is node], self._member)
        chain = self._chain = Chain(
            Hub(self._cluster, self._nodes[0].secrets).origin(),
            distrust=self._verify,
            uncache=hardware_named(self._plan.hardware).unified_memory,
        )
        donors = [each for each in attempts(self._peers, self._donor) if isinstance(each, Member)][:1]
        chain.link([*donors, *(member for member in members if isinstance(member, Member))])
        for donor in donors:
            chain.hold(donor.node)
        for node in reached:
            self._fetches[node] = self._begin_fetch(
                node, writers[node], list(writers.values()).count(node) > 1
            )
        return dict(self._fetches)

    def _begin_fetch(self, node: Node, writer: Node, writes_for_others: bool) -> Background:
        def work(report: Report) -> None:
            if writer is not node:
                report(Progress(f"shares its cache with {writer.name}"))
                wait([self._fetches[writer].future])
                if not self._fetches[writer].failed and self._sees_all(node):
                    return
            self._fetch(node, report)
            if writes_for_others:
                check_weights(node, self._plan, self._pins, report)

        return Background(work)

    def _sees_all(self, node: Node) -> bool:
        return not node.remote(weights.survey)(self._wanted(node))["unverified"]

    def _fetch(self, node: Node, report: Report) -> None:
        assert self._chain
        if node not in self._chain:
            self._chain.add(self._member(node))
        self._chain.fetch(node, report)
        self._chain.hold(node)

    def _donor(self, peer: Node) -> Member | None:
        wanted = _wanted(peer, None, self._pins)
        if peer.remote(weights.survey)(wanted)["unverified"]:
            return None
        return Member(peer, peer.remote(weights.blobs)(wanted), None)

    def _member(self, node: Node) -> Member:
        return Member(
            node, node.remote(weights.blobs)(self._wanted(node)), self._plan.layout(node.name).fabric_ip
        )

    def _wanted(self, node: Node) -> weights.Wanted:
        return _wanted(node, self._plan, self._pins, self._cluster.nas)


def _wanted(node: Node, plan: Plan | None, pins: Pins, nas: str | None = None) -> weights.Wanted:
    layout = (
        plan.layout(node.name)
        if plan
        else NodeLayout(node=node.name, hf_home=node.settings.hf_home, jit_cache="")
    )
    return weights.Wanted(
        models=[model.model_dump() for model in pins.models],
        hf_home=node.path(layout.hf_home),
        data_dir=node.data_dir,
        nas=nas and node.path(nas),
        model_files=layout.model_files and node.path(layout.model_files),
        model_path=layout.model_path and node.path(layout.model_path),
    )
