"""Records under the names that the cluster file gives their nodes today."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from preheat.nodes.units import Unit
from preheat.state.records import Release, ServiceState


@dataclass(frozen=True)
class Machines:
    ids: Mapping[str, str]
    """By present name, for the nodes that answered and have one."""
    units: Sequence[Unit]
    silent: Collection[str]

    def with_id(self, node_id: str | None) -> str | None:
        """Machines that were cloned from one disk share an id, and are told apart by name."""
        names = [name for name, each in self.ids.items() if each == node_id]
        return names[0] if len(names) == 1 else None

    def with_ranks(self, release: Release, name: str) -> str | None:
        """A record from before nodes had ids is matched by where its ranks are."""
        plan = release.plan
        own = {(plan.service, plan.fingerprint, rank.label) for rank in plan.ranks if rank.node == name}
        places = Counter(
            unit.node for unit in self.units if (unit.service, unit.fingerprint, unit.label) in own
        )
        return name if name in places else None if name in self.silent else next(iter(places), None)


def under_present_names(state: ServiceState, machines: Machines) -> ServiceState:
    now = _present_names(state.current, machines, {}) if state.current else {}
    renamed = state.with_each_release(lambda release: _renamed(release, machines, now))
    if state.journal and renamed.journal:
        names = _present_names(state.journal.target, machines, now)
        taken = tuple(
            each.model_copy(update={"node": names.get(each.node, each.node)})
            for each in state.journal.taken_over
        )
        renamed = renamed.changed(journal=renamed.journal.model_copy(update={"taken_over": taken}))
    return renamed.changed(unstopped=tuple(now.get(name, name) for name in state.unstopped))


def _present_names(release: Release, machines: Machines, of_current: Mapping[str, str]) -> dict[str, str]:
    """Only for the nodes that could be recognised."""
    found = {
        name: machines.with_id(release.node_ids.get(name))
        or machines.with_ranks(release, name)
        or (None if name in release.node_ids else of_current.get(name))
        for name in release.plan.nodes
    }
    return {name: present for name, present in found.items() if present}


def _renamed(release: Release, machines: Machines, of_current: Mapping[str, str]) -> Release:
    plan, recognised = release.plan, _present_names(release, machines, of_current)
    names, ids = {}, {}
    for name in plan.nodes:
        recorded, present = release.node_ids.get(name), machines.ids.get(recognised.get(name, name))
        # A new machine under an old name takes the old one's place, unless that may be a node that is silent.
        is_another = name in recognised.values() or (
            recorded and present not in (None, recorded) and machines.silent
        )
        names[name] = recognised.get(name) or (f"{name} (former)" if is_another else name)
        if node_id := (present or recorded) if name in recognised else recorded:
            ids[names[name]] = node_id
    release = release.model_copy(update={"node_ids": ids})
    return release if all(old == new for old, new in names.items()) else _with_names(release, names)


def _with_names(release: Release, names: Mapping[str, str]) -> Release:
    plan, pins = release.plan, release.pins
    former = {new: plan.former_names.get(old, old) for old, new in names.items()}
    plan = plan.model_copy(
        update={
            "ranks": tuple(rank.model_copy(update={"node": names[rank.node]}) for rank in plan.ranks),
            "layouts": tuple(each.model_copy(update={"node": names[each.node]}) for each in plan.layouts),
            "api": plan.api.model_copy(update={"node": names[plan.api.node]}),
            "former_names": {new: old for new, old in former.items() if new != old},
        }
    )
    if pins.image and pins.image.holder and pins.image.holder in names:
        image = pins.image.model_copy(update={"holder": names[pins.image.holder]})
        pins = pins.model_copy(update={"image": image})
    return release.model_copy(update={"plan": plan, "pins": pins})
