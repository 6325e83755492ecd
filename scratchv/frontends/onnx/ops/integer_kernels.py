"""Quantised convolutions and matrix products, as 8-bit operands summed in i32."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scratchv.errors import ModelError
from scratchv.frontends.common.sizes import fit, matmul
from scratchv.frontends.onnx.context import Quantized
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.ops.windows import Window
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_I16, _I32, _F32 = DataType.INT16, DataType.INT32, DataType.FLOAT32


def is_zero(value: Value) -> bool:
    return value.const_value is not None and not value.const_value.any()


def _require_bytes(*operands: Value) -> None:
    for operand in operands:
        if operand.dtype not in (DataType.INT8, DataType.UINT8):
            raise ModelError(f"expected int8 or uint8, not {operand.type}")


def _centred(build: IRBuilder, weight: Value, zero_point: Value) -> Value:
    """`weight - zero_point`, in 8 bits if it is known to fit."""
    if is_zero(zero_point):
        return weight
    wide = build.sub(
        build.cast(weight, _I16), build.cast(fit(build, zero_point, weight.shape), _I16)
    )
    fixed = wide.const_value
    fits = fixed is not None and np.array_equal(fixed, fixed.astype(np.int8))
    return build.cast(wide, DataType.INT8) if fits else wide


def integer_matmul(build: IRBuilder, a: Value, a_zero: Value, b: Value, b_zero: Value) -> Value:
    """`(a - a_zero) @ (b - b_zero)`. `a` stays 8 bits: its zero point meets `b`'s column sums."""
    _require_bytes(a, b)
    b = _centred(build, b, b_zero)
    if is_zero(a_zero) or a.rank == 1 or b.rank == 1:
        return matmul(build, _centred(build, a, a_zero), b)
    sums = matmul(build, a, b)
    columns = build.reduce(build.cast(b, _I32), "sum", [-2], keepdims=True)
    zero = build.cast(fit(build, a_zero, sums.shape), _I32)
    return build.sub(sums, build.mul(zero, fit(build, columns, sums.shape)))


def integer_conv(
    build: IRBuilder, x: Value, x_zero: Value, w: Value, w_zero: Value, window: Window, groups: int
) -> Value:
    _require_bytes(x, w)
    w, x_zero = _centred(build, w, w_zero), build.reshape(x_zero, ())
    if x_zero.const_value is not None:
        return build.conv(x, w, groups=groups, zero_point=int(x_zero.const_value), **window)
    rank, pads = x.rank - 2, window["pads"]
    padded = build.pad(x, [0, 0, *pads[:rank]], [0, 0, *pads[rank:]], x_zero)
    sums = build.conv(
        padded, w, groups=groups, strides=window["strides"], dilations=window["dilations"]
    )
    totals = build.reduce(build.cast(w, _I32), "sum", range(1, w.rank))
    offset = build.mul(totals, build.cast(x_zero, _I32))
    return build.sub(sums, build.reshape(offset, (w.shape[0], *(1,) * rank)))


def dequantize(node: Node, source: Quantized) -> Value:
    """The real numbers, as float32. The integers stay on record for whoever can use them."""
    build, (integers, scale, zero_point) = node.build, source
    if not is_zero(zero_point):
        integers = build.sub(build.cast(integers, _I32), build.cast(zero_point, _I32))
    real = build.mul(build.cast(integers, _F32), scale)
    node.context.quantized[real] = source
    return real


def quantized_bytes(node: Node, value: Value, varying: Sequence[int] = ()) -> Quantized | None:
    """The 8-bit integers behind `value`, if their scale varies along `varying` axes alone."""
    source = node.context.quantized.get(value)
    if source is None or source.integers.dtype.bits != 8:
        return None
    free = {axis % value.rank - value.rank for axis in varying}
    for part in (source.scale, source.zero_point):
        if any(part.shape[axis] != 1 for axis in range(-part.rank, 0) if axis not in free):
            return None
    return source


def scaled_sums(
    node: Node, sums: Value, scale: Value, bias: Value | None, shaped: Value | None
) -> Value:
    """`sums * scale + bias`. `shaped` is `bias` in a shape that broadcasts to `sums`.

    Quantisers give a bias the sums' own scale. It is then added as integers, which leaves the
    result ready to requantise.
    """
    build = node.build
    if bias is not None and shaped is not None:
        source = node.context.quantized.get(bias)
        if source and _joins_sums(source, scale):
            sums = build.add(sums, build.reshape(build.cast(source.integers, _I32), shaped.shape))
            shaped = None
    real = dequantize(node, Quantized(sums, scale, build.constant(0, _I32)))
    return real if shaped is None else build.add(real, shaped)


def _joins_sums(bias: Quantized, scale: Value) -> bool:
    """Whether the bias has this scale, and leaves room in an i32 for the sums."""
    integers, own, wanted = (part.const_value for part in (bias.integers, bias.scale, scale))
    if integers is None or own is None or wanted is None or not is_zero(bias.zero_point):
        return False
    if 1 not in (own.size, wanted.size) and own.shape[-1:] != (wanted.size,):
        return False
    small = np.abs(integers, dtype=np.float64).max(initial=0) < 2**30
    return bool(small and np.allclose(own.reshape(-1), wanted.reshape(-1), rtol=2e-7, atol=0))
