"""Operators that make tensors from shapes and scalars, and shapes from tensors."""

from __future__ import annotations

import numpy as np

from scratchv.frontends.common.sizes import along, common_shape, equal_size, iota, require_le
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts, converts_any
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, ceil_div
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.types import Value


@converts_any("SHAPE")
def shape(node: Node) -> Value:
    node.require(node.output.dtype.is_integer, f"a shape cannot be {node.output.dtype}")
    return node.build.constant(np.array(node.input(0).shape, object), node.output.dtype)


@converts_any("RANK")
def rank(node: Node) -> Value:
    return node.build.constant(node.input(0).rank, DataType.INT32)


@converts("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Value:
    build, shapes = node.build, [tuple(node.dims(position)) for position in (0, 1)]
    result = common_shape(*shapes)
    for given in shapes:
        for size, target in zip(given[::-1], result[::-1], strict=False):
            equal_size(build, (size - 1) * (size - target), 0, "the shapes do not broadcast")
    return build.constant(np.array(result, object), node.input(0).dtype)


@converts_any("FILL")
def fill(node: Node) -> Value:
    return node.build.broadcast(node.scalar(1), node.dims(0))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Value:
    x = node.input(0)
    return node.build.broadcast(node.build.constant(0, x.dtype), x.shape)


@converts("RANGE")
def range_(node: Node) -> Value:
    build, start, delta = node.build, node.scalar(0), node.scalar(2)
    count = _float_count(node) if start.dtype.is_float else _integer_count(node)
    require_le(build, 0, count, "its delta leads away from its limit")
    check_tensor_size(start.dtype, [count])
    return build.add(build.mul(iota(build, count, start.dtype), delta), start)


def _integer_count(node: Node) -> Dim:
    (start,), (limit,), (delta,) = node.dims(0, 1), node.dims(1, 1), node.ints(2, 1)
    node.require(delta, "its delta is 0")
    return ceil_div(limit - start, delta) if delta > 0 else ceil_div(start - limit, -delta)


def _float_count(node: Node) -> int:
    start, limit, delta = (node.constant(position, count=1).ravel()[0] for position in range(3))
    count = np.ceil((limit - start) / delta)
    node.require(np.isfinite(count), f"it cannot count from {start} to {limit} by {delta}")
    return int(count)


@converts_any("ONE_HOT")
def one_hot(node: Node) -> Value:
    build, indices, (depth,) = node.build, node.integers(0), node.dims(1, count=1)
    require_le(build, 0, depth, f"its depth is {depth}")
    axis = node.axis(node.option("axis"), indices.rank + 1)
    indices = build.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = along(build, iota(build, depth, indices.dtype), axis, indices.rank)
    return build.select(build.eq(indices, classes), node.scalar(2), node.scalar(3))


@converts_any("MATRIX_DIAG", "MATRIX_SET_DIAG")
def matrix_diag(node: Node) -> Value:
    build, is_new = node.build, node.kind == "MATRIX_DIAG"
    diagonal = node.input(0 if is_new else 1)
    node.require(diagonal.rank, "the diagonal cannot be a scalar")
    others = build.constant(0, diagonal.dtype) if is_new else node.input(0, diagonal.rank + 1)
    rows, columns = diagonal.shape[-1:] * 2 if is_new else others.shape[-2:]
    on_diagonal = build.eq(along(build, iota(build, rows), 0, 2), iota(build, columns))
    by_row = build.gather(diagonal, along(build, iota(build, rows), 0, 2), -1)
    return build.select(on_diagonal, by_row, others)
