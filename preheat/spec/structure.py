"""The settings that the launcher owns, which a recipe may give as keys, in `args`, or both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from preheat.spec.flags import Flag, Flags

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Structure:
    """None stands for what the recipe leaves to the planner."""

    tensor: int | None
    pipeline: int | None
    nodes: int | None
    host: str | None
    port: int | None
    backend: str | None
    node_rank: int | None
    head: str | None
    rendezvous_port: int | None
    flags: Flags
    """All the other flags."""


def settle(keys: Mapping[str, object], flags: Flags) -> Structure:
    """Take the launcher's flags out of `args`. Raises ValueError where two copies disagree."""
    vocabulary = flags.vocabulary
    for flag in flags.named(*vocabulary.refused):
        raise ValueError(f"args: remove --{flag.name}; {vocabulary.refused[flag.name]}")
    names = {**vocabulary.owned, **vocabulary.meeting}
    copies = defaultdict(list, {setting: list(flags.named(name)) for setting, name in names.items()})
    for flag in copies["rendezvous"]:
        for setting, part in zip(("head", "rendezvous_port"), _host_and_port(flag), strict=True):
            copies[setting].append(Flag(f"--{names.get(setting, flag.name)}", (part,)))
    stated = {key: value for key, value in keys.items() if key not in vocabulary.meeting}

    def number(setting: str, low: int = 1, high: int = 1_000_000) -> int | None:
        given = stated.get(setting)
        written = [(flag.spelling, whole_number(flag, low, high)) for flag in copies[setting]]
        return _agreed(setting, given if isinstance(given, int) else None, written)

    def text(setting: str) -> str | None:
        given = stated.get(setting)
        written = [(flag.spelling, only_value(flag)) for flag in copies[setting]]
        return _agreed(setting, given if isinstance(given, str) else None, written)

    return Structure(
        tensor=number("tensor_parallel_size"),
        pipeline=number("pipeline_parallel_size"),
        nodes=number("required_nodes"),
        host=text("host"),
        port=number("port", high=65535),
        backend=_backend(stated.get("distributed_backend"), copies["distributed_backend"]),
        node_rank=number("node_rank", low=0),
        head=text("head"),
        rendezvous_port=number("rendezvous_port", high=65000),
        flags=flags.without(*names.values()),
    )


def only_value(flag: Flag) -> str:
    if len(flag.values) != 1 or not flag.values[0]:
        raise ValueError(f"args: {flag.spelling} takes one value, and has {list(flag.values) or 'none'}")
    return flag.values[0]


def whole_number(flag: Flag, low: int = 1, high: int = 1_000_000) -> int:
    value = only_value(flag).strip()
    if not (value.isdecimal() and len(value) < 10 and low <= int(value) <= high):
        raise ValueError(f"args: {flag.spelling} takes a whole number from {low} to {high}, not {value!r}")
    return int(value)


def _agreed(key: str, given: _Value | None, copies: list[tuple[str, _Value]]) -> _Value | None:
    source = key
    for spelling, value in copies:
        if given is None:
            source, given = spelling, value
        elif value != given:
            raise ValueError(f"args: {spelling} says {value}, but {source} says {given}; remove one of them")
    return given


def _backend(given: object, copies: list[Flag]) -> str | None:
    named = [only_value(flag).lower() for flag in copies]
    if isinstance(given, str):
        named.insert(0, given)
    # Ray runs under mp, so those two agree.
    if len({"mp" if name == "ray" else name for name in named}) > 1:
        raise ValueError(f"args: distributed_backend and its flag name {' and '.join(named)}; keep one")
    return "ray" if "ray" in named else next(iter(named), None)


def _host_and_port(flag: Flag) -> tuple[str, str]:
    host, colon, port = only_value(flag).rpartition(":")
    if not colon:
        raise ValueError(f"args: {flag.spelling} takes HOST:PORT; remove it and preheat sets it")
    return host.strip("[]"), port
