"""The standard's quantised operators."""

from __future__ import annotations

from scratchv.errors import ModelError
from scratchv.frontends.common.sizes import along, conform, fit, iota
from scratchv.frontends.onnx.context import Quantized
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.ops.convolution import conv_operands
from scratchv.frontends.onnx.ops.integer_kernels import (
    dequantize,
    integer_conv,
    integer_matmul,
    is_zero,
)
from scratchv.frontends.onnx.registry import MICROSOFT, operator
from scratchv.frontends.onnx.tensors import NIBBLE_TYPES, element_type
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import ceil_div
from scratchv.ir.shapes import with_axis
from scratchv.ir.types import Value

_I32, _F32 = DataType.INT32, DataType.FLOAT32
_NO_SMALL_FLOATS = "Integer types only"


def zero_point_or_0(build: IRBuilder, zero_point: Value | None, dtype: DataType) -> Value:
    return zero_point or build.constant(0, dtype)


def per_axis(build: IRBuilder, parameter: Value, axis: int, rank: int) -> Value:
    """A scale or zero point as a scalar, or else shaped to vary along `axis`."""
    if parameter.size == 1:
        return build.reshape(parameter, ())
    return along(build, parameter, axis % rank, rank) if parameter.rank == 1 else parameter


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or zero point for the whole tensor, an axis or blocks, shaped to broadcast to `x`."""
    build, block = node.build, node.integer("block_size", 0)
    if parameter.size == 1:
        return node.scalar(parameter)
    axis = node.axis(x.rank, 1)
    if not block:
        return along(build, conform(build, parameter, [x.shape[axis]], "the scale"), axis, x.rank)
    blocks = with_axis(x.shape, axis, ceil_div(x.shape[axis], block))
    owners = build.div(iota(build, x.shape[axis]), block)
    return build.gather(conform(build, parameter, blocks, "the scale"), owners, axis)


def _saturate(
    build: IRBuilder, x: Value, dtype: DataType, limits: tuple[float, float] | None
) -> Value:
    """NaN becomes the lowest step, as in ONNX Runtime. Its quantiser gives a mask of `-inf` an
    infinite scale, so that real models depend on this."""
    low, high = limits or (dtype.lowest, dtype.highest)
    raised = build.select(build.gt(x, low), x, low) if x.dtype.is_float else build.max(x, low)
    return build.cast(build.min(raised, high), dtype)


def requantize(
    build: IRBuilder,
    sums: Value,
    scale: Value,
    zero_point: Value,
    limits: tuple[int, int] | None = None,
) -> Value:
    steps = build.requantize(sums, fit(build, scale, sums.shape), rounding="float")
    return _saturate(
        build, build.add(steps, build.cast(zero_point, _I32)), zero_point.dtype, limits
    )


def quantize(
    node: Node, x: Value, scale: Value, zero_point: Value, limits: tuple[int, int] | None = None
) -> Value:
    """`x` in the zero point's type. The sums of an integer kernel never become floats."""
    build, source = node.build, node.context.quantized.get(x)
    if source and source.integers.dtype is _I32 and is_zero(source.zero_point):
        ratio = build.div(source.scale, build.cast(scale, _F32))
        return requantize(build, source.integers, ratio, zero_point, limits)
    steps = build.cast(build.round(build.div(build.cast(x, scale.dtype), scale)), _F32)
    return _saturate(
        build, build.add(steps, build.cast(zero_point, _F32)), zero_point.dtype, limits
    )


@operator("QuantizeLinear", note=_NO_SMALL_FLOATS)
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    build, code = node.build, node.integer("output_dtype", 0)
    if zero_point is not None:
        code = node.context.nibbles.get(zero_point, 0)
    nibble = NIBBLE_TYPES.get(code)
    dtype = nibble[0] if nibble else element_type(code, "the result") if code else DataType.UINT8
    zero_point = zero_point_or_0(build, zero_point, dtype)
    if not zero_point.dtype.is_integer:
        raise ModelError(f"the zero point must be an integer, not {zero_point.dtype}")
    # ONNX Runtime divides in float32, whatever the types are.
    precision = element_type(node.integer("precision", 0) or 1, "the division")
    scale, zero_point = (_spread(node, p, x) for p in (build.cast(scale, precision), zero_point))
    result = quantize(node, x, scale, zero_point, nibble and nibble[1:])
    if nibble:
        node.context.nibbles[result] = code
    return result


@operator("DequantizeLinear", note=_NO_SMALL_FLOATS)
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: Node, x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    build, code = node.build, node.integer("output_dtype", 0)
    parts = build.cast(scale, _F32), zero_point_or_0(build, zero_point, x.dtype)
    real = dequantize(node, Quantized(x, *(_spread(node, part, x) for part in parts)))
    return build.cast(real, element_type(code, "the result") if code else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Value) -> list[Value]:
    build = node.build
    low, high = build.min(build.reduce(x, "min"), 0), build.max(build.reduce(x, "max"), 0)
    scale = build.select(build.eq(high, low), 1, build.div(build.sub(high, low), 255))
    zero_point = _saturate(
        build, build.round(build.div(build.neg(low), scale)), DataType.UINT8, None
    )
    return [quantize(node, x, scale, zero_point), scale, zero_point]


@operator("MatMulInteger")
def matmul_integer(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    build = node.build
    a_zero = per_axis(build, zero_point_or_0(build, a_zero, a.dtype), 0, 2)
    b_zero = per_axis(build, zero_point_or_0(build, b_zero, b.dtype), 1, 2)
    return integer_matmul(build, a, a_zero, b, b_zero)


@operator("ConvInteger")
def conv_integer(
    node: Node, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None
) -> Value:
    build, (x, window, groups) = node.build, conv_operands(node, x, w)
    w_zero = per_axis(build, zero_point_or_0(build, w_zero, w.dtype), 0, w.rank)
    return integer_conv(
        build, x, zero_point_or_0(build, x_zero, x.dtype), w, w_zero, window, groups
    )


def _output_ratio(build: IRBuilder, first: Value, second: Value, output: Value) -> Value:
    first, second, output = (build.cast(scale, _F32) for scale in (first, second, output))
    return build.div(build.mul(first, second), build.reshape(output, ()))


@operator("QLinearMatMul", note=_NO_SMALL_FLOATS)
def qlinear_matmul(
    node: Node,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    build = node.build
    ratio = _output_ratio(
        build, per_axis(build, a_scale, 0, 2), per_axis(build, b_scale, 1, 2), y_scale
    )
    return requantize(build, matmul_integer(node, a, b, a_zero, b_zero), ratio, node.scalar(y_zero))


@operator("QLinearConv")
def qlinear_conv(
    node: Node,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
) -> Value:
    build, sums = node.build, conv_integer(node, x, w, x_zero, w_zero)
    if bias is not None:
        sums = build.add(
            sums, along(build, conform(build, bias, w.shape[:1], "the bias"), 1, x.rank)
        )
    ratio = _output_ratio(build, node.scalar(x_scale), per_axis(build, w_scale, 1, x.rank), y_scale)
    return requantize(build, sums, ratio, node.scalar(y_zero))
