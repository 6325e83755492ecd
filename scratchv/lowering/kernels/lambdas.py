"""Inlining a `compute` region at an index, with its index arithmetic kept as expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from scratchv.ir import BasicBlock, DataType, Instruction, OpCode, Value
from scratchv.ir.expr import Dim, clamp
from scratchv.ir.ops import OPS
from scratchv.ir.shapes import Index
from scratchv.ir.sizes.evaluation import evaluate_index

if TYPE_CHECKING:
    from scratchv.lowering.kernels.reader import ElementReader

# What is 0 or more where a comparison of indices holds.
_MARGINS: dict[OpCode, Callable[[Dim, Dim], Dim]] = {
    OpCode.GE: lambda left, right: left - right,
    OpCode.GT: lambda left, right: left - right - 1,
    OpCode.LE: lambda left, right: right - left,
    OpCode.LT: lambda left, right: right - left - 1,
}
_NO_OVERFLOW = 1 << 30


def inline_compute(at: ElementReader, op: Instruction, index: Index) -> Value:
    return InlinedLambda(at, op, index).run(op.regions[0])[0]


def fixed_dim(inner: Value) -> Dim | None:
    """An index in a lambda that depends on nothing but the model's sizes."""
    op = inner.instruction
    if op is None or inner.dtype is not DataType.INDEX or op.opcode in (OpCode.LABEL, OpCode.FOR):
        return None
    dims = {x: dim for x in op.operands if (dim := fixed_dim(x)) is not None}
    return _index(op, dims.__getitem__) if dims.keys() == set(op.operands) else None


def _index(op: Instruction, dim_of: Callable[[Value], Dim]) -> Dim | None:
    opcode = op.opcode
    if opcode is OpCode.LOAD_CONST:
        return int(op.attrs["value"])
    if opcode is OpCode.DIM:
        (dim,) = op.attrs["values"]
        return dim  # type: ignore[no-any-return]
    if not OPS[opcode].on_sizes or any(x.dtype is not DataType.INDEX for x in op.operands):
        return None
    return evaluate_index(OPS[opcode], [*map(dim_of, op.operands)], op.attrs)


class InlinedLambda:
    """The region of a `compute`, at one index. `values` and `dims` hold what has been built."""

    def __init__(self, at: ElementReader, op: Instruction, index: Index) -> None:
        self.at, self.build, self.region = at, at.build, op.regions[0]
        self.tensors = dict(zip(self.region.parameters[len(index) :], op.operands, strict=True))
        self.values: dict[Value, Value] = {}
        self.dims: dict[Value, Dim] = dict(zip(self.region.parameters, index, strict=False))

    def value(self, inner: Value) -> Value:
        if inner in self.tensors:
            return self.at.read(self.tensors[inner], ())
        return self.values[inner] if inner in self.values else self.build.index(self.dims[inner])

    def dim(self, inner: Value) -> Dim:
        return self.dims[inner] if inner in self.dims else self.build.as_dim(self.value(inner))

    def run(self, block: BasicBlock) -> list[Value]:
        for op in block.instructions[1:-1]:
            self._build(op)
        return [self.value(operand) for operand in block.last.operands]

    def evaluate(self, inner: Value) -> Value:
        """Builds only what `inner` still needs."""
        wanted, needed = {inner}, []
        for op in reversed(list(self.region.walk())):
            missing = wanted.intersection(op.results).difference(self.values, self.dims)
            if missing and op.opcode is not OpCode.LABEL:
                wanted.update(op.operands, op.captures())
                needed.append(op)
        for op in reversed(needed):
            self._build(op)
        return self.value(inner)

    def _build(self, op: Instruction) -> None:
        if op.opcode is OpCode.FOR:
            self.values.update(zip(op.results, self._loop(op), strict=True))
            return
        dim = _index(op, self.dim) if op.result.dtype is DataType.INDEX else None
        if dim is not None and self.at.can_index_with(dim):
            self.dims[op.result] = dim
        else:
            self.values[op.result] = self._scalar(op)

    def _scalar(self, op: Instruction) -> Value:
        build = self.build
        if op.opcode is OpCode.LOAD_CONST:
            return build.constant(op.attrs["value"].item(), op.result.dtype)
        if op.opcode is OpCode.DIM:
            return build.cast(build.index(op.attrs["values"][0]), op.result.dtype)
        if op.opcode in _MARGINS and all(x in self.dims for x in op.operands):
            sides = [self.dims[x] for x in op.operands]
            is_small = all(abs(side) < _NO_OVERFLOW for side in sides if isinstance(side, int))
            if is_small and (mask := self.at.lane_mask(_MARGINS[op.opcode](*sides))):
                return mask
        if op.opcode is not OpCode.ELEMENT:
            return build.op(op.opcode, *map(self.value, op.operands), **op.attrs)
        inner = op.operands[0]
        if inner not in self.tensors:  # a scalar made in the region
            return self.value(inner)
        index = tuple(map(self.dim, op.operands[1 : 1 + inner.rank]))
        if op.attrs["guarded"]:
            return self.at.read_or(self.tensors[inner], index, self.value(op.operands[-1]))
        index = tuple(clamp(i, 0, size - 1) for i, size in zip(index, inner.shape, strict=True))
        return self.at.read_or(self.tensors[inner], index, 0)  # 0 only if the tensor is empty

    def _loop(self, op: Instruction) -> Sequence[Value]:
        build, region = self.build, op.regions[0]
        start, stop = map(self.dim, op.operands[:2])
        counter, *carried = region.parameters

        def turn(position: Dim, values: Sequence[Value]) -> Sequence[Value]:
            if counter.dtype is DataType.INDEX:
                self.dims[counter] = position
            else:
                self.values[counter] = build.cast(build.index(position), counter.dtype)
            self.values.update(zip(carried, values, strict=True))
            return self.run(region)

        return self.at.loop(start, stop, [*map(self.value, op.operands[2:])], turn)
