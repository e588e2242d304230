"""Secrets by name: read when they are needed, never stored, and scrubbed from text."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping
from secrets import token_hex

from pydantic import SecretStr

from preheat.errors import Refused

HUB_TOKEN = "HF_TOKEN"
API_KEY = "PREHEAT_API_KEY"
REGISTRY_USER = "PREHEAT_REGISTRY_USER"
REGISTRY_PASSWORD = "PREHEAT_REGISTRY_PASSWORD"
SSH_KEY = "PREHEAT_SSH_KEY"
SSH_PASSPHRASE = "PREHEAT_SSH_PASSPHRASE"

# Scrubbing a value such as "1" would shred every log and hide nothing.
_SHORTEST_SCRUBBED = 4
_HIDDEN = "********"
# Engines log their settings, and whoever reads the log may not have the key to scrub it by.
_LOGGED_KEY = re.compile(r"""(api_key['"]?(?:=|: )\[?['"])[^'"]+""")


Block = Mapping[str, SecretStr]


@functools.lru_cache(maxsize=64)
def hash_of_key(key: SecretStr, salt: str) -> str:
    """Slow to guess at, since records can be read by every user of a node."""
    digest = hashlib.scrypt(
        os.fsencode(key.get_secret_value()), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16
    )
    return f"{salt}:{digest.hex()}"


def is_key(key: SecretStr | None, key_hash: str) -> bool:
    return key is not None and hash_of_key(key, key_hash.partition(":")[0]) == key_hash


class Secrets:
    """The environment first, then the block that a release names, then the run's own blocks."""

    def __init__(
        self,
        stored: Block | None = None,
        *,
        block: str | None = None,
        chosen: bool = False,
        read_block: Callable[[str], Block] = lambda _: {},
    ) -> None:
        """`stored` is what `block` holds. It was `chosen` for this run, or else it is the cluster's."""
        self._own, self._chosen = block, chosen
        self._inherited: str | None = None
        self._stored = dict(stored or {})
        self._read_block = read_block
        self._blocks: dict[str, Block] = {block: self._stored} if block else {}
        self.salt = token_hex(8)
        """For the hashes that this run makes, so that one key always gives it the same one."""
        self._keys: list[SecretStr] = []
        self._hidden: set[str] = set()
        for name in (HUB_TOKEN, API_KEY, REGISTRY_PASSWORD, SSH_KEY, SSH_PASSPHRASE, *self._stored):
            self.get(name)

    def __repr__(self) -> str:
        return "Secrets(…)"

    @property
    def blocks(self) -> list[str]:
        """The run's, in the order in which they are asked."""
        order = (self._own, self._inherited) if self._chosen else (self._inherited, self._own)
        return [name for name in order if name]

    def inherit(self, block: str | None) -> None:
        """Go on with the block that the service has used. Only one that was chosen comes before it."""
        self._inherited = block

    def held_by(self, block: str, name: str) -> str | None:
        value = self._layers(block)[0].get(name)
        return value.get_secret_value() if value else None

    def get(self, name: str, block: str | None = None) -> SecretStr | None:
        stored = next(filter(None, (each.get(name) for each in self._layers(block))), None)
        value = os.environ.get(name) or (stored.get_secret_value() if stored else None)
        if not value:
            return None
        if name != REGISTRY_USER:
            self.hide(value)
        return SecretStr(value)

    def require(self, name: str, block: str | None = None) -> SecretStr:
        value = self.get(name, block)
        if value is None:
            raise Refused(
                f"the secret {name} is not set",
                hint=f"Export {name}, or add it to the credentials block{f' {block}' if block else ''}.",
            )
        return value

    def learn_key(self, key: SecretStr) -> None:
        """An API key that was found on a node, or under another name."""
        self.hide(key.get_secret_value())
        self._keys.append(key)

    def find_key(self, name: str, key_hash: str) -> SecretStr | None:
        """The API key with this hash, from wherever it is known."""
        names, blocks = dict.fromkeys((name, API_KEY)), (self._stored, *self._blocks.values())
        known = [*map(self.get, names), *(block.get(each) for block in blocks for each in names), *self._keys]
        key = next((key for key in known if is_key(key, key_hash)), None)
        if key and key not in self._keys:
            self.learn_key(key)
        return key

    def api_key(self, name: str, key_hash: str | None) -> SecretStr:
        """With a hash, no other key will do, whatever the variable holds."""
        key = self.find_key(name, key_hash) if key_hash else self.require(name)
        if key is None:
            raise Refused(
                f"{name} is not {'the API key that the service runs under' if self.get(name) else 'set'}",
                hint=f"Export the service's key as {name}. Only `preheat deploy` changes the key.",
            )
        return key

    def _layers(self, block: str | None) -> list[Block]:
        """Each block is read once, so that a way back does not wait on the server."""
        names = [name for name in (block, *self.blocks) if name]
        for name in names:
            if name not in self._blocks:
                self._blocks[name] = self._read_block(name)
        return [*(self._blocks[name] for name in names), self._stored]

    def hide(self, value: str) -> None:
        """Scrub a value that came from elsewhere too, such as a saved login."""
        if len(value) >= _SHORTEST_SCRUBBED:
            self._hidden.add(value)

    def scrub(self, text: str) -> str:
        for value in sorted(self._hidden.copy(), key=len, reverse=True):
            text = text.replace(value, _HIDDEN)
        return _LOGGED_KEY.sub(rf"\1{_HIDDEN}", text)
