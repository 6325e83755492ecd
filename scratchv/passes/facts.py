"""Questions about instructions that several passes ask."""

from __future__ import annotations

from itertools import islice
from typing import Any

from scratchv.ir import Instruction, OpCode, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import proves_le
from scratchv.ir.ops import OPS
from scratchv.ir.ops.logic import COMPARISONS

_MOST_FOLLOWED = 16
_ROUNDING_ADDEND = 1 << 14  # adding this rounds a float32 to steps of 0.002


def without_repeats(array: Array) -> Array:
    """Cuts each axis that NumPy broadcasts down to size 1."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def uniform_value(value: Value) -> Any:
    """The Python number that fills a constant, or None. 0.0 and -0.0 count as different."""
    array = value.const_value
    if array is None or value.is_buffer or not array.size:
        return None
    if array.size > 1:
        bits = array.view(f"u{array.itemsize}")
        if bits.item(0) != bits.item(-1) or (without_repeats(bits) != bits.item(0)).any():
            return None
    return array.item(0)


def is_corner(op: Instruction) -> bool:
    """Whether it is a slice that only cuts the ends of axes off, if it cuts anything."""
    is_slice = op.opcode is OpCode.SLICE
    return is_slice and set(op.attrs["starts"]) == {0} and set(op.attrs["steps"]) == {1}


def commutes(op: Instruction) -> bool:
    """A float minimum or maximum does not: the order of its operands picks between 0.0 and -0.0."""
    if op.opcode in (OpCode.MIN, OpCode.MAX):
        return not op.operands[0].dtype.is_float
    return OPS[op.opcode].commutative


def shows_last_bit(value: Value) -> bool:
    """Whether an op soon after jumps at some value, so that rounding otherwise could move it far.

    `floor(49 / 49)` is 1, but `floor(49 * (1 / 49))` is 0.
    """
    values = [value]
    for seen in islice(values, _MOST_FOLLOWED):  # the list grows as it is read
        for user in seen.users:
            definition = OPS[user.opcode]
            if definition.elementwise and _jumps(user):
                return True
            if definition.elementwise or definition.category == "movement":
                values.append(user.result)
    return False


def _jumps(op: Instruction) -> bool:
    """A test against zero does not count: it is how activations are written, and they join up."""
    if op.opcode in COMPARISONS:
        return all(uniform_value(operand) != 0 for operand in op.operands)
    if op.opcode in (OpCode.ADD, OpCode.SUB):
        return any(abs(uniform_value(operand) or 0) >= _ROUNDING_ADDEND for operand in op.operands)
    narrows = op.operands[0].dtype.is_float and op.result.dtype.is_integer
    return narrows or op.opcode in (OpCode.FLOOR, OpCode.ROUND, OpCode.REM, OpCode.MOD)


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
