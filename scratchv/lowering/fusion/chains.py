"""Joining calls into chains, whose stages can take turns band by band."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from scratchv.ir import BasicBlock, Function, Instruction, IRBuilder, OpCode, Program, Value
from scratchv.ir.building.clone import clone_instruction
from scratchv.ir.checks.fused_rules import stages_called
from scratchv.ir.expr import product, proves_le
from scratchv.ir.ops.window import Window
from scratchv.lowering.fusion.level import require_fused
from scratchv.lowering.schedules.chain_plans import (
    Attention,
    ChainCall,
    Link,
    matmul_op,
    window_op,
    works_along_rows,
)
from scratchv.lowering.schedules.winograd_plan import may_take_winograd
from scratchv.options import Options
from scratchv.passes.registry import register_pass

_NARROWEST_BAND = 12
_MOST_WINDOWS = 2  # each one widens the band that the stages before it must hold


@register_pass(
    "band", "Chain kernels whose intermediates would otherwise leave the cache", "program"
)
def band(program: Program, options: Options) -> None:
    require_fused(program)
    if not options.fuse or not options.target.has_caches:
        return
    for op in program.entry.walk():
        if op.opcode is OpCode.CALL and op.block is not None and op.result.rank > 2:
            if calls := _attention(program, op, options):
                merge_calls(program, calls, "attention")
            elif len(calls := _convolutions(program, op, options)) > 1:
                merge_calls(program, calls, "chain")


def _following(program: Program, call: Instruction) -> Iterator[tuple[Instruction, Link]]:
    """This call, and then for as long as there is one, the only call that reads the last."""
    previous = None
    while True:
        callee = program.function(call.attrs["callee"])
        if stages_called(callee) or "schedule" in callee.attrs:
            return
        yield call, Link.of(program, call, previous)
        (user, *others) = call.result.users or [call]
        if others or user is call or user.opcode is not OpCode.CALL or user.block is not call.block:
            return
        previous, call = call, user


def _attention(program: Program, first: Instruction, options: Options) -> list[Instruction]:
    """Batched scores, something along their rows, and a product with those."""
    calls, links = [], []
    for call, link in _following(program, first):
        calls.append(call)
        links.append(link)
        matmul = matmul_op(link)
        if call is first:
            if matmul is None or product(matmul.operands[1].shape[:-2]) == 1:
                break
        elif matmul:
            return [] if Attention.obstacle(ChainCall(links, True, options.target)) else calls
        elif not works_along_rows(link) or link.function.attrs.get("row_rank") != (
            first.result.rank - 1
        ):
            break
    return []


def _convolutions(program: Program, first: Instruction, options: Options) -> list[Instruction]:
    calls: list[Instruction] = []
    weights, windows, room = 0, 0, options.target.l2_bytes // 4
    for call, link in _following(program, first):
        op = window_op(link)
        if op is None or op.result.size == 0 or may_take_winograd(op, options):
            break
        if op.opcode is OpCode.CONV and not proves_le(_NARROWEST_BAND, op.result.shape[2]):
            break
        weights += _bytes(op.operands[1:])
        if calls:
            windows += Window.of(op).kernel[0] != 1
            if _bytes(link.fed, skip=1) <= room or weights > room or windows > _MOST_WINDOWS:
                break
        calls.append(call)
    return calls


def _bytes(tensors: Sequence[Value], skip: int = 0) -> int:
    sizes = (product(x.shape[skip:]) * x.dtype.bytes for x in tensors)
    return sum(size for size in sizes if isinstance(size, int))


def merge_calls(program: Program, calls: Sequence[Instruction], kind: str) -> Function:
    """Nothing else may read the result of any call but the last."""
    name = f"{kind}_{calls[0].attrs['callee'].rpartition('_')[2]}"
    while program.has_function(name):
        name += "_"
    chain = program.add_function(Function(name))
    body = chain.add_block(BasicBlock("entry"))
    inside: dict[Value, Value] = {}
    arguments = []
    for call in calls:
        for operand in call.operands:
            if operand not in inside:
                inside[operand] = body.add_parameter(Value(operand.name, *operand.type))
                arguments.append(operand)
        body.insert(clone_instruction(call, inside))
    body.insert(Instruction(OpCode.RETURN, [inside[calls[-1].result]]))
    layers = dict.fromkeys(layer for call in calls for layer in call.attrs["layers"])
    (result,) = IRBuilder().before(calls[-1]).call(chain, arguments, list(layers))
    result.name = calls[-1].result.name
    calls[-1].replace_with(result)
    for call in reversed(calls[:-1]):
        call.erase()
    return chain
