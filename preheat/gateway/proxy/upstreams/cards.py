"""What each engine lists at its own /v1/models, such as LoRA adapters. It outlasts a hold and a restart."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from ..folder import cards_file
from ..formats import FORMAT, Route

Card = dict[str, Any]


def cards_in(listing: Any) -> dict[str, Card]:
    """By name. mlx-lm lists every model in its cache, with no owner: those are not in service."""
    listed = listing.get("data") if isinstance(listing, dict) else None
    cards: dict[str, Card] = {}
    for card in listed if isinstance(listed, list) else ():
        if isinstance(card, dict) and card.keys() & {"owned_by", "root", "parent"}:
            aliases = card.get("aliases")
            names = [card.get("id"), *(aliases if isinstance(aliases, list) else ())]
            cards |= {name: card for name in names if name and isinstance(name, str)}
    return cards


def recall(folder: Path, route: Route) -> dict[str, Card]:
    try:
        saved = json.loads((folder / cards_file(route.replica)).read_bytes())
        return cards_in(saved) if (saved["format"], saved["model"]) == (FORMAT, route.model) else {}
    except (OSError, ValueError, TypeError, LookupError):
        return {}


def save(folder: Path, route: Route, cards: dict[str, Card]) -> None:
    """A full disk costs only the memory of them after a restart."""
    path = folder / cards_file(route.replica)
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(json.dumps({"format": FORMAT, "model": route.model, "data": [*cards.values()]}))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
