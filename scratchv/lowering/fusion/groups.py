"""Fusion: deciding which tensors are never stored, and outlining each group as a function.

The graph is walked backwards. Each group says at which index it reads its operands, as an
expression over its own result's indices. An op joins a group if that group is its only reader,
reads it at one index, and would not compute its elements more than once. Views cost nothing, so
every reader takes its own copy of them. A group has one result, so groups cannot form a cycle.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from scratchv.ir import BasicBlock, Instruction, OpCode, Program, Value
from scratchv.ir.checks.fused_rules import SERIAL
from scratchv.ir.checks.levels import set_level
from scratchv.ir.expr import Dim, free_symbols, product, proves_le, symbol, symbol_name, terms_of
from scratchv.ir.ops import OPS
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import Index, Shape, broadcast_index, linearize
from scratchv.ir.types import Level
from scratchv.lowering.anchors import (
    POOLS,
    is_anchor,
    is_decoded_weight,
    is_depthwise,
    row_shape,
    terms_per_element,
)
from scratchv.lowering.blockwise import blockwise
from scratchv.lowering.fusion.outline import outline
from scratchv.options import Options
from scratchv.passes.branches.structure import structure_branches
from scratchv.passes.inline import inline_calls
from scratchv.passes.registry import register_pass

# Keeps kernels quick to compile, and the reader's recursion shallow.
_MOST_OPS = 64
_MOST_OPS_TO_SAVE_MEMORY = 192  # in chains that are no deeper
# A smaller concatenation is cheaper to select from than to write in place.
_SMALL_CONCAT = 256
# A contraction can read a transposed input in place if a tile touches only this many planes.
_MOST_STRIDED_DEPTH = 16
_MOST_GATHERING_READERS = 3
_LOOPING = POOLS | {OpCode.REDUCE, OpCode.CONV}


@dataclass(eq=False)
class _Group:
    root: Instruction
    index: Index
    anchor: Instruction | None  # the contraction that the root is an epilogue of
    ops: dict[Instruction, None] = field(default_factory=dict)
    depths: dict[Instruction, int] = field(default_factory=dict)  # in ops from the root, at most
    row_rank: int | None = None
    row_indices: dict[Shape, Index] = field(default_factory=dict)

    def depth_of(self, op: Instruction) -> int:
        """Of an op that only this group reads, perhaps through views."""
        users = op.result.users
        depths = (
            self.depths[u] if u in self.depths else self.depth_of(u) for u in users if u in self.ops
        )
        return 1 + max(depths, default=0)


@dataclass(slots=True)
class _Read:
    group: _Group
    index: Index
    once: bool  # no element is read twice
    direct: bool  # only elementwise ops of the root's shape lie between here and the root
    inline: bool = True  # the reader can take computed elements, and not just memory


@register_pass("fuse", "Outline each group of ops that will share a kernel", "program")
def fuse(program: Program, options: Options) -> None:
    structure_branches(program)
    inline_calls(program)
    fuser = _Fuser(program.entry.body, options)
    program.remove_functions(program.functions[1:])  # nothing calls them
    groups = [(g.root, list(g.ops), g.row_rank) for g in reversed(fuser.groups)]
    outline(program, groups)
    set_level(program, Level.FUSED)


def _is_kernel_op(op: Instruction) -> bool:
    definition = OPS[op.opcode]
    return (
        definition.pure and definition.category != "control" and op.opcode is not OpCode.LOAD_CONST
    )


def _epilogues(body: BasicBlock) -> tuple[dict[Value, Instruction], set[Value]]:
    """The contraction that each value could be an epilogue of, and the values that had better be.

    Once a value has narrowed to its quantised type, what follows may as well go elsewhere.
    """
    anchors: dict[Value, Instruction] = {}
    order: dict[Instruction, int] = {}
    firm: set[Value] = set()
    carries: dict[Value, bool] = {}
    for op in body.walk():
        if is_anchor(op):
            order[op] = len(order)
            anchors[op.result] = op
            firm.add(op.result)
        elif OPS[op.opcode].elementwise:
            fed = [x for x in op.operands if carries.get(x)]
            if not fed:
                continue
            latest = max(fed, key=lambda x: order[anchors[x]])
            anchors[op.result] = anchors[latest]
            narrowed = latest.dtype.bytes < anchors[latest].result.dtype.bytes
            if latest in firm and not (narrowed and op.result.dtype.bytes > latest.dtype.bytes):
                firm.add(op.result)
        else:
            continue
        carries[op.result] = all(
            user.block is op.block
            and OPS[user.opcode].elementwise
            and user.result.shape == op.result.shape
            for user in op.result.users
        )
    return anchors, firm


class _Fuser:
    def __init__(self, body: BasicBlock, options: Options) -> None:
        self.enabled, self.target = options.fuse, options.target
        self.most_ops = _MOST_OPS_TO_SAVE_MEMORY if options.saves_memory else _MOST_OPS
        self.groups: list[_Group] = []
        self.reads: dict[Value, list[_Read]] = defaultdict(list)
        self.stored: set[Value] = set()
        self.anchors, self.firm = _epilogues(body)
        self._positions: set[str] = set()  # the symbols that are indices, and not sizes
        self._block(body)

    def _fresh(self, shape: Shape) -> Index:
        return tuple(0 if size == 1 else self._position(size) for size in shape)

    def _position(self, size: Dim) -> Dim:
        self._positions.add(name := f"position {len(self._positions)}")
        return symbol(name, 0, size - 1)

    def _loop_symbols(self, index: Index) -> set[str]:
        return self._positions.intersection(free_symbols(*index))

    def _block(self, block: BasicBlock) -> None:
        for op in reversed(block.instructions):
            if not _is_kernel_op(op):
                self.stored.update(op.operands)
                for region in op.regions:
                    self._block(region)
                continue
            reads = self.reads.pop(op.result, [])
            if op.result not in self.stored and (not reads or self._join(op, reads)):
                continue
            if op.opcode is OpCode.RESHAPE or self._writes_in_place(op):
                self.stored.update(op.operands)  # the entry function needs no kernel for these
                continue
            group = _Group(op, self._fresh(op.result.shape), self.anchors.get(op.result))
            self.groups.append(group)
            if row_shape(op):
                group.row_rank = op.result.rank
            self._add(op, _Read(group, group.index, once=True, direct=True))

    def _writes_in_place(self, op: Instruction) -> bool:
        return op.opcode is OpCode.CONCAT and not proves_le(op.result.size, _SMALL_CONCAT)

    def _join(self, op: Instruction, reads: list[_Read]) -> bool:
        group, index = reads[0].group, reads[0].index
        if not self.enabled or op.opcode in SERIAL or OPS[op.opcode].source:
            return False
        full = len(group.ops) >= self.most_ops or group.depth_of(op) >= _MOST_OPS
        if op.block is not group.root.block or (full and not is_anchor(op)):
            return False
        if any(r.group is not group or r.index != index or not r.inline for r in reads):
            return False
        read = _Read(group, index, True, all(r.direct for r in reads))
        once = all(r.once for r in reads)
        if op.result in self.firm:
            if not (read.direct and group.anchor is self.anchors[op.result]):
                return False
        elif not once and _widens(op) and group.row_rank is None:
            read = replace(read, once=False)
        elif row_shape(op) or not once:
            if not self._join_row(op, group, index):
                return False
        elif op.opcode in _LOOPING or (op.regions and any(i.regions for i in op.regions[0])):
            if group.anchor or group.row_rank is not None:
                return False
        elif self._writes_in_place(op) and (
            len(op.operands) > 2 or any(x in self.firm for x in op.operands)
        ):
            return False
        self._add(op, read)
        return True

    def _join_row(self, op: Instruction, group: _Group, index: Index) -> bool:
        """Whether the op's result is one value for each row of the group's, so is computed once."""
        if group.anchor or not (row_shape(op) or OPS[op.opcode].elementwise):
            return False
        shape, mentioned = group.root.result.shape, self._loop_symbols(index)
        for rank in range(len(shape), -1, -1) if group.row_rank is None else [group.row_rank]:
            if (
                mentioned == self._loop_symbols(group.index[:rank])
                and product(shape[:rank]) == op.result.size
            ):
                group.row_rank = rank
                return True
        return False

    def _add(self, op: Instruction, read: _Read) -> None:
        group, definition = read.group, OPS[op.opcode]
        group.depths[op] = group.depth_of(op) if group.ops else 0
        group.ops[op] = None
        if definition.source:
            self._read(op.operands[0], self._through(op, read))
        elif definition.elementwise:
            for x in op.operands:
                if x.constant:
                    continue
                is_like = x.shape == op.result.shape
                whole = read.once and (is_like or x.size == op.result.size)
                index = broadcast_index(read.index, x.shape)
                self._read(x, _Read(group, index, whole, read.direct and is_like))
        elif tail := row_shape(op):
            x = op.operands[0]
            index = (*read.index[: x.rank - len(tail)], *self._row_index(group, tail))
            self._read(x, _Read(group, index, once=True, direct=False))
        else:
            for position, x in enumerate(op.operands):
                if x.constant:
                    continue
                once = _reads_once(op, position)
                inline = once or op.opcode in POOLS or self._decodes(op, position)
                # Several lookups at one place in their tables can share the work of finding it.
                looks_up = op.opcode is OpCode.GATHER and once and op.operands[0].rank == 1
                index = read.index if looks_up else self._fresh(x.shape)
                operand = _Read(group, index, once, False, inline or op.opcode is OpCode.ATTENTION)
                if op.opcode is OpCode.SCATTER and position == 0:
                    self.stored.add(x)
                else:
                    self._read(x, operand, _tiled_by(op, group) if position == 0 else None)

    def _decodes(self, op: Instruction, position: int) -> bool:
        """Whether a contraction's tile takes in the `dequantize` that gives this operand."""
        if position == 0:
            return (found := blockwise(op, self.target)) is not None and found.dot is not None
        return is_anchor(op) and is_decoded_weight(op.operands[position])

    def _row_index(self, group: _Group, shape: Shape) -> Index:
        """Passes over rows of one shape share their indices, and so can share their elements."""
        sizes = tuple(size for size in shape if size != 1)
        if not group.row_indices:
            tail = slice(group.row_rank, None)
            own = tuple(size for size in group.root.result.shape[tail] if size != 1)
            group.row_indices[own] = tuple(i for i in group.index[tail] if i != 0)
        positions = iter(group.row_indices.setdefault(sizes, self._fresh(sizes)))
        return tuple(0 if size == 1 else next(positions) for size in shape)

    def _through(self, view: Instruction, read: _Read) -> _Read:
        source = OPS[view.opcode].source
        assert source is not None
        x = view.operands[0]
        repeats = view.opcode is OpCode.BROADCAST and x.size != view.result.size
        index = broadcast_index(source(view, read.index), x.shape)
        return replace(read, index=index, once=read.once and not repeats, direct=False)

    def _read(self, value: Value, read: _Read, contraction: Instruction | None = None) -> None:
        """Takes in the views that lead to `value`, as far as the reader can follow them."""
        steps, root = [(value, read)], read.group.root
        updated = root.operands[0] if root.opcode is OpCode.SCATTER else None  # always an argument
        while self.enabled and len(steps) < _MOST_OPS // 8:
            view = steps[-1][0].instruction
            if view is None or not OPS[view.opcode].source or view.result is updated:
                break
            if self.target.has_caches and _is_worth_storing(view):
                break
            steps.append((view.operands[0], self._through(view, steps[-1][1])))
        while (
            contraction and len(steps) > 1 and not _streams(contraction, read.index[-1], *steps[-1])
        ):
            steps.pop()
        read.group.ops.update((x.instruction, None) for x, _ in steps[:-1] if x.instruction)
        base, last = steps[-1]
        self.reads[base].append(last)


