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
    )


def describe_fields(wanted: bool) -> None:
    """Whether the tables that are defined from now on take each field's description from its docstring.

    That reads their source again, and only forms and the manual show the descriptions.
    """
    Table.model_config["use_attribute_docstrings"] = wanted


describe_fields(True)
