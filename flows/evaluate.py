"""Check the answers of a service that is serving."""

from preheat.errors import GateFailed
from preheat.gates.benchmark.on_request import serving_releases
from preheat.rollout.outcome import Outcome
from preheat.tasks.defining import service_flow
from preheat.tasks.quality import evaluate_serving
from preheat.tasks.run import open_run

_RELAUNCH = "If it has gone wrong while it ran, `preheat start --force` relaunches it."


@service_flow("evaluate")
def evaluate(service: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Put the quality gate's prompts to each replica. It fails on a breach, and changes nothing that runs.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials, service) as run:
        surveyed, (first, *others) = serving_releases(run.fleet, service)
        release = first
        try:
            judgement = evaluate_serving(run, surveyed, first)
            for release in others:
                with run.about(release.plan.service):
                    evaluate_serving(run, surveyed, release)
        except GateFailed as error:
            error.message = f"replica {release.plan.service}: " * bool(others) + error.message
            error.hint = f"{_RELAUNCH} {error.hint or ''}".strip()
            raise run.failed(error, first) from None
        return run.conclude("evaluated", first, quality=judgement.model_dump(mode="json"))
