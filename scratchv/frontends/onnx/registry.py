"""The table of operators that ScratchV converts itself.

A converter takes the node and then its inputs by position, so its signature says which inputs are
required. It returns the node's output, or a sequence of them.
"""

from __future__ import annotations

import importlib
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias, TypeVar

from scratchv.errors import ModelError
from scratchv.frontends.onnx.sequences import Item

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
# The files in `ops/`, the most used first. A test fails if one is missing.
_FAMILIES = (
    "arithmetic",
    "constants",
    "reshape",
    "shapes",
    "slicing",
    "linear_algebra",
    "convolution",
    "activations",
    "reduction",
    "normalization",
    "pooling",
    "indexing",
    "control",
    "quantization",
    "resize",
    "selection",
    "sequences",
    "sampling",
    "noise",
    "detection",
    "signal",
    "ort",
    "recurrent",
    "ml",
)

Converter: TypeAlias = Callable[..., "Item | Sequence[Item | None]"]
_Converter = TypeVar("_Converter", bound=Converter)


@dataclass(frozen=True)
class Operator:
    convert: Converter
    widen: bool  # it gets 16-bit floats as float32, in which its own constants keep their values
    note: str  # a limit, for the table in the docs
    any_items: bool  # its inputs may be sequences and optionals, and not only tensors

    def check_inputs(self, inputs: Sequence[Item | None]) -> None:
        code = self.convert.__code__
        names = code.co_varnames[1 : code.co_argcount]
        required = len(names) - len(self.convert.__defaults__ or ())
        for position, name in enumerate(names[:required]):
            if position >= len(inputs) or inputs[position] is None:
                raise ModelError(f"input {position} ({name}) is missing")
        if len(inputs) > len(names) and not code.co_flags & inspect.CO_VARARGS:
            raise ModelError(f"it has {len(inputs)} inputs, but takes at most {len(names)}")


_declared: dict[tuple[str, str], Operator] = {}
_importing = threading.Lock()


@cache
def find_operator(domain: str, op_type: str) -> Operator | None:
    """Imports no more families than it must."""
    with _importing:
        found = (_known_after(family).get((domain, op_type)) for family in _FAMILIES)
        return next(filter(None, found), None)


def all_operators() -> Mapping[tuple[str, str], Operator]:
    with _importing:
        return [*map(_known_after, _FAMILIES)][-1]


@cache
def _known_after(family: str) -> Mapping[tuple[str, str], Operator]:
    importlib.import_module(f"scratchv.frontends.onnx.ops.{family}")
    return dict(_declared)  # a copy, which a later import that is interrupted cannot spoil


def operator(
    *names: str, domain: str = "", widen: bool = False, note: str = "", any_items: bool = False
) -> Callable[[_Converter], _Converter]:
    def register(convert: _Converter) -> _Converter:
        for name in names:
            _declared[domain, name] = Operator(convert, widen, note, any_items)
        return convert

    return register
