"""Where an SSH connection goes and as whom: the cluster file first, then ~/.ssh/config."""

from __future__ import annotations

import getpass
import glob
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import paramiko

from preheat.errors import InputError

_DEEPEST = 8


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    key_files: tuple[Path, ...]
    known_hosts: tuple[Path, ...]
    key_alias: str | None
    proxy_command: str | None

    @property
    def known_as(self) -> str:
        """Its name in a known_hosts file."""
        return self.key_alias or (self.host if self.port == 22 else f"[{self.host}]:{self.port}")


def route_to(
    host: str, *, user: str | None, port: int | None, key_file: str | None, known_hosts: str | None
) -> list[Hop]:
    """Every hop in order: the jump hosts, then the node."""
    path = Path("~/.ssh/config").expanduser()
    try:
        config = paramiko.SSHConfig.from_text(_with_includes(path))
        return _hops(config, host, user, port, key_file, known_hosts)
    except (paramiko.ConfigParseError, ValueError, OSError) as error:
        raise InputError(f"{path}: {error}") from error


def _hops(
    config: paramiko.SSHConfig,
    host: str,
    user: str | None,
    port: int | None,
    key_file: str | None,
    known_hosts: str | None,
    depth: int = 0,
    follow_jumps: bool = True,
) -> list[Hop]:
    if depth > _DEEPEST:
        raise ValueError(f"ProxyJump loops through {host}")
    found = config.lookup(host)
    jumps = found.get("proxyjump", "none") if follow_jumps else "none"
    before: list[Hop] = []
    for jump in [] if jumps.lower() == "none" else jumps.split(","):
        parts = urlsplit("ssh://" + jump.strip().removeprefix("ssh://"))
        before += _hops(
            config,
            parts.hostname or "",
            parts.username,
            parts.port,
            key_file,
            known_hosts,
            depth + 1,
            not before,
        )
    keys = [key_file] if key_file else []
    trusted = [known_hosts] if known_hosts else []
    if not known_hosts or depth:
        trusted += [
            *found.get("userknownhostsfile", "~/.ssh/known_hosts").split(),
            "/etc/ssh/ssh_known_hosts",
        ]
    hop = Hop(
        host=found["hostname"],
        port=port or int(found.get("port", 22)),
        user=user or found.get("user") or getpass.getuser(),
        key_files=tuple(Path(key).expanduser() for key in [*keys, *found.get("identityfile", ())]),
        known_hosts=tuple(Path(file).expanduser() for file in trusted),
        key_alias=found.get("hostkeyalias"),
        proxy_command=None if before else found.get("proxycommand"),
    )
    return [*before, hop]


def _with_includes(path: Path, depth: int = 0) -> str:
    """paramiko does not read `Include`."""
    if depth > _DEEPEST or not path.is_file():
        return ""
    lines, section = [], "Host *"
    for line in path.read_text(errors="replace").splitlines():
        keyword, _, rest = line.strip().replace("\t", " ").partition(" ")
        if keyword.lower() in ("host", "match"):
            section = line
        if keyword.lower() != "include":
            lines.append(line)
            continue
        for pattern in shlex.split(rest):
            for file in sorted(glob.glob(str(Path("~/.ssh").expanduser() / Path(pattern).expanduser()))):
                lines += [_with_includes(Path(file), depth + 1), section]
    return "\n".join(lines)
