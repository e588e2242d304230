"""How a rank was launched, so that a hint does not advise what is already so."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from preheat.engines.protocol import BOOT_SECONDS
from preheat.nodes.fleet import Fleet
from preheat.planning.plan import Plan, RankSpec
from preheat.spec.flags import Flags, flag_name
from preheat.spec.hardware import HARDWARE

# The tables call a flag by vLLM's name for it.
SGLANG_FLAGS = {
    "--gpu-memory-utilization": "--mem-fraction-static",
    "--max-model-len": "--context-length",
    "--max-num-seqs": "--max-running-requests",
    "--max-num-batched-tokens": "--chunked-prefill-size",
    "--enforce-eager": "--disable-cuda-graph",
    "--moe-backend": "--moe-runner-backend",
    "--enable-expert-parallel": "--ep-size",
    "--tokenizer": "--tokenizer-path",
    "--block-size": "--page-size",
    "--speculative-config": "--speculative-algorithm",
}
# For a log that comes with no plan.
UNNAMED = {"logs": "preheat logs --previous", "image": '"$IMAGE"', "user": '"$USER"', "hf_home": '"$HF_HOME"'}


def _names(plan: Plan, rank: RankSpec, fleet: Fleet | None) -> dict[str, str]:
    words = ("logs", plan.command_name, "--previous")
    known = {
        "image": rank.image,
        "user": fleet and fleet.node(rank.node).user,
        "hf_home": next(layout.hf_home for layout in plan.layouts if layout.node == rank.node),
    }
    quoted = {name: shlex.quote(value) for name, value in known.items() if value}
    return {"logs": fleet.command(*words) if fleet else shlex.join(["preheat", *words]), **quoted}


@dataclass(frozen=True)
class RankSetup:
    traits: frozenset[str] = frozenset()
    flags: Flags = field(default_factory=Flags)
    env: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=lambda: UNNAMED)
    """What a hint's `{logs}`, `{image}`, `{user}` and `{hf_home}` stand for, quoted for a shell."""

    @classmethod
    def of(cls, plan: Plan, rank: RankSpec, fleet: Fleet | None = None) -> RankSetup:
        held = frozenset(name for name, holds in cls.traits_of(plan, rank).items() if holds)
        env = dict.fromkeys(rank.secret_env, "") | rank.env
        return cls(held, Flags.parse(rank.args, plan.engine), env, UNNAMED | _names(plan, rank, fleet))

    @staticmethod
    def traits_of(plan: Plan, rank: RankSpec) -> dict[str, object]:
        hardware, options = HARDWARE.get(plan.hardware), rank.options
        pinned = rank.env.keys() - set(rank.detected_env)
        return {
            plan.engine: True,
            plan.runtime: True,
            "nvidia": hardware and hardware.vendor == "nvidia",
            "amd": hardware and hardware.vendor == "amd",
            "unified-memory": hardware and hardware.unified_memory,
            # Under Grace the kernel can put its page cache in the GPU's memory.
            "separate-memory": hardware and hardware.vendor and hardware.architecture != "arm64",
            "imex": hardware and hardware.imex,
            "memlock": options.ulimits.get("memlock") == -1,
            "own-shm": bool(options.shm_size),
            "one-node": len(plan.nodes) == 1,
            "two-nodes": len(plan.nodes) == 2,
            "long-timeout": rank.env.get("VLLM_ENGINE_READY_TIMEOUT_S") == BOOT_SECONDS,
            "pinned-gid": "NCCL_IB_GID_INDEX" in pinned,
            "pinned-interface": "GLOO_SOCKET_IFNAME" in pinned,
        }

    def with_traits(self, *traits: str) -> RankSetup:
        return replace(self, traits=self.traits | set(traits))

    def flag(self, name: str) -> str:
        """This engine's spelling of one of vLLM's flags."""
        return SGLANG_FLAGS.get(name, name) if "sglang" in self.traits else name

    def value(self, name: str) -> str | None:
        """Of a flag or a variable. Empty for a flag that takes none, and None if it is not set."""
        if not name.startswith("--"):
            return self.env.get(name)
        flag = flag_name(self.flag(name), self.flags.engine)
        return self.flags.value(flag) or ("" if self.flags.has(flag) else None)

    def meets(self, condition: str) -> bool:
        """Each word must hold, or one of its parts between `|`."""
        return all(any(map(self._holds, word.split("|"))) for word in condition.split())

    def _holds(self, term: str) -> bool:
        if term.startswith("!"):
            return not self._holds(term[1:])
        name, equals, wanted = term.partition("=")
        if equals:
            return self.value(name) == wanted
        return name in self.traits or self.value(name) is not None
