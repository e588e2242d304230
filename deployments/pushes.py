"""Reading a registry's notification: was anything pushed, and to which repository?"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Push:
    repository: str | None
    """None where the message does not say."""

    def may_concern(self, image: str | None) -> bool:
        """Only the last name is compared, as mirrors and registries write the rest in their own ways."""
        return not self.repository or not image or _last_name(self.repository) == _last_name(image)


def pushes_in(body: bytes, github_event: str | None) -> list[Push]:
    """Raises ValueError for a body that is not a JSON object. An empty one stands for any push."""
    try:
        message = json.loads(body) if body.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("it is not an object")
    if github_event:
        published = github_event in ("package", "registry_package")
        return [Push(_text(message, github_event, "name"))] if published else []
    if isinstance(events := message.get("events"), list):
        # Each layer and each manifest of an index is announced too, but only the last message has a tag.
        tagged = [
            event for event in events if _text(event, "action") == "push" and _text(event, "target", "tag")
        ]
        return [Push(_text(event, "target", "repository")) for event in tagged]
    if "event_data" in message:
        harbor = Push(_text(message, "event_data", "repository", "name"))
        return [harbor] if message.get("type") == "PUSH_ARTIFACT" else []
    return [Push(_text(message, "repository") or _text(message, "repository", "repo_name"))]


def _text(value: Any, *path: str) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else None


def _last_name(image: str) -> str:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0].lower()
