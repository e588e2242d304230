"""Check a service, and heal it."""

from prefect import State

from preheat.errors import PreheatError
from preheat.flows.healing import Healer
from preheat.tasks.defining import service_flow
from preheat.tasks.gateway import revive_gateway
from preheat.tasks.rounds import Round
from preheat.tasks.run import open_run


@service_flow("supervise")
def supervise(
    service: str,
    cluster: str,
    heal: bool = True,
    recipe: str | None = None,
    nodes: list[str] | None = None,
    credentials: str | None = None,
) -> State[str]:
    """Check every rank and send a real request. Relaunch a service that is down, unless it was stopped.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        heal: Relaunch it if it is down, or else its previous release. Without this, the run only fails.
        recipe: What to deploy if the service has never been deployed.
        nodes: The nodes of that first deploy. Default: the first free ones.
        credentials: A credentials block. Default: the one named like the cluster, if any.
    """
    with open_run(cluster, credentials) as run:
        gateway_works = not heal or revive_gateway(run)
        healer = Healer(run, Round(run.fleet, service), cluster, credentials, heal, recipe, nodes)
        ending = healer.tend_all()
        if gateway_works or ending.is_failed():
            return ending
        return healer.this.badly("NoGateway", PreheatError(run.warnings[0]), "unreachable")
