"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from scratchv.errors import ModelError
from scratchv.frontends.common import indexing
from scratchv.frontends.common.sizes import along, conform, filled, iota, require_le, size_value
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import product
from scratchv.ir.shapes import dense_strides, with_axis
from scratchv.ir.types import Value

_COMBINERS = {"none": "replace", "add": "sum", "mul": "product", "max": "max", "min": "min"}
_BOOL_COMBINERS = {"sum": "max", "product": "min"}


@operator("Gather")
def gather(node: Node, x: Value, indices: Value) -> Value:
    return indexing.take(node.build, x, indices, node.axis(x.rank, 0))


def _element_indices(build: IRBuilder, x: Value, indices: Value, axis: int) -> Value:
    message = f"the indices {indices.type} do not fit within {x.type}"
    if indices.rank != x.rank:
        raise ModelError(message)
    for other in range(x.rank):
        if other != axis:
            require_le(build, indices.shape[other], x.shape[other], message)
    return indexing.checked_indices(build, indices, x.shape[axis])


@operator("GatherElements")
def gather_elements(node: Node, x: Value, indices: Value) -> Value:
    axis = node.axis(x.rank, 0)
    return indexing.take_along(node.build, x, _element_indices(node.build, x, indices, axis), axis)


@operator("GatherND")
def gather_nd(node: Node, x: Value, indices: Value) -> Value:
    node.fixed_sizes(indices.shape[-1:], "the length of an index")
    return indexing.gather_nd(node.build, x, indices, node.integer("batch_dims", 0))


def _offsets(build: IRBuilder, x: Value, indices: Value, axis: int) -> Value:
    """The row-major offset in `x` of each place in `indices`, moved to that index along `axis`."""
    terms = []
    for other, stride in enumerate(dense_strides(x.shape)):
        places = along(build, iota(build, indices.shape[other]), other, x.rank)
        terms.append(build.mul(indices if other == axis else places, size_value(build, stride)))
    return reduce(build.add, terms)


def _reduced(
    node: Node, x: Value, updates: Value, scatter: Callable[[Value, Value, str], Value]
) -> Value:
    """Runs `scatter(x, updates, combine)` for the node's reduction."""
    build, reduction = node.build, node.choice("reduction", *_COMBINERS, "mean")
    if reduction != "mean":
        combine = _COMBINERS[reduction]
        if x.dtype is DataType.BOOL:
            combine = _BOOL_COMBINERS.get(combine, combine)
        return scatter(x, updates, combine)
    if x.dtype.is_float:
        wide = DataType.FLOAT64
        counts = scatter(
            filled(build, x.shape, 1, wide), filled(build, updates.shape, 1, wide), "sum"
        )
        sums = scatter(build.cast(x, wide), build.cast(updates, wide), "sum")
        return build.cast(build.div(sums, counts), x.dtype)
    return _integer_mean(build, x, updates, scatter)


def _integer_mean(
    build: IRBuilder, x: Value, updates: Value, scatter: Callable[[Value, Value, str], Value]
) -> Value:
    """Rounded down. The halves of each number are summed apart, so that no sum overflows."""
    wide = DataType.INT64 if x.dtype.is_signed else DataType.UINT64
    pair = build.cast(x, wide), build.cast(updates, wide)
    counts = scatter(filled(build, x.shape, 1, wide), filled(build, updates.shape, 1, wide), "sum")
    high = scatter(build.shr(pair[0], 32), build.shr(pair[1], 32), "sum")
    low = scatter(build.and_(pair[0], 2**32 - 1), build.and_(pair[1], 2**32 - 1), "sum")
    rest = build.floor_div(build.add(build.shl(build.mod(high, counts), 32), low), counts)
    return build.cast(build.add(build.shl(build.floor_div(high, counts), 32), rest), x.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    build, axis = node.build, node.axis(x.rank, 0)
    rows = _offsets(build, x, _element_indices(build, x, indices, axis), axis)

    def scatter(into: Value, values: Value, combine: str) -> Value:
        return indexing.scatter_rows(build, into, x.rank, rows, values, combine)

    return _reduced(node, x, updates, scatter)


@operator("ScatterND")
def scatter_nd(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    node.fixed_sizes(indices.shape[-1:], "the length of an index")

    def scatter(into: Value, values: Value, combine: str) -> Value:
        return indexing.scatter_nd(node.build, into, indices, values, combine)

    return _reduced(node, x, updates, scatter)


@operator("TensorScatter")
def tensor_scatter(node: Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    build, axis = node.build, node.axis(cache.rank, -2)
    room, length = cache.shape[axis], update.shape[axis]
    update = conform(build, update, with_axis(cache.shape, axis, length), "the update")
    places = along(build, iota(build, length), axis, axis + 1)
    if starts is not None:
        starts = conform(build, starts, cache.shape[:1], "the list of write indices")
        places = build.add(places, along(build, starts, 0, axis + 1))
    if node.choice("mode", "linear", "circular") == "circular":
        places = build.mod(places, size_value(build, room))
    places = indexing.checked_indices(build, places, room, wrap=False)
    outer = (*cache.shape[:axis], 1)
    numbers = build.reshape(iota(build, product(outer)), outer)
    rows = build.add(build.mul(numbers, size_value(build, room)), places)
    return indexing.scatter_rows(build, cache, axis + 1, rows, update, "replace")


def reverse_within(build: IRBuilder, x: Value, lengths: Value, time: int, batch: int) -> Value:
    """`x` with the first `lengths[b]` steps of each sequence reversed."""
    steps = along(build, iota(build, x.shape[time]), time, x.rank)
    ends = along(build, lengths, batch, x.rank)
    source = build.select(build.lt(steps, ends), build.sub(build.sub(ends, 1), steps), steps)
    return indexing.take_along(build, x, build.broadcast(source, x.shape), time)


def checked_lengths(build: IRBuilder, lengths: Value, x: Value, time: int, batch: int) -> Value:
    lengths = conform(build, lengths, [x.shape[batch]], "the list of sequence lengths")
    lengths = build.cast(lengths, DataType.INT64)
    fits = build.and_(build.ge(lengths, 0), build.le(lengths, size_value(build, x.shape[time])))
    indexing.check_all(build, fits, f"a sequence length is outside the range 0 to {x.shape[time]}")
    return lengths


@operator("ReverseSequence")
def reverse_sequence(node: Node, x: Value, lengths: Value) -> Value:
    time, batch = node.axis(x.rank, 0, "time_axis"), node.axis(x.rank, 1, "batch_axis")
    lengths = checked_lengths(node.build, lengths, x, time, batch)
    return reverse_within(node.build, x, lengths, time, batch)
