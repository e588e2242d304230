"""The health gate: every rank that serves HTTP answers on its health route."""

from __future__ import annotations

from preheat.agent.load import web
from preheat.gates.protocol import Candidate
from preheat.nodes.fleet import together
from preheat.planning.plan import RankSpec
from preheat.progress import Progress, Report

_POLL = 0.1
# SGLang's /health generates a token, and can take 20 s.
_HEALTH_TIMEOUT = 40


class HealthGate:
    name = "health"
    boots = True

    def check(self, candidate: Candidate, report: Report) -> None:
        def answer(rank: RankSpec) -> None:
            get = candidate.fleet.node(rank.node).remote(web.get)
            while (status := get(f"{rank.url}{rank.health_path}", _HEALTH_TIMEOUT)["status"]) != 200:
                # A port that is still closed costs the engine nothing to ask again.
                if candidate.watch.ended.wait(5 * _POLL if status else _POLL):
                    return

        serving = [rank for rank in candidate.release.plan.ranks if rank.url]
        limit, name = candidate.deadline()
        report(Progress("starting"))
        candidate.during(
            lambda _: together(serving, answer), report, limit, f"the service was not healthy within {name}"
        )
        candidate.watch.note_healthy()
