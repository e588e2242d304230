"""Clusters and secrets that are kept as Prefect blocks, read over the REST API."""

from __future__ import annotations

import os
import re
import textwrap
from contextlib import suppress
from typing import Any
from uuid import uuid4

from pydantic import SecretStr

from preheat import secrets
from preheat.errors import InputError
from preheat.secrets import Secrets
from preheat.server.api import Server, ServerUnreachable
from preheat.server.block_data import cluster_table, credentials_table, without_blanks
from preheat.server.block_titles import with_titles
from preheat.server.choice import existing_server
from preheat.spec.cluster import LOCAL, Cluster
from preheat.spec.loading import UnknownCluster, load_cluster, saved_cluster_file
from preheat.spec.reading import validated

CLUSTER_BLOCK = "preheat-cluster"
CREDENTIALS_BLOCK = "preheat-credentials"
BLOCK_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")

_COPY_HEADER = "# A copy of a Prefect block. Change it in the UI or with `preheat cluster save`, not here.\n"
_SECRET_FIELDS = {
    "hf_token": secrets.HUB_TOKEN,
    "api_key": secrets.API_KEY,
    "registry_user": secrets.REGISTRY_USER,
    "registry_password": secrets.REGISTRY_PASSWORD,
    "ssh_key": secrets.SSH_KEY,
    "ssh_passphrase": secrets.SSH_PASSPHRASE,
}


class UnreadableBlock(InputError):
    """A cluster block holds a mistake."""

    def __init__(self, message: str, *, hint: str | None = None, block: str = "", saved_at: str = "") -> None:
        super().__init__(message, hint=hint)
        self.block = block
        self.saved_at = saved_at


def find_cluster(ref: str, server: Server | None = None) -> Cluster:
    """`ref` is `local`, a file, a block or a saved name. With no server up, a block's last copy stands in."""
    if ref == LOCAL or os.path.isfile(ref) or not BLOCK_NAME.fullmatch(ref):
        return load_cluster(ref)
    server = server or existing_server()
    try:
        document = _document(server, CLUSTER_BLOCK, ref)
    except ServerUnreachable:
        if not saved_cluster_file(ref).exists():
            raise
        document = None
    if not (server and document):
        return _saved_cluster(ref, server)
    cluster = _cluster_in(document, server)
    with suppress(OSError):
        keep_copy(ref, cluster)
    return cluster


def find_secrets(block_name: str | None, cluster: Cluster, server: Server | None = None) -> Secrets:
    """The named credentials block, or else the one that has the cluster's name, if there is one."""
    server = server or existing_server()

    def read_block(name: str) -> secrets.Block:
        with suppress(ServerUnreachable):
            return _secrets(_document(server, CREDENTIALS_BLOCK, name))
        return {}

    if block_name is None:
        stored = read_block(name := as_block_name(cluster.name))
        return Secrets(stored, block=name if stored else None, read_block=read_block)
    document = _document(server, CREDENTIALS_BLOCK, block_name)
    if document is None:
        known = ", ".join(block_names(server, CREDENTIALS_BLOCK)) or "none"
        raise InputError(
            f"there is no credentials block called {block_name}",
            hint=f"Add it under Blocks in the Prefect UI. Known: {known}.",
        )
    return Secrets(_secrets(document), block=block_name, chosen=True, read_block=read_block)


def as_block_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def block_names(server: Server | None, kind: str) -> list[str]:
    documents = server and server.request("GET", f"/block_types/slug/{kind}/block_documents")
    return sorted(document["name"] for document in documents or () if document["name"])


def keep_copy(name: str, cluster: Cluster) -> None:
    """A file that a person wrote at the same place is left alone."""
    import tomlkit

    path = saved_cluster_file(name)
    text = _COPY_HEADER + tomlkit.dumps(
        without_blanks(cluster.model_dump(mode="json", exclude_defaults=True))
    )
    before = path.read_text(errors="replace") if path.exists() else _COPY_HEADER
    if before != text and before.startswith(_COPY_HEADER):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid4().hex}")
        # A proxy's address may hold a password.
        draft.touch(0o600)
        draft.write_text(text)
        draft.replace(path)


def _saved_cluster(name: str, server: Server | None) -> Cluster:
    try:
        return load_cluster(name)
    except UnknownCluster as error:
        if blocks := block_names(server, CLUSTER_BLOCK):
            error.hint = f"Cluster blocks: {', '.join(blocks)}. {error.hint}"
        raise


def _document(server: Server | None, kind: str, name: str) -> dict[str, Any] | None:
    if server is None or not BLOCK_NAME.fullmatch(name):
        return None
    path = f"/block_types/slug/{kind}/block_documents/name/{name}?include_secrets=true"
    document: dict[str, Any] | None = server.request("GET", path)
    return document


def _cluster_in(document: dict[str, Any], server: Server) -> Cluster:
    name = document["name"]
    source = f"the cluster block {name}"
    try:
        return validated(Cluster, {"name": name, **cluster_table(document["data"])}, source)
    except InputError as error:
        problems = (with_titles(line.removeprefix(f"{source}: ")) for line in error.message.split("\n"))
        raise UnreadableBlock(
            f"{source}: {'; '.join(problems)}",
            hint=f"Mend it at {server.ui_url}/blocks/block/{document['id']}/edit",
            block=name,
            saved_at=document["updated"],
        ) from None


def _secrets(document: dict[str, Any] | None) -> secrets.Block:
    table = without_blanks(credentials_table(document["data"] if document else {}), blank=(None, ""))
    values = {name: str(value) for name, value in table.get("secrets", {}).items()}
    values |= {name: table[field] for field, name in _SECRET_FIELDS.items() if field in table}
    if secrets.SSH_KEY in values:
        values[secrets.SSH_KEY] = _with_line_breaks(values[secrets.SSH_KEY])
    return {name: SecretStr(value) for name, value in values.items()}


def _with_line_breaks(key: str) -> str:
    """A browser drops the line breaks of a key that is pasted into a password field."""
    flat = re.fullmatch(r"\s*(-----BEGIN [A-Z ]+-----)([A-Za-z0-9+/= ]+)(-----END [A-Z ]+-----)\s*", key)
    return "\n".join([flat[1], *textwrap.wrap(flat[2].replace(" ", ""), 64), flat[3], ""]) if flat else key
