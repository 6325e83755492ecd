"""Operators that combine or rank the elements along axes."""

from __future__ import annotations

from scratchv.frontends.common import means
from scratchv.frontends.common.indexing import arg_extreme, flip, pad_or_crop, top_k
from scratchv.frontends.tflite.dynamic import as_size
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts, converts_any
from scratchv.ir.shapes import with_axis
from scratchv.ir.types import Value

_ARITHMETIC = {"SUM": "sum", "REDUCE_PROD": "product", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}
_EXTREMES = {"REDUCE_MAX": "max", "REDUCE_MIN": "min"}


def reduced_axes(node: Node) -> list[int]:
    rank = node.input(0).rank
    return sorted({node.axis(axis, rank) for axis in node.ints(1)}) if rank else []


def _reduce(node: Node, kind: str) -> Value:
    keep = bool(node.option("keep_dims"))
    return node.build.reduce(node.input(0), kind, reduced_axes(node), keep)


@converts(*_ARITHMETIC)
def reduce(node: Node) -> Value:
    return _reduce(node, _ARITHMETIC[node.kind])


@converts_any(*_EXTREMES)
def reduce_extreme(node: Node) -> Value:
    return _reduce(node, _EXTREMES[node.kind])


@converts("MEAN")
def mean(node: Node) -> Value:
    build, x, axes = node.build, node.input(0), reduced_axes(node)
    wide = x if x.dtype.is_integer else build.cast(x, x.dtype.computes_in)
    return build.carry_as(means.mean(build, wide, axes, bool(node.option("keep_dims"))), x.dtype)


@converts_any("ARG_MAX", "ARG_MIN")
def arg_max(node: Node) -> Value:
    build, x = node.build, node.input(0)
    axis = node.axis_input(1, x.rank)
    kind = "max" if node.kind == "ARG_MAX" else "min"
    return build.cast(arg_extreme(build, x, kind, axis), node.output.dtype)


@converts_any("TOPK_V2")
def top_k_v2(node: Node) -> list[Value]:
    build, x = node.build, node.input(0)
    axis = node.axis(-1, x.rank)
    node.integers(1)
    values, positions = top_k(build, x, as_size(build, node.scalar(1), x.shape[axis]), axis)
    return [values, build.cast(positions, node.outputs[-1].dtype)]


@converts("CUMSUM")
def cumsum(node: Node) -> Value:
    build, x = node.build, node.input(0)
    axis = node.axis_input(1, x.rank)
    x = flip(build, x, axis) if node.option("reverse") else x
    if node.option("exclusive"):
        none = (0,) * x.rank
        x = pad_or_crop(build, x, with_axis(none, axis, 1), with_axis(none, axis, -1))
    sums = build.cumulate(x, "sum", axis)
    return flip(build, sums, axis) if node.option("reverse") else sums
