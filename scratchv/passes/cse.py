"""Common subexpression elimination: an instruction that repeats a dominating one is dropped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import TypeAlias

from scratchv.ir import BasicBlock, Function, Instruction, OpCode, Value
from scratchv.ir.analysis import immediate_dominators
from scratchv.ir.ops import OPS
from scratchv.ir.origins import merged
from scratchv.passes.facts import commutes
from scratchv.passes.registry import register_pass

_Table: TypeAlias = dict[Hashable, Instruction]

# Larger constants are compared by where they are, so that weights are never read.
_SMALL_CONSTANT_BYTES = 1024


@register_pass("cse", "Reuse the result of an equal instruction that has already run")
def eliminate_common_subexpressions(function: Function) -> None:
    children: dict[BasicBlock | None, list[BasicBlock]] = defaultdict(list)
    for block, parent in immediate_dominators(function).items():
        children[parent].append(block)
    table: _Table = {}
    pending = [(function.body, 0)]
    while pending:
        block, inherited = pending.pop()
        _truncate(table, inherited)
        _visit(block, table)
        pending += [(child, len(table)) for child in reversed(children[block])]


def _truncate(table: _Table, size: int) -> None:
    while len(table) > size:
        table.popitem()


def _visit(block: BasicBlock, table: _Table) -> None:
    for op in block.instructions[1:]:
        for region in op.regions:
            # A `compute` is closed, and a parallel loop becomes a function of its own.
            sealed = op.opcode is OpCode.COMPUTE or op.attrs.get("parallel")
            size = len(table)
            _visit(region, {} if sealed else table)
            _truncate(table, size)
        key = _key(op)
        if key is not None and (earlier := table.setdefault(key, op)) is not op:
            if op.opcode is not OpCode.LOAD_CONST:  # a 0 that every layer uses is none of them
                earlier.origins = merged(earlier.origins, op.origins)
            op.replace_with(*earlier.results)


def _key(op: Instruction) -> Hashable | None:
    """What equal instructions share, or None for one that must not be merged."""
    if op.opcode is OpCode.CHECK:  # the second check of a condition cannot fail
        return op.opcode, op.operands
    if op.opcode is OpCode.COMPUTE:
        if any(OPS[inner.opcode].reads_memory for inner in op.regions[0].walk()):
            return None
        return op.opcode, op.operands, _attributes(op), _structure(op.regions[0])
    if op.regions or not OPS[op.opcode].pure:
        return None
    return op.opcode, frozenset(op.operands) if commutes(op) else op.operands, _attributes(op)


def _attributes(op: Instruction) -> Hashable:
    attrs = op.attrs
    if op.opcode is OpCode.LOAD_CONST:
        array = attrs["value"]
        small = array.nbytes <= _SMALL_CONSTANT_BYTES
        content = array.tobytes() if small else (array.ctypes.data, array.strides)
        return attrs["dtype"], attrs["buffer"], array.shape, content
    if not attrs:
        return None
    # As text, a float tells 0.0 from -0.0.
    return frozenset((k, repr(v) if type(v) is float else v) for k, v in attrs.items())


def _structure(region: BasicBlock) -> Hashable:
    """A closed region, with each value as its position."""
    numbers: dict[Value, int] = {}
    rows = []
    for op in region.walk():
        operands = tuple(numbers.get(value, value) for value in op.operands)
        rows.append((op.opcode, operands, _attributes(op), len(op.results)))
        for result in op.results:
            numbers[result] = len(numbers)
    return tuple(rows)
