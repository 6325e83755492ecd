"""Declaring a pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

PassFunction = TypeVar("PassFunction", bound=Callable[..., None])


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    scope: Literal["program", "function"]
    run: Callable[..., Any]


PASSES: dict[str, Pass] = {}


def register_pass(
    name: str, summary: str, scope: Literal["program", "function"] = "function"
) -> Callable[[PassFunction], PassFunction]:
    """Declares a pass, which edits a function or a program in place.

    A parameter named `options` receives the compilation's `Options`. Keyword-only parameters are
    the pass's own options, typed by their defaults.
    """

    def register(run: PassFunction) -> PassFunction:
        PASSES[name] = Pass(name, summary, scope, run)
        return run

    return register
