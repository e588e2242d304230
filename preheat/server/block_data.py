"""Between the tables that preheat reads, and the data of the blocks that hold them.

Prefect's editor shows a table with free keys as raw JSON, and saves JSON that it cannot parse as nothing.
So a block keeps each such table as rows. Earlier releases stored the table itself, and both are read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

RULES = "allOf"
"""The key under which a block's data carries the rules of its form. See `blocks.rules`."""
GATEWAY_SWITCH = "enabled"
"""In a file the table's presence says this, but the editor drops a table whose fields are all blank."""
TEXT = "text"
KINDS = {"secret": "secret", "from": "recipe key"}
"""The keys of a reference in `[env]`, and what the form calls them."""
_TOKENS = ("hf_token", "api_key", "registry_user", "registry_password")

Data = dict[str, Any]


def cluster_table(data: Mapping[str, Any]) -> Data:
    """The keys of a cluster file. What is malformed is passed on, for the model to explain."""
    table: Data = _tidied(
        {key: value for key, value in data.items() if key not in ("block_type_slug", RULES)}
    )
    # A variable's value is kept to the letter, even an empty one: a change to it restarts the services.
    if isinstance(env := data.get("env"), list):
        table["env"] = dict(map(_variable, filter(None, env)))
    elif isinstance(env, dict):
        table["env"] = without_blanks(env)
    docker = table.get("docker")
    if isinstance(docker, dict) and isinstance(limits := docker.get("ulimits"), list):
        docker["ulimits"] = {_name(row): _row(row).get("limit") for row in limits if row}
    if isinstance(gateway := table.get("gateway"), dict) and not gateway.pop(GATEWAY_SWITCH, True):
        del table["gateway"]
    return table


def cluster_data(data: Mapping[str, Any]) -> Data:
    """With rows for its tables. It raises ValueError for a value that no row can hold."""
    changed = dict(data)
    if isinstance(env := data.get("env"), dict):
        changed["env"] = [_variable_row(name, value) for name, value in without_blanks(env).items()]
    docker = data.get("docker")
    if isinstance(docker, dict) and isinstance(limits := docker.get("ulimits"), dict):
        rows = [{"name": name, "limit": limit} for name, limit in limits.items()]
        changed["docker"] = {**docker, "ulimits": rows}
    if isinstance(gateway := data.get("gateway"), dict | None):
        changed["gateway"] = {GATEWAY_SWITCH: gateway is not None, **_row(gateway)}
    return changed


def credentials_table(data: Mapping[str, Any]) -> Data:
    """With the rows under `secrets`, by name. A later row wins over an earlier one."""
    table = {key: value for key, value in data.items() if key not in ("other_secrets", RULES)}
    table |= {key: _trimmed(table[key]) for key in _TOKENS if key in table}
    if "other_secrets" in data:
        rows = secret_rows(data).values()
        named = {_name(row): row["value"] for row in rows if _name(row) and row.get("value") is not None}
        table["secrets"] = named | _row(data.get("secrets"))
    return table


def secret_rows(data: Mapping[str, Any]) -> dict[str, Data]:
    """Those in use, by number. They are not a list, as the server cannot mask a part of one."""
    rows = _row(data.get("other_secrets"))
    used = (number for number, row in rows.items() if number.isdecimal() and any(_row(row).values()))
    return {number: rows[number] for number in sorted(used, key=int)}


def credentials_data(data: Mapping[str, Any], most_rows: int | None = None) -> Data:
    """With the table's secrets in free rows. The others stay put: an open editor knows them by number."""
    rows, left = secret_rows(data), {}
    free = _free_numbers(rows)
    numbers = {_name(row): int(number) for number, row in rows.items()}
    for name, value in without_blanks(_row(data.get("secrets"))).items():
        number = numbers.get(name) or next(free)
        if most_rows is None or number <= most_rows:
            rows[str(number)] = {"name": name, "value": str(value)}
        else:
            left[name] = value
    return {**data, "secrets": left, "other_secrets": rows}


def without_blanks(value: Any, blank: tuple[object, ...] = (None,)) -> Any:
    if isinstance(value, dict):
        return {key: without_blanks(inner, blank) for key, inner in value.items() if inner not in blank}
    if isinstance(value, list):
        return [without_blanks(inner, blank) for inner in value if inner not in blank]
    return value


def _tidied(value: Any) -> Any:
    """Pasted text brings spaces and line breaks, and a field that was left blank is absent."""
    return without_blanks(_trimmed(value), blank=(None, ""))


def _trimmed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _trimmed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_trimmed, value))
    return value.strip() if isinstance(value, str) else value


def _variable(row: object) -> tuple[str, object]:
    kind, value = _row(row).get("kind") or TEXT, _row(row).get("value")
    value = "" if value is None else value
    key = next((key for key, called in KINDS.items() if called == kind), str(kind))
    return _name(row), value if kind == TEXT else {key: _trimmed(value)}


def _variable_row(name: str, value: object) -> Data:
    if isinstance(value, str | int | float):
        return {
            "name": name,
            "kind": TEXT,
            "value": str(value).lower() if isinstance(value, bool) else str(value),
        }
    match list(_row(value).items()):
        case [(key, str(text))] if key in KINDS:
            return {"name": name, "kind": KINDS[key], "value": text}
    raise ValueError(f"the variable {name} is neither text nor a reference")


def _free_numbers(rows: Mapping[str, Data]) -> Iterator[int]:
    return (number for number in count(1) if str(number) not in rows)


def _name(row: object) -> str:
    return str(_row(row).get("name") or "").strip()


def _row(value: object) -> Data:
    return value if isinstance(value, dict) else {}
