"""Groups of ranks on real nodes, with ports that do not collide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from preheat.planning.allocation import Allocation
from preheat.planning.facts import NodeFacts
from preheat.planning.storage import Storage
from preheat.planning.topology import Team
from preheat.spec.cluster import Cluster, NodeSettings

# An engine may take this many ports, from its rendezvous port on.
RENDEZVOUS_SPAN = 20


@dataclass(frozen=True)
class Site:
    """One node, as this service uses it."""

    node: NodeSettings
    facts: NodeFacts
    address: str
    storage: Storage


@dataclass(frozen=True)
class Seated:
    team: Team
    sites: tuple[Site, ...]
    ports: tuple[int, ...]
    """The HTTP port of each rank."""
    rendezvous_port: int
    bootstrap_port: int | None


class Ports:
    """Several nodes may be one machine, and a router shares its node. The first to ask for a port gets it."""

    def __init__(self, allocation: Allocation | None = None) -> None:
        self._allocation = allocation
        self._taken: defaultdict[object, set[int]] = defaultdict(set)

    def take(self, node: NodeSettings, port: int, span: int = 1, *, use: str = "") -> int:
        """The port that is allocated for that use, if one is."""
        share = self._allocation and self._allocation.on(node.name)
        if share and use in share.port_of:
            return share.port_of[use]
        taken = self._taken[_machine(node)]
        while not taken.isdisjoint(range(port, port + span)):
            port += 1
        if port + span > 65536:
            raise ValueError(f"port: {node.name} needs ports above 65535; choose a lower one")
        taken.update(range(port, port + span))
        return port


def _machine(node: NodeSettings) -> object:
    return node.host, node.ssh.port


def seat(
    teams: Sequence[Team],
    sites: Sequence[Site],
    cluster: Cluster,
    ports: Ports,
    bootstrap_port: int,
    former_names: Mapping[str, str] = MappingProxyType({}),
) -> list[Seated]:
    seated, free = [], list(sites)
    for team in teams:
        own, free = tuple(free[: team.shape.nodes]), free[team.shape.nodes :]
        head = own[0].node
        if team.head and team.shape.nodes > 1 and team.head != own[0].address:
            meeting = team.shape.flags.vocabulary.meeting
            flags = " or ".join(f"--{meeting[each]}" for each in ("head", "rendezvous") if each in meeting)
            raise ValueError(
                f"args: the rendezvous address ({flags}) says {team.head}, "
                f"but the first node, {head.name}, is {own[0].address}; remove it"
            )
        http = tuple(ports.take(site.node, team.port, use="http") for site in own)
        wanted = team.rendezvous_port + (
            0 if team.rendezvous_given else _neighbours_offset(head, cluster, former_names)
        )
        bootstrap = (
            ports.take(head, bootstrap_port, use="bootstrap") if team.shape.role == "prefill" else None
        )
        rendezvous = ports.take(head, wanted, RENDEZVOUS_SPAN, use="rendezvous")
        seated.append(Seated(team, own, http, rendezvous, bootstrap))
    return seated


def _neighbours_offset(node: NodeSettings, cluster: Cluster, former_names: Mapping[str, str]) -> int:
    """Another service may be on another node of the same machine."""
    own = former_names.get(node.name, node.name)
    earlier = [name for name in cluster.node_names if former_names.get(name, name) < own]
    return RENDEZVOUS_SPAN * sum(_machine(cluster.node(name)) == _machine(node) for name in earlier)
