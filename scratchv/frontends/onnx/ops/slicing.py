"""Slices, splits and padding."""

from __future__ import annotations

from scratchv.errors import ModelError
from scratchv.frontends.common import indexing
from scratchv.frontends.common.axes import OpenAxes
from scratchv.frontends.common.data_sizes import ceiling, difference
from scratchv.frontends.common.sizes import along, iota, size_value
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import (
    Dim,
    Expr,
    ceil_div,
    clamp,
    maximum,
    minimum,
    proves_le,
    text_length,
)
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value

# Exporters write "to the end" as the largest int32 or int64, or as a row of nines.
_BEYOND_ANY_SIZE = 999_999_999


def _position(node: Node, index: Dim, size: Dim, low: Dim | None, high: Dim | None) -> Dim:
    """Where a slice's start or end lies: counted from the end if negative, then clamped."""
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= _BEYOND_ANY_SIZE:
        index, low = (size, None) if index > 0 else (-1, low)
    elif index not in node.build.read_sizes:
        index = index + size * clamp(-index, 0, 1)
    index = index if low is None else maximum(index, low)
    return index if high is None else minimum(index, high)


def _is_clamped(size: Dim) -> bool:
    return isinstance(size, Expr) and any(atom.kind in ("min", "max") for atom in size.atoms())


