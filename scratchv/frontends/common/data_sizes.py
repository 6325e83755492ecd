"""Sizes that data decides: a symbol for each, and what the instructions behind it tell."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from scratchv.errors import ModelError
from scratchv.ir.builder import IRBuilder
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import (
    Atom,
    Dim,
    Expr,
    ceil_div,
    free_symbols,
    from_terms,
    maximum,
    minimum,
    substitute,
    symbol,
    terms_of,
    text_length,
)
from scratchv.ir.interface import TOO_SMALL
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS
from scratchv.ir.shapes import Index, broadcast_index, delinearize, static_shape, with_axis
from scratchv.ir.sizes.analysis import SizeAnalysis, value_range
from scratchv.ir.sizes.ranges import Range
from scratchv.ir.sizes.ratio import Ratio
from scratchv.ir.types import BasicBlock, Value

_DEEPEST_LOOK = 5  # through ops with several operands
_LONGEST_CHAIN = 32
_LONGEST_SIZE = 200  # characters
_WIDE = (DataType.INT32, DataType.INT64)


class SizeBuilder(IRBuilder):
    """A folding builder that gives a size from data one symbol, however often it is computed."""

    def __init__(self) -> None:
        super().__init__(fold=True)
        self.bound_sizes: dict[str, Value] = {}  # where each bound symbol gets its value
        self.read_sizes: set[Dim] = set()  # sizes of tensors, which are therefore not negative
        self._found: dict[Hashable, tuple[Any, BasicBlock]] = {}
        self._least: dict[Atom, int] = {}  # of symbols, as checks have made sure

    def bind(self, size: Value, bound: Dim = NO_BOUND, name: str = "n") -> Expr:
        made = super().bind(size, bound, name)
        self.bound_sizes[str(made)] = size
        return made

    def _recall(self, key: Hashable) -> Any:
        """What was found in a block that is still open, or None."""
        size, block = self._found.get(key, (None, None))
        return size if any(scope.block is block for scope in self._scopes) else None

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """For a tensor whose size data decides: made twice, it would get two symbols."""
        if (made := self._recall(key)) is None:
            self._found[key] = (made := make()), self.block
        assert isinstance(made, Value)
        return made

    def simplified(self, dim: Dim) -> Dim:
        """Without the clamps that earlier checks have made idle.

        The result must not carry their knowledge along: memory is planned before any check runs.
        """
        known_of = [atom for atom in self._least if atom.text in free_symbols(dim)]
        if not known_of:
            return dim
        strong = {atom.text: symbol(atom.text, self._least[atom], atom.upper) for atom in known_of}
        plain = {atom.text: from_terms({(atom,): 1}) for atom in known_of}
        return substitute(substitute(dim, strong), plain)

    def _learn_from(self, size: Dim) -> None:
        """A tensor's size such as `2*n - 1` shows that `n` is at least 1."""
        terms = dict(terms_of(size))
        if (constant := terms.pop((), 0)) >= 0 or len(terms) != 1 or len(self._scopes) > 1:
            return
        (((atom, *others), factor),) = terms.items()
        if others or atom.kind != "symbol" or factor < 0:
            return
        if (least := -(constant // factor)) > self._least.get(atom, atom.interval[0]):
            self._least[atom] = least
            message = f"{TOO_SMALL}: the size {size} would be negative"
            self.check(self.ge(self.constant(size, DataType.INT64), 0), message)

    def named(self, size: Dim) -> Expr:
        if (name := self._recall(size)) is None:
            name = self.name_size(size)
            self.bound_sizes[str(name)] = self.constant(size, DataType.INT64)
            self._found[size] = name, self.block
        assert isinstance(name, Expr)
        return name

    def shortened(self, x: Value) -> Value:
        """For each layer's result. Names any size that has grown long, for a fresh start."""
        for size in x.shape:
            self._learn_from(size)
        shape = tuple(self.named(n) if text_length(n) > _LONGEST_SIZE else n for n in x.shape)
        return x if shape == x.shape else self.slice(x, (0,) * x.rank, shape)

    def ratios(self, value: Value, bind: bool = False) -> list[Ratio] | None:
        """The elements over symbols, if they can be written so.

        With `bind`, an integer that they are computed from gets a symbol if it has a size's range.
        """

        def from_data(leaf: Value, range_: Range) -> Array | None:
            if leaf.size != 1 or not leaf.dtype.is_integer or not (bind or self._found):
                return None
            size = self._recall(_computation(leaf))
            if size is None and bind and range_.low >= 0 and range_.ceiling is not None:
                size = self._new_size(leaf, range_, None, clamp=False)
            return None if size is None else np.array(Ratio(size)).reshape((1,) * leaf.rank)

        elements = SizeAnalysis(self.read_sizes, from_data).facts(value).elements
        return None if elements is None else list(elements.flat)

    def size(self, scalar: Value, limit: Dim | None = None, clamp: bool = False) -> Dim:
        """An integer as a size. One from data fails the run if it is over `limit`, or negative.

        With `clamp`, a negative one is 0.
        """
        if (ratios := self.ratios(scalar, bind=True)) is not None:
            return maximum(ratios[0].top, 0) if clamp else ratios[0].top
        return self._new_size(scalar, value_range(scalar), limit, clamp)

    def signed_size(self, scalar: Value) -> Dim:
        if (ratios := self.ratios(scalar, bind=True)) is not None:
            return ratios[0].top
        above = self.size(scalar, clamp=True)
        if value_range(scalar).low >= 0:
            return above
        return above - self.size(self.neg(scalar), clamp=True)

    def _new_size(self, scalar: Value, range_: Range, limit: Dim | None, clamp: bool) -> Expr:
        key, scalar = _computation(scalar), self.reshape(scalar, ())
        clamp = clamp and range_.low < 0
        if (size := self._recall((key, "clamped"))) is None:
            bounds = [maximum(bound, 0) for bound in (range_.ceiling, limit) if bound is not None]
            bound = minimum(bounds[0], bounds[-1]) if bounds else NO_BOUND
            size = self.bind(self.max(scalar, 0) if clamp else scalar, bound)
        elif not clamp:
            self.check(self.ge(scalar, 0), "a size is negative")
        self._found[(key, "clamped") if clamp else key] = size, self.block
        assert isinstance(size, Expr)
        return size


def _computation(value: Value, depth: int = _DEEPEST_LOOK) -> Hashable:
    """Equal for values that the same instructions compute."""
    value = stripped(value) if value.size == 1 else value
    op, fixed = value.instruction, known(value)
    if fixed is not None and fixed.size == 1:
        return value.dtype, fixed.item()
    if op is None or not depth or op.regions or not op.operands or not OPS[op.opcode].pure:
        return value
    operands = (_computation(operand, depth - 1) for operand in op.operands)
    return op.opcode, repr(op.attrs), value.size == 1 or value.shape, *operands


def ceiling(value: Value) -> Dim | None:
    """A bound on every element of a tensor, from how it was computed."""
    return value_range(value).ceiling


def positive_size(build: SizeBuilder, scalar: Value, role: str) -> Dim:
    """Its form shows that it is at least 1, so other sizes may divide by it before any check."""
    if (fixed := scalar.const_value) is not None and fixed < 1:
        raise ModelError(f"{role} must be positive, not {fixed}")
    scalar = build.cast(scalar, DataType.INT64)
    build.check(build.ge(scalar, 1), f"{role} must be positive")
    return build.size(build.sub(scalar, 1), clamp=True) + 1


def components(build: IRBuilder, tensor: Value) -> list[Value]:
    """Each element of a small tensor of fixed shape, as a scalar.

    Exporters join known sizes with unknown ones and then compute on the whole. Taken one by one,
    the known ones stay known.
    """
    assert isinstance(tensor.size, int)
    places = (delinearize(offset, tensor.shape) for offset in range(tensor.size))
    return [_element(build, tensor, index, _DEEPEST_LOOK) for index in places]


def _element(build: IRBuilder, tensor: Value, index: Index, depth: int) -> Value:
    for _ in range(_LONGEST_CHAIN):
        op = tensor.instruction
        if op is None or tensor.size == 1 or known(tensor) is not None:
            break
        if any(static_shape(operand.shape) is None for operand in op.operands):
            break
        definition = OPS[op.opcode]
        if op.opcode is OpCode.CONCAT:
            position = index[axis := op.attrs["axis"]]
            for tensor in op.operands:
                if isinstance(rest := position - tensor.shape[axis], int) and rest < 0:
                    break
                position = rest
            index = with_axis(index, axis, position)
        elif definition.source and static_shape(inner := definition.source(op, index)) is not None:
            tensor, index = op.operands[0], inner
        elif definition.elementwise and depth:
            parts = [
                _element(build, operand, broadcast_index(index, operand.shape), depth - 1)
                for operand in op.operands
            ]
            if op.opcode is OpCode.SELECT and parts[0].const_value is not None:
                return parts[1 if parts[0].const_value else 2]
            return build.op(op.opcode, *parts, **op.attrs)
        else:
            break
    if tensor.size != 1:
        tensor = build.slice(tensor, index, (1,) * tensor.rank)
    return build.reshape(tensor, ())


def range_length(build: SizeBuilder, start: Value, limit: Value, step: Value) -> Dim:
    """How many numbers there are from `start` up to `limit`, for three scalars."""
    fixed = step.const_value
    if fixed is None:
        build.check(build.ne(step, 0), "the step is 0")
    elif fixed == 0:
        raise ModelError("the step is 0")
    if start.dtype.is_float:
        ends = start.const_value, limit.const_value
        if fixed is not None and ends[0] is not None and ends[1] is not None:
            return max(math.ceil(float(ends[1] - ends[0]) / float(fixed)), 0)
        span, step = (build.cast(x, DataType.FLOAT64) for x in (build.sub(start, limit), step))
        count = build.neg(build.floor(build.div(span, step)))
        return build.size(build.cast(count, DataType.INT64), clamp=True)
    first, last, step = (build.cast(x, DataType.INT64) for x in (start, limit, step))
    if fixed is None:
        return build.size(
            build.neg(build.op(OpCode.FLOOR_DIV, build.sub(first, last), step)), clamp=True
        )
    span = difference(build, last, first) if fixed > 0 else difference(build, first, last)
    if abs(fixed) > 1 and build.ratios(span) is None:  # the span itself may be past any size
        count = build.neg(build.op(OpCode.FLOOR_DIV, build.neg(span), build.abs(step)))
        return build.size(count, ceiling(span), clamp=True)
    return ceil_div(build.size(span, clamp=True), abs(int(fixed)))


def difference(build: IRBuilder, end: Value, start: Value) -> Value:
    """`end - start` for integer scalars, seeing that `(start + n) - start` is `n`."""
    if start.const_value is not None and not start.const_value.any():
        return end
    total, first = stripped(end).produced_by(OpCode.ADD), stripped(start)
    if total is not None:
        for one, other in (total.operands, total.operands[::-1]):
            if stripped(one) is first:
                return build.cast(build.reshape(other, ()), end.dtype)
    return build.sub(end, start)


def stripped(value: Value) -> Value:
    """The value before any reshapes and widening casts."""
    while op := value.instruction:
        widens = op.opcode is OpCode.CAST and op.operands[0].dtype in _WIDE
        if op.opcode is not OpCode.RESHAPE and not (widens and value.dtype is DataType.INT64):
            break
        value = op.operands[0]
    return value
