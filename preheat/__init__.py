"""Prefect flows that put large language models into service on bare-metal GPU machines.

Each name here is imported when it is first used, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING

from preheat import moved
from preheat.spec import vocabulary

if TYPE_CHECKING:
    from preheat.errors import InputError, PreheatError, Refused
    from preheat.flows.apply import apply
    from preheat.flows.benchmark import benchmark
    from preheat.flows.deploy import deploy
    from preheat.flows.drain import drain
    from preheat.flows.evaluate import evaluate
    from preheat.flows.prefetch import prefetch
    from preheat.flows.prune import prune
    from preheat.flows.redeploy import redeploy
    from preheat.flows.remove import remove
    from preheat.flows.resume import resume
    from preheat.flows.rollback import rollback
    from preheat.flows.start import start
    from preheat.flows.stop import stop
    from preheat.flows.supervise import supervise
    from preheat.flows.tune import tune
    from preheat.flows.watch import watch
    from preheat.gateway.keys import Key
    from preheat.gateway.status import GatewayStatus
    from preheat.planning.plan import Plan
    from preheat.planning.planner import make_plan
    from preheat.rollout.outcome import Failure, Outcome, RunFailed
    from preheat.rollout.tuned import Tuned
    from preheat.server.connecting import history, status
    from preheat.server.gateway import (
        add_key,
        gateway_status,
        list_keys,
        revoke_key,
        start_gateway,
        stop_gateway,
    )
    from preheat.spec.cluster import Cluster
    from preheat.spec.loading import LoadedRecipe, load_cluster, load_recipe
    from preheat.spec.recipe import Recipe
    from preheat.state.differences import Difference
    from preheat.state.status import History, Status
    from preheat.upkeep.apply.steps import Applied

__all__ = [
    "Applied",
    "Cluster",
    "Difference",
    "Failure",
    "GatewayStatus",
    "History",
    "InputError",
    "Key",
    "LoadedRecipe",
    "Outcome",
    "Plan",
    "PreheatError",
    "Recipe",
    "Refused",
    "RunFailed",
    "Status",
    "Tuned",
    "add_key",
    "apply",
    "benchmark",
    "deploy",
    "drain",
    "evaluate",
    "gateway_status",
    "history",
    "list_keys",
    "load_cluster",
    "load_recipe",
    "make_plan",
    "prefetch",
    "prune",
    "redeploy",
    "remove",
    "resume",
    "revoke_key",
    "rollback",
    "start",
    "start_gateway",
    "status",
    "stop",
    "stop_gateway",
    "supervise",
    "tune",
    "watch",
]

_HOMES = {
    "errors": ("InputError", "PreheatError", "Refused"),
    "gateway.keys": ("Key",),
    "gateway.status": ("GatewayStatus",),
    "planning.plan": ("Plan",),
    "planning.planner": ("make_plan",),
    "rollout.outcome": ("Failure", "Outcome", "RunFailed"),
    "rollout.tuned": ("Tuned",),
    "server.connecting": ("history", "status"),
    "server.gateway": (
        "add_key",
        "gateway_status",
        "list_keys",
        "revoke_key",
        "start_gateway",
        "stop_gateway",
    ),
    "spec.cluster": ("Cluster",),
    "spec.recipe": ("Recipe",),
    "spec.loading": ("LoadedRecipe", "load_cluster", "load_recipe"),
    "state.differences": ("Difference",),
    "state.status": ("History", "Status"),
    "upkeep.apply.steps": ("Applied",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'preheat' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), f"flows.{name}")
        return getattr(importlib.import_module(f"preheat.{home}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _vocabulary_of(engine: str | None) -> vocabulary.Vocabulary:
    from preheat.engines import whole_vocabulary

    return whole_vocabulary(engine)


moved.install()
vocabulary.provide(_vocabulary_of)
