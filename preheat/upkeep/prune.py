"""Finding and removing what preheat made and no release needs."""

from __future__ import annotations

import hashlib
import itertools
import posixpath
from collections.abc import Sequence

from preheat.agent.store import files, records
from preheat.errors import PreheatError, Refused
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.node import Node
from preheat.progress import Progress, Report
from preheat.record import Record
from preheat.rollout.outcome import Item
from preheat.state import ledger
from preheat.state.records import Release
from preheat.state.removals import strays
from preheat.state.survey import Survey, require_reachable
from preheat.supply import own_cache
from preheat.supply.images.local import has_image
from preheat.supply.jit_cache import remove_as_root
from preheat.supply.prefetched import awaited_releases
from preheat.supply.unused import Removable, remove_unused, unused_images, unused_weights

_OWN_FOLDERS = {"jit": "compile cache", "mods": "mods"}


class Leftover(Record):
    node: str
    what: str
    bytes: int
    removable: Removable
    by_ranks: bool = False
    """Ranks wrote in it, as root."""

    @property
    def key(self) -> str:
        whole = [self.node, self.removable.image or "", *sorted(self.removable.paths)]
        return hashlib.sha256("\0".join(whole).encode()).hexdigest()[:16]

    @property
    def shown(self) -> Item:
        return Item(key=self.key, node=self.node, what=self.what, bytes=self.bytes)


def nodes_to_prune(fleet: Fleet, surveyed: Survey) -> list[str]:
    """A node that does not answer may need files in a cache that it shares, so all must but the drained."""
    names = [name for name in fleet.cluster.node_names if name not in passed_over(surveyed)]
    require_reachable(surveyed, names)
    return names


def passed_over(surveyed: Survey) -> list[str]:
    return surveyed.drained_among(surveyed.unreachable)


def needed_releases(fleet: Fleet, surveyed: Survey, *, prefetched: bool) -> list[Release]:
    nodes = fleet.nodes(nodes_to_prune(fleet, surveyed))
    for damage in surveyed.damaged.values():
        raise damage
    for service in (name for name in surveyed.services if not surveyed.state(name).releases):
        if len(surveyed.units_of(service)) > len(strays(surveyed, service)):
            hint = "Stop it, remove it, or deploy it again."
            raise Refused(f"{service} has ranks but no record of what they need", hint=hint)
    recorded = [release for state in surveyed.states.values() for release in state.releases]
    awaited = awaited_releases(nodes, surveyed) if prefetched else []
    return [*recorded, *_of_stray_ranks(nodes, surveyed), *awaited]


def what_stays(fleet: Fleet, surveyed: Survey) -> list[str]:
    """Why less can be removed than the operator may expect."""
    said = [f"{name} is drained and does not answer, so it is not pruned" for name in passed_over(surveyed)]
    for name in surveyed.removed:
        if nodes := ", ".join(dict.fromkeys(unit.node for unit in strays(surveyed, name))):
            command = fleet.command("remove", name.partition("#")[0])
            said.append(f"{name} still has ranks on {nodes}, whose files stay until `{command}` ends them")
    return said


def _of_stray_ranks(nodes: Sequence[Node], surveyed: Survey) -> list[Release]:
    """A rank that a node kept while it was away runs a release that is only in the archive."""
    ids = {unit.release for unit in surveyed.units if unit.running and not surveyed.rank_of(unit)}
    return [release for release in _archived(nodes) if release.id in ids] if ids else []


def _archived(nodes: Sequence[Node]) -> list[Release]:
    """With those of the services that were removed."""
    archives = together(
        itertools.product(nodes, ("releases", records.RETIRED)),
        lambda where: ledger.read_of_every_service(where[0], f"{where[1]}/*.json"),
    )
    return list({release.launch: release for found in archives for release in found}.values())


def find_leftovers(
    fleet: Fleet, keep: Sequence[Release], names: Sequence[str] | None = None
) -> list[Leftover]:
    nodes = fleet.nodes(names)
    ids = list(filter(None, together(nodes, lambda node: node.remote(records.node_id)(node.data_dir))))
    past = _archived(nodes)

    def on(node: Node) -> list[Leftover]:
        found = unused_weights(node, keep, _hf_homes(node, [*keep, *past]), ids, past)
        if fleet.cluster.runtime == "docker":
            found += unused_images(node, keep, past)
        supplies = [
            Leftover(node=node.name, what=each.what, bytes=each.size, removable=each) for each in found
        ]
        # Caches go first: removing one takes an image to run in.
        return [*_own_folders(node, keep), *supplies]

    return [leftover for found in together(nodes, on) for leftover in found]


def remove_leftovers(
    node: Node, leftovers: Sequence[Leftover], keep: Sequence[Release], report: Report
) -> list[Leftover]:
    """Returns those that were removed. One that cannot be is a warning."""
    pinned = (release.pins.image for release in keep if release.pins.image)
    images = [each.removable.image for each in leftovers if each.removable.image]
    image = next((pin.local_tag for pin in pinned if has_image(node, pin)), next(iter(images), None))
    removed = []
    for leftover in leftovers:
        report(Progress(f"removing {leftover.what}"))
        try:
            _remove(node, leftover, image)
            removed.append(leftover)
        except PreheatError as error:
            node.pause(0)
            report(Progress(f"{leftover.what} was not removed: {error}", warning=True))
    return removed


def _remove(node: Node, leftover: Leftover, image: str | None) -> None:
    if not leftover.by_ranks:
        remove_unused(node, leftover.removable)
    elif left := remove_as_root(node, leftover.removable.paths, image):
        raise PreheatError(f"{left[0]} belongs to another user", node=node.name)


def _own_folders(node: Node, keep: Sequence[Release]) -> list[Leftover]:
    layouts = [layout for release in keep for layout in release.plan.layouts]
    needed = {
        posixpath.basename(path) for layout in layouts for path in (layout.jit_cache, layout.mods) if path
    }
    own = {each for release in keep for each in own_cache.names(release.plan)}
    unused = {
        f"{node.data_dir}/{folder}/{name}": f"{kind} {name[:32]}"
        for folder, kind in _OWN_FOLDERS.items()
        for name in node.remote(files.list_folder)(f"{node.data_dir}/{folder}")
        if name not in needed and name.rpartition(".")[0] not in own
    }
    sizes = node.remote(files.sizes, timeout=900)(list(unused))
    return [
        Leftover(
            node=node.name,
            what=what,
            bytes=size,
            removable=Removable(what=what, size=size, paths=(path,)),
            by_ranks=True,
        )
        for (path, what), size in zip(unused.items(), sizes, strict=True)
    ]


def _hf_homes(node: Node, releases: Sequence[Release]) -> set[str]:
    """A recipe may name a cache of its own, and only the records of its releases remember where."""
    layouts = [layout for release in releases for layout in release.plan.layouts]
    return {node.path(node.settings.hf_home), *(each.hf_home for each in layouts if each.node == node.name)}
