"""Stopping another launcher's containers so that they can be started again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from preheat.errors import InputError
from preheat.gateway.runner import LABEL as GATEWAY_LABEL
from preheat.nodes.fleet import together
from preheat.nodes.node import Node
from preheat.state.records import ForeignContainer


def find_containers(nodes: Sequence[Node], names: Sequence[str]) -> tuple[ForeignContainer, ...]:
    """The running containers with these names or ids. A launcher often uses one name on every node."""

    def look(node: Node) -> list[tuple[str, ForeignContainer]]:
        return [
            (name, _describe(node, listed["Id"]))
            for listed in node.docker(lambda api: api.containers())
            for name in names
            if f"/{name}" in listed["Names"] or (len(name) >= 12 and listed["Id"].startswith(name))
        ]

    found = [pair for pairs in together(nodes if names else (), look) for pair in pairs]
    for name in set(names) - {name for name, _ in found}:
        raise InputError(
            f"--takeover: no container named {name} is running on {', '.join(node.name for node in nodes)}",
            hint="`docker ps` on a node lists the names.",
        )
    return tuple(container for _, container in found)


def stop_container(node: Node, container: ForeignContainer, grace: float) -> None:
    # With `--restart always` it would come back after a reboot, and take the GPUs.
    _set_restart_policy(node, container, {})
    node.docker(lambda api: api.stop(container.id, timeout=round(grace)))


def start_container(node: Node, container: ForeignContainer) -> None:
    _set_restart_policy(node, container, container.restart_policy)
    node.docker(lambda api: api.start(container.id))


def _set_restart_policy(node: Node, container: ForeignContainer, policy: Any) -> None:
    policy = policy if policy.get("Name") else {"Name": "no"}
    node.docker(lambda api: api.update_container(container.id, restart_policy=policy))


def _describe(node: Node, container: str) -> ForeignContainer:
    found = node.docker(lambda api: api.inspect_container(container))
    name = found["Name"].lstrip("/")
    if "preheat.service" in (found["Config"]["Labels"] or {}):
        raise InputError(f"--takeover: {name} is one of preheat's own", node=node.name, hint="Use --replace.")
    if GATEWAY_LABEL in (found["Config"]["Labels"] or {}):
        hint = "`preheat gateway stop` stops it, and every client with it."
        raise InputError(f"--takeover: {name} is preheat's gateway", node=node.name, hint=hint)
    if found["HostConfig"]["AutoRemove"]:
        raise InputError(
            f"--takeover: {name} was started with --rm, so stopping it would delete it and leave no way back",
            node=node.name,
            hint="Run `preheat prefetch` while it serves, stop it yourself, then deploy.",
        )
    return ForeignContainer(
        node=node.name,
        id=found["Id"],
        name=name,
        pid=found["State"]["Pid"],
        restart_policy=found["HostConfig"]["RestartPolicy"],
    )
