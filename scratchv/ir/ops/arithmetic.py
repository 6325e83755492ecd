"""Arithmetic. Integers wrap, and an integer divided by zero is 0, so no op can trap."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import (
    ANY_KIND,
    FLAG,
    FLOATS,
    INTEGERS,
    NUMBERS,
    common_dtype,
    common_shape,
    define,
    define_elementwise,
    require,
)
from scratchv.ir.types import Type, Value

if TYPE_CHECKING:
    from scratchv.ir.builder import IRBuilder

_define = partial(define_elementwise, category="arithmetic")


def _truncating_divide(a: Array, b: Array, nonnegative: bool) -> Array:
    quotient: Array = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b
    return quotient


def _fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    wide = np.float64 if a.dtype.kind == "f" else a.dtype
    result: Array = a.astype(wide) * b + c
    return result


def _infer_mul_high(a: Value, b: Value) -> Type:
    require(common_dtype([a, b]) is DataType.INT32, f"mul_high takes i32, not {a.dtype}")
    return Type(a.dtype, common_shape([a, b]))


def _rounds_up(build: IRBuilder, remainder: Value, divisor: Value) -> Value:
    """Whether truncation went the other way from floor: a remainder of the wrong sign."""
    opposite = build.xor(build.lt(remainder, 0), build.lt(divisor, 0))
    return build.and_(build.ne(remainder, 0), opposite)


def _expand_floor_div(build: IRBuilder, a: Value, b: Value) -> Value:
    return build.sub(build.div(a, b), build.cast(_rounds_up(build, build.rem(a, b), b), a.dtype))


def _expand_mod(build: IRBuilder, a: Value, b: Value) -> Value:
    remainder = build.rem(a, b)
    return build.select(_rounds_up(build, remainder, b), build.add(remainder, b), remainder)


# A promise that neither operand is negative, which makes the division cheaper.
_NONNEGATIVE = {"nonnegative": FLAG}

for _opcode, _summary, _kinds, _evaluate in (
    (OpCode.ADD, "`a + b`", NUMBERS, np.add),
    (OpCode.MUL, "`a * b`", NUMBERS, np.multiply),
    (OpCode.MIN, "The smaller; NaN if either is NaN", ANY_KIND, np.minimum),
    (OpCode.MAX, "The larger; NaN if either is NaN", ANY_KIND, np.maximum),
):
    _define(_opcode, summary=_summary, arity=2, kinds=_kinds, evaluate=_evaluate, commutative=True)

for _opcode, _summary, _kinds, _unary in (
    (OpCode.NEG, "`-x`", NUMBERS, np.negative),
    (OpCode.ABS, "The magnitude", NUMBERS, np.abs),
    (OpCode.SQRT, "The square root", FLOATS, np.sqrt),
    (OpCode.FLOOR, "Rounds down", FLOATS, np.floor),
    (OpCode.ROUND, "Rounds to the nearest integer, ties to even", FLOATS, np.rint),
):
    _define(_opcode, summary=_summary, arity=1, kinds=_kinds, evaluate=_unary)

_define(OpCode.SUB, summary="`a - b`", arity=2, kinds=NUMBERS, evaluate=np.subtract)
_define(
    OpCode.DIV,
    summary="`a / b`; integers truncate towards zero",
    arity=2,
    kinds=NUMBERS,
    evaluate=_truncating_divide,
    attrs=_NONNEGATIVE,
)
_define(
    OpCode.REM,
    summary="The remainder with the dividend's sign, as C's `%` and `fmod`",
    arity=2,
    kinds=NUMBERS,
    evaluate=lambda a, b, nonnegative: np.fmod(a, b),
    attrs=_NONNEGATIVE,
)
_define(
    OpCode.FLOOR_DIV,
    summary="Integer division that rounds down, as Python's `//`",
    arity=2,
    kinds=INTEGERS,
    evaluate=np.floor_divide,
    expand=_expand_floor_div,
)
_define(
    OpCode.MOD,
    summary="The remainder with the divisor's sign, as Python's `%`",
    arity=2,
    kinds=NUMBERS,
    evaluate=np.mod,
    expand=_expand_mod,
)
_define(
    OpCode.FMA,
    summary="`a * b + c`, rounded once where the machine can",
    arity=3,
    kinds=NUMBERS,
    evaluate=_fused_multiply_add,
)
define(
    OpCode.MUL_HIGH,
    "arithmetic",
    "The upper half of the 64-bit product of two i32",
    2,
    infer=_infer_mul_high,
    evaluate=lambda a, b: (a.astype(np.int64) * b) >> 32,
    elementwise=True,
    commutative=True,
)
