"""Logging in to one SSH hop, with its host key checked."""

from __future__ import annotations

import contextlib
import io
import logging
import socket
from typing import Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from preheat.errors import NodeUnreachable
from preheat.nodes.ssh_route import Hop
from preheat.nodes.transport import ConnectionLost
from preheat.secrets import SSH_KEY, SSH_PASSPHRASE, Secrets

TIMEOUT = 15.0

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class _UnknownHost(Exception):
    pass


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise _UnknownHost(key.fingerprint)


def log_in(node: str, hop: Hop, via: paramiko.Transport | None, secrets: Secrets) -> paramiko.SSHClient:
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(_RefuseUnknown())
    _trust_known_keys(client, hop)
    key, passphrase = _stored_key(node, secrets), secrets.get(SSH_PASSPHRASE)
    try:
        client.connect(
            hop.key_alias or hop.host,
            22 if hop.key_alias else hop.port,
            username=hop.user,
            pkey=key,
            key_filename=[str(file) for file in hop.key_files if file.is_file()],  # type: ignore[arg-type]
            passphrase=passphrase.get_secret_value() if passphrase else None,
            sock=_dial(hop, via),
            timeout=TIMEOUT,
            banner_timeout=TIMEOUT,
            auth_timeout=TIMEOUT * 2,
        )
    except (_UnknownHost, paramiko.SSHException, OSError, EOFError, ValueError) as error:
        transport = client.get_transport()
        refused_login = bool(transport and transport.is_active() and transport.initial_kex_done)
        client.close()
        raise _explain(node, hop, error, refused_login) from error
    return client


def _dial(hop: Hop, via: paramiko.Transport | None) -> Any:
    if via:
        return via.open_channel("direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0), timeout=TIMEOUT)
    if hop.proxy_command:
        return paramiko.ProxyCommand(hop.proxy_command)
    link = socket.create_connection((hop.host, hop.port), TIMEOUT)
    # With Nagle's algorithm each round trip waits some 40 ms for a delayed ACK.
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _trust_known_keys(client: paramiko.SSHClient, hop: Hop) -> None:
    """Line by line, because paramiko gives up on a file that holds a marker such as @cert-authority."""
    lines = [
        line.strip()
        for file in hop.known_hosts
        if file.is_file()
        for line in file.read_text(errors="replace").splitlines()
    ]
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()[3:4]}
    for line in lines:
        if line.startswith(("#", "@")):
            continue
        with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            entry = HostKeyEntry.from_line(line)
            if entry and entry.key.get_base64() not in revoked:
                for name in entry.hostnames:
                    client.get_host_keys().add(name, entry.key.get_name(), entry.key)


def _stored_key(node: str, secrets: Secrets) -> paramiko.PKey | None:
    text, passphrase = secrets.get(SSH_KEY), secrets.get(SSH_PASSPHRASE)
    if text is None:
        return None
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with contextlib.suppress(paramiko.SSHException, ValueError, IndexError):
            file = io.StringIO(text.get_secret_value().strip() + "\n")
            return kind.from_private_key(file, passphrase.get_secret_value() if passphrase else None)
    raise NodeUnreachable(
        f"{SSH_KEY} does not hold a private key that can be read",
        node=node,
        hint=f"Give the key's whole text, and {SSH_PASSPHRASE} if it is encrypted.",
    )


def _explain(node: str, hop: Hop, error: Exception, refused_login: bool) -> NodeUnreachable:
    file = hop.known_hosts[0]
    if isinstance(error, _UnknownHost):
        return NodeUnreachable(
            f"the host key of {hop.known_as} ({error}) is not in {file}",
            node=node,
            hint=f"Check that fingerprint, then trust it: ssh-keyscan -p {hop.port} {hop.host} >> {file}",
        )
    if isinstance(error, paramiko.BadHostKeyException):
        return NodeUnreachable(
            f"the host key of {hop.known_as} has changed, to {error.key.fingerprint}",
            node=node,
            hint=f"If it was reinstalled, forget the old key: ssh-keygen -f {file} -R '{hop.known_as}'",
        )
    if refused_login or isinstance(error, paramiko.AuthenticationException):
        tried = [f"{key}{'' if key.is_file() else ' (no such file)'}" for key in hop.key_files]
        return NodeUnreachable(
            f"SSH authentication as {hop.user}@{hop.host} failed with "
            + ", ".join([*tried, "the agent's keys and those in ~/.ssh"]),
            node=node,
            hint=f"Set user and key_file under [ssh], or run ssh-add. A locked key needs {SSH_PASSPHRASE}.",
        )
    return ConnectionLost(
        f"cannot connect to {hop.host} port {hop.port} over SSH: {error or type(error).__name__}",
        node=node,
        hint="Check that the node is up and that sshd listens there.",
    )
