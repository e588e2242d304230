"""The settings that the launcher owns, which a recipe may give as keys, in `args`, or both."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from preheat.spec.flags import Flag, Flags

OWNED_FLAGS: Mapping[str, str] = {
    "tensor_parallel_size": "tensor-parallel-size",
    "pipeline_parallel_size": "pipeline-parallel-size",
    "required_nodes": "nnodes",
    "host": "host",
    "port": "port",
    "distributed_backend": "distributed-executor-backend",
}
_RENDEZVOUS = ("master-addr", "master-port", "dist-init-addr")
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
    if flags.has("headless"):
        raise ValueError("args: remove --headless; preheat adds it to every rank but the first")
    flags = _split_rendezvous(flags)

    def number(key: str, name: str, low: int = 1, high: int = 1_000_000) -> int | None:
        copies = [(flag.spelling, whole_number(flag, low, high)) for flag in flags.named(name)]
        given = keys.get(key)
        return _agreed(key, given if isinstance(given, int) else None, copies)

    def text(key: str, name: str) -> str | None:
        given = keys.get(key)
        copies = [(flag.spelling, only_value(flag)) for flag in flags.named(name)]
        return _agreed(key, given if isinstance(given, str) else None, copies)

    return Structure(
        tensor=number("tensor_parallel_size", "tensor-parallel-size"),
        pipeline=number("pipeline_parallel_size", "pipeline-parallel-size"),
        nodes=number("required_nodes", "nnodes"),
        host=text("host", "host"),
        port=number("port", "port", high=65535),
        backend=_backend(keys.get("distributed_backend"), flags),
        node_rank=number("", "node-rank", low=0),
        head=text("", "master-addr"),
        rendezvous_port=number("", "master-port", high=65000),
        flags=flags.without(*OWNED_FLAGS.values(), "node-rank", *_RENDEZVOUS),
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


def _backend(given: object, flags: Flags) -> str | None:
    named = [only_value(flag).lower() for flag in flags.named("distributed-executor-backend")]
    if isinstance(given, str):
        named.insert(0, given)
    # Ray runs under mp, so those two agree.
    if len({"mp" if name == "ray" else name for name in named}) > 1:
        raise ValueError(f"args: distributed_backend and its flag name {' and '.join(named)}; keep one")
    return "ray" if "ray" in named else next(iter(named), None)


def _split_rendezvous(flags: Flags) -> Flags:
    """SGLang's one HOST:PORT, as the two flags that vLLM has for it."""
    parts: list[Flag] = []
    for flag in flags.named("dist-init-addr"):
        host, colon, port = only_value(flag).rpartition(":")
        if not colon:
            raise ValueError(f"args: {flag.spelling} takes HOST:PORT; remove it and preheat sets it")
        parts += [Flag("--master-addr", (host.strip("[]"),)), Flag("--master-port", (port,))]
    return Flags((*flags, *parts))
