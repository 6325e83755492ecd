"""Dead code elimination.

Everything is dead until an effect or a result needs it, so a value that only feeds its own next
turn round a loop goes too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from scratchv.ir import BasicBlock, Function, Instruction, OpCode, Value
from scratchv.ir.ops import OPS
from scratchv.passes.reachability import remove_uncalled_functions, remove_unreachable_blocks
from scratchv.passes.registry import register_pass

_LEAVES_BLOCK = (OpCode.RETURN, OpCode.BR, OpCode.BR_IF)


class _Channel(NamedTuple):
    """One value's way into or out of a block, which is kept or removed whole."""

    receivers: list[Value]
    senders: list[tuple[Instruction, int]]  # each with its operand's position


@register_pass(
    "dce",
    "Remove unused instructions, results, blocks and functions",
    finish=remove_uncalled_functions,
)
def eliminate_dead_code(function: Function) -> None:
    remove_unreachable_blocks(function)
    instructions = list(function.walk())
    channels = [c for op in instructions if op.regions for c in _region_channels(op)]
    channels += _branch_channels(function)
    live, unused = _mark(instructions, channels)
    _remove_channels(unused)
    for op in instructions:
        if op not in live and op.opcode is not OpCode.LABEL:
            op.set_operands(())
            op.detach()
            op.let_go()


def _region_channels(op: Instruction) -> Iterator[_Channel]:
    first, last = op.regions[0], op.regions[-1]
    if op.opcode is OpCode.COMPUTE:
        for k, parameter in enumerate(first.parameters[op.result.rank :]):
            yield _Channel([parameter], [(op, k)])
        return
    for k, result in enumerate(op.results):
        if op.opcode is OpCode.IF:
            yield _Channel([result], [(first.last, k), (last.last, k)])
        elif op.opcode is OpCode.FOR:
            yield _Channel([result, first.parameters[k + 1]], [(op, k + 2), (first.last, k)])
        elif op.opcode is OpCode.WHILE:
            receivers = [result, first.parameters[k], last.parameters[k]]
            yield _Channel(receivers, [(op, k), (last.last, k)])


def _branch_channels(function: Function) -> Iterator[_Channel]:
    jumps: dict[BasicBlock, list[Instruction]] = defaultdict(list)
    for block in function.basic_blocks:
        if block.last.opcode is OpCode.BR:
            jumps[block.last.targets[0]].append(block.last)
    for block in function.basic_blocks[1:]:
        for k, parameter in enumerate(block.parameters):
            yield _Channel([parameter], [(jump, k) for jump in jumps[block]])


def _mark(
    instructions: list[Instruction], channels: list[_Channel]
) -> tuple[set[Instruction], list[_Channel]]:
    """The instructions that must stay, and the channels that need not."""
    unused = {value: channel for channel in channels for value in channel.receivers}
    senders = {sender for channel in channels for sender in channel.senders}
    live: set[Instruction] = set()
    needed = [
        op
        for op in instructions
        if op.opcode in _LEAVES_BLOCK or (OPS[op.opcode].effects and op.opcode is not OpCode.LABEL)
    ]
    while needed:
        if (op := needed.pop()) in live:
            continue
        live.add(op)
        if senders:
            needed_values = [v for k, v in enumerate(op.operands) if (op, k) not in senders]
        else:
            needed_values = list(op.operands)
        for value in needed_values:  # which grows
            if value.instruction is not None:
                needed.append(value.instruction)
            if value in unused:
                channel = unused[value]
                for receiver in channel.receivers:
                    del unused[receiver]
                needed_values += [sender.operands[k] for sender, k in channel.senders]
        for region in op.regions:
            needed.append(region.last)
        if owner := op.owner:
            needed.append(owner)
    return live, [channel for channel in channels if channel.receivers[0] in unused]


def _remove_channels(channels: list[_Channel]) -> None:
    senders = {sender for channel in channels for sender in channel.senders}
    for op in dict.fromkeys(op for channel in channels for op, _ in channel.senders):
        op.set_operands([v for k, v in enumerate(op.operands) if (op, k) not in senders])
    receivers = {value for channel in channels for value in channel.receivers}
    for source in {value.instruction for value in receivers}:
        if source is not None:
            source.results = tuple(value for value in source.results if value not in receivers)
