"""Records under the names that the cluster file gives their nodes today."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from preheat.nodes.units import Unit
from preheat.planning.allocation import allocation_of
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

    def run(self, state: ServiceState) -> bool:
        """Whether the service is on these machines. One that is silent can be known only by its name."""
        last = state.current or state.pending
        ids = set(last.node_ids.values() if last else state.removal.node_ids if state.removal else ())
        return bool(ids & set(self.ids.values()) or set(state.nodes) & set(self.silent))

    def with_ranks(self, release: Release, name: str) -> str | None:
        """A record from before nodes had ids is matched by where its ranks are."""
        plan = release.plan
        own = {(plan.service, plan.fingerprint, rank.label) for rank in plan.ranks if rank.node == name}
        places = Counter(
            unit.node for unit in self.units if (unit.service, unit.fingerprint, unit.label) in own
        )
        return name if name in places else None if name in self.silent else next(iter(places), None)


def under_present_names(state: ServiceState, machines: Machines) -> ServiceState:
    current = state.current
    now = _present_names(current, machines, {}) if current else {}
    # A node that only the current release's ranks gave away is the same node in the other releases.
    known = {current.node_ids.get(name, name): present for name, present in now.items()} if current else {}
    renamed = state.with_each_release(lambda release: _renamed(release, machines, known | now))
    if state.journal and renamed.journal:
        names = _present_names(state.journal.target, machines, known | now)
        taken = tuple(
            each.model_copy(update={"node": names.get(each.node, each.node)})
            for each in state.journal.taken_over
        )
        renamed = renamed.changed(journal=renamed.journal.model_copy(update={"taken_over": taken}))
    return renamed.changed(unstopped=tuple(now.get(name, name) for name in state.unstopped))


def _present_names(release: Release, machines: Machines, known: Mapping[str, str]) -> dict[str, str]:
    """Only for the nodes that are recognised. `known` is by recorded id, or by name where there is none."""
    found = {
        name: machines.with_id(release.node_ids.get(name))
        or machines.with_ranks(release, name)
        or known.get(release.node_ids.get(name, name))
        for name in release.plan.nodes
    }
    return {name: present for name, present in found.items() if present}


def _renamed(release: Release, machines: Machines, known: Mapping[str, str]) -> Release:
    """A machine that is not recognised takes the place of the one that had its name, as after a reinstall."""
    recognised = _present_names(release, machines, known)
    names, ids = {}, {}
    for name in release.plan.nodes:
        names[name] = recognised.get(name) or (f"{name} (former)" if name in recognised.values() else name)
        if node_id := machines.ids.get(recognised.get(name, "")) or release.node_ids.get(name):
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
    if plan.allocation:
        plan = plan.model_copy(update={"allocation": allocation_of(plan)})
    if pins.image and pins.image.holder and pins.image.holder in names:
        image = pins.image.model_copy(update={"holder": names[pins.image.holder]})
        pins = pins.model_copy(update={"image": image})
    return release.model_copy(update={"plan": plan, "pins": pins})
