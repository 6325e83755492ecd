"""Operators that cut tensors. Positions may be found at run time, as from a loop's counter."""

from __future__ import annotations

import math
from functools import partial, reduce

from scratchv.frontends.common import indexing
from scratchv.frontends.common.axes import for_axis
from scratchv.frontends.common.sizes import along, iota, require_le, size_value
from scratchv.frontends.tflite.dynamic import as_size, as_value, elements
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts_any
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, ceil_div, clamp, free_symbols, maximum, proves_le, total
from scratchv.ir.types import Value


def _positions(node: Node, position: int, count: int) -> list[Dim | Value]:
    vector = node.integers(position)
    message = f"its input {node.tensor(position)} is {vector.type}, but must have {count} elements"
    node.require(vector.size == count, message)
    return elements(node.build, vector)


@converts_any("SLICE")
def slice_(node: Node) -> Value:
    build, x = node.build, node.input(0)
    starts, shape = [], []
    spans = zip(x.shape, _positions(node, 1, x.rank), _positions(node, 2, x.rank), strict=True)
    for size, begin, count in spans:
        start = as_size(build, begin, size)
        if isinstance(count, Value):
            count = build.select(build.eq(count, -1), size_value(build, size - start), count)
        starts.append(start)
        shape.append(size - start if count == -1 else as_size(build, count, size))
    return build.slice(x, starts, shape)


def _from_end(position: Dim, size: Dim) -> Dim:
    if proves_le(0, position):
        return position
    return position + size * clamp(-position, 0, 1)


def _limit(build: IRBuilder, position: Dim | Value, size: Dim, step: int) -> Dim:
    """Python's rule for either end of a slice. Going backwards, -1 lies before the first cell."""
    backwards = int(step < 0)
    if not isinstance(position, Value):
        return clamp(_from_end(position, size), -backwards, size - backwards)
    wrapped = build.select(build.lt(position, 0), build.add(position, size), position)
    return build.bind(build.clip(build.add(wrapped, backwards), 0, size), size) - backwards


def _span(
    node: Node, size: Dim, begin: Dim | Value | None, end: Dim | Value | None, step: int
) -> tuple[Dim, Dim]:
    """The start and the count of `[begin:end:step]`."""
    build = node.build
    first, last = (0, size) if step > 0 else (size - 1, -1)
    start = first if begin is None else _limit(build, begin, size, step)
    if end is not None and node.option("offset"):  # the end counts from the start
        end = build.add(end, start) if isinstance(end, Value) else end + start
    stop = last if end is None else _limit(build, end, size, step)
    return start, maximum(ceil_div(stop - start if step > 0 else start - stop, abs(step)), 0)


def _cells(
    node: Node, size: Dim, begin: Dim | Value | None, end: Dim | Value | None, step: Value
) -> Value:
    """As `_span`, for a step that only a run knows: the position of each cell."""
    build, length = node.build, size_value(node.build, size)
    backwards = build.lt(step, 0)
    low = build.neg(build.cast(backwards, DataType.INT64))
    high = build.add(length, low)

    def limit(position: Value) -> Value:
        wrapped = build.select(build.lt(position, 0), build.add(position, length), position)
        return build.clip(wrapped, low, high)

    start = build.select(backwards, high, low) if begin is None else limit(as_value(build, begin))
    stop = build.select(backwards, low, high)
    if end is not None:
        stop = limit(build.add(as_value(build, end), start if node.option("offset") else 0))
    count = build.size(build.neg(build.floor_div(build.sub(start, stop), step)), size, clamp=True)
    build.varying_sizes.update(free_symbols(count))
    return build.add(start, build.mul(iota(build, count), step))


def _first_cell(build: IRBuilder, step: int | Value) -> Dim | Value:
    if isinstance(step, int):
        return 0 if step > 0 else -1
    return build.neg(build.cast(build.lt(step, 0), DataType.INT64))


