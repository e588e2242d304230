"""Secrets by name: read when they are needed, never stored, and scrubbed from text."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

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


class Secrets:
    """The environment first, then what a credentials block holds."""

    def __init__(self, stored: Mapping[str, SecretStr] | None = None) -> None:
        self._stored = dict(stored or {})
        self._seen: set[str] = set()
        for name in (HUB_TOKEN, API_KEY, REGISTRY_PASSWORD, SSH_KEY, SSH_PASSPHRASE, *self._stored):
            self.get(name)

    def __repr__(self) -> str:
        return "Secrets(…)"

    def get(self, name: str) -> SecretStr | None:
        stored = self._stored.get(name)
        value = os.environ.get(name) or (stored.get_secret_value() if stored else None)
        if not value:
            return None
        if name != REGISTRY_USER:
            self.hide(value)
        return SecretStr(value)

    def require(self, name: str) -> SecretStr:
        value = self.get(name)
        if value is None:
            raise Refused(
                f"the secret {name} is not set",
                hint=f"Export {name}, or add it to the credentials block.",
            )
        return value

    def hide(self, value: str) -> None:
        """Scrub a value that came from elsewhere too, such as a saved login."""
        if len(value) >= _SHORTEST_SCRUBBED:
            self._seen.add(value)

    def scrub(self, text: str) -> str:
        for value in sorted(self._seen.copy(), key=len, reverse=True):
            text = text.replace(value, _HIDDEN)
        return _LOGGED_KEY.sub(rf"\1{_HIDDEN}", text)
