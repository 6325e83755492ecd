"""Identities of arithmetic and logic. For floats, only those that hold for NaN, inf and -0.0."""

from __future__ import annotations

import math
from functools import cache

from scratchv.ir import DataType, Instruction, IRBuilder, OpCode, Value
from scratchv.passes.facts import commutes, uniform_value
from scratchv.passes.patterns import pattern

_ASSOCIATIVE = (OpCode.ADD, OpCode.MUL, OpCode.MIN, OpCode.MAX, OpCode.AND, OpCode.OR, OpCode.XOR)
_MIRRORED = {
    OpCode.EQ: OpCode.EQ,
    OpCode.NE: OpCode.NE,
    OpCode.LT: OpCode.GT,
    OpCode.GT: OpCode.LT,
    OpCode.LE: OpCode.GE,
    OpCode.GE: OpCode.LE,
}
_WITH_ITSELF = {
    OpCode.SUB: 0,
    OpCode.XOR: 0,
    OpCode.EQ: True,
    OpCode.LE: True,
    OpCode.GE: True,
    OpCode.NE: False,
    OpCode.LT: False,
    OpCode.GT: False,
}


def _filled(build: IRBuilder, number: float, like: Value) -> Value:
    return build.broadcast(build.constant(number, like.dtype), like.shape)


def _all_ones(dtype: DataType) -> float:
    return -1 if dtype.is_signed else dtype.highest


@cache
def _neutral_elements(dtype: DataType) -> dict[OpCode, float]:
    """For each opcode, the right operand that changes nothing."""
    zeros = (OpCode.SUB, OpCode.OR, OpCode.XOR, OpCode.SHL, OpCode.SHR)
    return {
        **dict.fromkeys(zeros, 0),
        **dict.fromkeys((OpCode.MUL, OpCode.DIV, OpCode.FLOOR_DIV), 1),
        OpCode.ADD: -0.0 if dtype.is_float else 0,
        OpCode.AND: _all_ones(dtype),
        OpCode.MIN: dtype.highest,
        OpCode.MAX: dtype.lowest,
    }


@pattern(*_ASSOCIATIVE, *_MIRRORED)
def move_constant_right(op: Instruction, build: IRBuilder) -> Value | None:
    """`2 * x` is `x * 2`, and `2 < x` is `x > 2`. Exact for every type."""
    left, right = op.operands
    if not left.constant or right.constant or not (op.opcode in _MIRRORED or commutes(op)):
        return None
    return build.op(_MIRRORED.get(op.opcode, op.opcode), right, left)


@pattern(*_neutral_elements(DataType.INT32))
def drop_neutral_operand(op: Instruction, build: IRBuilder) -> Value | None:
    """`x * 1`, `x / 1`, `x - 0` and their kin are `x`. Exact for every type.

    For floats `x + 0.0` stays, because it turns -0.0 into 0.0.
    """
    x, number = op.operands[0], uniform_value(op.operands[1])
    if number is None or number != (neutral := _neutral_elements(x.dtype)[op.opcode]):
        return None
    if math.copysign(1, number) != math.copysign(1, neutral):
        return None
    return build.broadcast(x, op.result.shape)


@pattern(OpCode.MUL, OpCode.AND, OpCode.OR, OpCode.REM, OpCode.MOD)
def absorb_operand(op: Instruction, build: IRBuilder) -> Value | None:
    """`x * 0`, `x & 0` and `x % 1` are 0, and `x | ~0` is `~0`. Exact for integers and bools."""
    dtype = op.operands[0].dtype
    if dtype.is_float or (number := uniform_value(op.operands[1])) is None:
        return None
    if op.opcode in (OpCode.REM, OpCode.MOD):
        return _filled(build, 0, op.result) if number == 1 else None
    absorbing = _all_ones(dtype) if op.opcode is OpCode.OR else 0
    return _filled(build, absorbing, op.result) if number == absorbing else None


@pattern(*_WITH_ITSELF)
def cancel_equal_operands(op: Instruction, build: IRBuilder) -> Value | None:
    """`x - x` is 0, and `x == x` is true. Exact for integers and bools; NaN breaks both."""
    left, right = op.operands
    if left is not right or left.dtype.is_float:
        return None
    return _filled(build, _WITH_ITSELF[op.opcode], op.result)


@pattern(OpCode.MIN, OpCode.MAX, OpCode.AND, OpCode.OR)
def drop_repeated_operand(op: Instruction, build: IRBuilder) -> Value | None:
    """`min(x, x)` and `x & x` are `x`. Exact for every type."""
    left, right = op.operands
    return left if left is right else None


@pattern(*_ASSOCIATIVE)
def combine_constants(op: Instruction, build: IRBuilder) -> Value | None:
    """`(x + 1) + 2` is `x + 3`. Exact for integers, which wrap, and for bools."""
    partial, second = op.operands
    inner = partial.produced_by(op.opcode)
    if inner is None or partial.dtype.is_float or partial.user_count > 1 or not second.constant:
        return None
    x, first = inner.operands
    if not first.constant or (first.shape != second.shape and 1 not in (first.size, second.size)):
        return None
    return build.op(op.opcode, x, build.op(op.opcode, first, second))


@pattern(OpCode.NEG, OpCode.NOT)
def cancel_double_negation(op: Instruction, build: IRBuilder) -> Value | None:
    """`--x` and `~~x` are `x`. Exact for every type."""
    inner = op.operands[0].produced_by(op.opcode)
    return None if inner is None else inner.operands[0]


@pattern(OpCode.RELU, OpCode.ABS, OpCode.FLOOR, OpCode.ROUND)
def drop_repeated_op(op: Instruction, build: IRBuilder) -> Value | None:
    """`relu(relu(x))` is `relu(x)`. Exact for every type."""
    return op.operands[0] if op.operands[0].produced_by(op.opcode) else None


@pattern(OpCode.SELECT)
def decide_select(op: Instruction, build: IRBuilder) -> Value | None:
    """A constant condition, or equal choices, leave nothing to select. Exact for every type."""
    condition, chosen, other = op.operands
    holds = True if chosen is other else uniform_value(condition)
    return None if holds is None else build.broadcast(chosen if holds else other, op.result.shape)


def _square_root(build: IRBuilder, x: Value) -> Value:
    """C's `pow(x, 0.5)`, which unlike `sqrt` gives 0.0 for -0.0 and inf for -inf."""
    return build.abs(build.select(build.eq(x, -math.inf), x, build.sqrt(x)))


@pattern(OpCode.POW)
def expand_small_power(op: Instruction, build: IRBuilder) -> Value | None:
    """Powers of 1, 2, 0.5 and -1 become correctly rounded ops. A cube is rounded twice."""
    x = op.operands[0]
    match uniform_value(op.operands[1]):
        case 1:
            power = x
        case 2:
            power = build.mul(x, x)
        case 3:
            power = build.mul(build.mul(x, x), x)
        case 0.5:
            power = _square_root(build, x)
        case -1:
            power = build.div(1, x)
        case _:
            return None
    return build.broadcast(power, op.result.shape)


RULES = (
    move_constant_right,
    drop_neutral_operand,
    absorb_operand,
    cancel_equal_operands,
    drop_repeated_operand,
    combine_constants,
    cancel_double_negation,
    drop_repeated_op,
    decide_select,
    expand_small_power,
)
