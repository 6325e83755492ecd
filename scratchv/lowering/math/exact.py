"""Operations with one right answer: rounding, the square root and the remainder."""

from __future__ import annotations

import math

from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value
from scratchv.lowering.math.exponential import split_exponent
from scratchv.lowering.math.number import Number


def round_to_even(x: Number) -> Number:
    size, always_whole = abs(x), 2.0**x.mantissa_bits
    rounded = (size + always_whole) - always_whole
    return (size < always_whole).choose(rounded.times_sign_of(x), x)


def floor(x: Number) -> Number:
    nearest = round_to_even(x)
    return (nearest > x).choose(nearest - 1, nearest)


def sqrt(x: Number) -> Number:
    """One bit a turn, in integers: quicker than Newton's method where floats are emulated."""
    build, shift = x.build, x.mantissa_bits
    mantissa, exponent = split_exponent(x, 1.0)
    radicand = _integer_parts(mantissa)[0].signed_bits() << ((exponent & 1) + 1)

    def next_bit(_: Value, *carried: Value) -> list[Value]:
        rest, root, bit = (Number(build, value) for value in carried)
        trial = root + root + bit
        fits = trial <= rest
        after = fits.choose(rest - trial, rest) << 1, fits.choose(root + bit, root), bit >> 1
        return [number.value for number in after]

    zero = build.broadcast(radicand.constant(0).value, x.value.shape)
    initial = [radicand.value, zero, radicand.constant(2 << shift).value]
    root = Number(build, build.for_(0, shift + 2, initial, next_bit)[1])
    # The root has one bit to spare, and is never a tie.
    result = (((root + 1) >> 1) + (((exponent >> 1) + (x.bias - 1)) << shift)).as_float()
    return ((x > 0) & (x < math.inf)).choose(result, (x < 0).choose(math.nan, x))


def _integer_parts(x: Number) -> tuple[Number, Number]:
    """The whole mantissa of a positive float, and its biased exponent."""
    bits = x.bits()
    exponent = (bits >> x.mantissa_bits).at_least(1)
    return bits - ((exponent - 1) << x.mantissa_bits), exponent


def remainder(x: Number, y: Number) -> Number:
    """C's `fmod`, by long division of the mantissas, as many bits a turn as the type has spare."""
    build, stride = x.build, x.width - x.mantissa_bits - 1
    size, divisor_size = abs(x), abs(y)
    dividend, high = _integer_parts(size)
    divisor, low = _integer_parts(divisor_size)
    gap = high.at_least(low) - low

    def bring_down(_: Value, *carried: Value) -> list[Value]:
        rest, left = (Number(build, value) for value in carried)
        taken = left.at_most(stride)
        return [((rest << taken) % divisor).value, (left - taken).value]

    turns = build.reduce(((gap.to(DataType.INT32) + (stride - 1)) / stride).value, "max")
    rest = Number(
        build, build.for_(0, turns, [(dividend % divisor).value, gap.value], bring_down)[0]
    )
    fraction = rest.signed_bits().to(x.value.dtype) * 2.0**-x.mantissa_bits
    result = (fraction * (low << x.mantissa_bits).as_float()).times_sign_of(x)
    defined = (size < math.inf) & (divisor_size > 0)
    return defined.choose((size < divisor_size).choose(x, result), math.nan)
