"""Moving groups of ops out of the entry function, into functions that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from scratchv.ir import BasicBlock, Function, Instruction, IRBuilder, OpCode, Program, Value
from scratchv.ir.building.clone import clone_instruction
from scratchv.ir.ops import OPS
from scratchv.lowering.anchors import is_anchor, is_depthwise, terms_per_element
from scratchv.passes.patterns import is_dead


def _name(ops: Sequence[Instruction]) -> str:
    """After the op that does the most work."""

    def weight(op: Instruction) -> tuple[bool, ...]:
        loops, is_lambda = terms_per_element(op) != 1, op.opcode is OpCode.COMPUTE
        return is_anchor(op), loops, is_lambda, not OPS[op.opcode].source

    main = max(reversed(ops), key=weight)
    return "depthwise" if is_depthwise(main) else str(main.opcode)


def outline(
    program: Program, groups: Iterable[tuple[Instruction, Sequence[Instruction], int | None]]
) -> None:
    """Replaces each group's root with a call. A group is a root, its ops and its `row_rank`."""
    entry, build = program.entry, IRBuilder()
    order = {op: number for number, op in enumerate(entry.walk())}
    calls: dict[Value, Value] = {}
    for number, (root, members, row_rank) in enumerate(groups):
        ops = sorted(members, key=order.__getitem__)
        function = program.add_function(Function(f"{_name(ops)}_{number}"))
        if row_rank is not None:
            function.attrs["row_rank"] = row_rank
        arguments = _fill(function, ops)
        layers = dict.fromkeys(origin for op in ops for origin in op.origins)
        (calls[root.result],) = build.before(root).call(function, arguments, list(layers))
        calls[root.result].name = root.result.name
    for user in dict.fromkeys(user for old in calls for user in old.users):  # each one once
        user.set_operands([calls.get(x, x) for x in user.operands])
    for op in reversed(order):
        if op.block is not None and is_dead(op):
            op.erase()


def _fill(function: Function, ops: Sequence[Instruction]) -> list[Value]:
    """Copies `ops` into the function, and returns what it must be called with."""
    body = function.add_block(BasicBlock("entry"))
    mapping: dict[Value, Value] = {}
    arguments, tiled = [], {x for op in filter(is_anchor, ops) for x in op.operands}
    for op in ops:
        # A scalar constant becomes an immediate, except where a schedule wants memory.
        wants_memory = op.opcode is OpCode.SCATTER or OPS[op.opcode].source
        for operand in op.operands:
            if operand in mapping:
                continue
            if operand.constant and operand.size == 1 and not wants_memory and operand not in tiled:
                assert operand.instruction is not None
                body.insert(clone_instruction(operand.instruction, mapping))
                body.last.origins = op.origins  # many layers may share the constant
            else:
                arguments.append(operand)
                mapping[operand] = body.add_parameter(Value(operand.name, *operand.type))
        body.insert(clone_instruction(op, mapping))
    body.insert(Instruction(OpCode.RETURN, [mapping[ops[-1].result]], origin=ops[-1].origins))
    return arguments
