"""The builder for loop-level kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from scratchv.ir import BasicBlock, DataType, IRBuilder, OpCode, Program, Value
from scratchv.ir.building.folding import evaluate
from scratchv.ir.expr import (
    Atom,
    Dim,
    as_atom,
    clamp,
    free_symbols,
    from_terms,
    proves_le,
    symbol,
    terms_of,
)
from scratchv.ir.ops import OPS
from scratchv.ir.ops.reduction import COMBINERS
from scratchv.ir.shapes import Index, Shape, static_shape
from scratchv.targets import Target

UNROLLED_TERMS = 4


class KernelBuilder(IRBuilder):
    """Hoists and shares as it builds, and lets an index expression differ from lane to lane."""

    def __init__(
        self, program: Program, target: Target, model_symbol: Callable[[str], Value]
    ) -> None:
        super().__init__(program, hoist=True)
        self.target = target
        self._unsigned = DataType.UINT32 if target.pointer_bits == 32 else DataType.UINT64
        self._model_symbol = model_symbol
        self._lanes: dict[str, int] = {}
        self._varying: set[str] = set()
        self._own: set[str] = set()

    def op(self, opcode: OpCode, *operands: Value, **attrs: Any) -> Value:
        definition = OPS[opcode]
        if definition.elementwise:
            if all(operand.constant and not operand.shape for operand in operands):
                attrs = definition.with_defaults(attrs)
                dtype = definition.result_types(operands, attrs)[0].dtype
                arrays: list[Any] = [operand.const_value for operand in operands]
                return self.constant(evaluate(definition, arrays, attrs, dtype).item(), dtype)
            # Expanding here lets the parts that a loop does not change leave it.
            if definition.expand and operands[0].dtype.computes_in is operands[0].dtype:
                return definition.expand(self, *operands, **definition.with_defaults(attrs))
        return super().op(opcode, *operands, **attrs)

    def lane(self, lanes: int, active: Dim) -> Dim:
        """A symbol that is each lane's own number, where only the first `active` lanes count."""
        if lanes == 1:
            return 0
        name = f"$lane{next(self._numbers)}"
        self._lanes[name] = lanes
        self._own.add(name)
        self._varying.add(name)
        return symbol(name, 0, active - 1)

    def as_dim(self, value: Value, lower: Dim | None = None, upper: Dim | None = None) -> Dim:
        dim = super().as_dim(value, lower, upper)
        self._own.update(free_symbols(dim))
        if value.shape:
            self._varying.update(free_symbols(dim))
        return dim

    def own_symbols(self, *dims: Dim) -> set[str]:
        """The counters and lanes that `dims` mention, as opposed to the model's sizes."""
        return self._own.intersection(free_symbols(*dims))

    def varies(self, dim: Dim) -> bool:
        return not isinstance(dim, int) and not self._varying.isdisjoint(free_symbols(dim))

    def varying_part(self, dim: Dim) -> Dim:
        return from_terms(
            {m: f for m, f in terms_of(dim).items() if self.varies(from_terms({m: 1}))}
        )

    def _term(self, monomial: Sequence[Atom], factor: int) -> Value:
        lanes = self._lanes.get(monomial[0].text) if len(monomial) == 1 else None
        if lanes is None:
            return super()._term(monomial, factor)
        return self.remember(
            ("steps", lanes, factor),
            lambda: self.constant(factor * np.arange(lanes), DataType.INDEX),
        )

    def lane_numbers(self, lanes: int, dtype: DataType = DataType.INDEX) -> Value:
        return self.remember(
            ("lanes", lanes, dtype), lambda: self.constant(np.arange(lanes), dtype)
        )

    def _atom(self, atom: Atom) -> Value:
        if atom.text in self._lanes:
            return self.lane_numbers(self._lanes[atom.text])
        if atom.kind == "symbol" and atom.text not in self._symbols:
            self.name_index(atom.text, self._model_symbol(atom.text))
        return super()._atom(atom)

    def remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` built for this key in an open block, or else what it builds now."""
        found = self._find_shared(key)
        if found is None:
            found = self._scope().shared[key] = make()
        return found

    def in_range(self, index: Index, shape: Shape) -> list[Value]:
        """The tests, of those that bounds cannot settle, that `index` lies in `shape`."""
        tests: list[Value] = []
        for position, size in zip(index, shape, strict=True):
            margins = [m for m in (position, size - 1 - position) if not proves_le(0, m)]
            if self.varies(position):
                tests += map(self.lanes_not_negative, margins)
            elif len(margins) == 2:  # as unsigned, a negative position is too large
                sides = (self.cast(self.index(side), self._unsigned) for side in (position, size))
                tests.append(self.lt(*sides))
            elif margins == [position]:
                tests.append(self.ge(self.index(position), 0))
            elif margins:
                tests.append(self.lt(self.index(position), self.index(size)))
        return tests

    def lanes_not_negative(self, dim: Dim) -> Value:
        """Without dividing vectors, and where it can be, as a bound on the lane's number."""
        moving = self.varying_part(dim)
        rest = dim - moving
        for sign in (1, -1):
            atom = as_atom(sign * moving)
            if atom and atom.kind == "//" and isinstance(by := atom.arguments[1], int):
                return self.lanes_not_negative(
                    sign * atom.arguments[0] + rest * by + (by - 1) * (sign < 0)
                )
            if atom and atom.text in self._lanes:
                below = self.first_lanes(self._lanes[atom.text], -rest if sign > 0 else rest + 1)
                return self.not_(below) if sign > 0 else below
        return self.ge(self.index(dim), 0)

    def first_lanes(self, lanes: int, count: Dim) -> Value:
        """A mask. The comparison is no wider than a register, to keep it to one instruction."""
        if isinstance(count, int):
            return self.remember(
                ("mask", lanes, count), lambda: self.constant(np.arange(lanes) < count)
            )
        fits = 4 * lanes <= self.target.vector_bytes or lanes > 127
        dtype = DataType.INT32 if fits else DataType.INT8
        return self.lt(
            self.lane_numbers(lanes, dtype), self.cast(self.index(clamp(count, 0, lanes)), dtype)
        )

    @contextmanager
    def only_if(self, tests: Sequence[Value]) -> Iterator[None]:
        condition = self.all_of(tests)
        with self.when(condition) if condition else nullcontext():
            yield

    def load_constant(self, buffer: Value, position: Dim, lanes: int, mask: Value | None) -> Value:
        """A load from memory that never changes, which may therefore leave loops."""
        index, offset = self._address(position)
        return self._shared_op(
            OpCode.LOAD, buffer, index, *filter(None, [mask]), offset=offset, lanes=lanes
        )

    def nibble(self, pairs: Value, position: Dim, dtype: DataType) -> Value:
        """The 4-bit element at `position`, from the byte that holds it."""
        shift = self.cast(self.index(position % 2 * 4), DataType.UINT8)
        return self.cast(self.shr(pairs, shift), dtype)

    def load_nibbles(self, buffer: Value, position: Dim, lanes: int, dtype: DataType) -> Value:
        """4-bit elements from bytes that hold two each. A vector starts at an even position."""
        if lanes == 1:
            return self.nibble(self.load(buffer, position // 2), position, dtype)
        count = lanes // 2
        pairs = self.load(buffer, position // 2, count)
        order = [lane // 2 + lane % 2 * count for lane in range(lanes)]
        return self.cast(self.shuffle([pairs, self.shr(pairs, 4)], order), dtype)

    def all_of(self, tests: Sequence[Value | None]) -> Value | None:
        result = None
        for test in sorted(filter(None, tests), key=lambda test: (test.rank, self._depth(test))):
            result = test if result is None else self.and_(result, test)
        return result

    @property
    def depth(self) -> int:
        return len(self._scopes)

    @contextmanager
    def outside(self, depth: int) -> Iterator[None]:
        """Builds ahead of the loops that were opened since the builder had this `depth`."""
        suspended = self._scopes[depth:]
        del self._scopes[depth:]
        try:
            yield
        finally:
            self._scopes += suspended

    @contextmanager
    def draft(self) -> Iterator[BasicBlock]:
        """A block to try something in, which is thrown away."""
        block = BasicBlock()
        with self._inside(block, share=False):
            yield block
        for op in block.walk():
            op.set_operands(())

    def reduce_over(self, kind: str, extents: Sequence[Dim], term: Callable[..., Value]) -> Value:
        sizes = static_shape(extents)
        if sizes is None or not 1 <= math.prod(sizes) <= UNROLLED_TERMS:
            return super().reduce_over(kind, extents, term)
        first, *others = (term(*index) for index in np.ndindex(*sizes))
        for other in others:
            first = self.op(COMBINERS[kind].opcode, first, other)
        return first
