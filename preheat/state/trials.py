"""The records that a search boots its trials under. All share one lease, which is named like the first."""

from __future__ import annotations

from preheat.state.replicas import service_of
from preheat.state.survey import Survey


def search_name(service: str) -> str:
    """It is not the service's own lease, so that a service which goes on serving can still be healed."""
    return f"{service}#tune"


def trial_record(search: str, number: int) -> str:
    """There is one for each trial that runs at the same time. Only the first ever displaces a service."""
    return search if number == 1 else f"{search}.{number}"


def searches(surveyed: Survey) -> dict[str, list[str]]:
    """Each search's records."""
    found: dict[str, list[str]] = {}
    for name in sorted(name for name, state in surveyed.states.items() if state.is_trial):
        found.setdefault(service_of(surveyed, name), []).append(name)
    return found


def displaced_by(surveyed: Survey, search: str) -> list[str]:
    """The records that it has stopped, and that should serve."""
    state = surveyed.state(search)
    return [name for name in state.to_restore if state.is_trial and surveyed.state(name).serving]


def displacing_search(surveyed: Survey, record: str) -> str | None:
    return next((search for search in searches(surveyed) if record in displaced_by(surveyed, search)), None)


def awaits(surveyed: Survey, search: str, service: str) -> bool:
    """Whether a run on `service` must see what the search displaced through its gates before it goes on."""
    waiting = {service_of(surveyed, name) for name in displaced_by(surveyed, search)}
    return service == search or service in waiting or not waiting


def abandoned_searches(surveyed: Survey, service: str) -> list[str]:
    """Those with no run at work on them, and with something left that a run on `service` should do."""

    def is_left(search: str) -> bool:
        holder, booting_again = surveyed.holder_of(search), has_turned_back(surveyed, search)
        return not (holder and holder.connected) and (not booting_again or awaits(surveyed, search, service))

    return list(filter(is_left, searches(surveyed)))


def has_turned_back(surveyed: Survey, search: str) -> bool:
    """Its trials are gone, and what they displaced has been started again."""
    journal = surveyed.state(search).journal
    return searches(surveyed).get(search) == [search] and journal is not None and journal.undoing
