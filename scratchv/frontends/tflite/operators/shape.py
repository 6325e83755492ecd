"""Operators that rearrange, join or pad tensors."""

from __future__ import annotations

from functools import partial, reduce

from scratchv.frontends.common import indexing, sizes
from scratchv.frontends.common.axes import OpenAxes
from scratchv.frontends.common.ranks import without_axes, without_ones
from scratchv.frontends.tflite.constants import quantization_of
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import activate
from scratchv.frontends.tflite.registry import converts, converts_any
from scratchv.ir.expr import Dim, maximum, product
from scratchv.ir.shapes import format_shape
from scratchv.ir.types import Value


@converts_any("RESHAPE")
def reshape(node: Node) -> Value:
    x = node.input(0)
    if node.has(1) and node.input(1).rank == 1:
        shape = node.dims_with_rest(1, None, partial(_rest_of_shape, node))
    else:
        # Old converters store the shape as an option, and a scalar's as [0]. Files that are
        # written for TensorFlow Lite Micro may give it only as the output's.
        shape = list(node.option("new_shape", ()) or _declared_shape(node))
        shape = [] if shape == [0] else shape
    node.require(shape.count(-1) <= 1, f"the shape {format_shape(shape)} has more than one -1")
    if -1 in shape:
        rest = product(size for size in shape if size != -1)
        if rest == 0:  # LiteRT leaves the empty axes of both shapes out of the count
            rest = product(size for size in shape if size not in (0, -1))
            shape[shape.index(-1)] = product(size for size in x.shape if size != 0) // rest
        else:
            shape[shape.index(-1)] = x.size // rest
    return node.build.reshape(x, shape)


def _rest_of_shape(node: Node, entries: list[Value]) -> Value:
    build = node.build
    others = build.max(build.abs(reduce(build.mul, entries)), 1)
    return build.div(sizes.size_value(build, node.input(0).size), others)


def _declared_shape(node: Node) -> tuple[int, ...]:
    output = node.output
    return output.signature if output.signature.count(-1) == 1 else output.shape


@converts_any("SQUEEZE")
def squeeze(node: Node) -> Value:
    x = node.input(0)
    axes = {node.axis(axis, x.rank) for axis in node.option("squeeze_dims", ())}
    return without_axes(node.build, x, sorted(axes)) if axes else without_ones(node.build, x)


@converts_any("EXPAND_DIMS")
def expand_dims(node: Node) -> Value:
    x = node.input(0)
    if isinstance(axes := node.axes(1, x.rank + 1, count=1), OpenAxes):
        return axes.unsqueeze(x)
    (axis,) = axes
    return node.build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converts_any("TRANSPOSE")
def transpose(node: Node) -> Value:
    x = node.input(0)
    order = node.axes(1, x.rank)
    return order.transpose(x) if isinstance(order, OpenAxes) else node.build.transpose(x, order)


@converts_any("BROADCAST_TO")
def broadcast_to(node: Node) -> Value:
    return sizes.expand(node.build, node.input(0), tuple(node.dims(1)))


@converts_any("TILE")
def tile(node: Node) -> Value:
    x = node.input(0)
    return indexing.tile(node.build, x, node.dims(1, count=x.rank))


@converts_any("REVERSE_V2")
def reverse(node: Node) -> Value:
    x = node.input(0)
    if isinstance(axes := node.axes(1, x.rank), OpenAxes):
        return axes.flip(x)
    for axis in axes:
        x = indexing.flip(node.build, x, axis)
    return x


@converts_any("DENSIFY")
def densify(node: Node) -> Value:
    """Sparse constants are expanded as they are read."""
    return node.input(0)


def join(node: Node, parts: list[Value]) -> Value:
    if all(part.rank == 0 for part in parts):
        return sizes.stack(node.build, parts, 0)
    return sizes.concat(node.build, parts, node.axis(node.option("axis"), parts[0].rank))


@converts("CONCATENATION")
def concatenation(node: Node) -> Value:
    return activate(node, join(node, node.inputs()))


@converts_any("PACK")
def pack(node: Node) -> Value:
    parts = node.inputs()
    return sizes.stack(node.build, parts, node.axis(node.option("axis"), parts[0].rank + 1))


