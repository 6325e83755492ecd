"""The 16-bit sigmoid and tanh of an integer LSTM's gates, as TensorFlow Lite Micro has them.

Both interpolate in one table of `sigmoid(i / 24)`. They take and give i32, with results in 2**-15.
"""

from __future__ import annotations

import numpy as np

from scratchv.frontends.tflite.quantized.fixed_point import shift_left
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.types import Value

GATE_EXPONENT = -12  # a gate's argument counts in units of 2 to this power
_LAST = 255


def _table() -> Array:
    """Each sample is raised by half of what a straight line from it to the next falls short."""
    here, middle, following = (
        65536 / (1 + np.exp(-(np.arange(_LAST) + step) / 24)) for step in (0, 0.5, 1)
    )
    samples = np.round(here + (middle - (here + following) / 2) / 2)
    return np.append(samples, 65535).astype(np.uint16)


def _interpolate(build: IRBuilder, x: Value, bits: int, ceiling: int) -> Value:
    """The table at `abs(x) / 2**bits`, times `2**bits`."""
    table, distance = build.constant(_table()), build.abs(x)
    index, fraction = build.shr(distance, bits), build.and_(distance, (1 << bits) - 1)
    low, high = (
        build.cast(build.gather(table, at), DataType.INT32) for at in (index, build.add(index, 1))
    )
    between = build.add(build.shl(low, bits), build.mul(fraction, build.sub(high, low)))
    return build.select(build.ge(index, _LAST), ceiling, between)


def sigmoid(build: IRBuilder, x: Value) -> Value:
    upper = _interpolate(build, build.mul(x, 3), 9, 0x7FFF << 10)
    y = build.select(build.ge(x, 0), upper, build.sub((1 << 25) - 1, upper))
    return build.shr(build.add(y, 1 << 9), 10)


def tanh(build: IRBuilder, x: Value, exponent: int = GATE_EXPONENT) -> Value:
    """`2 * sigmoid(2 * x) - 1`, for `x` in units of `2**exponent`."""
    x, shift = build.mul(x, 3), exponent - GATE_EXPONENT
    if shift < 0:
        x = build.shr(build.add(x, 1 << (-shift - 1)), -shift)
    x = shift_left(build, x, max(shift, 0))
    upper = build.sub(_interpolate(build, x, 8, 0xFFFF << 8), 1 << 23)
    y = build.select(build.ge(x, 0), upper, build.sub(-1, upper))
    return build.shr(build.add(y, 1 << 7), 8)
