"""The schedule for any stage: loop over the result, with one run of axes in the vector lanes.

Pools and reductions over inner axes come here too. Their loops sit inside each vector.
"""

from __future__ import annotations

from dataclasses import dataclass

from scratchv.ir import OpCode
from scratchv.ir.expr import Dim, ceil_div, minimum, product, proves_le, total
from scratchv.ir.shapes import Index, Shape, delinearize
from scratchv.lowering.anchors import terms_per_element
from scratchv.lowering.kernels.elements import Elements, across, power_of_two_above
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.transposition import square_side, square_start, transposed

_SQUARES = 4
_TYPICAL_SIZE = 100
_LOOP_INSTRUCTIONS = 4


@dataclass(frozen=True)
class VectorAxes:
    """Axes `start` to `stop` run as one flat loop of vectors."""

    start: int
    stop: int

    def others(self, shape: Shape) -> Shape:
        return (*shape[: self.start], *shape[self.stop :])

    def extent(self, shape: Shape) -> Dim:
        return product(shape[self.start : self.stop])

    def index(self, shape: Shape, others: Index, position: Dim) -> Index:
        inner = delinearize(position, shape[self.start : self.stop])
        return (*others[: self.start], *inner, *others[self.start :])


def emit(stage: Stage) -> None:
    kernel, shape = stage.kernel, stage.shape
    axes, irregular = _choose_axes(stage, shape)
    if irregular and (axis := _transposed_axis(stage, shape)) is not None:
        _emit_transposed(stage, shape, axis)
        return
    terms = total(terms_per_element(op) - 1 for op in stage.ops)
    lanes = stage.lanes
    if lanes > 1 and terms != 0 and not irregular:
        lanes *= 4  # four registers' worth, so that the sums do not wait on each other
    cycles = stage.cycles(product(shape)) + product(shape) * terms // stage.lanes
    if kernel.target.microcontroller and lanes == 1 and axes.stop == len(shape):
        kernel.sweep = 1
    with kernel.spread(axes.others(shape), cycles) as others:
        share = cycles if product(axes.others(shape)) == 1 else 0
        for at, position in across(kernel, axes.extent(shape), lanes, share):
            stage.write(at, stage.index(axes.index(shape, others, position)))


def _transposed_axis(stage: Stage, shape: Shape) -> int | None:
    """An axis along which everything that the stage reads is contiguous, if squares fit."""
    side = square_side(stage.kernel, stage.result.dtype)
    light = stage.instructions <= 4 and all(terms_per_element(op) == 1 for op in stage.ops)
    if side < 4 or not light or not proves_le(side, shape[-1]) or stage.memory.strides[-1] != 1:
        return None
    wide = (axis for axis, size in enumerate(shape[:-1]) if proves_le(side, size))
    return next(
        (a for a in wide if not _estimate(stage, shape, VectorAxes(a, a + 1), False)[1]), None
    )


def _emit_transposed(stage: Stage, shape: Shape, axis: int) -> None:
    kernel, side = stage.kernel, square_side(stage.kernel, stage.result.dtype)
    others = (*shape[:axis], *shape[axis + 1 : -1])
    across_rows, along_rows = ceil_div(shape[-1], side), ceil_div(shape[axis], side)
    # Several squares each way use up the cache lines of both tensors before moving on.
    extents = [*others, ceil_div(across_rows, _SQUARES), along_rows]
    with kernel.spread(extents, product(shape)) as (*outer, group, step):
        first = square_start(kernel, step, side, shape[axis])
        with kernel.build.loop(minimum(_SQUARES, across_rows - group * _SQUARES)) as number:
            last = square_start(kernel, group * _SQUARES + number, side, shape[-1])

            def index(along: Dim, across: Dim) -> Index:
                return stage.index((*outer[:axis], first + along, *outer[axis:], last + across))

            to = Elements(kernel, side)
            rows = transposed(kernel, side, lambda at, n: at.read(stage.result, index(at.lane, n)))
            for along, vector in rows:
                to.store(vector, stage.memory, index(along, to.lane))


def _choose_axes(stage: Stage, shape: Shape) -> tuple[VectorAxes, bool]:
    """The last axis, unless it is short or its accesses are scattered and others do better."""
    real = [axis for axis, size in enumerate(shape) if size != 1]
    last = VectorAxes(real[-1] if real else 0, len(shape))
    if len(real) < 2:
        return last, False
    cost, irregular = _estimate(stage, shape, last)
    width = shape[real[-1]]
    if not irregular and isinstance(width, int) and width >= 8 * stage.lanes:
        return last, False
    candidates = [VectorAxes(start, len(shape)) for start in real[-2::-1]]
    if stage.lanes > 1 and (irregular or (isinstance(width, int) and width < stage.lanes)):
        candidates += [VectorAxes(start, real[-1]) for start in real[-2::-1][:2]]
    best = cost, last, irregular
    for axes in candidates:
        cost, irregular = _estimate(stage, shape, axes)
        if cost < best[0]:
            best = cost, axes, irregular
    return best[1:]


def _estimate(
    stage: Stage, shape: Shape, axes: VectorAxes, stores: bool = True
) -> tuple[float, bool]:
    """Drafts one vector's code. Gives its cost an element, and whether it gathers or scatters."""
    kernel, build, extent = stage.kernel, stage.kernel.build, axes.extent(shape)
    size = extent if isinstance(extent, int) else _TYPICAL_SIZE
    lanes = min(stage.lanes, power_of_two_above(size))
    steps = -(-size // lanes)
    with build.draft(), kernel.spread(axes.others(shape)) as others:
        with build.loop(steps if isinstance(extent, int) else extent // lanes) as step:
            at = Elements(kernel, lanes, min(lanes, size))
            stage.write(at, stage.index(axes.index(shape, others, step * lanes + at.lane)))
            body = list(build.block.walk())
        per_lane = sum(
            op.operands[2 if op.opcode is OpCode.STORE else 1].rank
            if op.opcode in (OpCode.LOAD, OpCode.STORE)
            else op.opcode in (OpCode.DIV, OpCode.REM) and op.result.dtype.is_integer
            for op in body
            if stores or op.opcode is not OpCode.STORE
        )
    cost = len(body) + 2 * lanes * per_lane
    return (steps * cost + _LOOP_INSTRUCTIONS) / size, per_lane > 0
