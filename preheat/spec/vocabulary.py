"""What an engine's flags mean. Each engine defines its own, and this layer is given them by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A flag's name is its long spelling without the dashes.

    The planner knows four by name: `model`, `revision`, `served-model-name` and `api-key`.
    """

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Another spelling, with its dashes, to the flag's name."""
    abbreviations: Mapping[str, str] = field(default_factory=dict)
    """The shortest start that the engine's parser takes for a flag, to that flag's name."""
    owned: Mapping[str, str] = field(default_factory=dict)
    """A recipe key that the launcher turns into a flag, to that flag's name."""
    meeting: Mapping[str, str] = field(default_factory=dict)
    """The names of the flags for `node_rank`, `head`, `rendezvous_port`, or `rendezvous` as HOST:PORT."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """A flag that `args` may not hold, and the reason."""
    hub_flags: tuple[str, ...] = ()
    """Flags that may name a Hub repo, which the engine would fetch itself."""
    credentials: tuple[str, ...] = ()
    """Variables whose values a recipe may not write out."""
    negates: bool = False
    """`--no-NAME` turns a switch off."""
    variants: bool = False
    """`model` may be `org/name:VARIANT`, which chooses among the repo's files."""
    borrows: tuple[str, ...] = ()
    """Engines whose words a recipe may use too."""

    def name_of(self, spelling: str) -> str:
        head, dot, inner = spelling.partition(".")
        head = head.replace("_", "-")
        name = self.aliases.get(head, head.lstrip("-"))
        for start, whole in self.abbreviations.items():
            if name.startswith(start) and whole.startswith(name):
                name = whole
        return name + dot + inner

    def with_words_of(self, other: Vocabulary) -> Vocabulary:
        """Where the two disagree, this one wins."""
        return replace(
            self,
            aliases={**other.aliases, **self.aliases},
            abbreviations={**other.abbreviations, **self.abbreviations},
            owned={**other.owned, **self.owned},
            meeting={**other.meeting, **self.meeting},
            refused={**other.refused, **self.refused},
            hub_flags=(*other.hub_flags, *self.hub_flags),
            credentials=(*other.credentials, *self.credentials),
        )


_look_up: Callable[[str | None], Vocabulary]


def provide(look_up: Callable[[str | None], Vocabulary]) -> None:
    """A recipe is checked wherever pydantic builds one, where no caller could pass its engine in."""
    global _look_up
    _look_up = look_up


def vocabulary_of(engine: str | None) -> Vocabulary:
    """With the words that it borrows. For None, or a name that no engine has, the protocol's default."""
    return _look_up(engine)
