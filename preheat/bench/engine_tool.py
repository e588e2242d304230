"""Runs the engine's own benchmark where a rank runs, so that it is the deployed image's version."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Self

from preheat.agent.load import bench_tool
from preheat.bench.endpoint import Endpoint
from preheat.bench.load import Load
from preheat.bench.records import LoadShape
from preheat.engines import engine_or_defaults
from preheat.engines.benchmarking import BenchmarkTool, ToolRun
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import AgentError
from preheat.nodes.runtime import runtime_of
from preheat.planning.plan import Plan, RankSpec
from preheat.spec.flags import Flags
from preheat.spec.gates import Benchmark


@dataclass(frozen=True)
class EngineTool:
    endpoint: Endpoint
    """As the rank's node reaches it."""
    rank: RankSpec
    container: str | None

    @staticmethod
    def exists_for(plan: Plan) -> bool:
        return engine_or_defaults(plan.engine).benchmark_tool is not None and plan.api.task == "generate"

    @classmethod
    def of(cls, fleet: Fleet, plan: Plan) -> Self:
        rank = plan.engine_servers[0]
        node = fleet.node(rank.node)
        url = plan.api.url if rank.node == plan.api.node else plan.api.endpoint.removesuffix("/v1")
        for unit in runtime_of(node, plan.runtime).units():
            if unit.running and unit.is_of(plan) and unit.label == rank.label:
                return cls(Endpoint.of(node, plan, url), rank, unit.id if plan.runtime == "docker" else None)
        raise PreheatError(f"rank {rank.label} of {plan.service} is not running", node=node.name)

    def command(self, shape: LoadShape, settings: Benchmark, refused: tuple[str, ...] = ()) -> list[str]:
        """It ends with the flag that names the result file."""
        run = ToolRun(
            url=self.endpoint.url,
            model=self.endpoint.model,
            model_path=self.model_path,
            entrypoint=self.rank.entrypoint or (),
            flags=self._flags,
            concurrency=shape.concurrency,
            input_len=shape.input_len,
            output_len=shape.output_len,
            prefix_len=shape.prefix_len,
            requests=shape.requests,
            settings=settings,
            fresh_seed=random.randrange(2**31),
            refused_fields=refused,
        )
        return self._tool.command(run)

    def run(self, shape: LoadShape, settings: Benchmark, refused: tuple[str, ...] = ()) -> Load:
        waves = -(-shape.requests // shape.concurrency)
        reply = self.endpoint.remote(bench_tool.run)(
            argv=self.command(shape, settings, refused),
            container=self.container,
            env={**({} if self.container else self.rank.env), **self._tool.env},
            timeout=settings.request_timeout * (waves + 1),
        )
        return Load.read(self.endpoint, reply)

    def instead_of(self, settings: Benchmark, error: AgentError) -> Benchmark | None:
        """Settings that need no download, if the tool ended in a way that a failed download can explain."""
        downloads = self._tool.env.get("HF_HUB_OFFLINE") == "0" and settings.dataset == "random"
        if downloads and error.kind == bench_tool.CRASHED:
            return settings.model_copy(update={"dataset": "random-ids"})
        return None

    @property
    def model_path(self) -> str:
        return self._flags.value("model") or self.rank.args[0]

    @property
    def _flags(self) -> Flags:
        return Flags.parse(self.rank.args, self.endpoint.engine)

    @property
    def _tool(self) -> BenchmarkTool:
        tool = engine_or_defaults(self.endpoint.engine).benchmark_tool
        if tool is None:
            raise PreheatError(f"{self.endpoint.engine} has no benchmark of its own")
        return tool
