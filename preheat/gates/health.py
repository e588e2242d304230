"""The health and warmup gates, each run while every rank is watched."""

from __future__ import annotations

from preheat.agent.load import web
from preheat.errors import GateFailed, Interrupted
from preheat.gates.warmup.gate import WarmupResult, warm_up
from preheat.nodes.fleet import together
from preheat.nodes.runtime import runtime_of
from preheat.planning.plan import RankSpec
from preheat.progress import Progress, Report
from preheat.ranks.watch import RankWatch, running_ranks
from preheat.rollout.attempts import Boot
from preheat.state.hold import Hold
from preheat.state.records import Release
from preheat.state.serving import Condition, condition_by_request

_POLL = 0.1
# SGLang's /health generates a token, and can take 20 s.
_HEALTH_TIMEOUT = 40


def await_health(boot: Boot, watch: RankWatch, report: Report) -> None:
    def answer(rank: RankSpec) -> None:
        node = boot.hold.fleet.node(rank.node)
        while (
            status := node.remote(web.get)(f"{rank.url}{rank.health_path}", _HEALTH_TIMEOUT)["status"]
        ) != 200:
            # A port that is still closed costs the engine nothing to ask again.
            if watch.ended.wait(5 * _POLL if status else _POLL):
                return

    serving = [rank for rank in boot.plan.ranks if rank.url]
    limit, name = boot.deadline()
    report(Progress("starting"))
    watch.during(
        lambda: together(serving, answer),
        report,
        limit=limit,
        too_long=f"the service was not healthy within {name}",
    )
    watch.note_healthy()


def await_warmup(boot: Boot, watch: RankWatch, report: Report) -> WarmupResult:
    def onward(progress: Progress) -> None:
        if watch.ended.is_set():
            raise Interrupted("this attempt is over")
        watch.progressed()
        report(progress)

    node = boot.hold.fleet.node(boot.plan.api.node)
    limit, name = boot.deadline()
    result = watch.during(
        lambda: warm_up(node, boot.plan, onward, boot.note_first_completion),
        report,
        limit=limit,
        too_long=f"the warmup did not end within {name}",
    )
    require_ranks(boot.hold, boot.release)
    return result


def require_ranks(hold: Hold, release: Release) -> None:
    plan = release.plan
    together(hold.fleet.nodes(plan.nodes), lambda n: running_ranks(runtime_of(n, plan.runtime), n.name, plan))


def is_serving(hold: Hold, release: Release, report: Report) -> bool:
    """Every rank is up, and a real request is answered. A service that is only busy counts."""
    if not hold.seen.runs(release):
        report(Progress("the recorded release is not running on every rank"))
        return False
    try:
        condition, reason = condition_by_request(hold.fleet, release.plan)
    except GateFailed as refusal:
        # It works for others, as after a change of API key, so it is drained like any other.
        report(Progress(refusal.message, warning=True))
        return False
    report(Progress(reason, warning=condition is not Condition.HEALTHY))
    if condition is Condition.DOWN:
        hold.broken.add(release.id)
    return condition is not Condition.DOWN
