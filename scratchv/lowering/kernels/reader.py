"""Reading a tensor's elements, on any machine.

Reading an element of an op's result builds that op on its operands' elements, down to loads.
That is all there is to fusion. A back end says how to load, to mask and to loop.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from scratchv.errors import UnsupportedError
from scratchv.ir import Instruction, IRBuilder, OpCode, Value
from scratchv.ir.expr import Dim, proves_le
from scratchv.ir.ops import OPS
from scratchv.ir.shapes import Index, Shape, broadcast_index
from scratchv.lowering.kernels.lambdas import inline_compute

# One turn of a loop: from the counter and the carried values, to their next values.
Turn: TypeAlias = Callable[[Dim, Sequence[Value]], Sequence[Value]]


class ElementReader(ABC):
    """The `Reader` of kernels. Each read gives an element for every lane."""

    build: IRBuilder

    def __init__(self) -> None:
        self.given: dict[Value, Value] = {}  # elements that the schedule has in registers
        self.guards: tuple[Value, ...] = ()  # while any is false, nothing may be read

    def read(self, tensor: Value, index: Index) -> Value:
        if tensor in self.given:
            return self.given[tensor]
        if 1 in tensor.shape:
            index = broadcast_index(index, tensor.shape)
        return self._remember((tensor, index, self.guards), lambda: self._evaluate(tensor, index))

    def read_or(self, tensor: Value, index: Index, outside: Value | float) -> Value:
        build = self.build
        fallback = outside if isinstance(outside, Value) else build.constant(outside, tensor.dtype)
        for position, size in zip(index, tensor.shape, strict=True):
            if size == 0 or proves_le(position, -1) or proves_le(size, position):
                return fallback
        with self.only_inside(index, tensor.shape) as inside:
            value = self.read(tensor, index)
            if inside is None:
                return value
            fill = fallback.const_value
            if self._is_masked_load(value) and fill is not None and not any(fill.tobytes()):
                return value  # it gives zero already
        return build.select(inside, value, fallback)

    @contextmanager
    def only_inside(self, index: Index, shape: Shape) -> Iterator[Value | None]:
        """Guards memory where `index` is out of range, and gives that test if one is needed."""
        outer, (inside, tests) = self.guards, self._in_range(index, shape)
        self.guards = (*outer, *tests)
        yield inside
        self.guards = outer

    def _evaluate(self, tensor: Value, index: Index) -> Value:
        if (loaded := self._load_if_stored(tensor, index)) is not None:
            return loaded
        op, build = tensor.instruction, self.build
        assert op is not None
        outer, build.origins = build.origins, op.origins or build.origins
        result = self._apply(op, index)
        build.origins = outer
        return result

    def _apply(self, op: Instruction, index: Index) -> Value:
        definition = OPS[op.opcode]
        if definition.elementwise:
            operands = [self.read(x, index[len(index) - x.rank :]) for x in op.operands]
            return self.build.op(op.opcode, *operands, **op.attrs)
        if definition.source:
            return self.read(op.operands[0], definition.source(op, index))
        if definition.element:
            return definition.element(self, op, index)
        if op.opcode is OpCode.LOAD_CONST:
            return self.build.constant(op.attrs["value"].item(), op.result.dtype)
        if op.opcode is OpCode.COMPUTE:
            return inline_compute(self, op, index)
        raise UnsupportedError(
            f"{op.opcode} has no `element`, `source` or `expand` rule to compile"
        )

    def can_index_with(self, dim: Dim) -> bool:
        """Whether a lambda's arithmetic may stay this expression, and need not become a value."""
        return True

    def lane_mask(self, margin: Dim) -> Value | None:
        """The lanes where `margin` is 0 or more, if there is a cheaper way than to compare it."""
        return None

    @abstractmethod
    def loop(self, start: Dim, stop: Dim, initial: Sequence[Value], turn: Turn) -> Sequence[Value]:
        """A loop in a lambda. Its limits may differ from lane to lane."""

    @abstractmethod
    def _remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` built for this key, if that is still in reach, or what it builds now."""

    @abstractmethod
    def _load_if_stored(self, tensor: Value, index: Index) -> Value | None: ...

    @abstractmethod
    def _in_range(self, index: Index, shape: Shape) -> tuple[Value | None, Sequence[Value]]:
        """Whether `index` lies in `shape`, as one test and as guards. None if it always does."""

    @abstractmethod
    def _is_masked_load(self, value: Value) -> bool:
        """Whether it is zero wherever the innermost guard is false."""
