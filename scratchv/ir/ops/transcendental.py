"""Transcendental functions. `lowering/math/` turns them into vector polynomials."""

from __future__ import annotations

import math

import numpy as np

from scratchv.ir.dtypes import Array
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import FLOATS, define_elementwise


def erf(x: Array) -> Array:
    values = np.fromiter(map(math.erf, np.ravel(x).tolist()), np.float64, np.size(x))
    return values.reshape(np.shape(x))


def _power(a: Array, b: Array) -> Array:
    """NumPy takes a lone exponent of 0.5 for `sqrt`, which differs from C at -0.0 and -inf."""
    return np.where(b == 0.5, np.where(a == -np.inf, np.inf, np.sqrt(a) + 0), np.power(a, b))


for _opcode, _summary, _evaluate in (
    (OpCode.EXP, "`e ** x`", np.exp),
    (OpCode.LOG, "The natural logarithm", np.log),
    (OpCode.TANH, "The hyperbolic tangent", np.tanh),
    (OpCode.ERF, "The error function", erf),
    (OpCode.SIN, "The sine", np.sin),
    (OpCode.COS, "The cosine", np.cos),
    (OpCode.ATAN, "The inverse tangent", np.arctan),
):
    define_elementwise(_opcode, "transcendental", _summary, 1, FLOATS, _evaluate)

define_elementwise(OpCode.POW, "transcendental", "`a ** b`, as C's `pow`", 2, FLOATS, _power)
