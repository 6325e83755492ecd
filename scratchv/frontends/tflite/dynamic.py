"""Sizes and positions that only a run can tell."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.indexing import pick
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.common.sizes import conform, size_value
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.frontends.tflite.model import Tensor
from scratchv.ir.builder import IRBuilder
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, free_symbols
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value

_LONGEST_SETTING = 64  # a larger input is data, and compiling for each of its values is no use


def elements(build: IRBuilder, vector: Value) -> list[Dim | Value]:
    """Each element of a short vector: a size where it is known, and otherwise an i64 scalar.

    Converters pack a loop's counter together with constants, which stay known this way.
    """
    fixed, source = known(vector), vector.instruction
    if fixed is not None:
        return list(np.ravel(fixed).tolist())
    if source and vector.rank <= 1 and source.opcode in (OpCode.CONCAT, OpCode.RESHAPE):
        return [element for part in source.operands for element in elements(build, part)]
    count = vector.size
    assert isinstance(count, int)
    flat = build.cast(build.reshape(vector, (count,)), DataType.INT64)
    return [pick(build, flat, 0, position) for position in range(count)]


def as_value(build: IRBuilder, element: Dim | Value) -> Value:
    return element if isinstance(element, Value) else size_value(build, element)


def as_size(build: IRBuilder, element: Dim | Value, bound: Dim) -> Dim:
    """A symbol for what is not known, which fails the run unless it is from 0 to `bound`."""
    if not isinstance(element, Value):
        return element
    fixed = known(element)
    size: Dim = build.bind(element, bound) if fixed is None else fixed.item()
    return size


def settle(build: RegionBuilder, result: Value, tensor: Tensor) -> Value:
    """Where the file gives a fixed size to one found at run time, checks it and uses that.

    Old converters write 1 for a size that they do not know, so a 1 is not believed. Nor is the
    size that a loop starts with, once the loop changes it, or one for a single choice of axes.
    """
    if result.rank != len(tensor.signature) or not free_symbols(*result.shape):
        return result
    given = {*_input_symbols(build), *build.varying_sizes}
    shape = [
        declared if declared > 1 and not given.issuperset(free_symbols(size)) else size
        for size, declared in zip(result.shape, tensor.signature, strict=True)
    ]
    return conform(build, result, shape, f"the tensor {tensor}")


def _parameters(build: IRBuilder) -> Sequence[Value]:
    return build.function.parameters if build.function else ()


def _input_symbols(build: IRBuilder) -> list[str]:
    return free_symbols(*(size for value in _parameters(build) for size in value.shape))


def undecided(build: RegionBuilder, value: Value, what: str) -> UnsupportedError:
    """The error for a value that must be constant: it names the inputs that would make it so."""
    settings = {
        parameter: name
        for parameter, name in zip(_parameters(build), _input_names(build), strict=False)
        if isinstance(parameter.size, int) and parameter.size <= _LONGEST_SETTING
    }
    symbols: set[str] = set()
    pending, seen = [value], {value}
    while pending:
        current = pending.pop()
        source = current.instruction
        assert source is not None
        if current not in settings and (source.opcode is OpCode.LABEL or source.regions):
            return UnsupportedError(f"{what} depends on the data, but must be constant")
        listed = source.attrs["values"] if source.opcode is OpCode.DIM else ()
        found = set(free_symbols(*current.shape, *listed))
        symbols |= found - build.bound_sizes.keys()
        sources = {*source.operands, *(build.bound_sizes[name] for name in found - symbols)}
        pending += sources - seen
        seen |= sources
    names = [name for parameter, name in settings.items() if parameter in seen]
    if not (names or symbols) or not symbols.issubset(_input_symbols(build)):
        return UnsupportedError(f"{what} depends on the data, but must be constant")
    causes = [f'the input "{name}"' for name in names] + ["the inputs' shapes"] * bool(symbols)
    message = f"{what} must be constant, but depends on {' and '.join(causes)}"
    return NeedsSpecialization(message, names, shapes=bool(symbols))


def _input_names(build: IRBuilder) -> list[str]:
    return [port["name"] for port in build.program.attrs.get("inputs", ())]
