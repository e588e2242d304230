"""A listed service's `set` and `env`, from a table or a list to the KEY=VALUE pairs of the command line."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from preheat.spec.flags import Flags
from preheat.spec.recipe import Recipe
from preheat.spec.values import Env, Text, WrittenFloat

_FORMS = 'should be a table, or a list such as ["KEY=VALUE"]'


def _settings(given: object) -> list[str]:
    if not isinstance(given, Mapping):
        pairs = _pairs(given)
    else:
        pairs = [pair for key, value in given.items() for pair in _flattened(key, value)]
    for key, value in pairs:
        _refuse_secret(key, value)
    return [f"{key}={value}" for key, value in pairs]


def _variables(given: object) -> Mapping[str, Any]:
    table = given if isinstance(given, Mapping) else dict(_pairs(given))
    for name, value in table.items():
        if isinstance(value, str | int):
            _refuse_secret(f"env.{name}", str(value))
    return table


Settings = Annotated[tuple[Text, ...], BeforeValidator(_settings)]
Variables = Annotated[Env, BeforeValidator(_variables)]


def as_arguments(settings: tuple[str, ...], variables: Env) -> dict[str, list[str]]:
    """For a flow's `set` and `env`. The latter takes only text, so a reference goes with the former."""
    references = [
        f"env.{name}={_as_toml(value.model_dump(exclude_none=True))}"
        for name, value in variables.items()
        if not isinstance(value, str)
    ]
    plain = [f"{name}={value}" for name, value in variables.items() if isinstance(value, str)]
    return {"set": [*settings, *references], "env": plain}


def _pairs(given: object) -> list[tuple[str, str]]:
    """An item is never quoted back, as it may be a secret."""
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple):
        raise ValueError(_FORMS)
    for number, item in enumerate(items, 1):
        if not (isinstance(item, str) and "=" in item and item.partition("=")[0].strip()):
            raise ValueError(f"{_FORMS}, and item {number} is not KEY=VALUE")
    return [(key.strip(), value) for key, _, value in (item.partition("=") for item in items)]


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    """TOML makes a table of `boot.attempts = 1`, which must not replace the recipe's whole [boot]."""
    of_the_recipe = key.partition(".")[0].replace("-", "_") in Recipe.model_fields
    if isinstance(value, Mapping) and not of_the_recipe:
        yield key, json.dumps(value, default=str)
    elif isinstance(value, Mapping) and not key.startswith("env."):
        yield from (pair for inner, each in value.items() for pair in _flattened(f"{key}.{inner}", each))
    elif isinstance(value, list) and not of_the_recipe:
        raise ValueError(f"{key} is a list; a flag with several values belongs in the recipe's `args`")
    else:
        yield key, value if isinstance(value, str) else _as_toml(value)


def _as_toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    if isinstance(value, WrittenFloat):
        return value.text
    return json.dumps(value, ensure_ascii=False, default=str)


def _refuse_secret(key: str, value: str) -> None:
    # The importers take long to load, and most files override nothing.
    from preheat.spec.importers.pasted.credentials import SECRET_TEXT, secret_values, spells_a_secret

    name = key.removeprefix("env.")
    if name != key:
        is_reference = value.lstrip().startswith("{") or name.endswith((".secret", ".from"))
        found = not is_reference and bool(secret_values(Flags.parse(()), {name: value}))
    else:
        words = " ".join(value.translate(dict.fromkeys(map(ord, "[]\"',"), " ")).split())
        found = spells_a_secret(words if key == "args" else f"--{key.lstrip('-').replace('_', '-')} {words}")
    if found or SECRET_TEXT.search(value):
        variable = name if name != key else "NAME"
        raise ValueError(
            f"{name} looks like a secret, and Prefect stores a run's parameters; keep the value in a "
            f'credentials block or the environment, and write env.{variable} = {{ secret = "{variable}" }}'
        )
