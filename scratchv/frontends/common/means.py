"""Means and real sums. The sum of integers may be far beyond their type."""

from __future__ import annotations

from scratchv.frontends.common.axes import Axes, count_along, reduce_along
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_I64, _U64, _F64 = DataType.INT64, DataType.UINT64, DataType.FLOAT64
_WORD = 32
_LOW_WORD = (1 << _WORD) - 1


def _long_sum(build: IRBuilder, x: Value, axes: Axes, keepdims: bool) -> tuple[Value, Value]:
    """The exact sum of 64-bit integers, as `high * 2**32 + low` with `low` from 0 to 2**32 - 1."""
    high = reduce_along(build, build.shr(x, _WORD), "sum", axes, keepdims)
    low = reduce_along(build, build.cast(build.and_(x, _LOW_WORD), _U64), "sum", axes, keepdims)
    return build.add(high, build.cast(build.shr(low, _WORD), x.dtype)), build.and_(low, _LOW_WORD)


def real_sum(build: IRBuilder, x: Value, axes: Axes, keepdims: bool) -> Value:
    """Of integers, a float64."""
    if x.dtype.is_float:
        return reduce_along(build, x, "sum", axes, keepdims)
    high, low = _long_sum(build, x if x.dtype.bits == 64 else build.cast(x, _I64), axes, keepdims)
    return build.add(build.mul(build.cast(high, _F64), 2.0**_WORD), build.cast(low, _F64))


def mean(build: IRBuilder, x: Value, axes: Axes, keepdims: bool = True) -> Value:
    """Of integers, the true mean, rounded towards zero."""
    wide = build.cast(x, _I64) if x.dtype.is_integer and x.dtype.bits < 64 else x
    count = count_along(build, x, axes, wide.dtype)
    if x.dtype.is_float or x.dtype.bits < 64:
        return build.cast(
            build.div(reduce_along(build, wide, "sum", axes, keepdims), count), x.dtype
        )
    high, low = _long_sum(build, x, axes, keepdims)
    rest = build.add(build.shl(build.cast(build.mod(high, count), _U64), _WORD), low)
    divisor = build.cast(count, _U64)
    below = build.add(
        build.shl(build.floor_div(high, count), _WORD),
        build.cast(build.div(rest, divisor), x.dtype),
    )
    rounds_up = build.and_(build.lt(below, 0), build.ne(build.rem(rest, divisor), 0))
    return build.add(below, build.cast(rounds_up, x.dtype))
