"""Elementwise moves. A move takes the graph and a tensor, adds nodes, and returns its result."""

import numpy as np

from tests.fuzz.oracle import require

TYPES = "f4 f4 f4 f4 f8 f2 i4 i8 i1 u1 i2 u2 u4 u8 ?".split()  # noqa: SIM905
_ACTIVATIONS = (
    *("Relu", "Relu", "Relu", "Neg", "Abs", "Sigmoid", "Tanh", "Erf", "Exp", "Gelu", "LeakyRelu"),
    *("HardSwish", "HardSigmoid", "Softplus", "Elu", "Sin", "Floor", "Ceil", "Round", "Sign"),
)


def unary(g, x):
    if x.is_float:
        return g.op(g.pick(*_ACTIVATIONS), x)
    return g.op("Not" if x.dtype == bool else g.pick("Neg", "Abs", "Sign", "BitwiseNot"), x)


def binary(g, x):
    kinds = ("Add", "Add", "Sub", "Mul", "Mul", "Min", "Max")
    if x.dtype == bool:
        kinds = ("And", "Or", "Xor")
    elif not x.is_float:
        kinds += ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
    return g.op(g.pick(*kinds), *(x, g.partner(x))[:: g.pick(1, 1, -1)])


def clip(g, x):
    low = g.pick(None, 0, 1)
    return g.op("Clip", x, low, g.pick(None, 2, 6))


def divide(g, x):
    require(x.dtype != bool)
    if x.is_float:
        by = g.op("Add", g.op("Abs", g.partner(x)), 0.5) if g.chance(0.5) else g.pick(1, 3, -0.7)
        return g.op("Div", x, by)
    by = g.partner(x)
    by = g.constant(np.clip(by.values[0], 1, 9)) if by.constant else g.op("Clip", by, 1, 9)
    if x.dtype.kind == "u" and g.chance(0.4):
        return g.op("BitShift", x, g.between(0, 7), direction=g.pick("LEFT", "RIGHT"))
    return g.op(g.pick("Div", "Mod"), x, by)


def power(g, x):
    require(x.is_float)
    if g.chance(0.4):
        return g.op("Pow", x, g.pick(1, 2, 3))
    x = g.op("Add", g.op("Abs", x), 0.25)
    if g.chance(0.4):
        return g.op("Pow", x, g.pick(0.5, -1, 1.5, -0.5))
    return g.op(g.pick("Sqrt", "Log", "Reciprocal"), x)


def compare(g, x):
    if x.is_float and g.has_nans and g.chance(0.5):
        return g.op(g.pick("IsNaN", "IsInf"), x)
    kind = g.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    return g.op(kind, *(x, g.partner(x))[:: g.pick(1, -1)])


def select(g, x):
    condition = compare(g, x) if not x.tolerance and g.chance(0.6) else g.partner(x, bool)
    return g.op("Where", condition, *(x, g.partner(x))[:: g.pick(1, -1)])


def cast(g, x):
    to = np.dtype(g.pick(*TYPES))
    if x.is_float and to.kind in "iu":  # out of range, the result is undefined
        x = g.op("Clip", x, 0 if to.kind == "u" else -100, 100)
    require(x.dtype != to)
    return g.cast(x, to)


MOVES = (unary, unary, binary, binary, binary, clip, divide, power, compare, select, cast)
