"""Convolutions and matrix products.

Integer operands of up to 16 bits may differ in type, and accumulate in i32. Float32 may meet
weights of up to 16 bits. Otherwise there is one type; with `wide`, that of the sums is float32.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Dim
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import (
    FLAG,
    GRAPH,
    INT,
    NUMBER,
    NUMBERS,
    Reader,
    common_dtype,
    define,
    require,
)
from scratchv.ir.ops.window import WINDOW_ATTRS, Window
from scratchv.ir.shapes import Index, broadcast_index, broadcast_shapes
from scratchv.ir.types import Instruction, Type, Value

if TYPE_CHECKING:
    from scratchv.ir.builder import IRBuilder

CONTRACTIONS = (OpCode.CONV, OpCode.MATMUL)  # those that `decompose` leaves


def is_narrow(dtype: DataType) -> bool:
    return dtype.is_integer and dtype.bits <= 16


def is_stored_weight(dtype: DataType) -> bool:
    """Whether a float32 contraction can take weights of this type, and convert as it goes."""
    return dtype.is_half or is_narrow(dtype)


def _accumulator(a: Value, b: Value, wide: bool = False) -> DataType:
    require(a.dtype.bits > 4, f"only weights can have 4 bits; cast {a.name} to 8")
    if is_narrow(common_dtype([a])) and is_narrow(common_dtype([b])):
        return DataType.INT32
    if a.dtype is DataType.FLOAT32 and is_stored_weight(common_dtype([b])):
        return a.dtype
    dtype = common_dtype([a, b], NUMBERS)
    return dtype.computes_in if wide else dtype


def _exact_type(a: Array, b: Array, terms: int, zero_point: int = 0) -> Any:
    """In float64, deep sums keep their precision, and small integers are exact and fast."""
    if a.dtype.kind == "f":
        return np.float64
    first, second = (max(-int(x.min(initial=0)), int(x.max(initial=0))) for x in (a, b))
    return np.float64 if (first + abs(zero_point)) * second * terms < 2**53 else np.int64


def _matmul(a: Array, b: Array) -> Array:
    wide = _exact_type(a, b, a.shape[-1])
    result: Array = np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))
    return result if a.dtype.kind == "f" else result.astype(np.int64)


def _infer_matmul(a: Value, b: Value, wide: bool) -> Type:
    if a.rank < 2 or b.rank < 2:
        raise IRError(f"matmul takes matrices, not {a.type} and {b.type}")
    if a.shape[-1] != b.shape[-2]:
        raise IRError(f"{a.type} has {a.shape[-1]} columns, but {b.type} has {b.shape[-2]} rows")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Type(_accumulator(a, b, wide), (*batch, a.shape[-2], b.shape[-1]))


def _matmul_element(at: Reader, op: Instruction, index: Index) -> Value:
    (a, b), dtype, build = op.operands, op.result.dtype, at.build

    def term(k: Dim) -> Value:
        left = at.read(a, broadcast_index((*index[:-1], k), a.shape))
        right = at.read(b, broadcast_index((*index[:-2], k, index[-1]), b.shape))
        return build.mul(build.cast(left, dtype), build.cast(right, dtype))

    return build.reduce_over("sum", [a.shape[-1]], term)


def _infer_gemm(a: Value, b: Value, c: Value | None = None, **attrs: Any) -> Type:
    require(a.rank == b.rank == 2, f"gemm takes two matrices, not {a.type} and {b.type}")
    rows, depth = a.shape[::-1] if attrs["transpose_a"] else a.shape
    inner, columns = b.shape[::-1] if attrs["transpose_b"] else b.shape
    require(depth == inner, f"the inner sizes of {a.type} and {b.type} differ: {depth}, {inner}")
    if c is not None:
        fits = broadcast_shapes(c.shape, (rows, columns)) == (rows, columns)
        require(fits, f"the bias {c.type} does not broadcast to [{rows},{columns}]")
    return Type(common_dtype([a, b, *([c] if c else [])], "f"), (rows, columns))


def _gemm(a: Array, b: Array, c: Array | None = None, **attrs: Any) -> Any:
    y = _matmul(a.T if attrs["transpose_a"] else a, b.T if attrs["transpose_b"] else b)
    return attrs["alpha"] * y + (0 if c is None else attrs["beta"] * c)


def _expand_gemm(
    build: IRBuilder, a: Value, b: Value, c: Value | None = None, **attrs: Any
) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        return build.carry_as(build.mul(build.cast(x, x.dtype.computes_in), factor), x.dtype)

    a = build.transpose(a, (1, 0)) if attrs["transpose_a"] else a
    b = build.transpose(b, (1, 0)) if attrs["transpose_b"] else b
    y = scaled(build.matmul(a, b), attrs["alpha"])
    return y if c is None else build.add(y, scaled(c, attrs["beta"]))


def _infer_dot(a: Value, b: Value) -> Type:
    require(a.rank == 1 and a.shape == b.shape, f"dot takes equal vectors: {a.type}, {b.type}")
    return Type(_accumulator(a, b))


def _expand_dot(build: IRBuilder, a: Value, b: Value) -> Value:
    row, column = build.reshape(a, (1, a.size)), build.reshape(b, (b.size, 1))
    return build.reshape(build.matmul(row, column), ())


def _infer_conv(x: Value, weight: Value, bias: Value | None = None, **attrs: Any) -> Type:
    require(weight.rank >= 3, f"the weight {weight.type} must have a rank of 3 or more")
    window, groups = Window.from_attrs(weight.shape[2:], attrs), attrs["groups"]
    channels, filters = window.input_shape(x.shape, weight.shape[1] * groups)[1], weight.shape[0]
    require(groups >= 1 and filters % groups == 0, f"{filters} filters do not make {groups} groups")
    require(
        channels == weight.shape[1] * groups,
        f"the input has {channels} channels, but the weight expects {weight.shape[1] * groups}.\n"
        f"  input {x.type}   weight {weight.type}   group {groups}",
    )
    dtype = _accumulator(x, weight, attrs["wide"])
    if zero_point := attrs["zero_point"]:
        fits = is_narrow(x.dtype) and x.dtype.lowest <= zero_point <= x.dtype.highest
        require(fits, f"{x.dtype} cannot have the zero point {zero_point}")
    if bias is not None:
        wanted = Type(dtype, (filters,))
        require(bias.type == wanted, f"the bias must be {wanted}, not {bias.type}")
    return Type(dtype, window.output_shape(x.shape, filters))


def _conv(x: Array, weight: Array, bias: Array | None = None, **attrs: Any) -> Array:
    window, groups = Window.from_attrs(weight.shape[2:], attrs), attrs["groups"]
    filters, depth = weight.shape[0] // groups, weight.shape[1]
    wide = _exact_type(x, weight, math.prod(weight.shape[1:]), attrs["zero_point"])
    kernels = weight.astype(wide, copy=False).reshape(groups, filters, depth, *weight.shape[2:])
    by_tap = np.moveaxis(kernels, (0, 1, 2), (-3, -2, -1))
    y: Any = 0
    for tap, seen in window.taps(
        x.astype(wide, copy=False) - attrs["zero_point"], 0, groups * depth
    ):
        positions = seen.shape[:-1]
        rows = seen.reshape(int(np.prod(positions)), groups, depth).swapaxes(0, 1)
        part = rows @ by_tap[tap].swapaxes(1, 2)
        y = y + part.swapaxes(0, 1).reshape(*positions, len(weight))
    y = y.astype(np.int64) if x.dtype.kind != "f" else y
    return window.from_channels_last(y if bias is None else y + bias)


def _conv_element(at: Reader, op: Instruction, index: Index) -> Value:
    (x, weight, *bias), dtype, build = op.operands, op.result.dtype, at.build
    window, zero_point = Window.of(op), op.attrs["zero_point"]
    batch, output, position = window.split(index)
    first_channel = output // (weight.shape[0] // op.attrs["groups"]) * weight.shape[1]

    def term(channel: Dim, *tap: Dim) -> Value:
        source = window.join(batch, first_channel + channel, window.source(position, tap))
        seen = build.cast(at.read_or(x, source, zero_point), dtype)
        seen = build.sub(seen, zero_point) if zero_point else seen
        return build.mul(seen, build.cast(at.read(weight, (output, channel, *tap)), dtype))

    y = build.reduce_over("sum", weight.shape[1:], term)
    return build.add(y, at.read(bias[0], (output,))) if bias else y


define(
    OpCode.CONV,
    "neural",
    "Convolves `x - zero_point` with a weight of shape `[filters, channels / groups, *kernel]`, "
    "and adds an optional bias. `wide` is as for `matmul`",
    (2, 3),
    attrs={**WINDOW_ATTRS, "groups": INT.optional(1), "zero_point": INT.optional(0), "wide": FLAG},
    levels=GRAPH,
    infer=_infer_conv,
    evaluate=_conv,
    element=_conv_element,
)
define(
    OpCode.MATMUL,
    "neural",
    "The matrix product over the last two axes; the others broadcast. With `wide`, 16-bit floats "
    "give float32",
    2,
    attrs={"wide": FLAG},
    levels=GRAPH,
    infer=_infer_matmul,
    evaluate=lambda a, b, wide: _matmul(a, b),
    element=_matmul_element,
)
define(
    OpCode.GEMM,
    "neural",
    "`alpha * a @ b + beta * c`, with optional transposes",
    (2, 3),
    attrs={
        "transpose_a": FLAG,
        "transpose_b": FLAG,
        "alpha": NUMBER.optional(1.0),
        "beta": NUMBER.optional(1.0),
    },
    levels=GRAPH,
    infer=_infer_gemm,
    evaluate=_gemm,
    expand=_expand_gemm,
)
define(
    OpCode.DOT,
    "neural",
    "The inner product of two vectors",
    2,
    levels=GRAPH,
    infer=_infer_dot,
    evaluate=_matmul,
    expand=_expand_dot,
)
