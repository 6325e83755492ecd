"""Operators that read an image at computed places."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from scratchv.errors import ModelError
from scratchv.frontends.common import resample
from scratchv.frontends.common.data_sizes import positive_size
from scratchv.frontends.common.indexing import pick, scatter_rows
from scratchv.frontends.common.sizes import (
    along,
    conform,
    equal_size,
    filled,
    iota,
    move_axis,
    size_value,
)
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.ops.convolution import conv_operands
from scratchv.frontends.onnx.ops.windows import WindowAttrs, read_window
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, product
from scratchv.ir.types import Value

_I64 = DataType.INT64


class _Tap(NamedTuple):
    """Along one axis: a whole coordinate for each point, and its weight."""

    cell: Value
    weight: Value | None


def _taps(build: IRBuilder, coordinate: Value, filter_: resample.Filter) -> list[_Tap]:
    base = build.floor(coordinate)
    cells = [build.add(base, offset) for offset in range(1 - filter_.radius, filter_.radius + 1)]
    return [_Tap(c, filter_.weigh(build, build.abs(build.sub(c, coordinate)))) for c in cells]


def _blend(build: IRBuilder, x: Value, axes: Sequence[Sequence[_Tap]]) -> Value:
    """`[batch, channels, points]` from taps of shape `[batch, points]`. Outside `x` lie zeros."""

    def element(batch: Dim, channel: Dim, point: Dim) -> Value:
        def read(value: Value) -> Value:
            return build.element(value, [batch, point])

        terms = []
        for corner in itertools.product(*axes):
            cells = [build.cast(read(tap.cell), DataType.INT32) for tap in corner]
            term = build.element(x, [batch, channel, *cells], outside=0)
            weights = [build.cast(read(tap.weight), x.dtype) for tap in corner if tap.weight]
            terms.append(reduce(build.mul, weights, term))
        return reduce(build.add, terms)

    return build.compute((*x.shape[:2], axes[0][0].cell.shape[1]), element)


def _reflected(build: IRBuilder, coordinate: Value, size: Value, margin: float) -> Value:
    """Mirrored into the range from `-margin` to `size - 1 + margin`."""
    span = build.add(size, 2 * margin - 1)
    shifted, period = build.abs(build.add(coordinate, margin)), build.mul(span, 2)
    turned = build.sub(shifted, build.mul(build.floor(build.div(shifted, period)), period))
    inside = build.sub(build.min(turned, build.sub(period, turned)), margin)
    return build.select(build.gt(span, 0), inside, 0)


def _grid_taps(node: Node, position: Value, extent: Dim, mode: str) -> list[_Tap]:
    build, margin = node.build, 0.0 if node.flag("align_corners") else 0.5
    size = size_value(build, extent, position.dtype)
    last, shifted = build.sub(size, 1), build.add(position, 1)
    if margin:
        coordinate = build.mul(build.sub(build.mul(shifted, size), 1), 0.5)
    else:
        coordinate = build.mul(build.mul(shifted, 0.5), last)
    if mode == "nearest":
        taps = [_Tap(build.round(coordinate), None)]
    else:
        taps = _taps(
            build, coordinate, resample.cubic(-0.75) if "cubic" in mode else resample.LINEAR
        )
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    if padding == "border":
        return [tap._replace(cell=build.clip(tap.cell, 0, last)) for tap in taps]
    if padding == "reflection":
        return [tap._replace(cell=_reflected(build, tap.cell, size, margin)) for tap in taps]
    return taps


@operator("AffineGrid", widen=True)
def affine_grid(node: Node, theta: Value, size: Value) -> Value:
    build, (batch, _, *sides) = node.build, node.dims(size, "the size")
    rank = len(sides)
    if rank not in (2, 3):
        raise ModelError(f"the size must have 4 or 5 elements, not {rank + 2}")
    theta = conform(build, theta, (theta.shape[0], rank, rank + 1), "theta")
    equal_size(build, batch, theta.shape[0], f"the size has another batch than {theta.type}")

    def column(number: int) -> Value:
        return build.reshape(pick(build, theta, 2, number), (theta.shape[0], *(1,) * rank, rank))

    grid = column(rank)
    for axis, side in enumerate(sides):
        last = size_value(build, side - 1, theta.dtype)
        centres = build.sub(build.mul(iota(build, side, theta.dtype), 2), last)
        if node.flag("align_corners"):  # ONNX Runtime puts a lone cell at 1
            places = build.select(build.gt(last, 0), build.div(centres, last), 1)
        else:
            places = build.div(centres, size_value(build, side, theta.dtype))
        grid = build.add(
            grid, build.mul(along(build, places, axis, rank + 1), column(rank - 1 - axis))
        )
    return grid


@operator("GridSample", widen=True)
def grid_sample(node: Node, x: Value, grid: Value) -> Value:
    build, rank, points = node.build, x.rank - 2, grid.shape[1:-1]
    mode = node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    if len(points) != rank or not rank:
        raise ModelError(f"the grid {grid.type} does not suit the input {x.type}")
    grid = conform(build, grid, (x.shape[0], *points, rank), "the grid")
    grid = build.reshape(grid, (x.shape[0], product(points), rank))
    grid = build.cast(grid, grid.dtype.computes_in)
    axes = [
        _grid_taps(node, pick(build, grid, 2, rank - 1 - axis), x.shape[2 + axis], mode)
        for axis in range(rank)
    ]
    real = x if x.dtype.is_float or mode == "nearest" else build.cast(x, DataType.FLOAT64)
    return build.cast(build.reshape(_blend(build, real, axes), (*x.shape[:2], *points)), x.dtype)


def _window_cells(
    build: IRBuilder, kernel: Sequence[Dim], places: Sequence[Dim], window: WindowAttrs
) -> list[Value]:
    """For each axis, the input coordinate under each tap at each place: `[*kernel, *places]`."""
    rank, cells = len(kernel), []
    for axis in range(rank):
        taps = build.mul(iota(build, kernel[axis]), window["dilations"][axis])
        starts = build.mul(iota(build, places[axis]), window["strides"][axis])
        starts = build.sub(starts, size_value(build, window["pads"][axis]))
        cell = build.add(along(build, taps, axis, 2 * rank), along(build, starts, axis, rank))
        cells.append(build.broadcast(cell, (*kernel, *places)))
    return cells


def _window_places(sizes: Sequence[Dim], kernel: Sequence[Dim], window: WindowAttrs) -> list[Dim]:
    pads, rank = window["pads"], len(kernel)
    return [
        (sizes[i] + pads[i] + pads[rank + i] - (kernel[i] - 1) * window["dilations"][i] - 1)
        // window["strides"][i]
        + 1
        for i in range(rank)
    ]


@operator("DeformConv", widen=True)
def deform_conv(
    node: Node,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    build, (x, window, groups) = node.build, conv_operands(node, x, w)
    (batch, channels, *sizes), (filters, _, *kernel) = x.shape, w.shape
    places, sets = _window_places(sizes, kernel, window), node.integer("offset_group", 1)
    rank, taps, count = len(kernel), product(kernel), product(places)
    offsets = conform(build, offsets, (batch, sets * taps * rank, *places), "the offset")
    offsets = build.reshape(offsets, (batch * sets, taps, rank, count))
    axes = []
    for axis, cells in enumerate(_window_cells(build, kernel, places, window)):
        shift = build.reshape(pick(build, offsets, 2, axis), (batch * sets, taps * count))
        moved = build.add(shift, build.cast(build.reshape(cells, [taps * count]), x.dtype))
        axes.append(_taps(build, moved, resample.LINEAR))
    seen = _blend(build, build.reshape(x, (batch * sets, channels // sets, *sizes)), axes)
    if mask is not None:
        mask = conform(build, mask, (batch, sets * taps, *places), "the mask")
        seen = build.mul(seen, build.reshape(mask, (batch * sets, 1, taps * count)))
    depth = channels // groups * taps
    rows = build.reshape(w, (groups, filters // groups, depth))
    y = build.matmul(rows, build.reshape(seen, (batch, groups, depth, count)))
    y = build.reshape(y, (batch, filters, *places))
    return y if bias is None else build.add(y, along(build, bias, 1, y.rank))


@operator("Col2Im", widen=True)
def col2im(node: Node, columns: Value, image_shape: Value, block_shape: Value) -> Value:
    build, sizes = node.build, node.dims(image_shape, "the image's shape")
    kernel = [
        positive_size(build, n, "a block's size")
        for n in node.scalars(block_shape, "the block's shape")
    ]
    window = read_window(node, sizes, kernel)
    places, taps = _window_places(sizes, kernel, window), product(kernel)
    batch, channels, count = columns.shape[0], columns.shape[1] // taps, product(places)
    columns = conform(build, columns, (batch, channels * taps, count))
    offsets = build.constant(0, _I64)
    for cell, size in zip(_window_cells(build, kernel, places, window), sizes, strict=True):
        extent = size_value(build, size)
        inside = build.and_(build.ge(build.min(cell, offsets), 0), build.lt(cell, extent))
        offsets = build.select(inside, build.add(build.mul(offsets, extent), cell), -1)
    updates = move_axis(build, build.reshape(columns, (batch * channels, taps * count)), 1, 0)
    blank = filled(build, (product(sizes), batch * channels), 0, columns.dtype)
    image = scatter_rows(build, blank, 1, build.reshape(offsets, [taps * count]), updates, "sum")
    return build.reshape(move_axis(build, image, 0, 1), (batch, channels, *sizes))
