"""Operators that combine tensors element by element, with broadcasting."""

from __future__ import annotations

import math
from functools import reduce

from scratchv.frontends.common.division import check_divisor
from scratchv.frontends.common.indexing import check_all
from scratchv.frontends.common.powers import integer_power
from scratchv.frontends.common.sizes import along, broadcastable
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import activate
from scratchv.frontends.tflite.registry import converts, converts_any
from scratchv.ir.dtypes import DataType
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value

COMPARISONS = {
    "EQUAL": OpCode.EQ,
    "NOT_EQUAL": OpCode.NE,
    "LESS": OpCode.LT,
    "LESS_EQUAL": OpCode.LE,
    "GREATER": OpCode.GT,
    "GREATER_EQUAL": OpCode.GE,
}
_BINARY = {
    "ADD": OpCode.ADD,
    "SUB": OpCode.SUB,
    "MUL": OpCode.MUL,
    "LOGICAL_AND": OpCode.AND,
    "LOGICAL_OR": OpCode.OR,
    "BITWISE_XOR": OpCode.XOR,
    **COMPARISONS,
}


def _pair(node: Node) -> list[Value]:
    return broadcastable(node.build, node.input(0), node.input(1))


@converts(*_BINARY)
def binary(node: Node) -> Value:
    return activate(node, node.build.op(_BINARY[node.kind], *_pair(node)))


@converts_any("MAXIMUM", "MINIMUM")
def extreme(node: Node) -> Value:
    return node.build.op(OpCode.MAX if node.kind == "MAXIMUM" else OpCode.MIN, *_pair(node))


@converts("ADD_N")
def add_n(node: Node) -> Value:
    return reduce(node.build.add, broadcastable(node.build, *node.inputs()))


@converts("SQUARED_DIFFERENCE")
def squared_difference(node: Node) -> Value:
    difference = node.build.sub(*_pair(node))
    return node.build.mul(difference, difference)


@converts("DIV", "FLOOR_DIV", "FLOOR_MOD")
def divide(node: Node) -> Value:
    build, (a, b) = node.build, _pair(node)
    check_divisor(build, b)
    if node.kind == "DIV":
        return activate(node, build.div(a, b))
    if node.kind == "FLOOR_MOD":
        return build.mod(a, b)
    return build.floor(build.div(a, b)) if a.dtype.is_float else build.floor_div(a, b)


@converts("POW")
def power(node: Node) -> Value:
    build, (base, exponent) = node.build, _pair(node)
    if base.dtype.is_float:
        return build.pow(base, exponent)
    check_all(build, build.ge(exponent, 0), "an integer has a negative exponent")
    return integer_power(build, base, exponent)


@converts("RIGHT_SHIFT")
def right_shift(node: Node) -> Value:
    x, bits = _pair(node)
    return node.build.shr(x, node.build.clip(bits, 0, x.dtype.bits - 1))


@converts("ATAN2")
def atan2(node: Node) -> Value:
    build, (y, x) = node.build, _pair(node)

    def has_sign(value: Value) -> Value:  # true for -0 as well
        return build.or_(build.lt(value, 0), build.lt(build.div(1, value), 0))

    rise, run = build.abs(y), build.abs(x)
    level = build.cast(build.ne(rise, 0), y.dtype)  # stands in for 0/0 and inf/inf
    angle = build.atan(build.select(build.eq(rise, run), level, build.div(rise, run)))
    angle = build.select(has_sign(x), build.sub(math.pi, angle), angle)
    return build.select(has_sign(y), build.neg(angle), angle)


@converts_any("SELECT", "SELECT_V2")
def select(node: Node) -> Value:
    condition, chosen, other = node.input(0), node.input(1), node.input(2)
    if node.kind == "SELECT" and condition.rank == 1 < chosen.rank:  # it picks whole rows
        condition = along(node.build, condition, 0, chosen.rank)
    return node.build.select(*broadcastable(node.build, condition, chosen, other))


@converts_any("CAST")
def cast(node: Node) -> Value:
    return node.build.cast(node.input(0), node.output.dtype)


@converts("BITCAST", note="Between types of one width")
def bitcast(node: Node) -> Value:
    x, dtype = node.input(0), node.output.dtype
    node.support(x.dtype.bits == dtype.bits, f"{x.dtype} and {dtype} differ in width")
    return node.build.bitcast(x, dtype)


@converts("BUCKETIZE")
def bucketize(node: Node) -> Value:
    build, x = node.build, node.input(0)
    x = x if x.dtype is DataType.FLOAT64 else build.cast(x, DataType.FLOAT32)
    boundaries = build.constant(node.option("boundaries", ()), x.dtype)
    passed = build.not_(build.lt(build.reshape(x, (*x.shape, 1)), boundaries))
    return build.reduce(build.cast(passed, DataType.INT32), "sum", [-1])
