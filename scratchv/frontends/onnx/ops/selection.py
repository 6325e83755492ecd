"""Operators that choose elements by their values. Most give a size that depends on data."""

from __future__ import annotations

from scratchv.frontends.common import indexing
from scratchv.frontends.common.sizes import filled, iota, move_axis, size_value
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import product
from scratchv.ir.types import Value

_I64 = DataType.INT64


@operator("TopK")
def top_k(node: Node, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    axis = node.axis(x.rank, -1)
    (count,) = [node.integer("k")] if k is None else node.dims(k, "k", limit=x.shape[axis])
    return indexing.top_k(node.build, x, count, axis, node.flag("largest", True))


@operator("NonZero")
def nonzero(node: Node, x: Value) -> Value:
    return indexing.nonzero(node.build, x)


def _along_axis_or_flat(node: Node, x: Value) -> tuple[Value, int]:
    return (x, node.axis(x.rank)) if node.has("axis") else (node.build.reshape(x, [x.size]), 0)


@operator("Compress")
def compress(node: Node, x: Value, condition: Value) -> Value:
    build, (x, axis) = node.build, _along_axis_or_flat(node, x)
    positions = indexing.true_positions(build, build.reshape(condition, [condition.size]))
    return indexing.take(build, x, positions, axis, wrap=False)


def _row_order(build: IRBuilder, rows: Value) -> Value:
    """The stable lexicographic order of a matrix's rows: one sort a column, from the last."""
    count, width = rows.shape
    if width == 1:
        return build.argsort(build.reshape(rows, [count]))

    def sort_by(step: Value, order: Value) -> list[Value]:
        column = build.gather(rows, build.sub(size_value(build, width - 1), step), 1)
        return [build.gather(order, build.argsort(build.gather(column, order)))]

    return build.for_(
        size_value(build, 0), size_value(build, width), [iota(build, count)], sort_by
    )[0]


@operator("Unique")
def unique(node: Node, x: Value) -> list[Value]:
    build, (x, axis) = node.build, _along_axis_or_flat(node, x)
    rows = move_axis(
        build, build.cast(x, DataType.UINT8) if x.dtype is DataType.BOOL else x, axis, 0
    )
    count, places = x.shape[axis], iota(build, x.shape[axis])
    rows = build.reshape(rows, (count, product(rows.shape[1:])))
    order = _row_order(build, rows)
    this, last = (build.gather(rows, o) for o in (order, build.gather(order, build.sub(places, 1))))
    differs = build.and_(
        build.ne(this, last), build.or_(build.eq(this, this), build.eq(last, last))
    )
    opens_group = build.or_(build.reduce(differs, "max", [1]), build.eq(places, 0))
    firsts = build.gather(order, indexing.true_positions(build, opens_group))
    groups = build.sub(build.cumulate(build.cast(opens_group, _I64), "sum", 0), 1)
    if not node.flag("sorted", True):
        by_appearance = build.argsort(firsts)
        firsts = build.gather(firsts, by_appearance)
        groups = build.gather(build.argsort(by_appearance), groups)
    inverse = build.scatter(filled(build, [count], 0, _I64), order, groups)
    ones = filled(build, [count], 1, _I64)
    counts = build.scatter(filled(build, firsts.shape, 0, _I64), groups, ones, "sum")
    return [build.gather(x, firsts, axis), firsts, inverse, counts]
