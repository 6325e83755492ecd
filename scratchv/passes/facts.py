"""Questions about instructions that several passes ask."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scratchv.ir import Instruction, OpCode, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import proves_le
from scratchv.ir.ops import OPS


def without_repeats(array: Array) -> Array:
    """Cuts each axis that NumPy broadcasts down to size 1."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def uniform_value(value: Value) -> Any:
    """The Python number that fills a constant, or None. 0.0 and -0.0 count as different."""
    array = value.const_value
    if array is None or value.is_buffer or not array.size:
        return None
    if array.size > 1:
        bits = without_repeats(array).view(f"u{array.itemsize}")
        if bits.item(0) != bits.item(-1) or (bits != bits.item(0)).any():
            return None
    return array.item(0)


def commutes(op: Instruction) -> bool:
    """A float minimum or maximum does not: the order of its operands picks between 0.0 and -0.0."""
    if op.opcode in (OpCode.MIN, OpCode.MAX):
        return not op.operands[0].dtype.is_float
    return OPS[op.opcode].commutative


def slice_is_inside(op: Instruction) -> bool:
    """Whether a `SLICE` stays inside its operand whatever the symbols are."""
    spans = zip(
        op.operands[0].shape, op.attrs["starts"], op.attrs["shape"], op.attrs["steps"], strict=True
    )
    for size, start, count, step in spans:
        last = start + (count - 1) * step
        low, high = (start, last) if step > 0 else (last, start)
        if not (proves_le(0, low) and proves_le(high, size - 1)):
            return False
    return True


def with_nested(op: Instruction) -> Iterator[Instruction]:
    """The instruction, then everything in its regions."""
    yield op
    for region in op.regions:
        yield from region.walk()
