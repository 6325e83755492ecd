"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from scratchv.errors import ModelError
from scratchv.frontends.common.division import check_divisor
from scratchv.frontends.common.powers import integer_power
from scratchv.frontends.common.sizes import broadcastable, common_shape, fit, fit_many
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.frontends.onnx.tensors import element_type
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.quantization import round_half_away
from scratchv.ir.types import Value

_UNARY = {
    "Abs": OpCode.ABS,
    "Atan": OpCode.ATAN,
    "BitwiseNot": OpCode.NOT,
    "Cos": OpCode.COS,
    "Exp": OpCode.EXP,
    "Floor": OpCode.FLOOR,
    "Log": OpCode.LOG,
    "Neg": OpCode.NEG,
    "Not": OpCode.NOT,
    "Relu": OpCode.RELU,
    "Round": OpCode.ROUND,
    "Sigmoid": OpCode.SIGMOID,
    "Sin": OpCode.SIN,
    "Sqrt": OpCode.SQRT,
    "Tanh": OpCode.TANH,
}
_BINARY = {
    "Add": OpCode.ADD,
    "And": OpCode.AND,
    "BitwiseAnd": OpCode.AND,
    "BitwiseOr": OpCode.OR,
    "BitwiseXor": OpCode.XOR,
    "Equal": OpCode.EQ,
    "Greater": OpCode.GT,
    "GreaterOrEqual": OpCode.GE,
    "Less": OpCode.LT,
    "LessOrEqual": OpCode.LE,
    "Mul": OpCode.MUL,
    "Or": OpCode.OR,
    "Sub": OpCode.SUB,
    "Xor": OpCode.XOR,
}
_FEW_OPERANDS = 3
_VARIADIC = {"Max": OpCode.MAX, "Min": OpCode.MIN, "Sum": OpCode.ADD, "Mean": OpCode.ADD}


def log1p(build: IRBuilder, x: Value) -> Value:
    """Kahan's way: the factor `x / (u - 1)` undoes the rounding of `u = 1 + x`."""
    u = build.add(x, 1)
    corrected = build.mul(build.log(u), build.div(x, build.sub(u, 1)))
    return build.select(build.or_(build.eq(u, 1), build.eq(x, math.inf)), x, corrected)


def expm1(build: IRBuilder, x: Value) -> Value:
    """Near 0, the factor `x / log(u)` undoes the rounding of `u = exp(x)`."""
    u = build.exp(x)
    less = build.sub(u, 1)
    near_zero = build.select(build.eq(u, 1), x, build.mul(less, build.div(x, build.log(u))))
    return build.select(build.lt(build.abs(x), 0.5), near_zero, less)


def _odd(half: Callable[[IRBuilder, Value], Value]) -> Callable[[IRBuilder, Value], Value]:
    """The odd function that is `half` from 0 up."""

    def whole(build: IRBuilder, x: Value) -> Value:
        y = half(build, build.abs(x))
        return build.select(build.lt(x, 0), build.neg(y), y)

    return whole


def _half_exp(build: IRBuilder, x: Value) -> Value:
    """`exp(x) / 2`, which is finite a little further than `exp(x)` is."""
    root = build.exp(build.mul(x, 0.5))
    return build.mul(build.mul(root, 0.5), root)


def _sinh(build: IRBuilder, x: Value) -> Value:
    grown = expm1(build, x)
    small = build.mul(build.add(grown, build.div(grown, build.add(grown, 1))), 0.5)
    return build.select(build.lt(x, 20), small, _half_exp(build, x))


def _cosh(build: IRBuilder, x: Value) -> Value:
    half = _half_exp(build, build.abs(x))
    return build.add(half, build.div(0.25, half))


def _unless_huge(build: IRBuilder, x: Value, usual: Value) -> Value:
    """Where `x * x` could overflow, asinh and acosh are both `log(2 * x)`."""
    return build.select(build.gt(x, 1e9), build.add(build.log(x), math.log(2)), usual)


def _asinh(build: IRBuilder, x: Value) -> Value:
    square = build.mul(x, x)
    excess = build.div(square, build.add(build.sqrt(build.add(square, 1)), 1))
    return _unless_huge(build, x, log1p(build, build.add(x, excess)))


def _acosh(build: IRBuilder, x: Value) -> Value:
    above = build.sub(x, 1)
    root = build.mul(build.sqrt(above), build.sqrt(build.add(x, 1)))
    return _unless_huge(build, x, log1p(build, build.add(above, root)))


def _atanh(build: IRBuilder, x: Value) -> Value:
    return build.mul(log1p(build, build.div(build.add(x, x), build.sub(1, x))), 0.5)


def _asin(build: IRBuilder, x: Value) -> Value:
    return build.atan(build.div(x, build.sqrt(build.mul(build.sub(1, x), build.add(x, 1)))))


def _acos(build: IRBuilder, x: Value) -> Value:
    return build.mul(build.atan(build.sqrt(build.div(build.sub(1, x), build.add(x, 1)))), 2)


_COMPOSED: dict[str, Callable[[IRBuilder, Value], Value]] = {
    "Acos": _acos,
    "Acosh": _acosh,
    "Asin": _asin,
    "Asinh": _odd(_asinh),
    "Atanh": _odd(_atanh),
    "Cosh": _cosh,
    "Expm1": expm1,
    "Log1p": log1p,
    "Sinh": _odd(_sinh),
    "Tan": lambda build, x: build.div(build.sin(x), build.cos(x)),
}


@operator(*_UNARY)
def unary(node: Node, x: Value) -> Value:
    return node.build.op(_UNARY[node.op_type], x)


@operator(*_COMPOSED, widen=True)
def composed(node: Node, x: Value) -> Value:
    return _COMPOSED[node.op_type](node.build, x)