def _tiled_by(op: Instruction, group: _Group) -> Instruction | None:
    """The contraction whose tile loads its rows from this op's first operand."""
    if op.opcode is OpCode.DEQUANTIZE and group.anchor and group.anchor.operands[0] is op.result:
        return group.anchor
    return op if is_anchor(op) else None


def _reads_once(op: Instruction, position: int) -> bool:
    x = op.operands[position]
    if op.opcode in POOLS:
        return proves_le(op.result.size * terms_per_element(op), x.size)
    if op.opcode is OpCode.COMPUTE:
        region = op.regions[0]
        uses = region.parameters[op.result.rank + position].uses
        outside_loops = all(user.block is region for user, _ in uses)
        return len(uses) == 1 and outside_loops and proves_le(op.result.size, x.size)
    if op.opcode is OpCode.ATTENTION:
        return position == 0
    if op.opcode is OpCode.GATHER:
        return position == 1 and x.size == op.result.size
    return op.opcode in (OpCode.REDUCE, OpCode.PAD, OpCode.CONCAT)


def _is_worth_storing(view: Instruction) -> bool:
    """A transpose that each of many readers would otherwise gather, as a decoder's cosines."""
    if view.opcode is not OpCode.TRANSPOSE or view.result.user_count <= _MOST_GATHERING_READERS:
        return False
    order = [axis for axis in view.attrs["order"] if view.operands[0].shape[axis] != 1]
    return bool(order) and order[-1] != max(order)


def _widens(op: Instruction) -> bool:
    """Doing this again at every read costs less than storing the wider tensor."""
    converts = op.opcode in (OpCode.CAST, OpCode.DEQUANTIZE)
    return converts and op.result.dtype.bytes > op.operands[0].dtype.bytes


def _streams(op: Instruction, channel: Dim, base: Value, read: _Read) -> bool:
    """Whether a contraction's innermost loop would step evenly through `base`."""
    if channel == 0:
        return True
    offset = linearize(read.index, base.shape)
    stride = sum(terms_of(offset).get(monomial, 0) for monomial in terms_of(channel))
    if symbol_name(channel) in free_symbols(offset - stride * channel):
        return False
    if stride == 1:
        return True
    if op.opcode is OpCode.CONV and (is_depthwise(op) or Window.of(op).is_padded):
        return False
    term_by_term = op.result.dtype.is_float and not op.attrs["wide"]
    return term_by_term and proves_le(op.operands[0].shape[-1], _MOST_STRIDED_DEPTH)
