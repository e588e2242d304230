"""Check a service, and heal it."""

from prefect import State

from preheat.errors import InputError, PreheatError
from preheat.flows.healing import Healer
from preheat.flows.shifts import Timekeeper
from preheat.spec.hours import Hours
from preheat.state.survey import known_to_be_silent
from preheat.tasks.defining import service_flow
from preheat.tasks.gateway import revive_gateway
from preheat.tasks.reporting.last_look import end_round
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
    image: str | None = None,
    set: list[str] | None = None,
    env: list[str] | None = None,
    active: str | None = None,
    timezone: str = "UTC",
    others_active: list[str] | None = None,
    silent: list[str] | None = None,
) -> State[str]:
    """Check every rank and send a real request. Relaunch a service that is down, unless it was stopped.

    Args:
        service: The service's name.
        cluster: A cluster block, a cluster file, or `local`.
        heal: Relaunch it if it is down, or else its previous release. Without this, the run only fails.
        recipe: What to deploy if the service has never been deployed.
        nodes: The nodes of that first deploy. Default: the first free ones.
        credentials: A credentials block. Default: the one named like the cluster, if any.
        image: An image for that first deploy, in place of the recipe's.
        set: KEY=VALUE overrides for that first deploy.
        env: NAME=VALUE variables for that first deploy. Not for secrets: run parameters are stored.
        active: When it runs, such as `Mon-Fri 08:00-20:00`. It is stopped and started at the edges.
        timezone: The time zone of those hours.
        others_active: SERVICE=HOURS for the services whose stop it waits for before it starts.
        silent: For automation: nodes that give no answer now, and are waited for only if it runs on them.
    """
    overrides = {name: value for name, value in {"image": image, "set": set, "env": env}.items() if value}
    hours = _parsed(active, timezone) if active else None
    pairs = (each.rpartition("=") for each in others_active or ())
    others = {name: _parsed(text, timezone) for name, _, text in pairs}
    with open_run(cluster, credentials) as run, known_to_be_silent(silent or ()):
        gateway_works = not heal or revive_gateway(run)
        healer = Healer(run, Round(run.fleet, service), cluster, credentials, heal, recipe, nodes, overrides)
        kept = Timekeeper(healer, hours, others).keep() if hours else None
        ending = end_round(run.fleet, service, kept or healer.tend_all())
        if gateway_works or ending.is_failed():
            return ending
        return healer.this.badly("NoGateway", PreheatError(run.warnings[0]), "unreachable")


def _parsed(text: str, timezone: str) -> Hours:
    try:
        return Hours.parse(text, timezone)
    except ValueError as error:
        raise InputError(str(error)) from None
