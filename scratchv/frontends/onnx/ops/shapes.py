"""Operators that read a tensor's shape, or rearrange its elements."""

from __future__ import annotations

import numpy as np

from scratchv.errors import ModelError
from scratchv.frontends.common import indexing, sizes
from scratchv.frontends.common.axes import OpenAxes
from scratchv.frontends.common.ranks import without_axes, without_ones
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.frontends.onnx.sequences import Item
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import product
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.shapes import Shape
from scratchv.ir.types import Value


@operator("Identity", any_items=True)
def identity(node: Node, x: Item) -> Item:
    return x


@operator("Shape")
def shape_of(node: Node, x: Value) -> Value:
    dims = x.shape[node.integer("start", 0) : node.integer("end", x.rank)]
    node.build.read_sizes.update(dims)
    return node.build.constant(np.array(dims, object), DataType.INT64)


@operator("Size")
def size_of(node: Node, x: Value) -> Value:
    return sizes.size_value(node.build, x.size)


@operator("Flatten")
def flatten(node: Node, x: Value) -> Value:
    axis = node.integer("axis", 1)
    if abs(axis) > x.rank:
        raise ModelError(f"axis {axis} is out of range for {x.type}")
    return node.build.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    chosen = node.axes(axes and node.of_fixed_length(axes), x.rank)
    if isinstance(chosen, OpenAxes):
        return chosen.squeeze(x, chosen.count(node.assume))
    return without_axes(node.build, x, chosen) if chosen else without_ones(node.build, x)


@operator("Unsqueeze")
def unsqueeze(node: Node, x: Value, axes: Value | None = None) -> Value:
    axes = node.of_fixed_length(axes or node.build.constant(node.integers("axes"), DataType.INT64))
    rank = x.rank + node.fixed_sizes([axes.size], "the number of axes")[0]
    check_tensor_size(x.dtype, [1] * rank, "the result")
    if isinstance(listed := node.axes_in(axes, rank), OpenAxes):
        return listed.unsqueeze(x)
    chosen, old = set(listed), iter(x.shape)
    if len(chosen) < len(listed):
        raise ModelError(f"the axes {listed} repeat")
    return node.build.reshape(x, [1 if axis in chosen else next(old) for axis in range(rank)])


@operator("Transpose")
def transpose(node: Node, x: Value) -> Value:
    return node.build.transpose(x, node.integers("perm", range(x.rank)[::-1]))


@operator("Concat")
def concat(node: Node, first: Value, *others: Value | None) -> Value:
    parts = [first, *filter(None, others)]
    # ONNX Runtime skips an empty input whatever its other sizes are, and exporters rely on that.
    axis = node.axis(first.rank)
    filling = [part for part in parts if part.rank != first.rank or part.shape[axis] != 0]
    return sizes.concat(node.build, filling or parts, axis)


@operator("Expand")
def expand(node: Node, x: Value, shape: Value) -> Value:
    asked = tuple(node.dims(shape, "the shape"))
    target = sizes.common_shape(x.shape, asked)
    check_tensor_size(x.dtype, target, "the result")
    sizes.check_broadcast(node.build, asked, target)
    return sizes.expand(node.build, x, target)


@operator("Tile")
def tile(node: Node, x: Value, repeats: Value) -> Value:
    counts = node.dims(repeats, "the repeats")
    if len(counts) != x.rank:
        raise ModelError(f"{x.type} needs {x.rank} repeats, not {len(counts)}")
    check_tensor_size(x.dtype, [x.size * product(counts)], "the result")
    return indexing.tile(node.build, x, counts)


def _block_size(node: Node) -> int:
    block = node.integer("blocksize")
    if block < 1:
        raise ModelError(f"the block size must be positive, not {block}")
    return block


@operator("DepthToSpace")
def depth_to_space(node: Node, x: Value) -> Value:
    build, block, (batch, channels, height, width) = node.build, _block_size(node), x.shape
    depth = channels // block**2
    split: Shape
    if node.choice("mode", "DCR", "CRD") == "DCR":
        split, order = (block, block, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (depth, block, block), (0, 1, 4, 2, 5, 3)
    blocks = build.transpose(build.reshape(x, (batch, *split, height, width)), order)
    return build.reshape(blocks, (batch, depth, height * block, width * block))


@operator("SpaceToDepth")
def space_to_depth(node: Node, x: Value) -> Value:
    build, block, (batch, channels, height, width) = node.build, _block_size(node), x.shape
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = build.reshape(x, (batch, channels, rows, block, columns, block))
    return build.reshape(
        build.transpose(blocks, order), (batch, channels * block**2, rows, columns)
    )