def _slice_known(node: Node, x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    size = x.shape[axis]
    if step > 0:
        first, last = (_position(node, index, size, 0, size) for index in (start, end))
        span = last - first
        # So written, `x[:k]` and `x[k:]` add up to the whole. But clamps in both terms would double
        # with each crop, and those that only an empty slice needs can go.
        if _is_clamped(size) or (first != 0 and last != size):
            short = _position(node, end, size, None, size) - _position(node, start, size, 0, None)
            span = min(span, short, key=lambda dim: text_length(maximum(dim, 0)))
        if first != 0 and isinstance(start, int) and start > 0:
            first = start  # they differ only when the slice is empty
    else:
        first = _position(node, start, size, 0, size - 1)
        span = first - _position(node, end, size, -1, size - 1)
    whole = first == 0 and span == size
    count = ceil_div(span if whole else maximum(span, 0), abs(step))
    first, count = map(node.build.simplified, (first, count))
    return node.build.narrow(x, axis, first if count != 0 else 0, count, step)


def _position_from_data(
    build: IRBuilder, index: Value, length: Value, low: Value | int, high: Value
) -> Value:
    return build.clip(build.select(build.lt(index, 0), build.add(index, length), index), low, high)


def _slice_by_data(node: Node, x: Value, axis: int, start: Value, end: Value, step: int) -> Value:
    build, size = node.build, x.shape[axis]
    start, end = build.cast(start, DataType.INT64), build.cast(end, DataType.INT64)
    length = size_value(build, size)
    high = length if step > 0 else size_value(build, size - 1)
    first = _position_from_data(build, start, length, 0, high)
    last = _position_from_data(build, end, length, 0 if step > 0 else -1, high)
    span = build.max(build.sub(last, first) if step > 0 else build.sub(first, last), 0)
    # `x[i : i + n]` is at most n long, unless the start is negative and the end is not: then empty.
    width = ceiling(difference(build, end, start)) if step > 0 else None
    most = size if width is None or not proves_le(0, width) else minimum(size, width)
    count = ceil_div(build.bind(span, most), abs(step))
    return build.narrow(x, axis, build.bind(build.max(first, 0), size, "start"), count, step)


def _slice_by_any_step(node: Node, x: Value, axis: int, *limits: Value) -> Value:
    build, size = node.build, x.shape[axis]
    start, end, step = (build.cast(limit, DataType.INT64) for limit in limits)
    build.check(build.ne(step, 0), "the step is 0")
    step = build.clip(step, -_BEYOND_ANY_SIZE, _BEYOND_ANY_SIZE)
    length, backwards = size_value(build, size), build.cast(build.lt(step, 0), DataType.INT64)
    high = build.sub(length, backwards)
    first = _position_from_data(build, start, length, 0, high)
    last = _position_from_data(build, end, length, build.neg(backwards), high)
    count = build.neg(build.op(OpCode.FLOOR_DIV, build.sub(first, last), step))
    places = iota(build, build.size(count, size, clamp=True))
    return build.gather(x, build.add(first, build.mul(places, step)), axis)


@operator("Slice")
def slice_(
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    build = node.build
    starts = starts or build.constant(node.integers("starts"), DataType.INT64)
    ends = ends or build.constant(node.integers("ends"), DataType.INT64)
    chosen = node.axes(axes, x.rank)
    if chosen is None and not isinstance(starts.size, int):
        chosen = OpenAxes(build, iota(build, starts.size), x.rank)
    if isinstance(chosen, OpenAxes):  # slices every axis, and takes the whole of the others
        chosen.require_distinct()
        starts, ends = chosen.spread(starts, 0), chosen.spread(ends, int(DataType.INT64.highest))
        strided = steps and set(node.dims_if_known(steps) or ()) != {1}
        steps, chosen = chosen.spread(steps, 1) if steps and strided else None, None
    (count,) = node.fixed_sizes([starts.size], "the number of axes")
    chosen = list(range(count)) if chosen is None else chosen
    given = [] if steps is None else node.scalars(steps, "the steps")
    strides = [s if s.const_value is None else int(s.const_value) for s in given] or [1] * count
    if not count == ends.size == len(set(chosen)) == len(strides) or 0 in strides:
        raise ModelError("it needs a start, an end and a step other than 0 for each distinct axis")
    limits = node.scalars(starts, "the starts"), node.scalars(ends, "the ends")
    for axis, step, start, end in zip(chosen, strides, *limits, strict=True):
        if isinstance(step, Value):
            x = _slice_by_any_step(node, x, axis, start, end, step)
            continue
        step = max(-_BEYOND_ANY_SIZE, min(step, _BEYOND_ANY_SIZE))
        first, last = node.dims_if_known(start), node.dims_if_known(end)
        if first is not None and last is not None:
            x = _slice_known(node, x, axis, first[0], last[0], step)
        else:
            x = _slice_by_data(node, x, axis, start, end, step)
    return x


@operator("Split")
def split(node: Node, x: Value, lengths: Value | None = None) -> list[Value]:
    axis, count = node.axis(x.rank, 0), len(node.proto.output)
    size = x.shape[axis]
    parts: list[Dim]
    if lengths is not None and lengths.size != 0:
        parts = node.dims(lengths, "the lengths", limit=size)
    elif node.has("split"):
        parts = list(node.integers("split"))
    elif node.has("num_outputs"):
        each = ceil_div(size, node.integer("num_outputs"))
        parts = [*[each] * (count - 1), size - each * (count - 1)]
    else:
        parts = [size // count] * count
    if len(parts) != count:
        raise ModelError(f"it has {count} outputs, but {len(parts)} lengths")
    return indexing.split(node.build, x, parts, axis)


@operator("Pad")
def pad(
    node: Node,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    build, chosen = node.build, node.axes(axes, x.rank)
    pads = pads or build.constant(node.integers("pads"), DataType.INT64)
    if isinstance(chosen, OpenAxes):  # pads every axis, and the others by 0
        chosen.require_distinct()
        halves = indexing.split(build, pads, [chosen.length] * 2, 0)
        pads, chosen = build.concat([chosen.spread(half, 0) for half in halves], 0), None
    if (amounts := node.dims_if_known(pads)) is None:
        amounts = [build.signed_size(amount) for amount in node.scalars(pads, "the pads")]
    chosen = list(range(x.rank)) if chosen is None else chosen
    if len(amounts) != 2 * len(chosen):
        raise ModelError(f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(amounts)}")
    before: list[Dim] = [0] * x.rank
    after: list[Dim] = [0] * x.rank
    for place, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[place], amounts[len(chosen) + place]
    padded = [low + size + high for low, size, high in zip(before, x.shape, after, strict=True)]
    check_tensor_size(x.dtype, padded, "the result")
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode != "constant":
        return indexing.pad_from_inside(build, x, before, after, mode)
    after = [
        indexing.padded_size(build, low, size, high) - size - low
        for low, size, high in zip(before, x.shape, after, strict=True)
    ]
    value = node.scalar(fill) if fill and fill.size != 0 else node.number("value", 0.0)
    return indexing.pad_or_crop(build, x, before, after, value)


@operator("Trilu")
def trilu(node: Node, x: Value, k: Value | None = None) -> Value:
    build, (rows, columns) = node.build, x.shape[-2:]
    diagonal = build.sub(iota(build, columns), along(build, iota(build, rows), 0, 2))
    compare = build.ge if node.flag("upper", True) else build.le
    return build.select(compare(diagonal, node.scalar(k) if k else 0), x, 0)
