"""What the watch and the supervisor remember between runs, kept on the nodes beside the state."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, Self

from preheat.errors import PreheatError
from preheat.nodes.node import Node
from preheat.record import Record
from preheat.state import ledger


class Memory(Record):
    file: ClassVar[str]

    format: int = 1

    @classmethod
    def read(cls, nodes: Sequence[Node], service: str) -> Self:
        """A damaged one is forgotten: that costs one more attempt, and must not end supervision."""
        try:
            return cls.model_validate_json(
                ledger.read_documents(nodes, service, cls.file).get(cls.file, "{}")
            )
        except ValueError:
            return cls()

    def write(self, nodes: Sequence[Node], service: str) -> None:
        """A full disk must not keep a service from being healed."""
        with suppress(PreheatError):
            ledger.write_document(nodes, service, self.file, self.model_dump_json())
