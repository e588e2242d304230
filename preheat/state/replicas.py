"""A service's replicas. Each has a record of its own, and the first one's says what all should run."""

from __future__ import annotations

from preheat.errors import InputError
from preheat.state.records import Release
from preheat.state.survey import Survey


def replica_name(service: str, number: int) -> str:
    return service if number == 1 else f"{service}#{number}"


def service_of(surveyed: Survey, name: str) -> str:
    """The service that a record belongs to."""
    return next((each.replica_of for each in surveyed.state(name).releases if each.replica_of), name)


def replicas_of(surveyed: Survey, service: str) -> list[str]:
    """The names of its records, in order. Those that it no longer wants are among them."""
    others = [name for name in surveyed.states if name != service and service_of(surveyed, name) == service]
    return [service, *sorted(others, key=lambda name: (len(name), name))]


def replica_names(service: str, count: int) -> list[str]:
    return [replica_name(service, number) for number in range(1, count + 1)]


def wanted_replicas(surveyed: Survey, service: str) -> list[str]:
    """The names of those that should serve, whether or not they have records."""
    first = surveyed.state(service).serving
    return replica_names(service, first.recipe.recipe.replicas if first else 0)


def surplus_replicas(surveyed: Survey, service: str) -> list[str]:
    """Those after the first that should not run, and may."""
    wanted = wanted_replicas(surveyed, service)
    states = (surveyed.state(name) for name in replicas_of(surveyed, service)[1:] if name not in wanted)
    return [
        state.service
        for state in states
        if state.serving or state.pending or not all(map(surveyed.trouble_with, state.unstopped))
    ]


def runs_as(release: Release | None, first: Release) -> bool:
    return release is not None and (release.id, release.recipe.recipe) == (first.id, first.recipe.recipe)


def is_in_step(release: Release | None, first: Release) -> bool:
    """A rollback keeps the service's key, so one release may have run under two."""
    return bool(release and runs_as(release, first) and release.plan.api.key_hash == first.plan.api.key_hash)


def out_of_step(surveyed: Survey, service: str) -> list[str]:
    """The replicas that a change has yet to reach."""
    first = surveyed.state(service).serving
    behind = [
        name
        for name in wanted_replicas(surveyed, service)[1:]
        if first and not is_in_step(surveyed.state(name).serving, first)
    ]
    return [*behind, *surplus_replicas(surveyed, service)]


def refuse_a_replica(surveyed: Survey, name: str) -> None:
    if (service := service_of(surveyed, name)) != name:
        raise InputError(f"{name} is a replica of {service}", hint="Name the service.")
