"""`sin`, `cos` and `atan`."""

from __future__ import annotations

import math

from scratchv.ir.dtypes import DataType
from scratchv.lowering.math.coefficients import ATAN, COS, HALF_PI, QUADRANT, SIN, TURNS_PER_RADIAN
from scratchv.lowering.math.number import Number


def sin(x: Number) -> Number:
    return _shifted_sine(abs(x), 0).times_sign_of(x)


def cos(x: Number) -> Number:
    return _shifted_sine(abs(x), 1)


def _shifted_sine(x: Number, quarter_turns: int) -> Number:
    quarters, rest = _reduce_f32(x) if x.width == 32 else _reduce_f64(x)
    quadrant = (quarters + (x.integer_shifter + quarter_turns)).bits()
    sine, cosine = rest.odd_polynomial(SIN[x.width]), (rest * rest).polynomial(COS[x.width])
    size = (quadrant & 1).equals(0).choose(sine, cosine)
    return size.times_sign_of(quadrant << (x.width - 2))


def _reduce_f32(x: Number) -> tuple[Number, Number]:
    """Quarter turns, and the radians left. Exact products, less whole turns, serve every f32."""
    wide = x.to(DataType.FLOAT64)
    turns = x.constant(0.0).to(DataType.FLOAT64)
    for piece in TURNS_PER_RADIAN:
        turns = wide.fma(piece, turns)
        turns -= turns.round()
    quarters = (turns * 4).round()
    rest = quarters.fma(-0.25, turns) * math.tau
    return quarters.to(DataType.FLOAT32), rest.to(DataType.FLOAT32)


def _reduce_f64(x: Number) -> tuple[Number, Number]:
    """Cody and Waite's reduction. Past 1e14 it loses accuracy, and the clip keeps it bounded."""
    quarters = (x * (2 / math.pi)).round()
    leading = quarters.leading_half()
    halves, rest = (leading, quarters - leading), x
    for piece in HALF_PI:
        for half in halves:
            rest = half.fma(-piece, rest)
    return quarters, rest.clip(-QUADRANT, QUADRANT)


def atan(x: Number) -> Number:
    size = abs(x)
    angle = (size.at_most(1.0) / size.at_least(1.0)).odd_polynomial(ATAN[x.width])
    return (size > 1).choose(math.pi / 2 - angle, angle).times_sign_of(x)
