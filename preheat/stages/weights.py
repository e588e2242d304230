"""Bringing a plan's weights to every node, verified, in a cache that loads offline."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any, Self

from preheat.nodes.fleet import attempts
from preheat.nodes.node import AgentError, Node
from preheat.planning.pins import Pins
from preheat.planning.plan import Plan
from preheat.progress import Progress, Report, human_bytes, unreported
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import hardware_named
from preheat.stages.supply.chain import Chain, Member, progress_of
from preheat.stages.supply.errand import Errand, Once
from preheat.stages.supply.hub import Hub
from preheat.stages.supply.shared_cache import cache_writers
from preheat.stages.supply.unused import Removable, remove_unused, unused_weights

__all__ = [
    "Removable",
    "WeightsDelivery",
    "check_weights",
    "drop_page_cache",
    "missing_weight_bytes",
    "remove_unused",
    "unused_weights",
]


def missing_weight_bytes(node: Node, plan: Plan, pins: Pins) -> int:
    return int(node.call("weights.survey", _wanted(node, plan, pins))["missing"])


def check_weights(node: Node, plan: Plan, pins: Pins, report: Report = unreported) -> None:
    """Uses no network, and hashes only the files that were touched since they were verified."""
    try:
        wanted = _wanted(node, plan, pins)
        node.call("weights.assemble", wanted, on_event=lambda e: report(progress_of(node, e)), timeout=600)
    except AgentError as error:
        if error.kind == "damaged":
            error.hint = "Run `preheat prefetch` or `preheat deploy` with its recipe to fetch it again."
        raise


def drop_page_cache(node: Node, plan: Plan, pins: Pins) -> None:
    """Where the GPU shares the CPU's memory, cached weights take the room that loading them needs."""
    node.call("weights.drop_pages", _wanted(node, plan, pins))


class WeightsDelivery:
    """The first `deliver` starts every node, because each feeds the next. They serve until the block ends."""

    def __init__(
        self, nodes: Sequence[Node], plan: Plan, pins: Pins, cluster: Cluster, verify: bool = False
    ) -> None:
        # With one order for all runs, two of them cannot each wait for a lock that the other holds.
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._plan, self._pins, self._cluster, self._verify = plan, pins, cluster, verify
        self._begun = Once(self._begin)
        self._chain: Chain | None = None
        self._errands: dict[Node, Errand] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._chain:
            self._chain.close()

    def deliver(self, node: Node, report: Report = unreported) -> None:
        unclaimed = self._begun.result(node.name, report)
        errand = unclaimed.pop(node, None)
        if errand is None and self._chain:
            errand = Errand(lambda told: self._fetch(node, told))
        if errand:
            errand.follow(report)
        check_weights(node, self._plan, self._pins, report)
        size = sum(model.size for model in self._pins.models)
        report(Progress(f"{human_bytes(size)} verified" if size else "in place"))

    def _begin(self, report: Report) -> dict[Node, Errand]:
        surveys = attempts(self._nodes, lambda node: node.call("weights.survey", self._wanted(node)))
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
        chain.link([member for member in members if isinstance(member, Member)])
        for node in reached:
            self._errands[node] = self._errand(node, writers[node], list(writers.values()).count(node) > 1)
        return dict(self._errands)

    def _errand(self, node: Node, writer: Node, writes_for_others: bool) -> Errand:
        def work(report: Report) -> None:
            if writer is not node:
                report(Progress(f"shares its cache with {writer.name}"))
                wait([self._errands[writer].future])
                if not self._errands[writer].failed and self._sees_all(node):
                    return
            self._fetch(node, report)
            if writes_for_others:
                check_weights(node, self._plan, self._pins, report)

        return Errand(work)

    def _sees_all(self, node: Node) -> bool:
        return not node.call("weights.survey", self._wanted(node))["unverified"]

    def _fetch(self, node: Node, report: Report) -> None:
        assert self._chain
        if node not in self._chain:
            self._chain.add(self._member(node))
        self._chain.fetch(node, report)
        self._chain.hold(node)

    def _member(self, node: Node) -> Member:
        return Member(
            node, node.call("weights.blobs", self._wanted(node)), self._plan.layout(node.name).fabric_ip
        )

    def _wanted(self, node: Node) -> dict[str, Any]:
        return _wanted(node, self._plan, self._pins, self._cluster.nas)


def _wanted(node: Node, plan: Plan, pins: Pins, nas: str | None = None) -> dict[str, Any]:
    layout = plan.layout(node.name)
    paths = {
        "hf_home": layout.hf_home,
        "model_files": layout.model_files,
        "model_path": layout.model_path,
        "nas": nas,
    }
    found = {name: path and node.path(path) for name, path in paths.items()}
    return {"wanted": {**found, "data_dir": node.data_dir, "models": [m.model_dump() for m in pins.models]}}
