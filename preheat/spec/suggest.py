"""What a person probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """At difflib's usual cutoff of 0.6, `remove` is taken for `demo`."""
    return next(iter(get_close_matches(word[:200].lower(), list(choices), n=1, cutoff=cutoff)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    match = nearest(word, known)
    return f"did you mean {match}?" if match else f"choose from {', '.join(known)}"