def _amounts(node: Node, position: int, rank: int) -> tuple[list[Dim], list[Dim]]:
    """The starts and the ends in a `[rank, 2]` tensor."""
    amounts = node.dims(position, count=2 * rank)
    for amount in amounts:
        sizes.require_le(node.build, 0, amount, f"it cannot pad or crop by {amount}")
    return amounts[0::2], amounts[1::2]


def _zero(node: Node) -> int:
    return quantization_of(node.output).zero_point if node.output.is_quantized else 0


@converts_any("PAD", "PADV2")
def pad(node: Node) -> Value:
    x = node.input(0)
    fill = node.scalar(2) if node.has(2) else _zero(node)
    return node.build.pad(x, *_amounts(node, 1, x.rank), fill)


@converts_any("MIRROR_PAD")
def mirror_pad(node: Node) -> Value:
    x, mode = node.input(0), node.choice("mode", "MirrorPadMode").lower()
    before, after = _amounts(node, 1, x.rank)
    for size, amount in zip(x.shape * 2, before + after, strict=True):
        most = maximum(size - (mode == "reflect"), 0)
        sizes.require_le(node.build, amount, most, f"it cannot mirror {amount} of {size} cells")
    return indexing.pad_from_inside(node.build, x, before, after, mode)


def _block_size(node: Node) -> int:
    block: int = node.option("block_size")
    node.require(block >= 1, f"its block size is {block}")
    return block


@converts_any("SPACE_TO_DEPTH")
def space_to_depth(node: Node) -> Value:
    build, x, block = node.build, node.input(0, rank=4), _block_size(node)
    batch, height, width, depth = x.shape
    x = build.reshape(x, (batch, height // block, block, width // block, block, depth))
    x = build.transpose(x, (0, 1, 3, 2, 4, 5))
    return build.reshape(x, (*x.shape[:3], block * block * depth))


@converts_any("DEPTH_TO_SPACE")
def depth_to_space(node: Node) -> Value:
    build, x, block = node.build, node.input(0, rank=4), _block_size(node)
    batch, height, width, depth = x.shape
    x = build.reshape(x, (batch, height, width, block, block, depth // (block * block)))
    x = build.transpose(x, (0, 1, 3, 2, 4, 5))
    return build.reshape(x, (batch, height * block, width * block, x.shape[-1]))


def _blocks(node: Node) -> list[Dim]:
    """The block's size along each spatial axis. The channels follow those."""
    blocks = node.positive_sizes(1, "a block's size")
    node.require(blocks, "its block has no axes")
    node.require(len(blocks) < node.input(0).rank, f"the block {blocks} has too many axes")
    return blocks


@converts_any("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Value:
    build, x, blocks = node.build, node.input(0), _blocks(node)
    count = len(blocks)
    channels = x.shape[1 + count :]
    before, after = ([0, *amounts, *[0] * len(channels)] for amounts in _amounts(node, 2, count))
    x = build.pad(x, before, after, _zero(node))
    cells = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    paired = [size for pair in zip(cells, blocks, strict=True) for size in pair]
    x = build.reshape(x, (x.shape[0], *paired, *channels))
    end = 2 * count + 1
    y = build.transpose(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank)])
    return build.reshape(y, (product(blocks) * x.shape[0], *cells, *channels))


@converts_any("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Value:
    build, x, blocks = node.build, node.input(0), _blocks(node)
    count, batch = len(blocks), x.shape[0] // product(blocks)
    cells, channels = x.shape[1 : 1 + count], x.shape[1 + count :]
    x = build.reshape(x, (*blocks, batch, *cells, *channels))
    paired = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = build.transpose(x, [count, *paired, *range(2 * count + 1, x.rank)])
    full = [size * block for size, block in zip(cells, blocks, strict=True)]
    starts, ends = _amounts(node, 2, count)
    kept = [size - start - end for size, start, end in zip(full, starts, ends, strict=True)]
    x = build.reshape(x, (batch, *full, *channels))
    return build.slice(x, (0, *starts, *[0] * len(channels)), (batch, *kept, *channels))
