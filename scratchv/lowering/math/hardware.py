"""Which maths ops LLVM turns into instructions. For the others it would call libm."""

from __future__ import annotations

from scratchv.ir.dtypes import DataType
from scratchv.ir.opcodes import OpCode
from scratchv.targets import Target


def has_instruction(target: Target, opcode: OpCode, dtype: DataType) -> bool:
    if opcode not in (OpCode.SQRT, OpCode.FLOOR, OpCode.ROUND):
        return False
    architecture, is_root = target.architecture, opcode is OpCode.SQRT
    if architecture in ("aarch64", "arm64"):
        return True
    if architecture == "x86_64":
        return is_root or target.has("sse4.1")
    if architecture.startswith("riscv"):
        # Rounding goes by way of an integer register, which must be wide enough.
        has_unit = target.has("f" if dtype is DataType.FLOAT32 else "d")
        return has_unit and (is_root or dtype.bits <= target.pointer_bits)
    if architecture.startswith(("thumb", "arm")):
        units = [f for f in target.features.split(",") if f.startswith(("+vfp", "+fp-armv8"))]
        return is_root and any(dtype is DataType.FLOAT32 or not u.endswith("sp") for u in units)
    return False
