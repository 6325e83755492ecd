"""The StableHLO operators that LiteRT runs, which models from JAX and PyTorch may hold."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.indexing import pad_or_crop
from scratchv.frontends.common.sizes import broadcastable, require_le
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, maximum, proves_le
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.reduction import COMBINERS
from scratchv.ir.shapes import with_axis
from scratchv.ir.types import Value

_I64 = DataType.INT64
_BINARY = {
    "STABLEHLO_ADD": OpCode.ADD,
    "STABLEHLO_MULTIPLY": OpCode.MUL,
    "STABLEHLO_MAXIMUM": OpCode.MAX,
    "STABLEHLO_MINIMUM": OpCode.MIN,
    "STABLEHLO_AND": OpCode.AND,
    "STABLEHLO_OR": OpCode.OR,
    "STABLEHLO_SHIFT_LEFT": OpCode.SHL,
}
_REDUCTIONS = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], "sum"),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], "product"),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], "max"),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], "min"),
}
_OF_BOOLS = {
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], "max"),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], "min"),
}


@converts(*_BINARY)
def binary(node: Node) -> Value:
    return node.build.op(
        _BINARY[node.kind], *broadcastable(node.build, node.input(0), node.input(1))
    )


def _per_axis(node: Node, name: str, count: int, default: int | None = None) -> Sequence[int]:
    found: Sequence[int] = node.option(name, ()) or ([] if default is None else [default] * count)
    node.require(len(found) == count, f"its {name} must have {count} elements")
    return found


def _are_positive(sizes: Sequence[Dim]) -> bool:
    return all(proves_le(1, size) for size in sizes)


def _dilated(node: Node, x: Value, steps: Sequence[Dim], fill: Value) -> Value:
    """With `step - 1` of `fill` between neighbours, along each axis."""
    build = node.build
    node.require(_are_positive(steps), f"it cannot spread elements {list(steps)} apart")
    for axis, step in enumerate(steps):
        if step != 1:
            size, shape = x.shape[axis], x.shape
            x = build.reshape(x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
            x = build.pad(x, [0] * x.rank, with_axis((0,) * x.rank, axis + 1, step - 1), fill)
            x = build.reshape(x, with_axis(shape, axis, size * step))
            x = build.narrow(x, axis, 0, maximum(size * step - step + 1, 0))
    return x


@converts("DILATE")
def dilate(node: Node) -> Value:
    x = node.input(0)
    return _dilated(node, x, node.positive_sizes(1, "a dilation", x.rank), node.scalar(2))


@converts("STABLEHLO_PAD")
def pad(node: Node) -> Value:
    x, fill = node.input(0), node.scalar(1)
    x = _dilated(node, x, [gap + 1 for gap in _per_axis(node, "interior_padding", x.rank)], fill)
    edges = [_per_axis(node, f"edge_padding_{side}", x.rank) for side in ("low", "high")]
    return pad_or_crop(node.build, x, edges[0], edges[1], fill)


def _reduction(name: str, dtype: DataType) -> str:
    kinds = _REDUCTIONS | _OF_BOOLS if dtype is DataType.BOOL else _REDUCTIONS
    if name not in kinds:
        raise UnsupportedError(f"it combines {dtype} with {name}")
    return kinds[name]


def _combiner(node: Node) -> str:
    """What its subgraph does with the old element and the new."""
    node.require(node.operator.callees, "it names no subgraph")
    body = node.context.graphs[node.operator.callees[0]].subgraph
    if node.kind == "STABLEHLO_SCATTER" and body.outputs == body.inputs[1:]:
        return "replace"
    is_plain = [(sorted(op.inputs), op.outputs) for op in body.operators] == [
        (sorted(body.inputs), body.outputs)
    ]
    node.support(is_plain, f"{body} must be one operator on its two inputs")
    node.support(not body.operators[0].options.get("fused_activation_function"), f"{body} clamps")
    return _reduction(body.operators[0].kind, node.output.dtype)


def _over_windows(node: Node, x: Value, kind: str, geometry: Sequence[Sequence[Dim]]) -> Value:
    """`geometry` is the window's sizes, its strides and its dilations."""
    build, (window, strides, dilations) = node.build, geometry
    node.require(_are_positive([*window, *strides, *dilations]), "its window is empty")
    axes = zip(x.shape, window, strides, dilations, strict=True)
    shape = [maximum((n - (taps - 1) * gap - 1) // step + 1, 0) for n, taps, step, gap in axes]

    def element(*index: Dim) -> Value:
        def tap(*offsets: Dim) -> Value:
            places = zip(index, strides, offsets, dilations, strict=True)
            return build.element(x, [i * step + j * gap for i, step, j, gap in places])

        return build.reduce_over(kind, window, tap)

    return build.op(COMBINERS[kind].opcode, build.compute(shape, element), node.scalar(1))


@converts("REDUCE_WINDOW")
def reduce_window(node: Node) -> Value:
    x = node.input(0)
    kind = _reduction(node.choice("reduce_function", "ReduceWindowFunction"), x.dtype)
    roles = {2: "a window's size", 3: "a stride", 4: "a dilation"}
    return _over_windows(node, x, kind, [node.positive_sizes(*r, x.rank) for r in roles.items()])


@converts("STABLEHLO_REDUCE_WINDOW", note="One input, and a body of one operator")
def stablehlo_reduce_window(node: Node) -> Value:
    node.support(len(node.positions) == 2, "it reduces several tensors at once")
    x, first = node.input(0), node.scalar(1)
    x = _dilated(node, x, _per_axis(node, "base_dilations", x.rank, 1), first)
    pads = _per_axis(node, "padding", 2 * x.rank, 0)
    x = pad_or_crop(node.build, x, pads[::2], pads[1::2], first)
    names = ("window_dimensions", "window_strides", "window_dilations")
    return _over_windows(node, x, _combiner(node), [_per_axis(node, n, x.rank, 1) for n in names])


class _Slices:
    """How the axes of a gather's result, or of a scatter's updates, lead into the operand."""

    def __init__(self, node: Node, window_axes: str, dropped_axes: str, started_axes: str) -> None:
        self.build: IRBuilder = node.build
        self.rank, indices = node.input(0).rank, node.integers(1)
        self._vector_axis = node.option("index_vector_dim")
        if self._vector_axis == indices.rank:
            indices = self.build.reshape(indices, (*indices.shape, 1))
        node.require(0 <= self._vector_axis < indices.rank, "its index_vector_dim is out of range")
        self._indices, self._started = indices, node.option(started_axes, ())
        self.window_axes = node.option(window_axes, ())
        self.spanned = [a for a in range(self.rank) if a not in node.option(dropped_axes, ())]
        self.batch = [n for axis, n in enumerate(indices.shape) if axis != self._vector_axis]
        self.outer_rank = len(self.batch) + len(self.spanned)
        fits = (
            indices.shape[self._vector_axis] == len(self._started)
            and set(self._started) <= set(range(self.rank))
            and len(self.window_axes) == len(self.spanned)
            and list(self.window_axes)
            == [a for a in range(self.outer_rank) if a in self.window_axes]
        )
        node.require(fits, "its lists of axes do not fit its inputs")

    def locate(self, index: Sequence[Dim]) -> list[tuple[Value, Value]]:
        """Along each axis of the operand: where the slice starts, and the offset within it."""
        build = self.build
        batch = [position for axis, position in enumerate(index) if axis not in self.window_axes]
        offsets = dict(zip(self.spanned, (index[axis] for axis in self.window_axes), strict=True))
        before, after = batch[: self._vector_axis], batch[self._vector_axis :]
        starts = {
            axis: build.element(self._indices, [*before, place, *after])
            for place, axis in enumerate(self._started)
        }

        def along(found: dict[int, Value] | dict[int, Dim], axis: int) -> Value:
            return build.cast(build.index(found.get(axis, 0)), _I64)

        return [(along(starts, axis), along(offsets, axis)) for axis in range(self.rank)]


@converts("STABLEHLO_GATHER")
def gather(node: Node) -> Value:
    """A slice that would stick out is moved back in."""
    build, x = node.build, node.input(0)
    slices = _Slices(node, "offset_dims", "collapsed_slice_dims", "start_index_map")
    sizes = _per_axis(node, "slice_sizes", x.rank)
    for size, whole in zip(sizes, x.shape, strict=True):
        require_le(build, size, whole, f"its slices {list(sizes)} do not fit {x.type}")
    batch, spans = iter(slices.batch), (sizes[axis] for axis in slices.spanned)
    shape = [next(spans if a in slices.window_axes else batch) for a in range(slices.outer_rank)]

    def element(*index: Dim) -> Value:
        axes = zip(slices.locate(index), x.shape, sizes, strict=True)
        return build.element(
            x, [build.add(build.clip(start, 0, n - size), at) for (start, at), n, size in axes]
        )

    return build.compute(shape, element)


@converts("STABLEHLO_SCATTER", note="One input, and a body of one operator at most")
def scatter(node: Node) -> Value:
    """An element that falls outside is dropped."""
    node.support(len(node.positions) == 3, "it updates several tensors at once")
    build, x = node.build, node.input(0)
    names = ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")
    slices = _Slices(node, *names)
    updates = node.input(2, rank=slices.outer_rank)

    def target(*index: Dim) -> Value:
        flat, inside = build.constant(0, _I64), build.constant(True, DataType.BOOL)
        for (start, offset), size in zip(slices.locate(index), x.shape, strict=True):
            position = build.add(start, offset)
            inside = build.and_(inside, build.and_(build.ge(position, 0), build.lt(position, size)))
            flat = build.add(build.mul(flat, size), position)
        return build.select(inside, flat, -1)

    operands = (x, build.compute(updates.shape, target), updates)
    flat, targets, values = (build.reshape(each, [each.size]) for each in operands)
    return build.reshape(build.scatter(flat, targets, values, _combiner(node)), x.shape)
