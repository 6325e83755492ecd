"""Quantised operators. Their integers must match exactly."""

import numpy as np

from tests.fuzz.moves.contractions import filters
from tests.fuzz.oracle import require

BYTES = (np.uint8, np.int8)


def _zero_point(g, dtype):
    middle = 128 if dtype == np.uint8 else 0
    return g.constant(middle + g.pick(0, 0, -128, g.between(-30, 30)), dtype)


def _scale(g, around, shape=()):
    return g.constant(around * g.random.uniform(0.5, 2, shape), np.float32)


def _weight(g, x, shape):
    """Signed weights keep to 7 bits: without VNNI, ONNX Runtime's products of 8 saturate."""
    require(x.dtype in BYTES)
    dtype = g.pick(x.dtype, np.int8)
    weight = g.weight(shape, dtype)
    if dtype == np.int8:
        halved = [array // 2 for array in weight.values]
        weight = g.constant(halved[0]) if weight.constant else g.given(halved)
    return weight, g.constant(g.pick(0, 0, 3) + 125 * (dtype == np.uint8), dtype)


def quantize(g, x):
    require(x.dtype == np.float32)
    if x.size and g.chance(0.2):
        require(all(array.size for array in x.values))
        return g.ops("DynamicQuantizeLinear", x, results=3, exact=True)[0]
    return g.op("QuantizeLinear", x, _scale(g, 0.03), _zero_point(g, g.pick(*BYTES)))


def dequantize(g, x):
    require(x.dtype in BYTES)
    return g.op("DequantizeLinear", x, _scale(g, 0.03), _zero_point(g, x.dtype))


def integer_matmul(g, x):
    require(x.rank > 1 and np.min(x.shape[-1]))
    batch = x.shape[:-2] if g.chance(0.2) else ()
    weight, zero = _weight(g, x, (*batch, x.shape[-1], g.size(65)))
    if g.chance(0.4):
        return g.op("MatMulInteger", x, weight, _zero_point(g, x.dtype), zero)
    left = x, _scale(g, 0.03), _zero_point(g, x.dtype)
    result = _scale(g, 0.03 * np.max(x.shape[-1]) ** 0.5), _zero_point(g, x.dtype)
    return g.op("QLinearMatMul", *left, weight, _scale(g, 0.02), zero, *result)


def integer_conv(g, x):
    attrs, shape = filters(g, x)
    weight, zero = _weight(g, x, shape)
    if g.chance(0.3):
        return g.op("ConvInteger", x, weight, _zero_point(g, x.dtype), zero, **attrs)
    left = x, _scale(g, 0.03), _zero_point(g, x.dtype)
    right = weight, _scale(g, 0.02, g.pick((), shape[:1])), zero
    result = _scale(g, 0.03 * np.prod(shape[1:]) ** 0.5), _zero_point(g, x.dtype)
    bias = g.pick(None, g.weight(shape[:1], np.int32))
    return g.op("QLinearConv", *left, *right, *result, bias, **attrs)


def between_quantizers(g, x):
    """The QDQ form. Scales are powers of two, so the float arithmetic is exact."""
    require(x.dtype in BYTES and x.rank > 1 and np.min(x.shape[-1]))

    def real(integers, zero_point, scale=2.0**-6):
        return g.op("DequantizeLinear", integers, g.constant(scale, np.float32), zero_point)

    kind = g.pick("Conv", "MatMul", "Add")
    attrs, shape = filters(g, x) if kind == "Conv" else ({}, (x.shape[-1], g.size(65)))
    if kind == "Add":
        right = real(g.partner(x), _zero_point(g, x.dtype), 2.0**-5)
    else:
        require(np.prod(shape[1:]) < 256 if attrs else np.max(shape[0]) < 256)
        right = real(*_weight(g, x, shape))
    y = g.op(kind, real(x, _zero_point(g, x.dtype)), right, exact=True, **attrs)
    y = g.op("Relu", y) if g.chance(0.4) else y
    scale = g.constant(2.0 ** g.between(-5, -2), np.float32)
    return g.op("QuantizeLinear", y, scale, _zero_point(g, x.dtype))


MOVES = (quantize, dequantize, *[integer_matmul, integer_conv, between_quantizers] * 2)
