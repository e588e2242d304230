"""Modules that libraries import for features which a command seldom uses. Each is imported on first use."""

from __future__ import annotations

import importlib
import sys
import threading
from types import ModuleType
from typing import Any

# For `Match exec` in an SSH configuration, which it reads only where there is no `ssh`.
BY_PARAMIKO = ("invoke",)
# They define blocks, and load the certificate authorities twice for them.
BY_PREFECT = ("prefect.blocks.notifications", "prefect.blocks.webhook")

_OF_A_PACKAGE = ("__all__", "__path__", "__version__")
_giving_way = threading.Lock()


class _Deferred(ModuleType):
    """It gives way to the real module, and passes on to it whatever its importers ask later."""

    def __getattr__(self, name: str) -> Any:
        # `inspect` and `warnings` look at every module's `__file__` and the like.
        if name.startswith("__") and name not in _OF_A_PACKAGE:
            raise AttributeError(name)
        with _giving_way:
            if sys.modules.get(self.__name__) is self:
                del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer(*names: str) -> None:
    """`import name` then costs nothing until an attribute is read.

    It does not suit a package whose parts others import by name, as the first such part may run twice.
    importlib's LazyLoader will not do: before Python 3.12 it is not safe in threads, and a second
    `import` statement loads the module.
    """
    for name in names:
        sys.modules.setdefault(name, _Deferred(name))


def omit_httpx_command() -> None:
    """httpx imports its own command line, with click and pygments, and does without it if that fails."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