@operator(*_BINARY)
def binary(node: Node, a: Value, b: Value) -> Value:
    return node.build.op(_BINARY[node.op_type], *broadcastable(node.build, a, b))


@operator(*_VARIADIC, widen=True)
def variadic(node: Node, first: Value, *others: Value | None) -> Value:
    given, shape = [first, *filter(None, others)], first.shape
    for x in given[1:]:  # each operand is checked against the result, which must therefore be short
        before, shape = shape, common_shape(shape, x.shape)
        if len(given) > _FEW_OPERANDS:
            fresh = (size not in (*before, *x.shape) for size in shape)
            shape = tuple(
                node.build.named(n) if new else n for n, new in zip(shape, fresh, strict=True)
            )
    if len(given) > _FEW_OPERANDS:
        operands = fit_many(node.build, given, shape)
    else:
        operands = (fit(node.build, x, shape) for x in given)
    result = reduce(partial(node.build.op, _VARIADIC[node.op_type]), operands)
    return node.build.div(result, len(given)) if node.op_type == "Mean" else result


@operator("Ceil")
def ceil(node: Node, x: Value) -> Value:
    return node.build.neg(node.build.floor(node.build.neg(x)))


@operator("Reciprocal")
def reciprocal(node: Node, x: Value) -> Value:
    return node.build.div(1, x)


@operator("Erf")
def erf(node: Node, x: Value) -> Value:
    real = x if x.dtype.is_float else node.build.cast(x, DataType.FLOAT64)
    return node.build.cast(node.build.erf(real), x.dtype)


@operator("Sign")
def sign(node: Node, x: Value) -> Value:
    build = node.build
    if not x.dtype.is_float:
        return build.clip(x, -1 if x.dtype.is_signed else 0, 1)
    return build.select(build.gt(x, 0), 1, build.select(build.lt(x, 0), -1, x))


@operator("Div", "Mod")
def divide(node: Node, a: Value, b: Value) -> Value:
    remainder = OpCode.REM if node.flag("fmod") else OpCode.MOD
    check_divisor(node.build, b)
    operands = broadcastable(node.build, a, b)
    return node.build.op(OpCode.DIV if node.op_type == "Div" else remainder, *operands)


@operator("BitShift")
def bit_shift(node: Node, x: Value, count: Value) -> Value:
    opcode = OpCode.SHL if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else OpCode.SHR
    return node.build.op(opcode, *broadcastable(node.build, x, count))


def _whole_power(build: IRBuilder, base: Value, exponent: Value) -> Value:
    """A negative exponent gives a fraction, which is truncated."""
    is_fraction = build.and_(build.lt(exponent, 0), build.ne(build.abs(base), 1))
    return build.select(is_fraction, 0, integer_power(build, base, build.abs(exponent)))


@operator("Pow", widen=True)
def power(node: Node, base: Value, exponent: Value) -> Value:
    build = node.build
    base, exponent = broadcastable(build, base, exponent)
    fixed = exponent.const_value
    if (
        fixed is not None
        and fixed.size == 1
        and fixed.ndim <= base.rank
        and fixed.item() in (1, 2, 3)
    ):
        return reduce(build.mul, [base] * int(fixed.item()))
    if base.dtype.is_float:
        return build.pow(base, build.cast(exponent, base.dtype))
    if exponent.dtype.is_integer:
        return _whole_power(build, base, exponent)
    real = build.cast(exponent, DataType.FLOAT64)
    # One unit short in the last place must not truncate a whole power to the integer below.
    nudged = build.mul(build.pow(build.cast(base, DataType.FLOAT64), real), 1 + 2**-48)
    count = build.cast(build.clip(real, -(2**62), 2**62), DataType.INT64)  # a larger one is even
    whole = _whole_power(build, base, count)
    return build.select(build.eq(build.floor(real), real), whole, build.cast(nudged, base.dtype))


@operator("Where")
def where(node: Node, condition: Value, chosen: Value, other: Value) -> Value:
    return node.build.select(*broadcastable(node.build, condition, chosen, other))


@operator("IsNaN")
def is_nan(node: Node, x: Value) -> Value:
    return node.build.ne(x, x)


@operator("IsInf")
def is_inf(node: Node, x: Value) -> Value:
    # Nothing equals NaN, which so stands for a sign that is not wanted.
    high = math.inf if node.flag("detect_positive", True) else math.nan
    low = -math.inf if node.flag("detect_negative", True) else math.nan
    return node.build.or_(node.build.eq(x, high), node.build.eq(x, low))


@operator("Cast")
def cast(node: Node, x: Value) -> Value:
    return _convert(node.build, x, element_type(node.integer("to"), "the result"))


@operator("CastLike")
def cast_like(node: Node, x: Value, like: Value) -> Value:
    return _convert(node.build, x, like.dtype)


def _convert(build: IRBuilder, x: Value, to: DataType) -> Value:
    """The standard leaves a float out of range undefined. Runtimes wrap it into narrow types."""
    if x.dtype.is_float and to.bits == 4:  # only to these does ONNX Runtime round
        x = round_half_away(build, build.cast(x, x.dtype.computes_in))
    elif x.dtype.is_float and to.is_integer and to.bits < 32:
        x = build.cast(x, DataType.INT32)
    return build.cast(x, to)


@operator("BitCast")
def bit_cast(node: Node, x: Value) -> Value:
    to = element_type(node.integer("to"), "the result")
    if to.bits != x.dtype.bits:
        raise ModelError(f"{x.dtype} and {to} differ in width")
    return node.build.cast(x, to) if DataType.BOOL in (x.dtype, to) else node.build.bitcast(x, to)
