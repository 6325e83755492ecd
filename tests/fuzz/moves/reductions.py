"""Reductions, the norms that are made of them, and near misses of those norms."""

import numpy as np

from tests.fuzz.moves.movement import least
from tests.fuzz.oracle import require


def _axes(g, x):
    trailing = list(range(x.rank))[-g.pick(1, 1, 1, 2) :]
    require(trailing)
    return trailing if g.chance(0.6) else g.some_axes(x)


def _reduced(g, kind, x, axes, keepdims=1):
    # Of no elements, only the sum is well defined.
    require(kind == "ReduceSum" or all(least(x.shape[axis]) for axis in axes))
    return g.op(kind, x, axes, keepdims=keepdims)


def reduce(g, x):
    kinds = ("ReduceSum", "ReduceMax", "ReduceMin")
    kinds += ("ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSumExp") * x.is_float
    return _reduced(g, g.pick(*kinds), x, _axes(g, x), g.pick(0, 1, 1))


def reduce_and_broadcast(g, x):
    """Without the kept axis, the result lines up with the wrong one of a square."""
    y = reduce(g, x)
    y = g.grow(y, 1) if g.chance(0.3) else y
    return g.op(g.pick("Add", "Sub", "Mul", "Max"), g.pick(x, x, g.like(x)), y)


def softmax(g, x):
    axis = _axes(g, x)[-1]
    if g.chance(0.7):
        return g.op(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    powers = g.op("Exp", g.op("Sub", x, _reduced(g, "ReduceMax", x, [axis])))
    return g.op("Div", powers, _reduced(g, "ReduceSum", powers, g.pick([axis], _axes(g, x))))


def layer_norm(g, x):
    axis = _axes(g, x)[0]
    scale, bias = (g.weight(x.shape[axis:], x.dtype) for _ in range(2))
    require(least(np.prod([least(n) for n in x.shape[axis:]])) > 3)
    return g.op("LayerNormalization", x, scale, g.pick(bias, None), axis=axis, epsilon=0.01)


def spelled_out_norm(g, x):
    """Each part sometimes differs from a layer norm's."""
    require(x.is_float)
    axes = _axes(g, x)
    centred = g.op("Sub", x, _reduced(g, "ReduceMean", x, axes)) if g.chance(0.8) else x
    spread = g.pick(centred, centred, centred, x)
    squares = g.op("Pow", spread, 2) if g.chance(0.5) else g.op("Mul", spread, spread)
    variance = _reduced(g, "ReduceMean", squares, axes if g.chance(0.8) else _axes(g, x))
    y = g.op("Div", g.pick(centred, centred, x), g.op("Sqrt", g.op("Add", variance, 0.1)))
    return g.op("Add", g.op("Mul", y, g.partner(y)), g.partner(y))


def channel_norm(g, x):
    require(x.rank > 1 and x.is_float)
    scale, bias, mean = (g.weight(x.shape[1:2], x.dtype) for _ in range(3))
    if x.rank > 2 and g.chance(0.3):
        require(min(map(least, x.shape)) > 0)
        return g.op("InstanceNormalization", x, scale, bias, epsilon=0.1)
    variance = g.op("Add", g.op("Abs", g.weight(x.shape[1:2], x.dtype)), 0.5)
    return g.op("BatchNormalization", x, scale, bias, mean, variance)


def cumulate(g, x):
    axis = g.constant(g.axis(x), np.int64)
    return g.op("CumSum", x, axis, exclusive=g.pick(0, 0, 1), reverse=g.pick(0, 0, 1))


def rank_elements(g, x):
    axis = g.axis(x)
    require(least(x.shape[axis]))
    if g.chance(0.5):
        how = {"keepdims": g.pick(0, 1), "select_last_index": g.pick(0, 1)}
        return g.op(g.pick("ArgMax", "ArgMin"), x, axis=axis, **how)
    count = [g.between(1, least(x.shape[axis]))]
    return g.pick(*g.ops("TopK", x, count, axis=axis, largest=g.pick(0, 1), results=2))


ROWS = (reduce, reduce, reduce_and_broadcast, reduce_and_broadcast, softmax)
NORMS = (layer_norm, spelled_out_norm, channel_norm)
SERIAL = (cumulate, rank_elements)
