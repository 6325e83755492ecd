"""Reshapes, transposes, slices and broadcasts. They only move elements, so every rule is exact."""

from __future__ import annotations

import numpy as np

from scratchv.ir import Instruction, IRBuilder, OpCode, Value
from scratchv.ir.building.folding import known
from scratchv.ir.expr import proves_within
from scratchv.ir.ops import OPS
from scratchv.passes.facts import slice_is_inside, without_repeats
from scratchv.passes.patterns import pattern


@pattern(OpCode.RESHAPE, OpCode.BROADCAST)
def drop_same_shape(op: Instruction, build: IRBuilder) -> Value | None:
    """A reshape or a broadcast to the shape that a tensor has is that tensor."""
    (x,) = op.operands
    return x if x.shape == op.result.shape else None


@pattern(OpCode.RESHAPE)
def merge_reshapes(op: Instruction, build: IRBuilder) -> Value | None:
    """Two reshapes are one, unless each has a size to check at run time."""
    middle = op.operands[0]
    inner = middle.produced_by(OpCode.RESHAPE)
    if inner is None or middle.size not in (inner.operands[0].size, op.result.size):
        return None
    return build.reshape(inner.operands[0], op.result.shape)


@pattern(OpCode.TRANSPOSE)
def merge_transposes(op: Instruction, build: IRBuilder) -> Value | None:
    """Two permutations in a row are one permutation."""
    inner = op.operands[0].produced_by(OpCode.TRANSPOSE)
    if inner is None:
        return None
    order = [inner.attrs["order"][axis] for axis in op.attrs["order"]]
    return build.transpose(inner.operands[0], order)


@pattern(OpCode.TRANSPOSE)
def transpose_to_reshape(op: Instruction, build: IRBuilder) -> Value | None:
    """Moving only axes of size 1 leaves the elements in their order."""
    (x,) = op.operands
    order = [axis for axis in op.attrs["order"] if x.shape[axis] != 1]
    return build.reshape(x, op.result.shape) if order == sorted(order) else None


@pattern(OpCode.REDUCE)
def reduce_to_reshape(op: Instruction, build: IRBuilder) -> Value | None:
    """Axes of size 1 have nothing to combine. The sum of one -0.0 is then -0.0, not 0.0."""
    (x,) = op.operands
    if any(x.shape[axis] != 1 for axis in op.attrs["axes"]):
        return None
    if x.rank == 1 and not op.result.shape:
        return None  # it may be a vector at the loop level, which has no reshape
    return build.reshape(x, op.result.shape)


@pattern(OpCode.SLICE)
def drop_whole_slice(op: Instruction, build: IRBuilder) -> Value | None:
    """A slice of everything, in order, is its operand."""
    (x,) = op.operands
    spans = zip(x.shape, op.attrs["starts"], op.attrs["steps"], strict=True)
    whole = all(start == 0 and (step == 1 or size == 1) for size, start, step in spans)
    return x if whole and x.shape == op.result.shape else None


@pattern(OpCode.SLICE)
def merge_slices(op: Instruction, build: IRBuilder) -> Value | None:
    """A slice of a slice is one slice, if neither has bounds to check at run time."""
    inner = op.operands[0].produced_by(OpCode.SLICE)
    if inner is None or not (slice_is_inside(op) and slice_is_inside(inner)):
        return None
    spans = zip(inner.attrs["starts"], inner.attrs["steps"], op.attrs["starts"], strict=True)
    starts = [first + step * offset for first, step, offset in spans]
    steps = [a * b for a, b in zip(inner.attrs["steps"], op.attrs["steps"], strict=True)]
    return build.slice(inner.operands[0], starts, op.result.shape, steps)


@pattern(OpCode.GATHER)
def gather_to_slice(op: Instruction, build: IRBuilder) -> Value | None:
    """Known indices that are evenly spaced, and that nothing clamps, are a slice."""
    x, indices, axis = op.operands[0], known(op.operands[1]), op.attrs["axis"]
    if indices is None or not indices.size:
        return None
    first, last = indices.item(0), indices.item(-1)
    step = indices.item(1) - first if indices.size > 1 else 1
    if not isinstance(step, int) or step == 0 or last != first + step * (indices.size - 1):
        return None
    if not (proves_within(first, x.shape[axis]) and proves_within(last, x.shape[axis])):
        return None
    if (np.diff(indices.ravel().astype(object)) != step).any():
        return None
    return build.reshape(build.narrow(x, axis, first, indices.size, step), op.result.shape)


@pattern(OpCode.BROADCAST)
def merge_broadcasts(op: Instruction, build: IRBuilder) -> Value | None:
    """Two broadcasts in a row are the second."""
    inner = op.operands[0].produced_by(OpCode.BROADCAST)
    return None if inner is None else build.broadcast(inner.operands[0], op.result.shape)


def _before_broadcast(value: Value, build: IRBuilder) -> Value:
    """What `value` repeats. A folded broadcast still shows, as strides of 0."""
    if source := value.produced_by(OpCode.BROADCAST):
        return source.operands[0]
    array = value.const_value
    if array is None or value.is_buffer or not array.size or 0 not in array.strides:
        return value
    stored = without_repeats(array)
    if stored.size == array.size:
        return value
    return build.constant(stored.reshape(()) if stored.size == 1 else stored, value.dtype)


@pattern()
def broadcast_last(op: Instruction, build: IRBuilder) -> Value | None:
    """An elementwise op broadcasts by itself. What it still lacks is added to its result."""
    if not (OPS[op.opcode].elementwise and op.result.shape):
        return None
    operands = tuple([_before_broadcast(operand, build) for operand in op.operands])
    if operands == op.operands:
        return None
    return build.broadcast(build.op(op.opcode, *operands, **op.attrs), op.result.shape)


RULES = (
    drop_same_shape,
    merge_reshapes,
    merge_transposes,
    transpose_to_reshape,
    reduce_to_reshape,
    drop_whole_slice,
    merge_slices,
    gather_to_slice,
    merge_broadcasts,
    broadcast_last,
)
