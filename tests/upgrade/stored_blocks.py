"""Blocks, with their schemas, as earlier releases stored them."""

import json
from pathlib import Path

from preheat.blocks.saving import register_blocks

CLUSTER, CREDENTIALS = "preheat-cluster", "preheat-credentials"


def stored_by(release):
    return json.loads((Path(__file__).parent / f"blocks-{release}.json").read_text())


def store_as(release, server, name, changes=None, fields=None):
    """`changes` has data by kind of block."""
    register_blocks()
    for kind, block in stored_by(release).items():
        type_id = server.request("GET", f"/block_types/slug/{kind}")["id"]
        schema = {"fields": block["fields"] | (fields or {}), "block_type_id": type_id}
        document = {
            "name": name,
            "data": block["data"] | (changes or {}).get(kind, {}),
            "block_type_id": type_id,
            "block_schema_id": server.request("POST", "/block_schemas/", schema)["id"],
        }
        server.request("POST", "/block_documents/", document)


def shown(server, kind, name):
    """What the editor is given."""
    return server.request("GET", f"/block_types/slug/{kind}/block_documents/name/{name}")
