"""Reductions, arg-reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from scratchv.frontends.common import indexing
from scratchv.frontends.common.means import mean, real_sum
from scratchv.frontends.onnx.node import Node, checked_axis
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.types import Value


def _through_floats(build: IRBuilder, x: Value, function: Callable[[Value], Value]) -> Value:
    return build.cast(function(x if x.dtype.is_float else build.cast(x, DataType.FLOAT64)), x.dtype)


def _log_sum_exp(build: IRBuilder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    def stable(real: Value) -> Value:
        top = build.reduce(real, "max", axes, keepdims=True)
        shift = build.select(build.lt(build.abs(top), math.inf), top, 0)
        total = build.reduce(build.exp(build.sub(real, shift)), "sum", axes, keepdims)
        return build.add(build.log(total), build.reshape(shift, total.shape))

    return _through_floats(build, x, stable)


def _sum_of_squares(build: IRBuilder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return build.reduce(build.mul(x, x), "sum", axes, keepdims)


# Each takes the builder, the tensor, and then the axes and `keepdims`.
_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL1": lambda b, x, *how: b.reduce(b.abs(x), "sum", *how),
    "ReduceL2": lambda b, x, *how: _through_floats(
        b, x, lambda real: b.sqrt(_sum_of_squares(b, real, *how))
    ),
    "ReduceLogSum": lambda b, x, *how: b.cast(b.log(real_sum(b, x, *how)), x.dtype),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda b, x, *how: b.reduce(x, "max", *how),
    "ReduceMean": mean,
    "ReduceMin": lambda b, x, *how: b.reduce(x, "min", *how),
    "ReduceProd": lambda b, x, *how: b.reduce(x, "product", *how),
    "ReduceSum": lambda b, x, *how: b.reduce(x, "sum", *how),
    "ReduceSumSquare": _sum_of_squares,
}


@operator(*_REDUCTIONS, widen=True)
def reduction(node: Node, x: Value, axes: Value | None = None) -> Value:
    everything = [] if node.flag("noop_with_empty_axes") else list(range(x.rank))
    chosen = node.axes(axes, x.rank) or everything
    return _REDUCTIONS[node.op_type](node.build, x, chosen, node.flag("keepdims", True))


@operator("ArgMax", "ArgMin")
def arg_reduction(node: Node, x: Value) -> Value:
    kind, axis = node.op_type[3:].lower(), node.axis(x.rank, 0)
    keepdims, last = node.flag("keepdims", True), node.flag("select_last_index")
    return indexing.arg_extreme(node.build, x, kind, axis, keepdims, last)


@operator("CumSum", "CumProd")
def running_total(node: Node, x: Value, axis_input: Value) -> Value:
    build, kind = node.build, "sum" if node.op_type == "CumSum" else "product"
    (given,) = node.fixed_integers(axis_input, "the axis")
    axis, backwards = checked_axis(given, x.rank), node.flag("reverse")
    y = build.cumulate(indexing.flip(build, x, axis) if backwards else x, kind, axis)
    if node.flag("exclusive"):
        shift: list[Dim] = [int(other == axis) for other in range(x.rank)]
        y = build.narrow(
            build.pad(y, shift, [0] * x.rank, int(kind != "sum")), axis, 0, x.shape[axis]
        )
    return indexing.flip(build, y, axis) if backwards else y
