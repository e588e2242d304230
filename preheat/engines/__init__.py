"""The engines. To add one, write a module here that defines `ENGINE`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache, reduce
from typing import Any, cast

from preheat.engines.disaggregation import Disaggregator
from preheat.engines.protocol import Engine
from preheat.engines.sglang_router import SglangRouter
from preheat.errors import InputError
from preheat.spec.suggest import suggestion
from preheat.spec.vocabulary import Vocabulary

__all__ = ["Engine", "disaggregator_of", "engine_named", "engine_or_defaults", "engines", "whole_vocabulary"]


@cache
def engines() -> dict[str, Engine]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {module.ENGINE.name: module.ENGINE for module in modules if hasattr(module, "ENGINE")}


def engine_named(name: str) -> Engine:
    if name.lower() not in engines():
        raise InputError(f"engine: there is no engine called {name!r}; {suggestion(name, engines())}")
    return engine_or_defaults(name)


def engine_or_defaults(name: str | None) -> Engine:
    """For a name that no engine has, such as one in a later release's record, only the defaults."""
    engine = engines().get((name or "").lower())
    return engine if engine and Engine in type(engine).__mro__ else cast(Engine, _WithDefaults(engine))


def disaggregator_of(engine: Engine) -> Disaggregator:
    return engine.disaggregator or SglangRouter()


def whole_vocabulary(name: str | None) -> Vocabulary:
    return _with_borrowed(engine_or_defaults(name).vocabulary)


@cache
def _with_borrowed(own: Vocabulary) -> Vocabulary:
    return reduce(Vocabulary.with_words_of, (engine_named(name).vocabulary for name in own.borrows), own)


class _WithDefaults:
    """An engine may fit the protocol without inheriting from it."""

    def __init__(self, engine: object) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._engine, name):
            return getattr(self._engine, name)
        default = getattr(Engine, name)
        return default.__get__(self) if hasattr(default, "__get__") else default
