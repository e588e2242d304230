"""The base of every value that passes between layers or is stored on a node."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen, and keeps the keys of a later release so that rewriting a record loses nothing."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True, protected_namespaces=())
