"""What would keep a gateway from starting on this node."""

from __future__ import annotations

import errno
import hashlib
import os
import shlex
import socket
import ssl
from typing import NoReturn

from preheat.agent.calls import Call, Failure, operation
from preheat.agent.facts import occupants

REFUSED = "refused"


@operation
def address(call: Call, host: str, port: int, shared: bool) -> None:
    """The proxy binds with SO_REUSEPORT, and would unawares split a port with another cluster's gateway.

    So this binds without it, unless the port is `shared` with the gateway that is to be replaced.
    """
    try:
        for family, kind, _, _, where in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[:1]:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
                probe.bind(where)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            message = f"the gateway's port {port} is in use{_holder(call, port)}"
            raise Failure(message, "Free it, or choose another `port` in [gateway].", REFUSED) from None
        if number == errno.EACCES:
            hint = "Choose a `port` of 1024 or more, or lower net.ipv4.ip_unprivileged_port_start."
            raise Failure(f"the SSH user may not listen on port {port}", hint, REFUSED) from None
        message = f"the gateway cannot listen on {host}, which is not an address of this node"
        hint = "Set `host` in [gateway] to one of its addresses, or leave it out to use them all."
        raise Failure(message, hint, REFUSED) from None


def _holder(call: Call, port: int) -> str:
    taken = occupants.of_ports(call, [port], [])["taken"]
    return next((f" by {each['name']} (pid {each['pid']})" for each in taken if "pid" in each), "")


@operation
def certificate(call: Call, cert: str, key: str) -> str:
    """A digest, which changes when the certificate is renewed."""

    def passphrase() -> NoReturn:
        command = shlex.join(["openssl", "pkey", "-in", key, "-out", f"{key}.plain"])
        hint = f"Give `tls_key` a copy without one: {command}"
        raise Failure(f"the gateway's tls_key {key} has a passphrase", hint, REFUSED)

    chain = _contents("tls_cert", cert)
    _contents("tls_key", key)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, passphrase)
    except ssl.SSLError:
        message = f"{cert} and {key} are not a certificate and its private key"
        raise Failure(message, "Set `tls_cert` and `tls_key` to a pair of PEM files.", REFUSED) from None
    return hashlib.sha256(chain).hexdigest()


def _contents(setting: str, path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(1 << 20)
    except OSError as error:
        message = f"cannot read the gateway's {setting} {path}: {error.strerror}"
        raise Failure(message, "It is a file on this node, which the SSH user must read.", REFUSED) from None


@operation
def mounts_for(call: Call, paths: list[str]) -> list[str]:
    """Their folders and those of their links' targets, so that a container sees a renewal.

    From the home folder, or one such as /etc, only the file is taken.
    """
    found: set[str] = set()
    for path in paths:
        folders = {os.path.dirname(step) for step in _links(path)}
        is_private = any(each.count("/") < 2 or each == os.path.expanduser("~") for each in folders)
        found.update([path] if is_private or not all(map(os.path.isdir, folders)) else folders)
    return sorted(found)


def _links(path: str) -> list[str]:
    if not os.path.islink(path):
        return [path]
    return [path, *_links(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))]


@operation
def groups(call: Call) -> list[int]:
    """The SSH user's, its own first."""
    return list(dict.fromkeys([os.getgid(), *os.getgroups()]))
