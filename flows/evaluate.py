"""Check the answers of a service that is serving."""

from preheat.gates.benchmark.on_request import serving_releases
from preheat.rollout.outcome import Outcome
from preheat.tasks.defining import service_flow
from preheat.tasks.quality import evaluate_replicas
from preheat.tasks.run import open_run


@service_flow("evaluate")
def evaluate(service: str, cluster: str, credentials: str | None = None) -> Outcome:
    """Put the quality gate's prompts to each replica. It fails on a breach, and changes nothing that runs.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials, service) as run:
        surveyed, releases = serving_releases(run.fleet, service)
        judgement = evaluate_replicas(run, surveyed, releases)
        return run.conclude("evaluated", releases[0], quality=judgement.model_dump(mode="json"))
