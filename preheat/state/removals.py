"""What there is of a service to remove, and what a node that was away has kept of a removed one."""

from __future__ import annotations

from preheat.errors import Refused
from preheat.nodes.units import Unit
from preheat.planning.names import slug
from preheat.spec.recipe import MOST_REPLICAS
from preheat.state.ledger import DamagedRecord, LaterFormat
from preheat.state.merging import predates
from preheat.state.replicas import refuse_a_replica, replica_names, replicas_of
from preheat.state.survey import Survey
from preheat.state.trials import search_name


def records_of(surveyed: Survey, service: str) -> list[str]:
    """Its replicas in order, with those that cannot say whose they are: damaged, or never booted."""
    own, there = replicas_of(surveyed, service), set(surveyed.services)

    def is_nobodys(name: str) -> bool:
        return bool(name in there or surveyed.damage_to(name)) and not surveyed.state(name).releases

    return [name for name in replica_names(service, MOST_REPLICAS) if name in own or is_nobodys(name)]


def require_removable(surveyed: Survey, service: str) -> None:
    refuse_a_replica(surveyed, service)
    records = records_of(surveyed, service)
    for damage in filter(None, map(surveyed.damage_to, records)):
        if isinstance(damage, LaterFormat):
            raise damage
    if (holder := surveyed.holder_of(search_name(service))) and holder.connected:
        hint = "Wait for that search, or cancel it."
        raise Refused(f"{service} is being tuned by {holder}", stage="lock", hint=hint)
    left = set(unfinished(surveyed)).intersection(replica_names(service, MOST_REPLICAS))
    if not (records[1:] or left or surveyed.damage_to(service)):
        surveyed.known(service)


def unfinished(surveyed: Survey) -> list[str]:
    """The removed records of which a node that answers still has ranks or files."""
    names = (name for name, state in {**surveyed.removed, **surveyed.states}.items() if state.removal)
    return sorted(name for name in names if strays(surveyed, name) or unaware_nodes(surveyed, name))


def strays(surveyed: Survey, record: str) -> list[Unit]:
    """If its name has been deployed again, they are that service's leftovers instead."""
    state = surveyed.state(record)
    forgotten = state.release_ids if state.is_removed else ()
    return [unit for unit in surveyed.units_of(record) if unit.release in forgotten]


def unaware_nodes(surveyed: Survey, record: str) -> list[str]:
    """Those that hold the record as it was before its removal."""
    removal, held = surveyed.state(record).removal, surveyed.copies_of(record)
    return [node for node, copies in held.items() if removal and any(predates(c, removal) for c in copies)]


def damaged_files(surveyed: Survey, record: str, node: str) -> list[str]:
    """With no rank to give its name, a damaged record is known by its folder's."""
    stored = surveyed.views[node].stored
    copies = (
        (copy for name in {slug(record), record} for copy in stored.copies.get(name, ())) if stored else ()
    )
    return [copy.path for copy in copies if isinstance(copy, DamagedRecord) and copy.path]
