"""Comparisons, selection, and operations on bits."""

from __future__ import annotations

import numpy as np

from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import (
    ANY_KIND,
    BITS,
    INTEGERS,
    common_dtype,
    common_shape,
    define,
    define_elementwise,
    require,
    require_scalar,
)
from scratchv.ir.types import Type, Value

COMPARISONS = {
    OpCode.EQ: ("==", np.equal),
    OpCode.NE: ("!=", np.not_equal),
    OpCode.LT: ("<", np.less),
    OpCode.LE: ("<=", np.less_equal),
    OpCode.GT: (">", np.greater),
    OpCode.GE: (">=", np.greater_equal),
}


def _leading_zeros(x: Array) -> Array:
    bits = 8 * x.dtype.itemsize
    unsigned = x.astype(f"u{x.dtype.itemsize}")
    return np.asarray(sum((unsigned >> shift) == 0 for shift in range(bits)))


def _infer_select(condition: Value, chosen: Value, other: Value) -> Type:
    if chosen.is_buffer:
        require_scalar(condition, DataType.BOOL, "a condition that picks a buffer")
        require(chosen.type == other.type, f"the types {chosen.type} and {other.type} differ")
        return chosen.type
    common_dtype([condition], "b")
    return Type(common_dtype([chosen, other]), common_shape([condition, chosen, other]))


for _opcode, (_sign, _compare) in COMPARISONS.items():
    define_elementwise(_opcode, "logic", f"`a {_sign} b`", 2, ANY_KIND, _compare, DataType.BOOL)

for _opcode, _combine in (
    (OpCode.AND, np.bitwise_and),
    (OpCode.OR, np.bitwise_or),
    (OpCode.XOR, np.bitwise_xor),
):
    define_elementwise(_opcode, "logic", f"Bitwise {_opcode}", 2, BITS, _combine, commutative=True)

define_elementwise(OpCode.NOT, "logic", "Flips every bit", 1, BITS, np.invert)
define_elementwise(
    OpCode.SHL, "logic", "Shifts left; a count out of range gives 0", 2, INTEGERS, np.left_shift
)
define_elementwise(
    OpCode.SHR,
    "logic",
    "Shifts right, keeping the sign; a count out of range shifts everything out",
    2,
    INTEGERS,
    np.right_shift,
)
define_elementwise(OpCode.CLZ, "logic", "Counts leading zero bits", 1, INTEGERS, _leading_zeros)
define(
    OpCode.SELECT,
    "logic",
    "`a if condition else b`",
    3,
    infer=_infer_select,
    evaluate=np.where,
    elementwise=True,
)
