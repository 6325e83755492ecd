"""Multiply-add fusion. Exact for integers; a float product is no longer rounded before the sum."""

from __future__ import annotations

from scratchv.ir import Function, Instruction, IRBuilder, OpCode, Value
from scratchv.passes.patterns import apply_patterns, pattern
from scratchv.passes.registry import register_pass


def _factors(term: Value, op: Instruction) -> tuple[Value, ...] | None:
    """The factors of `term`, if fusing it into `op` repeats no multiplication."""
    product = term.produced_by(OpCode.MUL)
    if product is None or product.block is not op.block or term.shape != op.result.shape:
        return None
    return product.operands if term.user_count == op.operands.count(term) == 1 else None


@pattern(OpCode.ADD)
def fuse_add(op: Instruction, build: IRBuilder) -> Value | None:
    """`a * b + c` and `c + a * b` are `fma(a, b, c)`."""
    for term, other in (op.operands, op.operands[::-1]):
        if factors := _factors(term, op):
            return build.fma(factors[0], factors[1], other)
    return None


@pattern(OpCode.SUB)
def fuse_subtract(op: Instruction, build: IRBuilder) -> Value | None:
    """`a * b - c` is `fma(a, b, -c)`, and `c - a * b` is `fma(a, -b, c)`."""
    left, right = op.operands
    if factors := _factors(left, op):
        return build.fma(factors[0], factors[1], build.neg(right))
    if factors := _factors(right, op):
        return build.fma(factors[0], build.neg(factors[1]), left)
    return None


@register_pass("fuse-multiply-add", "Turn a product and the one sum that reads it into `fma`")
def fuse_multiply_add(function: Function) -> None:
    apply_patterns(function, [fuse_add, fuse_subtract])
