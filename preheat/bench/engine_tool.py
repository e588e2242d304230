"""Runs the engine's own benchmark where a rank runs, so that it is the deployed image's version."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from preheat.agent.load import bench_tool
from preheat.bench.endpoint import Endpoint
from preheat.bench.load import Load
from preheat.bench.records import LoadShape
from preheat.errors import PreheatError
from preheat.nodes.fleet import Fleet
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
        return plan.engine in _COMMANDS and plan.api.task == "generate"

    @classmethod
    def of(cls, fleet: Fleet, plan: Plan) -> Self:
        rank = plan.engine_servers[0]
        node = fleet.node(rank.node)
        url = plan.api.url if rank.node == plan.api.node else plan.api.endpoint.removesuffix("/v1")
        for unit in runtime_of(node, plan.runtime).units():
            if unit.running and (unit.service, unit.label) == (plan.service, rank.label):
                return cls(Endpoint.of(node, plan, url), rank, unit.id if plan.runtime == "docker" else None)
        raise PreheatError(f"rank {rank.label} of {plan.service} is not running", node=node.name)

    def command(self, shape: LoadShape, settings: Benchmark) -> list[str]:
        """It ends with the flag that names the result file."""
        return _COMMANDS[str(self.endpoint.engine)](self, shape, settings)

    def run(self, shape: LoadShape, settings: Benchmark) -> Load:
        # SGLang's `random` dataset comes from the Hub.
        online = {"HF_HUB_OFFLINE": "0"} if self.endpoint.engine == "sglang" else {}
        waves = -(-shape.requests // shape.concurrency)
        reply = self.endpoint.remote(bench_tool.run)(
            argv=self.command(shape, settings),
            container=self.container,
            env=online if self.container else self.rank.env | online,
            timeout=settings.request_timeout * (waves + 1),
        )
        return Load.read(self.endpoint, reply)

    @property
    def model_path(self) -> str:
        return Flags.parse(self.rank.args).value("model") or self.rank.args[0]


def _vllm(tool: EngineTool, shape: LoadShape, settings: Benchmark) -> list[str]:
    entrypoint = tool.rank.entrypoint or ()
    program = entrypoint[:-1] if entrypoint[-1:] == ("serve",) and len(entrypoint) > 1 else ("vllm",)
    # vLLM draws around a length, where SGLang and preheat draw up to it.
    middle, spread = (1 + settings.range_ratio) / 2, (1 - settings.range_ratio) / (1 + settings.range_ratio)
    flags = {
        "backend": "vllm",
        "base-url": tool.endpoint.url,
        "model": tool.model_path,
        "served-model-name": tool.endpoint.model,
        "dataset-name": "random",
        "random-input-len": max(round(shape.input_len * middle), 1),
        "random-output-len": max(round(shape.output_len * middle), 1),
        "random-prefix-len": shape.prefix_len,
        "random-range-ratio": spread,
        "num-prompts": shape.requests,
        "max-concurrency": shape.concurrency,
        "request-rate": "inf",
        # Its cache cannot be flushed outside development mode, so the prompts must be new.
        "seed": random.randrange(2**31) if settings.flush_cache else settings.seed,
        "extra-body": '{"temperature": 0}',
    }
    switches = ["--ignore-eos", "--disable-tqdm", "--save-result", "--save-detailed"]
    if Flags.parse(tool.rank.args).has("trust-remote-code"):
        switches.append("--trust-remote-code")
    return [*program, "bench", "serve", *_words(flags), *switches, "--result-filename"]


def _sglang(tool: EngineTool, shape: LoadShape, settings: Benchmark) -> list[str]:
    first = (tool.rank.entrypoint or ("",))[0]
    python = first if os.path.basename(first).startswith("python") else "python3"
    dataset: dict[str, object] = {
        "dataset-name": settings.dataset,
        "random-input-len": shape.input_len,
        "random-output-len": shape.output_len,
        "random-range-ratio": settings.range_ratio,
    }
    if shape.prefix_len:
        dataset = {
            "dataset-name": "generated-shared-prefix",
            "gsp-num-groups": 1,
            "gsp-prompts-per-group": shape.requests,
            "gsp-system-prompt-len": shape.prefix_len,
            "gsp-question-len": shape.input_len,
            "gsp-output-len": shape.output_len,
        }
    flags = {
        "backend": "sglang-oai",
        "base-url": tool.endpoint.url,
        "model": tool.model_path,
        "served-model-name": tool.endpoint.model,
        **dataset,
        "num-prompts": shape.requests,
        "max-concurrency": shape.concurrency,
        "request-rate": "inf",
        "seed": settings.seed,
    }
    switches = ["--disable-tqdm", "--output-details", *(["--flush-cache"] if settings.flush_cache else [])]
    return [python, "-m", "sglang.bench_serving", *_words(flags), *switches, "--output-file"]


def _words(flags: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items()]


_COMMANDS: dict[str, Callable[[EngineTool, LoadShape, Benchmark], list[str]]] = {
    "vllm": _vllm,
    "sglang": _sglang,
}