def _single_position(build: IRBuilder, position: Dim | Value, size: Dim) -> Dim:
    if isinstance(position, Value):
        return build.bind(indexing.checked_indices(build, position, size), maximum(size - 1, 0))
    return _from_end(position, size)


@converts_any("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    build, x, count = node.build, node.input(0), math.prod(node.fixed_shape(3))
    begins, ends, strides = (_positions(node, position, count) for position in (1, 2, 3))

    def has(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}_mask") >> entry & 1)

    cutting = [i for i in range(count) if not (has("ellipsis", i) or has("new_axis", i))]
    ellipses = sum(has("ellipsis", entry) for entry in range(count))
    node.require(len(cutting) <= x.rank and ellipses <= 1, f"its masks do not suit {x.type}")
    shape: list[Dim] = []
    axis = 0
    for entry, step in enumerate(strides):
        if has("ellipsis", entry):
            skipped = x.shape[axis : axis + x.rank - len(cutting)]
            shape, axis = [*shape, *skipped], axis + len(skipped)
            continue
        if has("new_axis", entry):
            shape.append(1)
            continue
        node.require(step != 0, "a stride is 0")
        begin = None if has("begin", entry) else begins[entry]
        end = None if has("end", entry) else ends[entry]
        if not isinstance(step, int):
            step = as_value(build, step)
            build.check(build.ne(step, 0), "a stride is 0")
        if has("shrink_axis", entry):
            position = _first_cell(build, step) if begin is None else begin
            x = build.narrow(x, axis, _single_position(build, position, x.shape[axis]), 1)
        else:
            if isinstance(step, int):
                x = build.narrow(x, axis, *_span(node, x.shape[axis], begin, end, step), step)
            else:
                x = build.gather(x, _cells(node, x.shape[axis], begin, end, step), axis)
            shape.append(x.shape[axis])
        axis += 1
    return build.reshape(x, [*shape, *x.shape[axis:]])


@converts_any("SPLIT")
def split(node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    node.require(count, "it has no output")
    return for_axis(
        node.axes(0, x.rank, count=1),
        lambda axis: indexing.split(node.build, x, [x.shape[axis] // count] * count, axis),
    )


@converts_any("SPLIT_V")
def split_v(node: Node) -> list[Value]:
    return for_axis(node.axes(2, node.input(0).rank, count=1), partial(_split_v, node))


def _split_v(node: Node, axis: int) -> list[Value]:
    build, x = node.build, node.input(0)

    def rest(lengths: list[Value]) -> Value:
        return reduce(build.sub, lengths, as_value(build, x.shape[axis] - 1))

    sizes = node.dims_with_rest(1, len(node.outputs), rest)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - total(sizes) - 1
    return indexing.split(node.build, x, sizes, axis)


@converts_any("UNPACK")
def unpack(node: Node) -> list[Value]:
    build, x = node.build, node.input(0)
    axis = node.axis(node.option("axis"), x.rank)
    parts = indexing.split(build, x, [1] * len(node.outputs), axis)
    return [indexing.pick(build, part, axis, 0) for part in parts]


@converts_any("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(node: Node) -> Value:
    """The start moves back as far as it must for the update to fit."""
    build, x = node.build, node.input(0)
    update, inside = node.input(1, x.rank), build.constant(True, DataType.BOOL)
    for axis, start in enumerate(_positions(node, 2, x.rank)):
        size, count = x.shape[axis], update.shape[axis]
        require_le(build, count, size, f"the update is larger than {x.type}")
        if count != size:
            first = build.clip(as_value(build, start), 0, size_value(build, size - count))
            source = build.sub(iota(build, size), first)
            within = build.and_(build.ge(source, 0), build.lt(source, size_value(build, count)))
            inside = build.and_(inside, along(build, within, axis, x.rank))
            update = build.gather(update, source, axis)
    return build.select(inside, update, x)
