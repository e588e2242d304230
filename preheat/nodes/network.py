"""A node's network, and which parts of it are the fabric."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable, Iterator, Sequence

from preheat.planning.facts import Link, NodeFacts
from preheat.planning.ifnames import is_one_name, selects
from preheat.record import Record
from preheat.spec.cluster import NodeSettings

# Bridges, tunnels and the BMC's USB link have addresses, and lead to no other node.
_NOT_A_FABRIC = re.compile(r"docker|br-|virbr|lxc|lxd|cni|flannel|cali|kube|tailscale|wg|zt|u?tun|usb|idrac")


class Interface(Record):
    name: str
    up: bool
    addresses: tuple[str, ...] = ()
    """Each with its prefix length."""
    loopback: bool = False
    speed_mbit: int | None = None
    mtu: int | None = None

    @property
    def ipv4(self) -> ipaddress.IPv4Interface | None:
        found = [ipaddress.IPv4Interface(address) for address in self.addresses if ":" not in address]
        return min(found, key=lambda address: address.is_link_local, default=None)

    def holds(self, address: str) -> bool:
        wanted = ipaddress.ip_address(address)
        held = (ipaddress.ip_interface(own).ip for own in self.addresses)
        return wanted in held or (self.loopback and wanted.is_loopback)


class Gid(Record):
    index: int
    address: str
    roce_v2: bool

    @property
    def routable(self) -> bool:
        return self.roce_v2 and not self.address.startswith("fe80:")


class RdmaPort(Record):
    device: str
    port: int
    active: bool
    ethernet: bool
    rate_gbit: float
    interfaces: tuple[str, ...] = ()
    gids: tuple[Gid, ...] = ()

    @property
    def name(self) -> str:
        """As NCCL_IB_HCA spells it."""
        return self.device if self.port == 1 else f"{self.device}:{self.port}"

    @property
    def ipv4_gids(self) -> tuple[int, ...]:
        return tuple(gid.index for gid in self.gids if gid.roce_v2 and ":" not in gid.address)

    def answers_to(self, name: str) -> bool:
        return name.lstrip("=") in (self.device, f"{self.device}:{self.port}")


class Network(Record):
    architecture: str
    interfaces: tuple[Interface, ...]
    rdma_ports: tuple[RdmaPort, ...] = ()
    rdma: bool = False
    login_address: str | None = None
    """The address that SSH came in on."""

    def interface(self, name: str | None) -> Interface | None:
        """The first of a list, which may carry NCCL's mark for an exact name."""
        first = (name or "").lstrip("=").partition(",")[0]
        return next((interface for interface in self.interfaces if interface.name == first), None)

    def selected_by(self, setting: str) -> list[Interface]:
        """As NCCL reads the setting, except that a whole name stands for that interface alone."""
        if is_one_name(setting) and (named := self.interface(setting)):
            return [named]
        return [interface for interface in self.interfaces if selects(setting, interface.name)]

    def holder_of(self, address: str) -> Interface | None:
        return next((interface for interface in self.interfaces if interface.holds(address)), None)

    def ports_named(self, names: Sequence[str]) -> list[RdmaPort]:
        """A list that starts with `^` names the ports to leave out."""
        inverted = bool(names) and names[0].startswith("^")
        return [
            port
            for port in self.rdma_ports
            if any(port.answers_to(name.lstrip("^")) for name in names) != inverted
        ]

    def facts(self, settings: NodeSettings, home: str) -> NodeFacts:
        """What the cluster file sets stands, right or wrong: preflight judges it."""
        interface, nccl = self._fabric_interface(settings), settings.nccl
        own_address = str(interface.ipv4.ip) if interface and interface.ipv4 else None
        hcas = nccl.ib_hca or tuple(port.name for port in self._fastest_ports())
        meeting = self._best_for(nccl.socket_ifname, interface) if nccl.socket_ifname else interface
        return NodeFacts(
            home=home,
            architecture=self.architecture,
            login_address=self.login_address,
            fabric_ip=settings.fabric_ip or own_address,
            socket_ifname=nccl.socket_ifname or (interface.name if interface else None),
            interface=meeting.name if meeting else None,
            ib_hca=hcas,
            gid_index=shared_gid(self.ports_named(hcas)) if nccl.gid_index is None else nccl.gid_index,
            rdma=self.rdma,
            links=tuple(self._links(settings)),
        )

    def unaddressed_ports(self) -> list[RdmaPort]:
        """RoCE ports that would be among the fastest if they had an IPv4 address."""
        rate = min((port.rate_gbit for port in self._fastest_ports() if port.ethernet), default=None)
        idle = [port for port in self.rdma_ports if port.active and port.ethernet and not port.ipv4_gids]
        return [port for port in idle if rate is not None and port.rate_gbit >= rate]

    def _links(self, settings: NodeSettings) -> Iterator[Link]:
        roce = {name: port for port in self._fastest_ports() if port.ethernet for name in port.interfaces}
        names, pinned = settings.nccl.socket_ifname, settings.fabric_ip
        selected = self.selected_by(names) if names else self.interfaces
        for interface in self._ranked(self.interfaces):
            if (address := interface.ipv4) and not interface.loopback:
                port = roce.get(interface.name)
                yield Link(
                    interface=interface.name,
                    address=str(address.ip),
                    subnet=str(address.network),
                    hca=port.name if port else None,
                    gids=port.ipv4_gids if port else (),
                    allowed=str(address.ip) == pinned if pinned else interface in selected,
                )

    def _fastest_ports(self) -> list[RdmaPort]:
        """Slower ports are for storage and management, and NCCL cannot mix InfiniBand with RoCE."""
        usable = [p for p in self.rdma_ports if self.rdma and p.active and (p.ipv4_gids or not p.ethernet)]
        best = max(((port.rate_gbit, not port.ethernet) for port in usable), default=None)
        return [port for port in usable if (port.rate_gbit, not port.ethernet) == best]

    def _fabric_interface(self, settings: NodeSettings) -> Interface | None:
        if settings.fabric_ip:
            return self.holder_of(settings.fabric_ip)
        if settings.nccl.socket_ifname:
            return self._best_for(settings.nccl.socket_ifname)
        return next(iter(self._ranked(self.interfaces)), None)

    def _best_for(self, setting: str, holder: Interface | None = None) -> Interface | None:
        """The holder of the fabric's address if the setting allows, then the first that it names."""
        selected = self.selected_by(setting)
        choices = (holder, self.interface(setting), *self._ranked(selected), *selected)
        allowed = [each for each in choices if each and each in selected]
        return min(allowed, key=lambda each: not (each.up and each.ipv4), default=None)

    def _ranked(self, interfaces: Iterable[Interface]) -> list[Interface]:
        ranked = [(rank, each) for each in interfaces if (rank := self._preference(each))]
        return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]

    def _preference(self, interface: Interface) -> tuple[int, ...] | None:
        """Lowest wins. The address comes last, so that nodes with two equal links pick the same one."""
        address = interface.ipv4
        rdma = any(port.active and interface.name in port.interfaces for port in self.rdma_ports)
        login = bool(self.login_address and interface.holds(self.login_address.partition("%")[0]))
        if not interface.up or address is None:
            return None
        if not (rdma or login) and (address.is_link_local or _NOT_A_FABRIC.match(interface.name)):
            return None
        return (interface.loopback, not rdma, -(interface.speed_mbit or 0), login, int(address.ip))


def shared_gid(ports: Sequence[RdmaPort]) -> int | None:
    """NCCL takes one index for all its ports. InfiniBand needs none."""
    choices = [set(port.ipv4_gids) for port in ports if port.ethernet and port.active]
    return min(set.intersection(*choices), default=None) if choices else None
