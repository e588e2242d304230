"""What planning needs to know about a node. An offline plan assumes these."""

from __future__ import annotations

import ipaddress

from preheat.record import Record


class Link(Record):
    """An interface with an IPv4 address."""

    interface: str
    address: str
    subnet: str
    hca: str | None = None
    """The RoCE port behind it, if it is one of the node's fastest."""
    gids: tuple[int, ...] = ()
    allowed: bool = True
    """Whether the cluster file lets ranks meet on it."""

    @property
    def prefix_length(self) -> int:
        return ipaddress.ip_network(self.subnet).prefixlen


class Cabling(Record):
    """How a node reaches the rest of its service, where cables run from node to node with no switch."""

    ring: bool
    """No one cable reaches every node."""
    subnets: tuple[str, ...]
    """Those of its RoCE links that lead to another of the service's nodes."""
    address: str | None
    """Where the others meet it."""


class NodeFacts(Record):
    home: str
    architecture: str
    """Docker's name for it: amd64 or arm64."""
    gpu_count: int | None = None
    """How many GPUs a model can be spread over. None where none was found, or none was looked for."""
    gpu_model: str | None = None
    """What the driver calls them."""
    address: str | None = None
    """What SSH dialled. A `host` that is an alias in ~/.ssh/config means nothing to a client."""
    login_address: str | None = None
    """The node's own address that SSH came in on."""
    fabric_ip: str | None = None
    socket_ifname: str | None = None
    """From the cluster file it may be in NCCL's syntax."""
    interface: str | None = None
    """The one interface that `socket_ifname` comes to."""
    ib_hca: tuple[str, ...] = ()
    gid_index: int | None = None
    rdma: bool = False
    """Whether /dev/infiniband exists."""
    links: tuple[Link, ...] = ()
    """The best for a fabric comes first."""
    cabling: Cabling | None = None
    """Known only once the service's other nodes are."""
