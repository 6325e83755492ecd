"""Integer operators that combine many elements: pools, means and norms."""

from __future__ import annotations

from functools import partial

from scratchv.frontends.common.axes import Axes, count_along, reduce_along
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators import pooling
from scratchv.frontends.tflite.operators.reduction import reduced
from scratchv.frontends.tflite.quantized import fixed_point as fx
from scratchv.frontends.tflite.quantized.fixed_point import Multiplier
from scratchv.frontends.tflite.quantized.rescale import (
    centered,
    clip_output,
    scale_ratio,
    to_output,
)
from scratchv.frontends.tflite.registry import converts_quantized
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_I32, _I64 = DataType.INT32, DataType.INT64
_NORM_BITS = 7


@converts_quantized("MAX_POOL_2D", int16=True)
def max_pool(node: Node) -> Value:
    return clip_output(node, pooling.window_maxima(node, node.input(0, rank=4)))


@converts_quantized("AVERAGE_POOL_2D", int16=True)
def average_pool(node: Node) -> Value:
    """Averages the stored integers, with ties away from zero."""
    build, x = node.build, node.input(0, rank=4)
    sums, counts = pooling.window_sums(node, build.cast(x, _I32))
    half = build.shr(counts, 1)
    nudged = build.add(sums, build.select(build.gt(sums, 0), half, build.neg(half)))
    return clip_output(node, build.cast(build.div(nudged, counts), x.dtype))


@converts_quantized("MEAN", "SUM", int16=True)
def mean_or_sum(node: Node) -> Value:
    return reduced(node, partial(_mean_or_sum, node))


def _mean_or_sum(node: Node, axes: Axes, keepdims: bool) -> Value:
    build, x = node.build, node.input(0)
    sums = reduce_along(build, build.cast(x, _I32), "sum", axes, keepdims)
    count = count_along(build, x, axes, _I32)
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
