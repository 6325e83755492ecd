"""Powers of integers. The IR's `pow` is for floats."""

from __future__ import annotations

from scratchv.ir.builder import IRBuilder
from scratchv.ir.types import Value


def integer_power(build: IRBuilder, base: Value, count: Value) -> Value:
    """By squaring, with a step for each bit that `count`, which is not negative, can have.

    A result that is too large wraps, as a product does.
    """
    fixed = count.const_value
    largest = count.dtype.highest if fixed is None else fixed.max(initial=1)
    result = build.constant(1, base.dtype)
    for bit in range(int(largest).bit_length()):
        has_bit = build.ne(build.and_(count, 1 << bit), 0)
        result = build.select(has_bit, build.mul(result, base), result)
        base = build.mul(base, base)
    return result
