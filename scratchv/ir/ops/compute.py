"""Tensors defined by a lambda over indices, and the ops that join symbols to values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.interface import TOO_SMALL
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import (
    DIM,
    DIMS,
    DTYPE,
    FLAG,
    GRAPH,
    INTEGERS,
    INTS,
    MANY,
    TEXT,
    Reader,
    common_dtype,
    define,
    require,
    require_scalar,
)
from scratchv.ir.ops.movement import checked_shape
from scratchv.ir.origins import located
from scratchv.ir.shapes import Index, Shape, linearize
from scratchv.ir.types import Instruction, Type, Value


def _infer_compute(*tensors: Value, shape: Shape, dtype: DataType) -> Type:
    for tensor in tensors:
        common_dtype([tensor])
    return Type(dtype, checked_shape(shape))


def _infer_element(tensor: Value, *rest: Value, guarded: bool) -> Type:
    require(
        len(rest) == tensor.rank + guarded,
        f"{tensor.type} takes {tensor.rank} indices{' and a fallback' if guarded else ''}",
    )
    for index in rest[: tensor.rank]:
        require_scalar(index, DataType.INDEX, "an index")
    if guarded:
        require_scalar(rest[-1], tensor.dtype, "the fallback")
    return Type(common_dtype([tensor]))


def _element(tensor: Array, *rest: Array, guarded: bool) -> Any:
    spans = list(zip(rest, tensor.shape, strict=False))
    found = tensor[tuple(np.clip(i, 0, size - 1) for i, size in spans)] if tensor.size else 0
    if not guarded:
        return found
    inside: Any = True
    for index, size in spans:
        inside = inside & (index >= 0) & (index < size)
    return np.where(inside, found, rest[-1])


def _infer_dim(values: Shape, shape: tuple[int, ...], dtype: DataType) -> Type:
    require(dtype.is_integer, f"dimensions are integers, not {dtype}")
    fits = min(shape, default=0) >= 0 and len(values) == math.prod(shape)
    require(fits, f"{len(values)} values do not fill the shape {list(shape)}")
    return Type(dtype, shape)


def _dim_element(at: Reader, op: Instruction, index: Index) -> Value:
    build, values = at.build, op.attrs["values"] or (0,)
    position, result = linearize(index, op.result.shape), build.index(values[0])
    for number, value in enumerate(values[1:], 1):
        result = build.select(build.eq(build.index(position), number), build.index(value), result)
    return build.cast(result, op.result.dtype)


def _infer_bind(size: Value | None = None, *, symbol: str, bound: Any) -> list[Type]:
    if size is not None:
        common_dtype([size], INTEGERS)
        require(size.rank == 0, f"a size must be a scalar, not {size.type}")
    require(symbol.isidentifier(), f"`{symbol}` is not a name for a symbol")
    return []


define(
    OpCode.COMPUTE,
    "compute",
    "A tensor whose region yields the element at an index. The region's parameters are that index "
    "and then the operands, and it reads nothing else",
    (0, MANY),
    attrs={"shape": DIMS, "dtype": DTYPE},
    levels=GRAPH,
    regions=1,
    infer=_infer_compute,
)
define(
    OpCode.ELEMENT,
    "compute",
    "One element of a tensor, inside `compute`. Indices clamp to their axes; if `guarded`, "
    "the last operand stands in for elements out of range",
    (1, MANY),
    attrs={"guarded": FLAG},
    levels=GRAPH,
    infer=_infer_element,
    evaluate=_element,
)
define(
    OpCode.DIM,
    "compute",
    "A small integer tensor of expressions over the symbols",
    0,
    attrs={"values": DIMS, "shape": INTS.optional(()), "dtype": DTYPE.optional(DataType.INDEX)},
    levels=GRAPH,
    infer=_infer_dim,
    evaluate=lambda values, shape, dtype: np.array(values, np.int64).reshape(shape),
    element=_dim_element,
)
define(
    OpCode.BIND,
    "compute",
    "Gives `symbol` the operand's value for the rest of the block; fails unless it is "
    "0 to `bound`. "
    "With no operand, it names `bound` itself",
    (0, 1),
    attrs={"symbol": TEXT, "bound": DIM},
    levels=GRAPH,
    effects=True,
    infer=_infer_bind,
)


def bind_message(instruction: Instruction) -> str:
    bound = instruction.attrs["bound"]
    if not instruction.operands:
        return located(instruction.origin, f"{TOO_SMALL}: a size would be negative")
    if bound == NO_BOUND:
        problem = (
            f"a size that the data decides is negative, or too large for memory (over {bound:,})"
        )
        return located(instruction.origin, problem)
    return located(instruction.origin, f"a size or position is outside the range 0 to {bound}")
