"""Reductions, arg-reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

from scratchv.frontends.common import indexing
from scratchv.frontends.common.axes import Axes, OpenAxes, for_axis, reduce_along
from scratchv.frontends.common.means import mean, real_sum
from scratchv.frontends.common.sizes import fit
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.types import Value


def _through_floats(build: IRBuilder, x: Value, function: Callable[[Value], Value]) -> Value:
    return build.cast(function(x if x.dtype.is_float else build.cast(x, DataType.FLOAT64)), x.dtype)


def _log_sum_exp(build: IRBuilder, x: Value, axes: Axes, keepdims: bool) -> Value:
    def stable(real: Value) -> Value:
        top = reduce_along(build, real, "max", axes, keepdims=True)
        shift = build.select(build.lt(build.abs(top), math.inf), top, 0)
        total = reduce_along(
            build, build.exp(build.sub(real, fit(build, shift, real.shape))), "sum", axes, keepdims
        )
        return build.add(build.log(total), build.reshape(shift, total.shape))

    return _through_floats(build, x, stable)


def _sum_of_squares(build: IRBuilder, x: Value, axes: Axes, keepdims: bool) -> Value:
    return reduce_along(build, build.mul(x, x), "sum", axes, keepdims)


# Each takes the builder, the tensor, and then the axes and `keepdims`.
_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL1": lambda b, x, *how: reduce_along(b, b.abs(x), "sum", *how),
    "ReduceL2": lambda b, x, *how: _through_floats(
        b, x, lambda real: b.sqrt(_sum_of_squares(b, real, *how))
    ),
    "ReduceLogSum": lambda b, x, *how: b.cast(b.log(real_sum(b, x, *how)), x.dtype),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda b, x, *how: reduce_along(b, x, "max", *how),
    "ReduceMean": mean,
    "ReduceMin": lambda b, x, *how: reduce_along(b, x, "min", *how),
    "ReduceProd": lambda b, x, *how: reduce_along(b, x, "product", *how),
    "ReduceSum": lambda b, x, *how: reduce_along(b, x, "sum", *how),
    "ReduceSumSquare": _sum_of_squares,
}


@operator(*_REDUCTIONS, widen=True)
def reduction(node: Node, x: Value, axes: Value | None = None) -> Value:
    build, convert = node.build, _REDUCTIONS[node.op_type]
    keepdims, empty_is_all = node.flag("keepdims", True), not node.flag("noop_with_empty_axes")
    chosen = node.axes(node.of_fixed_length(axes) if axes and not keepdims else axes, x.rank)
    if not isinstance(chosen, OpenAxes):
        return convert(build, x, chosen or (range(x.rank) if empty_is_all else []), keepdims)
    if empty_is_all:
        chosen.take_empty_for_all()
    y = convert(build, x, chosen, True)
    return (
        y
        if keepdims
        else build.reshape(y, chosen.shape_without(x.shape, chosen.count(node.assume)))
    )


@operator("ArgMax", "ArgMin")
def arg_reduction(node: Node, x: Value) -> Value:
    kind, axis = node.op_type[3:].lower(), node.axis(x.rank, 0)
    keepdims, last = node.flag("keepdims", True), node.flag("select_last_index")
    return indexing.arg_extreme(node.build, x, kind, axis, keepdims, last)


@operator("CumSum", "CumProd")
def running_total(node: Node, x: Value, axis: Value) -> list[Value]:
    axes = node.axes_in(node.scalar(axis), x.rank)
    return for_axis(axes, lambda axis: [_running_total(node, x, axis)])


def _running_total(node: Node, x: Value, axis: int) -> Value:
    build, kind = node.build, "sum" if node.op_type == "CumSum" else "product"
    backwards = node.flag("reverse")
    y = build.cumulate(indexing.flip(build, x, axis) if backwards else x, kind, axis)
    if node.flag("exclusive"):
        shift: list[Dim] = [int(other == axis) for other in range(x.rank)]
        y = build.narrow(
            build.pad(y, shift, [0] * x.rank, int(kind != "sum")), axis, 0, x.shape[axis]
        )
    return indexing.flip(build, y, axis) if backwards else y
