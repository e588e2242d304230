"""A cluster file, from what its hosts say about themselves."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Table

from preheat.agent.facts import paths
from preheat.errors import InputError, PreheatError
from preheat.nodes.facts import Inspection, inspect_node
from preheat.nodes.fleet import Fleet, attempts
from preheat.nodes.node import Node
from preheat.preflight.checklist import Problem, refuse_on
from preheat.preflight.checks.cabling import as_cabled
from preheat.preflight.checks.gpus import hardware_of
from preheat.secrets import Secrets
from preheat.spec.cluster import Cluster
from preheat.spec.hardware import Hardware, hardware_named
from preheat.spec.reading import validated


def describe_cluster(name: str, hosts: Sequence[str], ssh: Mapping[str, Any], hardware: str | None) -> str:
    """The file's text. A host may be written `user@host`."""
    entries = [_login(host) for host in hosts]
    users = {entry.get("user") for entry in entries}
    if len(users) == 1 and None not in users:
        ssh, entries = {**ssh, "user": users.pop()}, [{"host": entry["host"]} for entry in entries]
    draft = {"name": name, "hardware": hardware or "cpu", "ssh": dict(ssh), "nodes": entries}
    with Fleet(validated(Cluster, draft, "cluster init"), Secrets()) as fleet:
        nodes = fleet.nodes()
        outcomes = attempts(nodes, inspect_node)
        refuse_on(Problem.of(outcome) for outcome in outcomes if isinstance(outcome, PreheatError))
        found = {
            node.name: inspection
            for node, inspection in zip(nodes, outcomes, strict=True)
            if isinstance(inspection, Inspection)
        }
        docker = attempts(nodes, lambda node: node.remote(paths.has_command)("docker", None))
        names = _names(nodes)
    kinds = [hardware_named(hardware) if hardware else hardware_of(each) for each in found.values()]
    counts = [_count(kind, each) for kind, each in zip(kinds, found.values(), strict=True)]
    usual = max(kinds, key=lambda kind: (kind.vendor is not None, kinds.count(kind)))
    theirs = {count for kind, count in zip(kinds, counts, strict=True) if kind is usual}
    common = theirs.pop() if len(theirs) == 1 else None
    document = tomlkit.document().add("name", name).add("hardware", usual.name)
    if common:
        document.add("gpus_per_node", common)
    document.add("share_nodes", tomlkit.item(True).comment("a service takes only the GPUs that it needs"))
    if True not in docker:
        document.add("runtime", tomlkit.item("process").comment("no node has Docker"))
    if ssh:
        document.add("ssh", dict(ssh))
    tables = tomlkit.aot()
    for title, entry, inspection, kind, count in zip(
        names, entries, as_cabled(found, usual).values(), kinds, counts, strict=True
    ):
        own: dict[str, object] = {} if kind is usual else {"hardware": kind.name}
        if count and not (kind is usual and common):
            own["gpus_per_node"] = count
        tables.append(_node_table(title, entry | own, inspection))
    return tomlkit.dumps(document.add("nodes", tables))


def _login(host: str) -> dict[str, str]:
    user, _, address = host.rpartition("@")
    if address.count(":") == 1:
        raise InputError(f"{host} holds a port", hint="Give it as --port, or in ~/.ssh/config.")
    return {"host": address, "user": user} if user else {"host": address}


def _names(nodes: Sequence[Node]) -> list[str]:
    """Machines cloned from one image may all have the same host name."""
    short = [node.hostname.partition(".")[0] for node in nodes]
    return short if all(short) and len(set(short)) == len(short) else [node.name for node in nodes]


def _count(kind: Hardware, found: Inspection) -> int | None:
    """Written even where it could be detected, so that an offline plan is right and a lost GPU is noticed."""
    count = found.facts.gpu_count if kind.vendor else None
    return count if kind.count_varies or count != kind.gpus_per_node else None


def _node_table(name: str, keys: Mapping[str, object], found: Inspection) -> Table:
    """Only the address is fixed. The rest follows from it at each launch, and some moves after a reboot."""
    facts, table = found.facts, tomlkit.table()
    table.update({"name": name, **keys})
    # With no switch, the right address depends on which nodes a service takes.
    if facts.fabric_ip and not facts.cabling and not ipaddress.ip_address(facts.fabric_ip).is_link_local:
        table.add("fabric_ip", facts.fabric_ip)
        table["fabric_ip"].comment(", ".join([f"on {facts.socket_ifname}", *facts.ib_hca]))
    return table
