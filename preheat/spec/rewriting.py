"""A changed recipe as TOML, in the comments and layout of the file that it came from."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array

from preheat.errors import InputError
from preheat.spec.flags import Flag, Flags
from preheat.spec.importers.recipe_text import table_text, toml_item, toml_value
from preheat.spec.reading import parsed_toml, toml_text, validated
from preheat.spec.recipe import Recipe


def rewritten(recipe: Recipe, source: Path) -> str:
    """Written afresh if the source is not TOML, is not on this machine, or cannot be edited faithfully."""
    if source.suffix.lower() not in (".yaml", ".yml") and source.is_file():
        with suppress(InputError, TOMLKitError, ValueError):
            text = toml_text(source)[0].lstrip("\n")
            before, document = _read(text), tomlkit.parse(text)
            _edit(document, _table(before), _table(recipe), recipe.engine)
            if _meaning(_read(edited := document.as_string())) == _meaning(recipe):
                return edited
    return table_text(_table(recipe))


def _read(text: str) -> Recipe:
    return validated(Recipe, parsed_toml(text), "the recipe")


def _table(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _meaning(recipe: Recipe) -> dict[str, Any]:
    """A flag keeps its place in the file, where `--set` would move it to the end."""
    table = recipe.model_dump(mode="json")
    for holder in (table, *table["prefill"], *table["decode"]):
        flags = sorted(Flags.parse(holder["args"], recipe.engine), key=lambda flag: flag.name)
        holder["args"] = [(flag.name, flag.values) for flag in flags]
    return table


def _edit(
    written: MutableMapping[str, Any], before: Mapping[str, Any], after: Mapping[str, Any], engine: str
) -> None:
    for key in before.keys() - after.keys():
        del written[key]
    for key, new in after.items():
        old, inner = before.get(key), written.get(key)
        if new == old or (old is None and new in ({}, [])):
            continue
        if key == "args" and isinstance(inner, Array) and old and new:
            _edit_flags(inner, Flags.parse(old, engine), Flags.parse(new, engine))
        elif isinstance(new, dict) and isinstance(old, dict) and isinstance(inner, MutableMapping):
            _edit(inner, old, new, engine)
        elif key in ("prefill", "decode") and old and len(old) == len(new) and isinstance(inner, list):
            for tables in zip(inner, old, new, strict=True):
                _edit(*tables, engine)
        else:
            written[key] = toml_item(key, new) if new and "engine" in after else toml_value(new)


def _edit_flags(words: Array, before: Flags, after: Flags) -> None:
    wanted, end = list(after), len(words)
    for old in reversed(before.items):
        start = end - len(old.words)
        kept = (flag for flag in wanted if flag == old)
        changed = (flag for flag in wanted if flag.name == old.name and flag not in before.items)
        if new := next(kept, None) or next(changed, None):
            wanted.remove(new)
        _replace(words, start, old, Flag(old.spelling, new.values, old.joined).words if new else ())
        end = start
    for flag in wanted:
        if "\n" in words.as_string():
            _add_line(words, flag.words)
        else:
            words.extend(map(toml_value, flag.words))


def _replace(words: Array, start: int, old: Flag, new: Sequence[str]) -> None:
    for place, (was, word) in enumerate(zip(old.words, new, strict=False), start):
        if was != word:
            words[place] = toml_value(word)
    for place in reversed(range(len(new), len(old.words))):
        del words[start + place]
    for place in range(len(old.words), len(new)):
        words.insert(start + place, toml_value(new[place]))


def _add_line(words: Array, new: Sequence[str]) -> None:
    last = words.as_string().rstrip("] \t\n").rpartition("\n")[2]
    words.add_line(*map(toml_value, new), indent=last[: len(last) - len(last.lstrip())] or "  ")
