"""The releases that a service has had, from its record and from the archives on the nodes."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.agent.store import files
from preheat.nodes.fleet import Fleet, attempts, together
from preheat.nodes.node import Node
from preheat.state.ledger import read_copies, read_releases, service_folder, write_document
from preheat.state.records import Release
from preheat.state.renames import Machines, under_present_names
from preheat.state.survey import Survey

FOLDERS = "folders"
"""Holds the releases' mods and build folders, each under its digest."""


def archived_releases(fleet: Fleet, surveyed: Survey, record: str) -> dict[str, Release]:
    """By id, each as it last came into service. Only those that the record knows of count.

    A service moves, so every node that answered is asked. A node may hold another cluster's archive too.
    """
    state = surveyed.state(record)
    known = {*(event.release for event in state.history), *(release.id for release in state.releases)}
    nodes = fleet.nodes(name for name in surveyed.views if name not in surveyed.unread)
    machines = Machines(surveyed.node_ids, surveyed.units, surveyed.unread)
    found = (release for release in read_releases(nodes, record) if release.id in known)
    renamed = (under_present_names(state.changed(previous=release), machines).previous for release in found)
    return {release.id: release for release in renamed if release}


def listings(nodes: Sequence[Node], service: str, folder: str) -> dict[Node, list[str]]:
    """Of one folder of a service's records, on each node that answers."""
    found = attempts(nodes, lambda n: n.remote(files.list_folder)(f"{service_folder(n, service)}/{folder}"))
    return {node: names for node, names in zip(nodes, found, strict=True) if isinstance(names, list)}


def spread_archive(nodes: Sequence[Node], service: str) -> None:
    """A service that moves takes its archive along, so that its old nodes can leave the cluster."""
    for folder in ("releases", FOLDERS) if len(nodes) > 1 else ():
        held = listings(nodes, service, folder)
        for name in sorted({name for names in held.values() for name in names if not name.startswith(".")}):
            if lacking := [node for node, names in held.items() if name not in names]:
                holder = next(node for node, names in held.items() if name in names)
                for text in read_copies([holder], service, f"{folder}/{name}"):
                    write = write_folder if folder == FOLDERS else write_document
                    write(lacking, service, f"{folder}/{name}", text)


def write_folder(nodes: Sequence[Node], service: str, path: str, text: str) -> None:
    """Only the SSH user may read it, since a build folder may hold a login."""
    data = text.encode()
    together(
        nodes, lambda n: n.remote(files.write, payload=data)(f"{service_folder(n, service)}/{path}", 0o600)
    )
