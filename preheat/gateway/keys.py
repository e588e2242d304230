"""Clients' keys. The gateway's node decides, and every node keeps a copy."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import SecretStr

from preheat.agent.gateway import keys as stored
from preheat.errors import InputError
from preheat.gateway.address import folder_of, require_gateway
from preheat.gateway.instances import Proxies, on_those_that_answer
from preheat.gateway.leftover import refuse_a_leftover
from preheat.gateway.proxy.formats import key_hash
from preheat.nodes.fleet import Fleet, attempts, in_background
from preheat.nodes.node import AgentError
from preheat.progress import Progress, Report, unreported
from preheat.record import Record
from preheat.spec.cluster import Cluster
from preheat.spec.suggest import suggestion
from preheat.spec.values import CONTROL_CHARACTER


class Key(Record):
    name: str
    created: str


class Keyrings:
    """The keys of one cluster, on the gateway's node and on the others that answered."""

    def __init__(self, cluster: Cluster, home: Proxies, others: Sequence[Proxies]) -> None:
        home.require_own(cluster)
        self._cluster, self._home, self._others = cluster, home, others
        self._names = home.names_of(cluster)
        copies = attempts(others, self._read)
        self.ring = stored.merged([self._read(home), *(each for each in copies if isinstance(each, dict))])

    def store(self, new: stored.Key | None = None) -> list[str]:
        """Returns the names of the nodes that have them now."""
        self.ring = self._merge(self._home, new)
        copied = zip(self._others, attempts(self._others, self._merge), strict=True)
        return [self._home.node.name, *(each.node.name for each, ring in copied if isinstance(ring, dict))]

    def _read(self, on: Proxies) -> stored.Keyring:
        return on.node.remote(stored.read)(folder_of(on.node), self._names)

    def _merge(self, on: Proxies, new: stored.Key | None = None) -> stored.Keyring:
        """A gateway that still runs on its former node must not go on taking a revoked key."""
        serve = on is self._home or bool(on.of(self._cluster))
        return on.node.remote(stored.merge)(folder_of(on.node), self._names, self.ring, serve, new)


def add_key(fleet: Fleet, name: str, report: Report = unreported) -> SecretStr:
    """Only its hash is kept, so this is the one time that the key can be read."""
    if not name.strip() or CONTROL_CHARACTER.search(name):
        raise InputError(f"{name!r} cannot name a key", hint="Give one line of text, such as alice or ci.")
    key = "sk-preheat-" + secrets.token_hex(24)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        holders = _keyrings(fleet).store({"name": name, "sha256": key_hash(key), "created": created})
    except AgentError as error:
        if error.kind != "duplicate":
            raise
        hint = f"Choose another name, or first run `preheat keys revoke {shlex.quote(name)}`."
        raise InputError(error.message, hint=hint) from None
    _warn_of_missing_copies(fleet, holders, report)
    return SecretStr(key)


def list_keys(fleet: Fleet) -> list[Key]:
    return [Key(name=key["name"], created=key["created"]) for key in _keyrings(fleet).ring["keys"]]


def revoke_key(fleet: Fleet, name: str, report: Report = unreported) -> None:
    """Requests that have begun go on."""
    rings = _keyrings(fleet)
    hashes = [key["sha256"] for key in rings.ring["keys"] if key["name"] == name]
    if not hashes:
        names = [key["name"] for key in rings.ring["keys"]]
        advice = suggestion(name, names) if names else "there are none"
        raise InputError(f"there is no key called {name}; {advice}", hint="`preheat keys list` shows them.")
    rings.ring = stored.merged([rings.ring, {"revoked": hashes}])
    _warn_of_missing_copies(fleet, rings.store(), report)


def _keyrings(fleet: Fleet) -> Keyrings:
    refuse_a_leftover(fleet)
    _, node = require_gateway(fleet)
    others = in_background(lambda: on_those_that_answer([each for each in fleet.nodes() if each is not node]))
    return Keyrings(fleet.cluster, Proxies.on(node), others.result())


def _warn_of_missing_copies(fleet: Fleet, holders: Sequence[str], report: Report) -> None:
    if missing := [name for name in fleet.cluster.node_names if name not in holders]:
        later = "a later deploy, `gateway start` or round of supervision copies it"
        report(Progress(f"the change was not copied to {', '.join(missing)}; {later}", warning=True))
