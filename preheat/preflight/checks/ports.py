"""Whether the ports that a node's ranks listen on will be free."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator, Sequence

from preheat.agent.facts import occupants
from preheat.errors import PreheatError
from preheat.gateway.runner import LABEL as GATEWAY_LABEL
from preheat.nodes.node import Node
from preheat.preflight.checks.occupant import Occupant
from preheat.preflight.checks.problem import Problem


class _Listener(Occupant):
    port: int
    inode: str | None = None


def port_problems(
    node: Node, ports: Sequence[int], api_port: int | None, leaving: Sequence[int]
) -> Iterator[Problem]:
    found = node.remote(occupants.of_ports)(sorted(set(ports)), list(leaving))
    for listener in map(_Listener.model_validate, found["taken"]):
        goes = listener.leaving
        if goes is None and leaving:
            # With no /proc, as on macOS, nothing can be learnt, and every redeploy would warn.
            goes = listener.inode is None or _in_container(node, listener, found["containers"])
        if not goes:
            yield _taken(
                node, listener, movable=listener.port == api_port, unsure=goes is None and bool(leaving)
            )


def _in_container(node: Node, listener: _Listener, containers: Sequence[str]) -> bool | None:
    """The SSH user may not see root's sockets, but a container may see its own. None if one cannot tell."""
    answers = [_container_holds(node, container, listener) for container in containers]
    return any(answers) or (None if None in answers else False)


def _container_holds(node: Node, container: str, listener: _Listener) -> bool | None:
    listing = ["sh", "-c", "ls -l /proc/[0-9]*/fd/ 2>/dev/null"]
    with contextlib.suppress(PreheatError):
        published = (
            node.docker(lambda api: api.inspect_container(container))["NetworkSettings"]["Ports"] or {}
        )
        if any(
            each["HostPort"] == str(listener.port) for bound in published.values() for each in bound or ()
        ):
            return True
        listed = node.docker(lambda api: api.exec_start(api.exec_create(container, listing)["Id"]))
        if b"->" in listed:
            return f"socket:[{listener.inode}]".encode() in listed
    return None


def _suspects(node: Node, port: int) -> list[str]:
    """Other launchers' containers that could hold the port. Nothing is run inside them to make sure."""
    with contextlib.suppress(PreheatError):
        return [
            each["Names"][0].lstrip("/")
            for each in node.docker(lambda api: api.containers())
            if {"preheat.service", GATEWAY_LABEL}.isdisjoint(each["Labels"] or ())
            and (
                each["HostConfig"]["NetworkMode"] == "host"
                or port in [p.get("PublicPort") for p in each["Ports"] or ()]
            )
        ]
    return []


def _taken(node: Node, listener: _Listener, movable: bool, unsure: bool) -> Problem:
    who, remedy = listener.introduce(node)
    if listener.pid is None and (suspects := _suspects(node, listener.port)):
        who += f", perhaps in the container {' or '.join(suspects)}"
        remedy += f", or pass --takeover {shlex.quote(suspects[0]) if len(suspects) == 1 else 'CONTAINER'}"
    if listener.pid is None:
        remedy += f" (`sudo ss -ltnp sport = :{listener.port}` on the node names it)"
    doubt = ", which may not be one that this run stops" if unsure else ""
    hint = remedy + (", or choose another port with --set port=N." if movable else ".")
    return Problem(node.name, f"port {listener.port} is in use by {who}{doubt}", hint, warning=unsure)
