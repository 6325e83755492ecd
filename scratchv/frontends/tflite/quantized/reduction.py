"""Integer operators that combine many elements: pools, means, softmax and norms."""

from __future__ import annotations

import math

import numpy as np

from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators import pooling
from scratchv.frontends.tflite.operators.reduction import reduced_axes
from scratchv.frontends.tflite.quantized import fixed_point as fx
from scratchv.frontends.tflite.quantized.fixed_point import Multiplier
from scratchv.frontends.tflite.quantized.rescale import (
    centered,
    clip_output,
    offset,
    scale_ratio,
    to_output,
)
from scratchv.frontends.tflite.quantized.tables import evaluate
from scratchv.frontends.tflite.registry import converts_quantized
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import product
from scratchv.ir.types import Value

_I32, _I64 = DataType.INT32, DataType.INT64
# The integer bits of softmax's exponents, and of the sum of their powers.
_EXPONENT_BITS = 5
_SUM_BITS = 12
_NORM_BITS = 7


@converts_quantized("MAX_POOL_2D")
def max_pool(node: Node) -> Value:
    return clip_output(node, pooling.window_maxima(node, node.input(0, rank=4)))


@converts_quantized("AVERAGE_POOL_2D")
def average_pool(node: Node) -> Value:
    """Averages the stored integers, with ties away from zero."""
    build, x = node.build, node.input(0, rank=4)
    sums, counts = pooling.window_sums(node, build.cast(x, _I32))
    half = build.shr(counts, 1)
    nudged = build.add(sums, build.select(build.gt(sums, 0), half, build.neg(half)))
    return clip_output(node, build.cast(build.div(nudged, counts), x.dtype))


@converts_quantized("MEAN", "SUM")
def mean_or_sum(node: Node) -> Value:
    build, x, axes = node.build, node.input(0), reduced_axes(node)
    sums = build.reduce(build.cast(x, _I32), "sum", axes, bool(node.option("keep_dims")))
    count = build.constant(product(x.shape[axis] for axis in axes), _I32)
    if zero_point := node.quantization(0).zero_point:
        sums = build.sub(sums, build.mul(count, zero_point))
    if node.kind == "SUM":
        return to_output(node, sums, scale_ratio(node))
    # The division joins the multiplier, which gains as many bits as it can first.
    mantissa, shift = Multiplier.of(scale_ratio(node))
    count = build.max(count, 1)
    gained = build.min(build.sub(31, build.clz(count)), 31 + shift)
    divided = build.div(build.shl(mantissa, build.cast(gained, _I64)), build.cast(count, _I64))
    factor = build.cast(divided, _I32), build.sub(shift, gained)
    return to_output(node, build.requantize(sums, *factor, rounding="double"))


@converts_quantized("SOFTMAX")
def softmax(node: Node) -> Value:
    build, x, dtype = node.build, node.input(0), node.output.dtype
    node.require(x.rank and x.dtype.bits == 8, f"its input cannot be {x.type}")
    node.require(node.output.is_quantized, f"its output cannot be {dtype}")
    largest = build.cast(build.reduce(x, "max", [-1], keepdims=True), _I32)
    powers = build.gather(build.constant(_powers(node)), build.sub(largest, build.cast(x, _I32)))
    total = build.reduce(_round_off(build, powers, _SUM_BITS - 1), "sum", [-1], keepdims=True)
    reciprocal, headroom = fx.reciprocal(build, total)
    shares = fx.multiply(build, powers, reciprocal)
    spare_bits = build.min(build.sub(_SUM_BITS + 31 - dtype.bits - 1, headroom), 31)
    y = build.min(_round_off(build, shares, spare_bits), 2**dtype.bits - 1)
    return build.cast(offset(build, y, int(dtype.lowest)), dtype)


def _round_off(build: IRBuilder, x: Value, bits: Value | int) -> Value:
    """Divides what is not negative by `2**(bits + 1)`, rounding ties up."""
    return build.shr(build.add(build.shr(x, bits), 1), 1)


def _powers(node: Node) -> Array:
    """`exp(-beta * scale * n)` for each distance `n` below the row's maximum.

    It ends at its first 0, which clamping of the index then repeats.
    """
    unit = 2 ** (31 - _EXPONENT_BITS)
    factor = node.option("beta") * node.quantization(0).scale * unit
    node.require(factor > 1, "its beta times its input's scale is too small")
    fraction, shift = math.frexp(min(factor, fx.ALMOST_ONE))
    multiplier = Multiplier(min(fx.fixed(fraction), fx.ALMOST_ONE), shift)
    radius = min(((2**_EXPONENT_BITS - 1) * unit) >> shift, 255)
    powers = evaluate(
        lambda build, x: fx.exp_of_negative(build, multiplier.apply(build, x), _EXPONENT_BITS),
        -np.arange(radius + 1, dtype=np.int32),
    )
    return np.append(np.trim_zeros(powers, "b"), np.int32(0))[:256]


@converts_quantized("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Value:
    build, x = node.build, centered(node, 0)
    squares = build.reduce(build.mul(x, x), "sum", [-1], keepdims=True)
    mantissa, shift = fx.inverse_sqrt(build, squares)
    if node.input(0).dtype is DataType.UINT8:
        x = build.shl(x, _NORM_BITS)
    else:
        shift = build.add(shift, _NORM_BITS)
    return to_output(node, build.requantize(x, mantissa, shift, rounding="double"))
