"""`tanh` and `erf`: odd functions that level off at 1."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.lowering.math import coefficients as fitted
from scratchv.lowering.math.exponential import exp
from scratchv.lowering.math.number import Number


def _saturating_ratio(x: Number, p: Sequence[float], q: Sequence[float], limit: float) -> Number:
    """Past `limit` the ratio stays put, so the product grows with `x` and is clipped to 1."""
    square = (x * x).at_most(limit * limit)
    return (x * (square.polynomial(p) / square.polynomial(q))).clip(-1.0, 1.0)


def tanh(x: Number) -> Number:
    if x.width == 32:
        return _saturating_ratio(x, fitted.TANH_32_P, fitted.TANH_32_Q, fitted.TANH_LIMIT)
    size = abs(x)
    near = size.odd_polynomial(fitted.TANH_64)
    far = 1 - 2 / (exp(size + size) + 1)
    return (size < fitted.TANH_SMALL).choose(near, far).times_sign_of(x)


def erf(x: Number) -> Number:
    if x.width == 32:
        return _saturating_ratio(x, fitted.ERF_32_P, fitted.ERF_32_Q, fitted.ERF_LIMIT)
    size = abs(x).at_most(6.0)
    square = size * size
    near = size * square.polynomial(fitted.ERF_64)
    far = 1 - exp(-square) * ((size - 2) / (size + 2)).polynomial(fitted.ERFC_64)
    return (size < 1).choose(near, far).times_sign_of(x)
