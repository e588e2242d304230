"""The base of every table that a person writes."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    """Readers refuse an unknown key. A stored record keeps it, as a later release may have written it."""

    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        defer_build=True,
        protected_namespaces=(),
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )
