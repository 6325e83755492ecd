"""Giving each buffer an offset in the arena, so that no two live buffers overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from scratchv.ir import BasicBlock, Function, Instruction, IRBuilder, OpCode, Value
from scratchv.ir.expr import Dim, proves_le, round_up
from scratchv.lowering.kernels.kernel import ALIGNMENT
from scratchv.options import Options
from scratchv.targets import Target


@dataclass(eq=False)
class Allocation:
    view: Instruction  # of the arena, at an offset yet to be chosen
    size: Dim
    first: int = 0  # the lifetime, as positions in the entry function
    last: int = 0
    offset: Dim = 0


def arena_alignment(target: Target) -> int:
    return 8 if target.microcontroller else ALIGNMENT


def plan_memory(
    build: IRBuilder, entry: Function, allocations: Sequence[Allocation], options: Options
) -> Dim:
    """Fills in the offsets, and returns the arena's size."""
    _find_lifetimes(entry, allocations)
    for allocation in allocations:
        allocation.size = round_up(allocation.size, ALIGNMENT)
    size = _place_static([a for a in allocations if isinstance(a.size, int)])
    total = _place_dynamic([a for a in allocations if not isinstance(a.size, int)], size)
    build.before(entry.body.instructions[1]).origin = ""
    for allocation in allocations:
        allocation.view.set_operands([allocation.view.operands[0], build.index(allocation.offset)])
    return total


def _find_lifetimes(entry: Function, allocations: Sequence[Allocation]) -> None:
    owners: dict[Value, Allocation] = {a.view.result: a for a in allocations}
    position = 0

    def visit(block: BasicBlock, used: set[Allocation]) -> None:
        nonlocal position
        for op in block.instructions:
            position += 1
            read = {owners[operand] for operand in op.operands if operand in owners}
            if op.opcode is OpCode.VIEW and read:
                owners[op.result] = next(iter(read))
            elif op.opcode is OpCode.VIEW and op.result in owners:
                owners[op.result].first = owners[op.result].last = position
            start, inner = position, set[Allocation]()
            for region in op.regions:
                visit(region, inner)
            # What a region reads from outside lasts to its end: a loop may come round again.
            read.update(allocation for allocation in inner if allocation.first < start)
            for allocation in read:
                allocation.last = position
            used |= read

    visit(entry.body, set())


def _place_static(allocations: Sequence[Allocation]) -> int:
    """Largest first, each in the lowest gap that its contemporaries leave."""
    rivals: dict[Allocation, list[Allocation]] = {allocation: [] for allocation in allocations}
    live: list[Allocation] = []
    for allocation in sorted(allocations, key=lambda a: a.first):
        live = [other for other in live if other.last >= allocation.first]
        for other in live:
            rivals[other].append(allocation)
            rivals[allocation].append(other)
        live.append(allocation)
    sizes = {a: a.size for a in allocations if isinstance(a.size, int)}
    spans: dict[Allocation, tuple[int, int]] = {}
    for allocation in sorted(allocations, key=lambda a: -sizes[a]):
        offset = 0
        for start, end in sorted(spans[other] for other in rivals[allocation] if other in spans):
            if offset + sizes[allocation] <= start:
                break
            offset = max(offset, end)
        allocation.offset, spans[allocation] = offset, (offset, offset + sizes[allocation])
    return max((end for _, end in spans.values()), default=0)


def _place_dynamic(allocations: Sequence[Allocation], start: Dim) -> Dim:
    """Symbolic sizes have no order, so buffers share a slot only if one surely holds the other."""
    slots: list[list[Allocation]] = []
    sizes: list[Dim] = []
    for allocation in sorted(allocations, key=lambda a: a.first):
        free = [n for n, slot in enumerate(slots) if slot[-1].last < allocation.first]
        fits = [n for n in free if sizes[n] == allocation.size]
        fits = fits or [n for n in free if proves_le(allocation.size, sizes[n])]
        grows = fits or [n for n in free if proves_le(sizes[n], allocation.size)]
        if not grows:
            slots.append([allocation])
            sizes.append(allocation.size)
            continue
        slots[grows[0]].append(allocation)
        if not fits:
            sizes[grows[0]] = allocation.size
    for slot, size in zip(slots, sizes, strict=True):
        for allocation in slot:
            allocation.offset = start
        start += size
    return start
