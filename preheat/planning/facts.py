"""What planning needs to know about a node. An offline plan assumes these."""

from __future__ import annotations

from preheat.record import Record


class NodeFacts(Record):
    home: str
    architecture: str
    """Docker's name for it: amd64 or arm64."""
    address: str | None = None
    """What SSH dialled. A `host` that is an alias in ~/.ssh/config means nothing to a client."""
    fabric_ip: str | None = None
    socket_ifname: str | None = None
    ib_hca: tuple[str, ...] = ()
    gid_index: int | None = None
    rdma: bool = False
    """Whether /dev/infiniband exists."""
