"""A node's interfaces and RDMA ports. `root` holds sys and proc, so that a saved tree can be read."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from typing import TypedDict

_UP_AND_RUNNING = 0x1 | 0x40
_LOOPBACK = 0x8
_IPV4_MAPPED = "0000:0000:0000:0000:0000:ffff:"


class Interface(TypedDict):
    name: str
    up: bool
    loopback: bool
    speed_mbit: int | None
    mtu: int | None
    addresses: list[str]


class Gid(TypedDict):
    index: int
    address: str
    roce_v2: bool
    interface: str


class RdmaPort(TypedDict):
    device: str
    port: int
    active: bool
    ethernet: bool
    rate_gbit: float
    interfaces: list[str]
    gids: list[Gid]


class _Entry(ctypes.Structure):
    """The start of `struct ifaddrs`, which Linux and macOS share."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("netmask", ctypes.c_void_p),
    )


def text_of(*parts: str) -> str:
    """Empty where the kernel has no such file, or no value to put in it."""
    try:
        with open(os.path.join(*parts), errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def interfaces(root: str) -> list[Interface]:
    found: dict[str, Interface] = {}
    for entry in _entries():
        # An alias such as eth0:1 is another address of eth0.
        name = os.fsdecode(entry.name).partition(":")[0]
        if name not in found:
            speed, mtu = (text_of(root, "sys/class/net", name, file) for file in ("speed", "mtu"))
            found[name] = {
                "name": name,
                "up": entry.flags & _UP_AND_RUNNING == _UP_AND_RUNNING,
                "loopback": bool(entry.flags & _LOOPBACK),
                "speed_mbit": int(speed) if speed.isdigit() else None,
                "mtu": int(mtu) if mtu.isdigit() else None,
                "addresses": [],
            }
        address = _address(entry)
        if address:
            found[name]["addresses"].append(address)
    return list(found.values())


def _entries() -> Iterator[_Entry]:
    """Unlike sysfs, getifaddrs knows addresses, follows network namespaces and exists on macOS."""
    libc, first = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), "cannot list the network interfaces")
    try:
        place = first.value
        while place:
            entry = _Entry.from_address(place)
            yield entry
            place = entry.next
    finally:
        libc.freeifaddrs(first)


def _address(entry: _Entry) -> str | None:
    if not entry.address or not entry.netmask:
        return None
    head = ctypes.string_at(entry.address, 2)
    family = head[1] if sys.platform == "darwin" else int.from_bytes(head, sys.byteorder)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    offset, size = (4, 4) if family == socket.AF_INET else (8, 16)
    mask = int.from_bytes(ctypes.string_at(entry.netmask + offset, size), "big")
    return f"{ipaddress.ip_address(ctypes.string_at(entry.address + offset, size))}/{bin(mask).count('1')}"


def rdma_ports(root: str) -> list[RdmaPort]:
    folders = glob.glob(os.path.join(glob.escape(root), "sys/class/infiniband/*/ports/*"))
    return [_rdma_port(folder) for folder in sorted(folders, key=lambda path: (len(path), path))]


def _rdma_port(folder: str) -> RdmaPort:
    device = os.path.dirname(os.path.dirname(folder))
    ethernet = text_of(folder, "link_layer") == "Ethernet"
    gids = list(_gids(folder)) if ethernet else []
    netdevs = {gid["interface"] for gid in gids if gid["interface"]}
    with contextlib.suppress(OSError):
        netdevs.update(os.listdir(os.path.join(device, "device/net")))
    return {
        "device": os.path.basename(device),
        "port": int(os.path.basename(folder)),
        "active": text_of(folder, "state").endswith(" ACTIVE"),
        "ethernet": ethernet,
        "rate_gbit": float(text_of(folder, "rate").partition(" ")[0] or 0),
        "interfaces": sorted(netdevs),
        "gids": gids,
    }


def _gids(port: str) -> Iterator[Gid]:
    names = glob.glob(os.path.join(glob.escape(port), "gids/*"))
    for index in sorted((os.path.basename(name) for name in names), key=int):
        gid = text_of(port, "gids", index)
        if gid.strip("0:") not in ("", "fe8"):
            address = ipaddress.IPv6Address(gid)
            yield {
                "index": int(index),
                "address": str(address.ipv4_mapped if gid.startswith(_IPV4_MAPPED) else address),
                "roce_v2": text_of(port, "gid_attrs/types", index) == "RoCE v2",
                "interface": text_of(port, "gid_attrs/ndevs", index),
            }
