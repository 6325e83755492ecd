"""`dot_add` as the target's instruction, or as plain arithmetic where it has none."""

from __future__ import annotations

from scratchv.backends.llvm.writer import Operand, Writer
from scratchv.ir import DataType, Instruction


def dot_add(out: Writer, op: Instruction, sums: Operand, a: Operand, b: Operand) -> Operand:
    lanes = max(sums.lanes, 1)
    group = max(b.lanes, 1) // lanes
    a = out.shuffle(a, None, list(range(group)) * lanes)
    b = out.shuffle(b, None, list(range(group * lanes)))
    wide = [_widen(out, x, value.dtype) for x, value in zip((a, b), op.operands[1:], strict=True)]
    products = out.binary("mul", *wide)
    for member in range(group):
        part = out.shuffle(products, None, list(range(member, group * lanes, group)))
        if not sums.lanes:
            part = out.let("i32", 0, f"extractelement {part}, i32 0")
        sums = out.binary("add", sums, part)
    return sums


def _widen(out: Writer, x: Operand, dtype: DataType) -> Operand:
    return out.convert("sext" if dtype.is_signed else "zext", x, "i32")
