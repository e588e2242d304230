"""The cluster block's form: plain fields with titles, and the rules that a pattern can state."""

from __future__ import annotations

import re

from preheat.blocks.form import FORM_VERSION, in_order, with_plain_fields
from preheat.blocks.rules import VARIABLE, Schema, masked, pattern
from preheat.server.block_data import GATEWAY_SWITCH, KINDS, TEXT
from preheat.server.block_titles import title_of
from preheat.spec.hardware import HARDWARE

_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_IPV6 = r"[\da-fA-F]*:[\da-fA-F]*:[\w.:%-]*"
_PATH = pattern("a path that starts with / or ~/", r"~|~?/.*")
_VARIABLE_ROW = {
    "name": {"type": "string", "title": "Name", **VARIABLE},
    "kind": {
        "type": "string",
        "title": "Kind",
        "description": "Text, unless the value names a secret, or a recipe key such as port.",
        "enum": [TEXT, *KINDS.values()],
    },
    "value": {"type": "string", "title": "Value"},
}
_LIMIT_ROW = {
    "name": {"type": "string", "title": "Name", **VARIABLE},
    "limit": {"type": "integer", "title": "Limit"},
}


def _rows(title: str, fields: Schema, *required: str) -> Schema:
    row = {"type": "object", "title": title, "properties": in_order(fields), "required": list(required)}
    return {"type": "array", "items": row}


_FIELDS: dict[str, Schema] = {
    "hardware": {"enum": list(HARDWARE)},
    "host": pattern("a host name or an address, with no user, port or scheme", rf"\w[\w.%-]*|{_IPV6}"),
    "fabric_ip": pattern("an IP address", rf"({_OCTET}\.){{3}}{_OCTET}|{_IPV6}"),
    "hf_endpoint": pattern("an address that starts with http:// or https://", r"https?://\S+"),
    "proxy": masked("http://HOST:PORT, in place of any stars", r"\s*(http://[^\s/?#]+/?)?\s*$"),
    **dict.fromkeys(("data_dir", "hf_home", "nas", "tls_cert", "tls_key"), _PATH),
    "env": _rows("Variable", _VARIABLE_ROW, "name"),
    "ulimits": _rows("Limit", _LIMIT_ROW, "name", "limit"),
    "gateway": {"$ref": "#/definitions/Gateway"},
}
_TABS = ("Set here", "As the hardware needs")
# Where the model's own description speaks of a file.
_DESCRIPTIONS = {
    "ClusterBlock.name": "What runs, alerts and the nodes' records call it. Usually the block's name.",
    "ClusterBlock.hardware": "The type of each node that names none.",
    "ClusterBlock.runtime": "Choose process for an engine that is installed on the nodes.",
    "Ssh.client": "Choose openssh to log in with the controller's ssh. Default: paramiko",
    "ClusterBlock.no_proxy": "Hosts, domains and networks that the nodes reach directly.",
    "ClusterBlock.gateway": "One URL for every model.",
    "Ssh.key_file": "The full path of a private key on the controller.",
    "Ssh.known_hosts": "The full path of the file of host keys to check against.",
    "Nccl.ib_hca": "Such as mlx5_0.",
    "Docker.ulimits": "Such as memlock, with -1 for no limit. Those not named keep their values.",
    "NodeEntry.hardware": "Its type, where that is not the cluster's. It then has its own GPUs per node.",
}
_TABLES = {
    "NodeEntry": {
        "description": "One machine. What is set here wins over the cluster's.",
        "required": ["host"],
    },
}


def cluster_form(model_schema: Schema) -> Schema:
    schema: Schema = with_plain_fields(model_schema)
    schema["definitions"].pop("Reference")
    gateway = schema["definitions"]["Gateway"]
    gateway["properties"] = {GATEWAY_SWITCH: {"type": "boolean"}, **gateway["properties"]}
    for name, table in {"ClusterBlock": schema, **schema["definitions"]}.items():
        fields = {key: _field(name, key, field) for key, field in table["properties"].items()}
        table |= {"properties": in_order(fields), "description": _plain(table["description"])}
        table |= _TABLES.get(name, {})
    # The proxy's address may hold a password.
    return schema | {"secret_fields": ["proxy"], **FORM_VERSION}


def _field(table: str, key: str, field: Schema) -> Schema:
    """It has no default: from its second use in a tab, the editor puts defaults in place of stored values."""
    field = field | _FIELDS.get(key, {}) | {"title": title_of(key)}
    if description := _DESCRIPTIONS.get(f"{table}.{key}", field.get("description")):
        field["description"] = _plain(description)
    if default := field.pop("default", None):
        field["description"] += (
            f" Default: {default:g}" if isinstance(default, float) else f" Default: {default}"
        )
    if key in _FIELDS:
        field.pop("anyOf", None)
    elif "anyOf" in field:
        field["anyOf"] = [each | {"title": tab} for each, tab in zip(field["anyOf"], _TABS, strict=True)]
    return field


def _plain(markdown: str) -> str:
    """The form shows a description as it is written."""
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", markdown).replace("`", "")
