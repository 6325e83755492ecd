"""Names whose modules are imported at their first use.

A model from the cache starts in less time than importing the whole compiler takes.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` has each name's module, within it."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})


def lazy_function(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(importlib.import_module(module), name)(*arguments)
