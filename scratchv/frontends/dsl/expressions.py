"""Expressions to instructions. One may be wanted as a value, or as a size or an index."""

from __future__ import annotations

import math
import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from scratchv.errors import IRError
from scratchv.frontends.dsl.blocks import too_deep
from scratchv.frontends.dsl.calls import find_operator, split_arguments
from scratchv.frontends.dsl.faults import DIVIDING, FaultWatch, Met, is_within
from scratchv.frontends.dsl.inputs import LARGEST_SIZE
from scratchv.frontends.dsl.margins import keeps_within, margins_of
from scratchv.frontends.dsl.operators import (
    ELEMENTWISE,
    REDUCTIONS,
    WHOLE_TENSOR,
    average,
    conv_weight_shape,
)
from scratchv.frontends.dsl.source import Mistake, Position, blame
from scratchv.frontends.dsl.syntax import (
    Call,
    Expression,
    Infix,
    Items,
    Lambda,
    Let,
    Name,
    Numeral,
    Subscript,
)
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, Expr, free_symbols, product, proves_le, proves_within
from scratchv.ir.limits import MAX_NESTING, check_tensor_size
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value
from scratchv.support.text import suggestion

Binding: TypeAlias = "Value | Dim"

_F32 = DataType.FLOAT32
_SIZE_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_COMPARING = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True)
class ExpressionScope:
    """Builds expressions where `names` are visible."""

    build: IRBuilder
    names: Mapping[str, Binding]
    shapeless: set[Value]  # inputs that are scalars only for want of a shape
    depth: int  # of the regions open around the expression
    faults: FaultWatch
    in_lambda: bool = False
    in_where: bool = False
    # Symbols for lambda indices, whose range is known, and for numbers that only a run knows.
    indices: set[str] = field(default_factory=set)
    unknowns: set[str] = field(default_factory=set)
    # In a lambda: the faults of what `let` has bound, and what the guards prove of the indices.
    deferred: Mapping[str, Met] = field(default_factory=dict)
    margins: tuple[Dim, ...] = ()
    differences: dict[Value, Dim] = field(default_factory=dict)

    def _with(
        self, names: dict[str, Binding], met: dict[str, Met], **changes: Any
    ) -> ExpressionScope:
        outer = cast("MutableMapping[str, Binding]", self.names)
        deferred = ChainMap(met, cast("MutableMapping[str, Met]", self.deferred))
        return replace(self, names=ChainMap(names, outer), deferred=deferred, **changes)

    def _knowing(self, condition: Value, holds: bool) -> ExpressionScope:
        margins = margins_of(condition, holds, self.differences)
        return replace(self, margins=(*self.margins, *margins))

    def _noted(self, node: Expression) -> tuple[Value, Met]:
        met = Met()
        return replace(self, faults=self.faults.noting(met)).value(node), met

    def _rearranged(self) -> ExpressionScope:
        return replace(self, faults=self.faults.rearranged())

    def value(self, node: Expression, dtype: DataType = _F32) -> Value:
        """A number that is written out takes the type `dtype`."""
        with blame(node.at):
            result = self._evaluate(node, dtype)
            check_tensor_size(result.dtype, result.shape, "the result")
        if self.in_lambda and result.rank:
            raise Mistake(
                node.at,
                f"a lambda works on single elements, but this is {result.type}; "
                "index it, as in `x[i]`, or work it out on an earlier line",
            )
        return result

    def _evaluate(self, node: Expression, dtype: DataType) -> Value:
        match node:
            case Numeral():
                return self._number(node, dtype)
            case Name():
                self.faults.use(self.deferred.get(node.text, Met()))
                return self._as_value(self._look_up(node), dtype)
            case Items():
                return self.build.constant(_table(node), dtype if dtype.is_float else _F32)
            case Let():
                return self._let(node).value(node.body, dtype)
            case Infix():
                return self._chain(node, dtype)
            case Subscript():
                return self._rearranged()._subscript(node)
            case Lambda():
                return self._lambda(node)
            case Call():
                return self._call(node)

    def _number(self, node: Numeral, dtype: DataType) -> Value:
        if not math.isfinite(node.value):
            raise Mistake(node.at, "this number is too large")
        result = self.build.constant(node.value, dtype)
        if not np.isfinite(result.const_value or 0):
            raise Mistake(node.at, f"this number is too large for {dtype}")
        return result

    def _look_up(self, name: Name) -> Binding:
        if name.text not in self.names:
            hint = suggestion(name.text, filter(str.isidentifier, self.names))
            raise Mistake(name.at, f"`{name.text}` has no value here{hint}")
        return self.names[name.text]

    def _as_value(self, binding: Binding, dtype: DataType) -> Value:
        if isinstance(binding, Value):
            return binding
        return self.build.cast(self.build.index(binding), dtype)

    def _let(self, node: Let) -> ExpressionScope:
        bound: dict[str, Binding] = {}
        met: dict[str, Met] = {}
        scope = self._rearranged()._with(bound, met)
        for name, value in node.bindings:
            size = scope._dim(value)  # an index stays one, so that its range is still known
            if isinstance(size, Expr):
                bound[name.text], met[name.text] = size, Met()
            elif self.in_lambda:
                bound[name.text], met[name.text] = scope._noted(value)
            else:
                bound[name.text] = scope.value(value)
        return self._with(bound, met)

    def _chain(self, node: Infix, dtype: DataType) -> Value:
        if not node.links:
            return self.value(node.first, dtype)
        if self.in_lambda and node.links[0][0].text in ("and", "or"):
            return self._logic(node)
        if self.in_lambda and (compared := self._compare_indices(node)):
            return compared
        left: Expression | Value = node.first
        scope = self._rearranged() if any(sign.text == "@" for sign, _ in node.links) else self
        for sign, right in node.links:
            left = scope._apply(Call(sign.at, sign.text, [node.first, right]), left)
        return cast(Value, left)

    def _logic(self, node: Infix) -> Value:
        deciding = node.links[0][0].text == "or"
        operands, scope = [self._noted(node.first)], self
        result = operands[0][0]
        for sign, right in node.links:
            scope = scope._knowing(operands[-1][0], not deciding)
            operands.append(scope._noted(right))
            call = Call(sign.at, sign.text, [node.first, right])
            result = self._apply(call, result, operands[-1][0])
        if result.dtype is DataType.BOOL:
            self.faults.use_unless_decided(operands, deciding)
        else:
            for _, met in operands:
                self.faults.use(met)
        return result

    def _compare_indices(self, node: Infix) -> Value | None:
        """In exact integers, so that what a guard says of an index is true of it."""
        sign, right = node.links[0]
        if sign.text not in _COMPARING:
            return None
        first, second = self._dim(node.first), self._dim(right)
        if first is None or second is None or self.indices.isdisjoint(free_symbols(first, second)):
            return None
        call = Call(sign.at, sign.text, [node.first, right])
        result = self._apply(call, self.build.index(first), self.build.index(second))
        self.differences[result] = first - second
        return result

    def _operands(self, nodes: Sequence[Expression | Value], chooses: bool) -> list[Value]:
        """Numbers and sizes take the type of the last operand that has one of its own."""

        def adapts(node: Expression | Value) -> bool:
            bound = self.names.get(node.text) if isinstance(node, Name) else None
            return isinstance(node, Numeral) or isinstance(bound, int | Expr)

        typed: list[Expression | Value] = []
        for position, node in enumerate(nodes):
            scope, condition = self, typed[0] if chooses and typed else None
            if isinstance(condition, Value) and condition.dtype is DataType.BOOL:
                scope = replace(self, faults=self.faults.chosen_if(condition, position == 1))
                scope = scope._knowing(condition, position == 1)
            typed.append(node if isinstance(node, Value) or adapts(node) else scope.value(node))
        dtypes = [x.dtype for x in typed if isinstance(x, Value) and x.dtype is not DataType.BOOL]
        dtype = dtypes[-1] if dtypes else _F32
        return [x if isinstance(x, Value) else self.value(x, dtype) for x in typed]

    def _call(self, call: Call) -> Value:
        match call:
            case Call(operator="size"):
                return self._as_value(self._size_of_tensor(call), _F32)
            case Call(arguments=[Lambda() as term], keywords=[]) if call.operator in REDUCTIONS:
                return self._reduce(call, term)
        return replace(self, in_where=self.in_where or call.operator == "where")._apply(call)

    def _apply(self, call: Call, *leading: Expression | Value) -> Value:
        """`leading` stand in for the first operands."""
        body = find_operator(call)
        if self.in_lambda and body is WHOLE_TENSOR.get(call.operator):
            raise Mistake(
                call.at,
                f"`{call.operator}` takes whole tensors, so it cannot be inside a lambda; "
                "work it out on an earlier line",
            )
        nodes, keywords = split_arguments(call, body, self.size)
        scope = self if body is ELEMENTWISE.get(call.operator) else self._rearranged()
        given = [*leading, *nodes[len(leading) :]]
        operands = scope._operands(given, chooses=call.operator == "where")
        with blame(call.at, f"`{call.operator}`"):
            try:
                self._give_shapes(call.operator, operands, keywords)
                result = body(self.build, *operands, **keywords)
                if call.operator in DIVIDING:
                    self.faults.divide_by(operands[1])
                return result
            except IRError as error:
                raise IRError(f"{error}{self._missing_shapes(operands)}") from None

    def _give_shapes(self, name: str, operands: list[Value], keywords: dict[str, Any]) -> None:
        """Sizes an input at its first read, where that takes more than the call's own text."""
        if name == "conv" and {"out_channels", "kernel_size"} <= keywords.keys():
            x, unsized = operands[:2]
            shape = conv_weight_shape(x, keywords["out_channels"], keywords["kernel_size"])
        elif name == "reshape" and "shape" in keywords:
            unsized, shape = operands[0], (product(keywords["shape"]),)
        else:
            return
        fixed = all(isinstance(size, int) and size >= 0 for size in shape)
        if fixed and unsized in self.shapeless and not unsized.user_count:
            check_tensor_size(unsized.dtype, shape, "the input")
            unsized.shape = shape
            self.shapeless.remove(unsized)

    def _missing_shapes(self, operands: list[Value]) -> str:
        """Advice for an error that may come from an input whose shape nothing gave."""
        scalars = [operand for operand in operands if not operand.rank]
        for scalar in scalars:  # grows: a search back through what each was made from
            source = scalar.instruction
            if scalar in self.shapeless:
                name = scalar.name[1:]
                return (
                    f". The input `{name}` is a scalar, since nothing gives its shape: "
                    f"declare `input {name}: f32[...]`, or pass `--shape` or `shapes=`"
                )
            if source is not None and len(scalars) < 100:
                scalars += [operand for operand in source.operands if not operand.rank]
        return ""

    def size(self, node: Expression) -> Dim:
        """An integer that can be in a shape: fixed, or made of the inputs' sizes."""
        size = self._dim(node)
        if size is None or not self.unknowns.isdisjoint(free_symbols(size)):
            if isinstance(node, Name):
                self._look_up(node)
            raise Mistake(
                node.at, "expected a size: a whole number, or arithmetic on the inputs' sizes"
            )
        return size

    def _dim(self, node: Expression) -> Dim | None:
        """The expression in exact integers, if that is all it holds."""
        divisors: list[Dim] = []
        if (result := self._exact(node, divisors)) is not None:
            for divisor in divisors:
                if isinstance(divisor, Expr) and not proves_le(1, divisor):
                    self.faults.rearranged().divide_by(self.build.index(divisor))
        return result

    def _exact(self, node: Expression, divisors: list[Dim]) -> Dim | None:
        match node:
            case Numeral():
                return _whole(node.value)
            case Name():
                return self._binding_as_dim(self.names.get(node.text))
            case Call(operator="size"):
                return self._size_of_tensor(node)
            case Call(operator="neg", arguments=[operand]):
                return None if (size := self._exact(operand, divisors)) is None else -size
            case Infix() if all(sign.text in _SIZE_ARITHMETIC for sign, _ in node.links):
                result = self._exact(node.first, divisors)
                for sign, operand in node.links:
                    right = self._exact(operand, divisors)
                    if result is None or right is None or (right == 0 and sign.text in DIVIDING):
                        return None
                    if sign.text in DIVIDING:
                        divisors.append(right)
                    result = _SIZE_ARITHMETIC[sign.text](result, right)
                return _whole(result) if isinstance(result, int) else result
        return None

    def _binding_as_dim(self, binding: Binding | None) -> Dim | None:
        if not isinstance(binding, Value):
            return binding
        if binding.rank or binding.dtype is DataType.BOOL:
            return None
        if binding.const_value is not None:
            return _whole(binding.const_value.item())
        converted = binding.produced_by(OpCode.CAST)
        if converted is None or converted.operands[0].dtype is not DataType.INDEX:
            return None
        size = converted.operands[0].produced_by(OpCode.DIM)
        return size.attrs["values"][0] if size else self._unknown(converted.operands[0])

    def _unknown(self, number: Value) -> Dim:
        dim = self.build.as_dim(number)
        self.unknowns.update(free_symbols(dim))
        return dim

    def _size_of_tensor(self, call: Call) -> Dim:
        if len(call.arguments) not in (1, 2) or call.keywords:
            raise Mistake(call.at, "write `size(x)` for all the elements, or `size(x, axis)`")
        tensor = self._tensor(call.arguments[0])
        if len(call.arguments) == 1:
            return tensor.size
        axis = self.size(call.arguments[1])
        if not (isinstance(axis, int) and -tensor.rank <= axis < tensor.rank):
            advice = self._missing_shapes([tensor])
            raise Mistake(call.arguments[1].at, f"{tensor.type} has no axis {axis}{advice}")
        return tensor.shape[axis]

    def _tensor(self, node: Expression) -> Value:
        """As `value`, but a lambda may name a tensor here."""
        return self._evaluate(node, _F32) if isinstance(node, Name) else self.value(node)

    def whole_number(self, node: Expression, role: str) -> Dim:
        """A loop's bound or an index, which may depend on data."""
        if (exact := self._dim(node)) is not None:
            return exact
        number = self.value(node)
        if number.size != 1 or number.dtype is DataType.BOOL:
            raise Mistake(node.at, f"{role} must be one number, not {number.type}")
        number = self.build.reshape(number, ())
        message = f"{role} must be a whole number, of at most {LARGEST_SIZE:,}"
        if number.const_value is not None and _whole(number.const_value.item()) is None:
            raise Mistake(node.at, message)
        if not number.dtype.is_float:
            return self._unknown(number)
        wide = self.build.cast(number, DataType.FLOAT64 if number.dtype.bits > 32 else _F32)
        small = self.build.lt(self.build.abs(wide), LARGEST_SIZE + 1)
        valid = self.build.and_(small, self.build.eq(self.build.floor(wide), wide))
        if self.in_lambda:  # nothing can fail there, so a bad index becomes one out of range
            return self._unknown(self.build.select(valid, number, -1))
        self.build.check(valid, message)
        return self._unknown(number)

    def _subscript(self, node: Subscript) -> Value:
        tensor, count = self._tensor(node.tensor), len(node.indices)
        if count > tensor.rank or (self.in_lambda and count < tensor.rank):
            advice = self._missing_shapes([tensor])
            raise Mistake(
                node.at, f"{tensor.type} takes {tensor.rank} indices, not {count}{advice}"
            )
        index = [self.whole_number(position, "an index") for position in node.indices]
        axes = zip(node.indices, index, tensor.shape, strict=False)
        doubtful = [self._may_stray(place.at, position, size) for place, position, size in axes]
        if self.in_lambda:
            for position, size, doubt in zip(index, tensor.shape, doubtful, strict=True):
                if doubt and not keeps_within(self.margins, position, size):
                    self.faults.read_at(position, size)
            return self.build.element(tensor, index, 0 if any(doubtful) else None)
        for position, doubt in zip(index, doubtful, strict=True):
            if doubt:
                inside = is_within(self.build, position, tensor.shape[0])
                self.build.check(inside, f"an index is outside an axis of size {tensor.shape[0]}")
            row = self.build.cast(self.build.index(position), DataType.INT64)
            tensor = self.build.gather(tensor, row)
        return tensor

    def _may_stray(self, at: Position, position: Dim, size: Dim) -> bool:
        """Refuses an index that the text alone shows to be unsafe."""
        if proves_within(position, size):
            return False
        symbols = free_symbols(position)
        if isinstance(position, int) and isinstance(size, int):
            raise Mistake(at, f"the index {position} is outside an axis of size {size}")
        if not (self.in_where or self.indices.isdisjoint(symbols) or self.unknowns & {*symbols}):
            raise Mistake(
                at,
                f"this index may fall outside an axis of size {size}; "
                "shorten the lambda's range, or guard the read with `where`",
            )
        return True

    def _extents(self, node: Lambda, regions: int) -> list[Dim]:
        if self.depth + regions > MAX_NESTING:
            raise too_deep(node.at)
        extents = []
        for position, (name, extent) in enumerate(node.indices):
            if any(name.text == earlier.text for earlier, _ in node.indices[:position]):
                raise Mistake(name.at, f"the index `{name.text}` appears twice")
            extents.append(size := self.size(extent))
            if isinstance(size, int) and size < 0:
                raise Mistake(extent.at, "an index's extent cannot be negative")
        return extents

    def _body(self, node: Lambda, regions: int) -> Callable[..., Value]:
        def element(faults: FaultWatch, *index: Dim) -> Value:
            self.indices.update(free_symbols(*index))
            names = {name.text: at for (name, _), at in zip(node.indices, index, strict=True)}
            met, depth = {name: Met() for name in names}, self.depth + regions
            scope = self._with({**names}, met, in_lambda=True, depth=depth, faults=faults)
            return scope.value(node.body)

        return element

    def _lambda(self, node: Lambda) -> Value:
        if self.in_lambda:
            raise Mistake(
                node.at, "a lambda inside another must be reduced, as in `sum([k: n] => ...)`"
            )
        compute = partial(self.build.compute, self._extents(node, 1))
        return self.faults.over(self._body(node, 1), compute, compute)

    def _reduce(self, call: Call, term: Lambda) -> Value:
        if not self.in_lambda:
            inner = replace(self, in_lambda=True, depth=self.depth + 1)
            compute = partial(self.build.compute, ())
            return self.faults.over(
                lambda faults: replace(inner, faults=faults)._reduce(call, term), compute, compute
            )
        regions = len(term.indices)
        extents = self._extents(term, regions)
        total = self.faults.over(
            self._body(term, regions),
            partial(self.build.reduce_over, REDUCTIONS[call.operator], extents),
            partial(self.build.reduce_over, "max", extents),
        )
        return average(self.build, total, product(extents)) if call.operator == "mean" else total


def _whole(number: float) -> int | None:
    return int(number) if abs(number) <= LARGEST_SIZE and number == int(number) else None


def _table(node: Expression) -> Any:
    """A constant tensor, written as nested lists of numbers."""
    if isinstance(node, Numeral):
        return np.array(node.value)
    if not isinstance(node, Items):
        raise Mistake(node.at, "a list can hold only numbers, or lists of them")
    rows = [_table(item) for item in node.items]
    if any(row.shape != rows[0].shape for row in rows):
        raise Mistake(node.at, "the rows of this list differ in length")
    check_tensor_size(_F32, (len(rows), *(rows[0].shape if rows else ())), "the list")
    return np.array(rows, np.float64)
