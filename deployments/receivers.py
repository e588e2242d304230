"""The blocks through which the server sends alerts."""

from __future__ import annotations

import os
import re

import httpx
from prefect.blocks.fields import SecretDict
from prefect.blocks.webhook import Webhook
from pydantic import SecretStr

from preheat.errors import InputError
from preheat.server.api import Server
from preheat.server.stored import find_secrets
from preheat.spec.cluster import LOCAL
from preheat.spec.loading import load_cluster
from preheat.spec.serve_file import Notify, ServeFile

_WEBHOOKS = "/block_types/slug/webhook/block_documents"


def notification_block(server: Server, notify: Notify) -> str:
    kind, name = str(notify.block).split("/")
    document = server.request("GET", f"/block_types/slug/{kind}/block_documents/name/{name}")
    if document is None:
        raise InputError(
            f"notify: there is no block {notify.block}", hint=f"Add it at {server.ui_url}/blocks/catalog"
        )
    if "notify" not in document["block_schema"]["capabilities"]:
        raise InputError(f"notify: {notify.block} is not a notification block")
    return str(document["id"])


def webhook_block(server: Server, config: ServeFile, number: int) -> str:
    """The server keeps a block's secrets encrypted, and shows an automation's text to anyone."""
    url = SecretStr(_url(server, config.notify[number - 1]))
    block = Webhook(url=url, headers=SecretDict({"Content-Type": "application/json"}))
    return str(block.save(f"{_stem(config)}{number}", overwrite=True))


def forget_other_webhooks(server: Server, config: ServeFile) -> None:
    kept = {f"{_stem(config)}{number}" for number, notify in enumerate(config.notify, 1) if notify.url}
    for document in server.request("GET", _WEBHOOKS) or ():
        if re.fullmatch(rf"{_stem(config)}\d+", document["name"] or "") and document["name"] not in kept:
            server.request("DELETE", f"/block_documents/{document['id']}")


def _stem(config: ServeFile) -> str:
    return f"preheat-{config.name}-notify-"


def _url(server: Server, notify: Notify) -> str:
    assert notify.url
    name, block = notify.url.secret, notify.credentials
    stored = find_secrets(block, load_cluster(LOCAL), server).held_by(block, name) if block else None
    url = (os.environ.get(name) or stored or "").strip()
    if not url:
        where = f"add it to the credentials block {block}" if block else "name its block with `credentials`"
        raise InputError(
            f"notify: the secret {name} is not set", hint=f"Export {name} for `preheat serve`, or {where}."
        )
    if not _is_web_address(url):
        raise InputError(
            f"notify: the secret {name} is not a URL", hint="It should begin with https:// or http://."
        )
    return url


def _is_web_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, ValueError):
        return False
    return url.scheme in ("http", "https") and bool(url.host) and len(text.split()) == 1
