"""Proving that a kernel gives IEEE's results on vectors that take subnormal floats for zero.

Quantising, requantising and dequantising do: whatever might be flushed is rounded away, or is too
large to be. Any other float arithmetic is not looked into.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from scratchv.ir import DataType, Function, Instruction, OpCode, Value
from scratchv.ir.ops import OPS

_SMALLEST_NORMAL = 2.0**-126
_SMALLEST_ADDEND = 2.0**-100  # a sum with it is 0 or normal
_ABSORBED = 2.0**-26  # this share of a float, added to it, changes nothing
_MAKE_NO_NEW_FLOAT = frozenset(
    {OpCode.MIN, OpCode.MAX, OpCode.SELECT, OpCode.NEG, OpCode.ABS, OpCode.BITCAST, OpCode.RETURN}
    | {OpCode.LT, OpCode.LE, OpCode.GT, OpCode.GE, OpCode.EQ, OpCode.NE}
)


class _Known(NamedTuple):
    # An element is IEEE's and is not subnormal, unless both it and IEEE's are within this of 0.
    doubt: float = 0
    whole_up_to: float = 0  # if not 0, the elements are whole numbers of at most this magnitude


_ANY_FLOAT = _Known(_SMALLEST_NORMAL)


def ignores_flushing(kernel: Function) -> bool:
    known: dict[Value, _Known] = {}
    for op in kernel.walk():
        floats = [x for x in (*op.operands, *op.results) if x.dtype.is_float]
        if not floats or op.opcode is OpCode.LABEL:
            continue
        if op.regions or any(x.dtype is not DataType.FLOAT32 for x in floats):
            return False
        operands = [known.get(x, _ANY_FLOAT) for x in op.operands if x.dtype.is_float]
        if (result := _follow(op, operands)) is None:
            return False
        known.update(dict.fromkeys(op.results, result))
    return True


def _follow(op: Instruction, floats: list[_Known]) -> _Known | None:
    """None if a flush may show in the op's result."""
    if op.opcode is OpCode.LOAD_CONST or not floats:
        return _new_float(op)
    doubt = max(x.doubt for x in floats)
    if op.opcode in _MAKE_NO_NEW_FLOAT:
        return None if doubt else _Known()
    if op.opcode is OpCode.ROUND or (op.opcode is OpCode.CAST and op.result.dtype.is_integer):
        return _Known() if doubt < 0.5 else None
    if OPS[op.opcode].source and len(floats) == 1:  # it only moves elements
        return floats[0]
    if op.opcode not in (OpCode.ADD, OpCode.SUB, OpCode.MUL, OpCode.DIV):
        return None
    left, right = floats
    if (magnitude := _magnitude(op.operands[1])) is not None:
        return _with_constant(op.opcode, left, right, magnitude)
    if op.opcode is OpCode.MUL and left.whole_up_to:
        return _Known(right.doubt * left.whole_up_to)
    return None


def _new_float(op: Instruction) -> _Known:
    if op.opcode is OpCode.CAST:
        return _Known(whole_up_to=2.0 ** op.operands[0].dtype.bits)
    if (magnitude := _magnitude(op.result)) is None:
        return _ANY_FLOAT
    return _Known(whole_up_to=max(magnitude, 1) if magnitude.is_integer() else 0)


def _magnitude(x: Value) -> float | None:
    """Of a constant scalar that is 0 or normal."""
    if x.const_value is None or x.size != 1:
        return None
    magnitude = abs(float(x.const_value.item()))
    return magnitude if magnitude == 0 or _SMALLEST_NORMAL <= magnitude < math.inf else None


def _with_constant(opcode: OpCode, x: _Known, constant: _Known, magnitude: float) -> _Known | None:
    if opcode in (OpCode.ADD, OpCode.SUB):
        if x.whole_up_to and constant.whole_up_to:
            return _Known(whole_up_to=2 * (x.whole_up_to + magnitude))
        absorbs = x.doubt <= magnitude * _ABSORBED and not 0 < magnitude < _SMALLEST_ADDEND
        return _Known() if absorbs else None
    if not magnitude:
        return None
    factor = magnitude if opcode is OpCode.MUL else 1 / magnitude
    if x.whole_up_to and factor >= _SMALLEST_NORMAL:
        return _Known()
    return _Known(max(2 * x.doubt * factor, _SMALLEST_NORMAL))  # doubled, to cover its rounding
