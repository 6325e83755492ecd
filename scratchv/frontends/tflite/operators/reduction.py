"""Operators that combine or rank the elements along axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from scratchv.frontends.common import means
from scratchv.frontends.common.axes import Axes, OpenAxes, for_axis, reduce_along
from scratchv.frontends.common.indexing import arg_extreme, flip, pad_or_crop, top_k
from scratchv.frontends.tflite.dynamic import as_size
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts, converts_any
from scratchv.ir.shapes import with_axis
from scratchv.ir.types import Value

_ARITHMETIC = {"SUM": "sum", "REDUCE_PROD": "product", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}
_EXTREMES = {"REDUCE_MAX": "max", "REDUCE_MIN": "min"}


def reduced(node: Node, combine: Callable[[Axes, bool], Value]) -> Value:
    """What `combine(axes, keepdims)` gives for the operator's axes, whenever those are known."""
    x, keep = node.input(0), bool(node.option("keep_dims"))
    axes = node.axes(1, x.rank) if x.rank else []
    y = combine(axes, keep)
    if keep or not isinstance(axes, OpenAxes):
        return y
    node.fixed_shape(1)
    return node.build.reshape(y, axes.shape_without(x.shape, axes.count(node.assume)))


def _reduce(node: Node, kind: str) -> Value:
    return reduced(node, partial(reduce_along, node.build, node.input(0), kind))


@converts(*_ARITHMETIC)
def reduce(node: Node) -> Value:
    return _reduce(node, _ARITHMETIC[node.kind])


@converts_any(*_EXTREMES)
def reduce_extreme(node: Node) -> Value:
    return _reduce(node, _EXTREMES[node.kind])


@converts("MEAN")
def mean(node: Node) -> Value:
    build, x = node.build, node.input(0)
    wide = x if x.dtype.is_integer else build.cast(x, x.dtype.computes_in)
    return build.carry_as(reduced(node, partial(means.mean, build, wide)), x.dtype)


@converts_any("ARG_MAX", "ARG_MIN")
def arg_max(node: Node) -> Value:
    build, x = node.build, node.input(0)
    axes = node.axes(1, x.rank, count=1)
    kind = "max" if node.kind == "ARG_MAX" else "min"
    (found,) = for_axis(axes, lambda axis: [arg_extreme(build, x, kind, axis)])
    return build.cast(found, node.output.dtype)


@converts_any("TOPK_V2")
def top_k_v2(node: Node) -> list[Value]:
    build, x = node.build, node.input(0)
    axis = node.axis(-1, x.rank)
    node.integers(1)
    values, positions = top_k(build, x, as_size(build, node.scalar(1), x.shape[axis]), axis)
    return [values, build.cast(positions, node.outputs[-1].dtype)]


@converts("CUMSUM")
def cumsum(node: Node) -> list[Value]:
    axes = node.axes(1, node.input(0).rank, count=1)
    return for_axis(axes, lambda axis: [_cumsum(node, axis)])


def _cumsum(node: Node, axis: int) -> Value:
    build, x = node.build, node.input(0)
    x = flip(build, x, axis) if node.option("reverse") else x
    if node.option("exclusive"):
        none = (0,) * x.rank
        x = pad_or_crop(build, x, with_axis(none, axis, 1), with_axis(none, axis, -1))
    sums = build.cumulate(x, "sum", axis)
    return flip(build, sums, axis) if node.option("reverse") else sums
