"""Moving stored blocks to this release's forms. A block is shown in the form that it was saved with."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from prefect.blocks.core import Block

from preheat.blocks.cluster import ClusterBlock
from preheat.blocks.credentials import CredentialsBlock
from preheat.blocks.form import is_from_a_later_release
from preheat.blocks.rules import Schema, with_rules
from preheat.errors import Refused
from preheat.server.api import Server
from preheat.server.block_data import Data, cluster_data, credentials_data, secret_rows


def upgrade_blocks(server: Server) -> list[str]:
    """The names of those that changed. A block that was made in the UI gains its rules and spare rows too."""
    kinds: dict[type[Block], Callable[[Data], tuple[Data, Schema]]] = {
        ClusterBlock: _cluster,
        CredentialsBlock: _credentials,
    }
    changed = []
    for kind, upgraded in kinds.items():
        for document in _documents(server, kind):
            # One that no form can hold, or that the server will not take, is still read as it is.
            with suppress(ValueError, Refused):
                if _move(server, kind, document, *upgraded(document["data"])):
                    changed.append(document["name"])
    return changed


def _cluster(data: Data) -> tuple[Data, Schema]:
    return cluster_data(data), ClusterBlock.model_json_schema()


def _credentials(data: Data) -> tuple[Data, Schema]:
    data = credentials_data(data)
    return data, CredentialsBlock.form_with_room(max(map(int, secret_rows(data)), default=0))


def _documents(server: Server, kind: type[Block]) -> Iterator[dict[str, Any]]:
    path = f"/block_types/slug/{kind.get_block_type_slug()}/block_documents?include_secrets=true"
    found = server.request("GET", path) or ()
    return (each for each in found if not is_from_a_later_release(each["block_schema"]["fields"]))


def _move(server: Server, kind: type[Block], document: dict[str, Any], data: Data, form: Schema) -> bool:
    """Data and form change in one request, so no secret is ever under a form that does not mask it."""
    changes = {
        key: value for key, value in with_rules(data, form).items() if document["data"].get(key) != value
    }
    if not changes and document["block_schema"]["checksum"] == kind._calculate_schema_checksum(form):
        return False
    schema = {"fields": form, "block_type_id": document["block_type_id"]}
    stored = server.request("POST", "/block_schemas/", {**schema, "version": kind.get_block_schema_version()})
    update = {"block_schema_id": stored["id"], "data": changes, "merge_existing_data": True}
    server.request("PATCH", f"/block_documents/{document['id']}", update)
    return True
