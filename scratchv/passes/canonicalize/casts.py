"""Conversions that change nothing, or that can be made in one step."""

from __future__ import annotations

import numpy as np

from scratchv.ir import DataType, Instruction, IRBuilder, OpCode, Value
from scratchv.passes.patterns import pattern


def _holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of `narrow` is a value of `wide`, on every target."""
    if wide is narrow or narrow is DataType.BOOL:
        return True
    if narrow.is_float:
        return wide.is_float and wide.bits >= narrow.bits
    if wide.is_float:
        return narrow.bits <= np.finfo(wide.numpy).nmant + 1
    room = DataType.INT32 if wide is DataType.INDEX else wide
    return room.lowest <= narrow.lowest and narrow.highest <= room.highest


@pattern(OpCode.CAST, OpCode.BITCAST)
def drop_cast_to_own_type(op: Instruction, build: IRBuilder) -> Value | None:
    """Exact for every type."""
    (x,) = op.operands
    return x if x.dtype is op.result.dtype else None


@pattern(OpCode.CAST)
def skip_lossless_cast(op: Instruction, build: IRBuilder) -> Value | None:
    """A cast that keeps every value can be skipped on the way to another type. Exact."""
    middle, to = op.operands[0], op.result.dtype
    inner = middle.produced_by(OpCode.CAST)
    if inner is None or not _holds(middle.dtype, (x := inner.operands[0]).dtype):
        return None
    if middle.dtype.is_float and to.is_integer and not (x.dtype.is_float or _holds(to, x.dtype)):
        return None  # a float saturates where an integer would wrap
    return build.cast(x, to, op.attrs["in_range"] and x.dtype.is_float)


@pattern(OpCode.BITCAST)
def merge_bitcasts(op: Instruction, build: IRBuilder) -> Value | None:
    """Exact for every type."""
    inner = op.operands[0].produced_by(OpCode.BITCAST)
    return None if inner is None else build.bitcast(inner.operands[0], op.result.dtype)


RULES = (drop_cast_to_own_type, skip_lossless_cast, merge_bitcasts)
