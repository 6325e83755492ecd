"""Inlining: each `CALL` becomes a copy of its callee."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from scratchv.ir import BasicBlock, Function, Instruction, OpCode, Program, Value
from scratchv.ir.clone import clone_function
from scratchv.ir.expr import free_symbols
from scratchv.passes.calls import calls_in
from scratchv.passes.registry import PassError, register_pass
from scratchv.passes.symbols import bound_symbols, mentioned_symbols, rename_symbols

_MOST_INSTRUCTIONS = 2_000_000


@register_pass("inline", "Replace each call with the body of its callee", scope="program")
def inline_calls(program: Program) -> None:
    calls = {function.name: calls_in(function) for function in program.functions}
    sites = [op for found in calls.values() for op in found]
    inlined = {op.attrs["callee"] for op in sites if op.opcode is OpCode.CALL}
    if not inlined:
        return
    _check_growth(program, calls)
    inlined -= {op.attrs["callee"] for op in sites if op.opcode is OpCode.LAUNCH}
    inlined.discard(program.entry.name)
    inliner = _Inliner(program)
    # Only survivors are expanded, from the outside in, so nothing is copied twice.
    for function in program.functions:
        if function.name not in inlined:
            inliner.expand(function)
    program.remove_functions(map(program.function, inlined))


def _check_growth(program: Program, calls: dict[str, list[Instruction]]) -> None:
    callees = {
        name: [op.attrs["callee"] for op in found if op.opcode is OpCode.CALL]
        for name, found in calls.items()
    }
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        cycle = " calls ".join(f"@{name}" for name in reversed(error.args[1]))
        raise PassError(f"recursion cannot be inlined: {cycle}") from None
    sizes: dict[str, int] = {}
    for name in order:
        own = sum(1 for _ in program.function(name).walk())
        sizes[name] = own + sum(sizes[callee] for callee in callees[name])
        if sizes[name] > _MOST_INSTRUCTIONS:
            raise PassError(f"@{name} would grow past {_MOST_INSTRUCTIONS:,} instructions")


class _Inliner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._symbols = set(bound_symbols(program.walk()))
        self._symbols.update(mentioned_symbols(program.entry.body.label))
        self._copies = 0

    def expand(self, function: Function) -> None:
        pending = calls_in(function)
        while pending:  # last first, so that splitting a block moves each instruction once
            call = pending.pop()
            if call.opcode is not OpCode.CALL:
                continue
            body = self._copy_callee(call)
            pending += calls_in(body)
            if not body.basic_blocks:
                call.erase()
            elif len(body.basic_blocks) == 1 and body.body.last.opcode is OpCode.RETURN:
                _splice(body.body, call)
            else:
                _link(body, call, function)

    def _copy_callee(self, call: Instruction) -> Function:
        body = clone_function(self._program.function(call.attrs["callee"]))
        self._copies += 1
        instructions = list(body.walk())
        for op in instructions:
            op.origin = op.origin or call.origin
        # A symbol in the results' types is one that the caller already knows by name.
        visible = free_symbols(*(dim for result in call.results for dim in result.shape))
        private = [name for name in bound_symbols(instructions) if name not in visible]
        rename_symbols(instructions, {name: self._fresh_symbol(name) for name in private})
        for block in body.basic_blocks:
            block.name = f"{body.name}_{self._copies}_{block.name}"
        return body

    def _fresh_symbol(self, name: str) -> str:
        name = f"{name}_{self._copies}"
        while name in self._symbols:
            name += "_"
        self._symbols.add(name)
        return name


def _splice(block: BasicBlock, call: Instruction) -> None:
    """Puts a straight-line body in the call's place."""
    for parameter, argument in zip(block.parameters, call.operands, strict=True):
        parameter.replace_uses(argument)
    returned = block.last.operands
    for result, value in zip(call.results, returned, strict=True):
        if value.instruction is not None and value.instruction.block is block:
            value.name = result.name
    block.last.erase()
    for op in block.instructions[1:]:
        op.move_before(call)
    call.replace_with(*returned)


def _link(body: Function, call: Instruction, caller: Function) -> None:
    """Splits the call's block in two, and branches through the body's blocks in between."""
    block = call.block
    assert block is not None
    results = [Value(result.name, *result.type) for result in call.results]
    rest = BasicBlock(f"{body.body.name}_return", results)
    while call.next is not None:
        rest.insert(call.next)
    block.insert(Instruction(OpCode.BR, call.operands, targets=[body.body], origin=call.origin))
    call.replace_with(*results)
    for part in body.basic_blocks:
        if (end := part.last).opcode is OpCode.RETURN:
            part.insert(Instruction(OpCode.BR, end.operands, targets=[rest], origin=end.origin))
            end.erase()
        caller.add_block(part)
    caller.add_block(rest)
