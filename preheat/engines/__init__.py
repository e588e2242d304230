"""The engines. To add one, write a module here that defines `ENGINE`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from preheat.engines.protocol import Engine
from preheat.errors import InputError
from preheat.spec.suggest import suggestion

__all__ = ["Engine", "engine_named", "engines"]


@cache
def engines() -> dict[str, Engine]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {module.ENGINE.name: module.ENGINE for module in modules if hasattr(module, "ENGINE")}


def engine_named(name: str) -> Engine:
    if name.lower() not in engines():
        raise InputError(f"engine: there is no engine called {name!r}; {suggestion(name, engines())}")
    return engines()[name.lower()]
