"""Which function calls which."""

from __future__ import annotations

from scratchv.ir import Function, Instruction, OpCode, Program

_CALLING = (OpCode.CALL, OpCode.LAUNCH)


def calls_in(function: Function) -> list[Instruction]:
    """Its `CALL` and `LAUNCH` instructions, in order."""
    return [op for op in function.walk() if op.opcode in _CALLING]


def remove_uncalled_functions(program: Program) -> None:
    """Removes each function that no chain of calls from the entry reaches."""
    if len(program.functions) < 2:
        return
    reached, pending = {program.entry}, [program.entry]
    while pending:
        for call in calls_in(pending.pop()):
            callee = program.function(call.attrs["callee"])
            if callee not in reached:
                reached.add(callee)
                pending.append(callee)
    program.remove_functions(f for f in program.functions if f not in reached)
