"""Pools."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.errors import UnsupportedError
from scratchv.frontends.common import indexing
from scratchv.frontends.common.means import mean
from scratchv.frontends.common.sizes import conform, filled, size_value
from scratchv.frontends.common.windows import window_counts
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.ops.normalization import lp_norm
from scratchv.frontends.onnx.ops.windows import WindowAttrs, auto_pad, listed, read_window
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, maximum, minimum, product
from scratchv.ir.shapes import linearize
from scratchv.ir.types import Value


def _pool_window(node: Node, x: Value) -> tuple[list[int], WindowAttrs, list[Dim]]:
    """The kernel, the window, and how far `ceil_mode` adds to its padding at each axis's end."""
    kernel, rank = node.integers("kernel_shape"), x.rank - 2
    window = read_window(node, x.shape[2:], kernel)
    overhang: list[Dim] = [0] * rank
    if not node.flag("ceil_mode") or auto_pad(node).startswith("SAME"):
        return kernel, window, overhang
    for axis, size in enumerate(x.shape[2:]):
        stride, reach = window["strides"][axis], (kernel[axis] - 1) * window["dilations"][axis] + 1
        before, after = window["pads"][axis], window["pads"][rank + axis]
        # Rounds the count up, but no window may start in the padding at the end.
        most = minimum(after + stride - 1, reach - 1)
        if isinstance(size, int):
            most -= (size + before + most - reach) % stride
        overhang[axis] = maximum(most - after, 0)
        window["pads"][rank + axis] += overhang[axis]
    return kernel, window, overhang


def _max_positions(
    node: Node, x: Value, best: Value, kernel: list[int], window: WindowAttrs
) -> Value:
    """The offset in `x` of each window's first largest element, or, as in PyTorch, its last NaN."""
    build, sizes, none = node.build, x.shape[2:], DataType.INT64.highest

    def find(batch: Dim, channel: Dim, *place: Dim) -> Value:
        def candidate(*tap: Dim) -> Value:
            source = [
                place[i] * window["strides"][i]
                + tap[i] * window["dilations"][i]
                - window["pads"][i]
                for i in range(len(kernel))
            ]
            seen = build.element(x, [batch, channel, *source])
            hit = build.eq(seen, build.element(best, [batch, channel, *place]))
            hit = build.or_(hit, build.ne(seen, seen))
            for position, size in zip(map(build.index, source), sizes, strict=True):
                inside = build.and_(build.ge(position, 0), build.lt(position, build.index(size)))
                hit = build.and_(hit, inside)
            offset = build.index(linearize([batch, channel, *source], x.shape))
            offset = build.cast(offset, DataType.INT64)
            rank = build.select(build.ne(seen, seen), build.neg(offset), offset)
            return build.select(hit, rank, none)

        return build.reduce_over("min", kernel, candidate)

    offsets = build.abs(build.compute(best.shape, find))
    return _column_major(node, offsets, sizes) if node.flag("storage_order") else offsets


def _column_major(node: Node, offsets: Value, sizes: Sequence[Dim]) -> Value:
    build = node.build
    result = build.div(offsets, size_value(build, product(sizes)))
    for size in (size_value(build, size) for size in reversed(sizes)):
        result = build.add(build.mul(result, size), build.rem(offsets, size))
        offsets = build.div(offsets, size)
    return result


@operator("MaxPool")
def max_pool(node: Node, x: Value) -> list[Value | None]:
    kernel, window, _ = _pool_window(node, x)
    best = node.build.maxpool(x, kernel, **window)
    return [best, _max_positions(node, x, best, kernel, window) if node.wants(1) else None]


@operator(
    "AveragePool", widen=True, note="Not dilations, `ceil_mode` and `count_include_pad` at once"
)
def average_pool(node: Node, x: Value) -> Value:
    build, (kernel, window, overhang) = node.build, _pool_window(node, x)
    sums, sizes, rank = build.sumpool(x, kernel, **window), list(x.shape[2:]), len(kernel)
    if node.flag("count_include_pad"):  # the padding counts, but what overhangs it does not
        if any(n != 0 and gap > 1 for n, gap in zip(overhang, window["dilations"], strict=True)):
            raise UnsupportedError(
                "dilations with `ceil_mode` and `count_include_pad` are not supported: "
                "the standard's tests and ONNX Runtime disagree about the divisor"
            )
        pads = window["pads"]
        sizes = [pads[i] + sizes[i] + pads[rank + i] - overhang[i] for i in range(rank)]
        window["pads"] = [*[0] * rank, *overhang]
    return build.div(sums, window_counts(build, sizes, kernel, x.dtype, **window))


@operator("LpPool", widen=True)
def lp_pool(node: Node, x: Value) -> Value:
    build, (kernel, window, _) = node.build, _pool_window(node, x)
    return lp_norm(build, x, node.integer("p", 2), lambda t: build.sumpool(t, kernel, **window))


@operator("GlobalAveragePool", widen=True)
def global_average_pool(node: Node, x: Value) -> Value:
    return mean(node.build, x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(node: Node, x: Value) -> Value:
    return node.build.reduce(x, "max", range(2, x.rank), keepdims=True)


@operator("GlobalLpPool", widen=True)
def global_lp_pool(node: Node, x: Value) -> Value:
    build, axes = node.build, range(2, x.rank)
    return lp_norm(build, x, node.integer("p", 2), lambda t: build.reduce(t, "sum", axes, True))


@operator("MaxUnpool")
def max_unpool(node: Node, x: Value, offsets: Value, output_shape: Value | None = None) -> Value:
    build, kernel, rank = node.build, node.integers("kernel_shape"), x.rank - 2
    strides, pads = listed(node, "strides", rank, 1), listed(node, "pads", 2 * rank, 0)
    shape = list(x.shape[:2])
    for i, size in enumerate(x.shape[2:]):
        shape.append((size - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i])
    if output_shape is not None:
        shape = node.dims(output_shape, "the output's shape")
    rows = indexing.checked_indices(build, conform(build, offsets, x.shape), product(shape), False)
    return indexing.scatter_rows(
        build, filled(build, shape, 0, x.dtype), x.rank, rows, x, "replace"
    )
