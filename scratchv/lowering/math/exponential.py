"""`exp` and `log`, and the steps that `pow` shares with them."""

from __future__ import annotations

import math

import numpy as np

from scratchv.ir.dtypes import DataType
from scratchv.lowering.math.coefficients import ATANH, EXP, LN2
from scratchv.lowering.math.number import Number


class PowerOfTwo:
    """The power of two nearest to `e**x`, for an `x` that `clip_exponent` has limited.

    It is applied as two factors, so that results overflow and underflow gradually by themselves.
    """

    def __init__(self, x: Number) -> None:
        shifter = x.integer_shifter + 2 * x.bias
        shifted = x.fma(math.log2(math.e), shifter)
        self.exponent = shifted - shifter
        self._biased_twice = shifted.bits()

    def times(self, factor: Number) -> Number:
        first = self._biased_twice >> 1
        for half in (first, self._biased_twice - first):
            factor *= (half << half.mantissa_bits).as_float()
        return factor


def clip_exponent(x: Number) -> Number:
    """At the low end both factors of `PowerOfTwo` are 0, so -inf or -1e9 meets no subnormal."""
    return x.clip(-2 * x.bias * math.log(2), (x.bias + 1.25) * math.log(2))


def exp(x: Number) -> Number:
    rest = clip_exponent(x)
    power = PowerOfTwo(rest)
    for piece in LN2[x.width]:
        rest = power.exponent.fma(-piece, rest)
    return power.times(rest.polynomial(EXP[x.width]))


def split_exponent(x: Number, least: float) -> tuple[Number, Number]:
    """`m` from `least` up to twice that, and the integer `k`, such that `x = m * 2**k > 0`."""
    shift = x.mantissa_bits
    subnormal = x < 2.0 ** (1 - x.bias)
    bits = subnormal.choose(x * 2.0**shift, x).signed_bits()
    start = np.array(least, x.value.dtype.numpy).view(bits.value.dtype.numpy)
    exponent = (bits - int(start)) >> shift
    mantissa = (bits - (exponent << shift)).as_float()
    return mantissa, subnormal.choose(exponent - shift, exponent)


def split_for_log(x: Number) -> tuple[Number, Number]:
    """A mantissa whose logarithm is as small as can be, and the exponent as a float."""
    mantissa, exponent = split_exponent(x, math.sqrt(0.5))
    return mantissa, exponent.to(DataType.INT32).to(x.value.dtype)


def log(x: Number) -> Number:
    mantissa, exponent = split_for_log(x)
    # log(1 + f) = 2 * atanh(s), and 2s = f - s*f: the exact `f` leads, and `s` only corrects it.
    f = mantissa - 1
    s = f / (mantissa + 1)
    square = s * s
    series = square.polynomial([2 * coefficient for coefficient in ATANH[x.width]])
    result = s.fma(square.fma(series, -f), f)
    for piece in reversed(LN2[x.width]):
        result = exponent.fma(piece, result)
    result = (x < math.inf).choose(result, x)
    return (x <= 0).choose(x.equals(0).choose(x.constant(-math.inf), math.nan), result)
