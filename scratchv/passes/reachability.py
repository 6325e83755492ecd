"""Removing the blocks and functions that control cannot reach."""

from __future__ import annotations

from scratchv.ir import Function, Instruction, OpCode, Program
from scratchv.ir.analysis import postorder

_CALLING = (OpCode.CALL, OpCode.LAUNCH)


def calls_in(function: Function) -> list[Instruction]:
    """Its `CALL` and `LAUNCH` instructions, in order."""
    return [op for op in function.walk() if op.opcode in _CALLING]


def remove_uncalled_functions(program: Program) -> None:
    def callees(function: Function) -> list[Function]:
        return [program.function(call.attrs["callee"]) for call in calls_in(function)]

    if len(program.functions) > 1:
        reached = set(postorder([program.entry], callees))
        program.remove_functions(f for f in program.functions if f not in reached)


def remove_unreachable_blocks(function: Function) -> None:
    reached = set(postorder(function.basic_blocks[:1], lambda block: block.last.targets))
    for block in function.basic_blocks:
        if block not in reached:
            for op in block.walk():
                op.set_operands(())
    function.basic_blocks = [block for block in function.basic_blocks if block in reached]
