"""`pow`, as C has it. It works in more precision than it returns, so exact powers are exact."""

from __future__ import annotations

import math
from fractions import Fraction

from scratchv.ir.dtypes import DataType
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value
from scratchv.lowering.math.coefficients import LN2, POW_ATANH, POW_EXP
from scratchv.lowering.math.exponential import PowerOfTwo, clip_exponent, exp, log, split_for_log
from scratchv.lowering.math.number import Number
from scratchv.lowering.math.pair import Pair

# Any larger exponent overflows or underflows too, and infinity would spoil a `Pair`.
_HUGE_EXPONENT = 2.0**70
_THIRD = 1 / 3, float(Fraction(1, 3) - Fraction(1 / 3))


def power(x: Number, y: Number) -> Number:
    known = _known_number(y.value) if y.value.shape in ((), x.value.shape) else None
    if known in (2, 3):  # layer norm and GELU
        return x * x if known == 2 else x * x * x
    base = abs(x)
    size = _through_f64(base, y) if x.width == 32 else _through_pairs(base, y)
    size = (y.equals(0) | base.equals(1)).choose(1.0, size)
    whole, half = y.round().equals(y), y * 0.5
    signed = (whole & half.round().differs(half)).choose(size.times_sign_of(x), size)
    return ((x < 0) & (x > -math.inf) & ~whole).choose(math.nan, signed)


def _known_number(value: Value) -> float | None:
    spread = value.produced_by(OpCode.BROADCAST)
    array = (spread.operands[0] if spread else value).const_value
    return float(array.item()) if array is not None and array.size == 1 else None


def _through_f64(base: Number, y: Number) -> Number:
    return exp(log(base.to(DataType.FLOAT64)) * y.to(DataType.FLOAT64)).to(DataType.FLOAT32)


def _through_pairs(base: Number, y: Number) -> Number:
    usual = _exp_of_pair(_log_as_pair(base) * Pair.of(y.clip(-_HUGE_EXPONENT, _HUGE_EXPONENT)))
    limit = (y < 0).choose(1 / base, (y > 0).choose(base, y))  # for 0, infinity and NaN
    return ((base > 0) & (base < math.inf)).choose(usual, limit)


def _log_as_pair(x: Number) -> Pair:
    mantissa, exponent = split_for_log(x)
    s = Pair.of(mantissa - 1) / Pair.sum(mantissa, 1.0)
    square = s * s
    series = Pair(*map(x.constant, _THIRD)) + Pair.of(
        square.high * square.high.polynomial(POW_ATANH)
    )
    atanh = s + s * square * series
    return Pair(*(exponent * piece for piece in LN2[64])) + atanh.scaled(2)


def _exp_of_pair(x: Pair) -> Number:
    high = clip_exponent(x.high)
    low = x.low.clip(-1e-9, 1e-9)  # changes it only where `high` was clipped
    scale = PowerOfTwo(high)
    first, second = LN2[64]
    r = Pair.sum(scale.exponent.fma(-first, high), scale.exponent.fma(-second, low))
    square = r * r
    tail = square.high * r.high * r.high.polynomial(POW_EXP)
    return scale.times((Pair.sum(tail, 1.0) + (r + square.scaled(0.5))).high)
