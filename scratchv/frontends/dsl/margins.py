"""What a condition on a lambda's indices proves, so that a guarded stencil needs no check.

A margin is an expression that is known to be 0 or more.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from scratchv.ir.expr import Dim, proves_le
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value

_OPPOSITES = {OpCode.LT: OpCode.GE, OpCode.LE: OpCode.GT, OpCode.EQ: OpCode.NE}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def margins_of(condition: Value, holds: bool, differences: Mapping[Value, Dim]) -> Iterator[Dim]:
    """`differences` has, for each comparison of indices, its left side less its right."""
    pending, seen = [(condition, holds)], set()
    while pending:
        value, holds = claim = pending.pop()
        if claim in seen or (op := value.instruction) is None:
            continue
        seen.add(claim)
        if op.opcode is OpCode.NOT:
            pending.append((op.operands[0], not holds))
        elif op.opcode is (OpCode.AND if holds else OpCode.OR):
            pending += [(operand, holds) for operand in op.operands]
        elif value in differences and op.opcode in _OPPOSITES:
            yield from _compared(op.opcode if holds else _OPPOSITES[op.opcode], differences[value])


def _compared(opcode: OpCode, difference: Dim) -> Iterator[Dim]:
    if opcode in (OpCode.GE, OpCode.EQ):
        yield difference
    if opcode in (OpCode.LE, OpCode.EQ):
        yield -difference
    if opcode is OpCode.GT or (opcode is OpCode.NE and proves_le(0, difference)):
        yield difference - 1
    if opcode is OpCode.LT or (opcode is OpCode.NE and proves_le(difference, 0)):
        yield -difference - 1


def keeps_within(margins: Sequence[Dim], position: Dim, size: Dim) -> bool:
    return all(
        any(proves_le(margin, room) for margin in (0, *margins))
        for room in (position, size - 1 - position)
    )
