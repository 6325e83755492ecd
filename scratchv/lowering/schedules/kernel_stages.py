"""From a fused function to the stages of its kernel: one, or those of a chain."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from scratchv.ir import BasicBlock, Function, Instruction, OpCode, Program, Value
from scratchv.ir.building.clone import clone_instruction
from scratchv.ir.checks.fused_rules import stages_called
from scratchv.ir.shapes import Shape
from scratchv.lowering.kernels.kernel import Kernel
from scratchv.lowering.kernels.kinds import live_ops
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.chain_plans import chain_plan_of
from scratchv.options import Options


def open_kernel(
    into: Program, source: Function, constant: Sequence[bool], strides: Shape, options: Options
) -> tuple[Kernel, Iterator[Stage]]:
    """Starts a kernel in `into`. Each stage comes with the builder at the place for its code.

    `constant` says which operands are, and `strides` how the result is laid out.
    """
    is_chain = bool(stages_called(source))
    whole, parts = _joined(source) if is_chain else (source, [(source, live_ops(source))])
    kernel = Kernel(into, whole, constant, options)
    output = kernel.output(strides)
    stages = [
        Stage(
            kernel,
            function.name,
            ops[-1].result if ops else whole.returned[0],
            output,
            ops,
            function.attrs.get("schedule"),
            function.attrs.get("row_rank"),
        )
        for function, ops in parts
    ]
    if not is_chain:
        return kernel, iter(stages)
    assert source.program is not None
    kernel.between_stages.update(stage.result for stage in stages[:-1])
    return kernel, chain_plan_of(source.program, source, options.target).turns(stages)


def _joined(chain: Function) -> tuple[Function, list[tuple[Function, tuple[Instruction, ...]]]]:
    """One function with the ops of every stage, and each stage's share of them."""
    whole, parts = Function(chain.name), []
    inside = {x: Value(x.name, *x.type) for x in chain.parameters}
    body = whole.add_block(BasicBlock("entry", inside.values()))
    for call, stage in zip(chain.body.instructions[1:-1], stages_called(chain), strict=True):
        mapping = {x: inside[y] for x, y in zip(stage.parameters, call.operands, strict=True)}
        ops = tuple(clone_instruction(op, mapping) for op in live_ops(stage))
        for op in ops:
            body.insert(op)
        inside[call.result] = mapping[stage.returned[0]]
        parts.append((stage, ops))
    body.insert(Instruction(OpCode.RETURN, [inside[chain.returned[0]]]))
    return whole, parts


def structure(function: Function) -> Hashable:
    """Equal for fused functions that differ only in names and origins."""
    numbers: dict[Value, int] = {}
    parts: list[Hashable] = [repr(function.attrs), *map(structure, stages_called(function))]
    for op in function.walk():
        attrs = () if op.opcode is OpCode.CALL else tuple(map(_hashable, op.attrs.values()))
        parts += op.opcode, attrs, tuple(map(numbers.__getitem__, op.operands))
        for result in op.results:
            parts.append((result.dtype, result.shape, result.is_buffer))
            numbers[result] = len(numbers)
    return tuple(parts)


def _hashable(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        return attr.tobytes()
    return repr(attr) if isinstance(attr, float) else attr
