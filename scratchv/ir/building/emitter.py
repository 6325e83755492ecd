"""The builder's core: where instructions go, constants, and index arithmetic."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self, TypeAlias

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.building import by_hand
from scratchv.ir.building.folding import evaluate, fold
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Atom, Dim, Expr, free_symbols, from_terms, interval, proves_le, symbol
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS
from scratchv.ir.origins import Origins
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Type, Value

# Numbers and index expressions become values of the type that their neighbours have.
Operand: TypeAlias = "Value | Expr | float | Array"

_INDEX = DataType.INDEX


@dataclass(slots=True)
class _Scope:
    """An open block. A region's owner joins its own block only once the region is complete."""

    block: BasicBlock
    before: Instruction | None = None
    floor: int = 0  # the outermost scope that instructions may be hoisted to
    visible: int = 0  # the outermost scope whose shared values may be reused
    shared: dict[Hashable, Value] = field(default_factory=dict)


class Emitter:
    """With `fold`, ops on known values become constants as they are built. With `hoist`, each pure
    op is built once, outside the loops that it does not depend on."""

    def __init__(
        self, program: Program | None = None, *, fold: bool = False, hoist: bool = False
    ) -> None:
        self.program = Program() if program is None else program
        self.function: Function | None = None
        self.origins: Origins = ()  # given to every instruction built
        self._fold = fold
        self._hoist = hoist
        self._scopes: list[_Scope] = []
        self._depths: dict[BasicBlock | None, int] = {}
        self._symbols: dict[str, Value] = {}
        self._numbers = count()
        self._checked: dict[Hashable, tuple[dict[str, Any], Sequence[Type]]] = {}

    @property
    def origin(self) -> str:
        """The first of `origins`. Setting it replaces them all."""
        return self.origins[0] if self.origins else ""

    @origin.setter
    def origin(self, origin: str) -> None:
        self.origins = (origin,) if origin else ()

    def create_function(self, name: str = "main") -> Function:
        """Adds a function to the program. Building continues in its first block."""
        self.function = self.program.add_function(Function(name))
        self._scopes = []
        return self.function

    def new_block(self, name: str = "", parameters: Sequence[Value] = ()) -> BasicBlock:
        """Adds a block to the current function. Building continues at its end."""
        block = (self.function or self.create_function()).new_block(name, parameters)
        self.at_end(block)
        return block

    def at_end(self, block: BasicBlock) -> Self:
        self._scopes, self._depths = [_Scope(block)], {}
        self.function = block.function
        if self.function is not None and self.function.program is not None:
            self.program = self.function.program
        return self

    def before(self, instruction: Instruction) -> Self:
        """Builds just ahead of `instruction`, and under its origins."""
        if instruction.block is None:
            raise IRError(f"`{instruction}` is in no block")
        self.at_end(instruction.block)._scopes[0].before = instruction
        self.origins = instruction.origins
        return self

    @property
    def block(self) -> BasicBlock:
        return self._scope().block

    def _scope(self) -> _Scope:
        if not self._scopes:
            self.new_block()
        return self._scopes[-1]

    @contextmanager
    def _inside(
        self, region: BasicBlock, *, hoist: bool = True, share: bool = True
    ) -> Iterator[None]:
        """The region's end and its owner keep the origins of its header, whatever its body sets."""
        outer, depth, origins = self._scope(), len(self._scopes), self.origins
        floor, visible = (
            outer.floor if hoist and share else depth,
            outer.visible if share else depth,
        )
        self._scopes.append(_Scope(region, None, floor, visible))
        self._depths[region] = depth
        try:
            yield
            region.last.origins = origins
        finally:
            self.origins = origins
            self._scopes.pop()
            del self._depths[region]

    def new_value(
        self, name: str | None = None, dtype: DataType = DataType.FLOAT32, shape: Sequence[Dim] = ()
    ) -> Value:
        """A value to be some instruction's result. If it is read first, it becomes an input."""
        return self._value(Type(dtype, tuple(shape)), name)

    def _value(self, type_: Type, name: str | None = None) -> Value:
        return Value(name or (self.function.fresh_name() if self.function else "%v"), *type_)

    def input(
        self,
        name: str,
        dtype: DataType = DataType.FLOAT32,
        shape: Sequence[Dim | str | None] = (),
        is_buffer: bool = False,
    ) -> Value:
        """Adds a parameter to the current function. A string in `shape` names a symbol."""
        value = Value(name, dtype, shape, is_buffer)
        return self._function_for(value).body.add_parameter(value)

    def _function_for(self, value: Value) -> Function:
        self._scope()
        function = self.function or self._scopes[0].block.function
        if function is None:
            raise IRError(f"{value.name} has no definition, and there is no function to take it")
        return function

    def _insert(self, instruction: Instruction, scope: _Scope) -> None:
        scope.block.insert(instruction, scope.before)
        for operand in instruction.operands:
            if operand.instruction is None or operand._implied:
                by_hand.supply(operand, instruction, self._function_for(operand))

    def emit(
        self,
        opcode: OpCode,
        operands: Sequence[Value] = (),
        *,
        regions: Sequence[BasicBlock] = (),
        targets: Sequence[BasicBlock] = (),
        types: Sequence[Type] | None = None,
        **attrs: Any,
    ) -> Instruction:
        """Builds one instruction, exactly as given. `types` is for ops that infer none."""
        definition, scope = OPS[opcode], self._scope()
        attrs = definition.with_defaults(attrs)
        types = definition.result_types(operands, attrs) if types is None else types
        results = [self._value(type_) for type_ in types]
        instruction = Instruction(opcode, operands, results, attrs, regions, targets, self.origins)
        self._insert(instruction, scope)
        return instruction

    def op(self, opcode: OpCode, *operands: Value, **attrs: Any) -> Value:
        """Builds an op with one result, folding or hoisting it if this builder does."""
        definition = OPS[opcode]
        if self._hoist and definition.pure:
            return self._shared_op(opcode, *operands, **attrs)
        if self._fold and definition.pure:
            attrs = definition.with_defaults(attrs)
            (type_,) = definition.result_types(operands, attrs)
            folded = fold(definition, operands, attrs, type_)
            if folded is not None:
                return self.folded(folded, type_.dtype)
            return self.emit(opcode, operands, types=[type_], **attrs).result
        return self.emit(opcode, operands, **attrs).result

    def worked_out(self, value: Value) -> Value | None:
        """An op's result as a constant if its operands are, even where folding leaves it alone."""
        op = value.instruction
        arrays = [x.const_value for x in op.operands if x.const_value is not None] if op else []
        if op is None or len(arrays) < len(op.operands):
            return None
        return self.constant(evaluate(OPS[op.opcode], arrays, op.attrs, value.dtype), value.dtype)

    def folded(self, array: Array, dtype: DataType) -> Value:
        """The value of `dtype` whose elements `fold` has worked out."""
        if dtype.is_half and array.dtype == np.float32:
            return self.emit(OpCode.CAST, [self.constant(array)], to=dtype, lazy=True).result
        return self.constant(array, dtype)

    def _find_shared(self, key: Hashable) -> Value | None:
        for scope in self._scopes[self._scope().visible :]:
            found = scope.shared.get(key)
            if found is not None and found.instruction and found.instruction.block:
                return found
        return None

    def _depth(self, value: Value) -> int:
        return self._depths.get(value.instruction.block, 0) if value.instruction else 0

    def _shared_op(self, opcode: OpCode, *operands: Value, **attrs: Any) -> Value:
        key = (opcode, operands, *attrs.values())
        if found := self._find_shared(key):
            return found
        complete, types = self._check_once(opcode, operands, attrs)
        return self._share(key, opcode, operands, dict(complete), types[0])

    def _check_once(
        self, opcode: OpCode, operands: Sequence[Value], attrs: dict[str, Any]
    ) -> tuple[dict[str, Any], Sequence[Type]]:
        """Every attribute, and the results' types. A kernel has thousands of ops, of few kinds."""
        kind = (opcode, *[(x.dtype, x.shape, x.is_buffer) for x in operands], *attrs.items())
        if (checked := self._checked.get(kind)) is None:
            complete = OPS[opcode].with_defaults(attrs)
            checked = self._checked[kind] = complete, OPS[opcode].result_types(operands, complete)
        return checked

    def _access(
        self, opcode: OpCode, operands: Sequence[Value], offset: int, **attrs: Any
    ) -> Instruction:
        """As `emit`, for a load, a store or a prefetch."""
        complete, types = self._check_once(opcode, operands, attrs)
        results, attrs = [self._value(type_) for type_ in types], complete | {"offset": offset}
        instruction = Instruction(opcode, operands, results, attrs, origin=self.origins)
        self._insert(instruction, self._scope())
        return instruction

    def _share(
        self,
        key: Hashable,
        opcode: OpCode,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        type_: Type,
    ) -> Value:
        result = self._value(type_)
        scope = self._scopes[max([self._scope().floor, *map(self._depth, operands)])]
        self._insert(Instruction(opcode, operands, [result], attrs, origin=self.origins), scope)
        scope.shared[key] = result
        return result

    def constant(self, value: Any, dtype: DataType | None = None) -> Value:
        """A constant from an array, a number, or a nest of numbers and symbolic dimensions.

        Python floats default to f32 and integers to i64. An array is held by reference.
        """
        if dtype is not None and type(value) in (int, float, bool):
            key = (dtype, repr(value))  # tells 0.0 from -0.0
            if found := self._find_shared(key):
                return found
            attrs = {"value": _scalar(value, dtype), "dtype": dtype, "buffer": False}
            return self._share(key, OpCode.LOAD_CONST, (), attrs, Type(dtype))
        array = np.asarray(value)
        if array.dtype == object:
            dims = tuple(dim if isinstance(dim, Expr) else int(dim) for dim in array.flat)
            dtype = dtype or DataType.INT64
            if any(isinstance(dim, Expr) for dim in dims):
                return self.emit(OpCode.DIM, values=dims, shape=array.shape, dtype=dtype).result
        if dtype is None:
            from_python = array.dtype == np.float64 and not hasattr(value, "dtype")
            dtype = DataType.FLOAT32 if from_python else DataType.from_numpy(array.dtype)
        with np.errstate(all="ignore"):
            array = array.astype(dtype.numpy, copy=False)
        attrs = {"value": array, "dtype": dtype, "buffer": False}
        result = self._value(Type(dtype, array.shape))
        made = Instruction(OpCode.LOAD_CONST, (), [result], attrs, origin=self.origins)
        # A table stays outside any `compute`, which then takes it as an operand.
        inside_compute = self._scope().visible and array.ndim and not self._hoist
        self._insert(made, self._scopes[0] if inside_compute else self._scope())
        return result

    def _coerce(self, *operands: Operand, default: DataType | None = None) -> list[Value]:
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), default)
        if dtype is None and any(isinstance(x, Expr) for x in operands):
            dtype = _INDEX
        elif dtype is None and any(isinstance(x, float) for x in operands):
            dtype = DataType.FLOAT32
        return [self._as_value(operand, dtype) for operand in operands]

    def _as_value(self, operand: Operand, dtype: DataType | None) -> Value:
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Expr):
            return self.constant(operand, dtype)
        index = self.index(operand)
        return index if dtype in (None, _INDEX) else self.op(OpCode.CAST, index, to=dtype)

    def name_index(self, name: str, value: Value) -> None:
        """From now on, `index` reads the symbol `name` from `value`."""
        self._symbols[name] = value

    def as_dim(self, value: Value, lower: Dim | None = None, upper: Dim | None = None) -> Dim:
        """An integer value as a symbol, for use in index arithmetic but not in shapes."""
        known = value.const_value
        if known is not None and known.ndim == 0:
            return int(known)
        if value.dtype is not _INDEX:
            value = self.op(OpCode.CAST, value, to=_INDEX)
        name = f"${next(self._numbers)}"
        self._symbols[name] = value
        return symbol(name, lower, upper)

    def index(self, dim: Dim | Value) -> Value:
        """Computes an index expression, each part as far out in the open loops as it can go."""
        if isinstance(dim, Value):
            return dim
        if not isinstance(dim, Expr):
            return self.constant(int(dim), _INDEX)
        if not self._hoist and self._symbols.keys().isdisjoint(free_symbols(dim)):
            return self.emit(
                OpCode.DIM, values=(dim,)
            ).result  # not hoisted: it may follow a `bind`
        found = self._find_shared(dim)
        if found is not None:
            return found
        terms = [self._term(monomial, factor) for monomial, factor in dim.terms.items()]
        result = self._combine(OpCode.ADD, terms)
        self._scopes[max(self._scope().floor, self._depth(result))].shared[dim] = result
        return result

    def _term(self, monomial: Sequence[Atom], factor: int) -> Value:
        scale = [] if factor == 1 and monomial else [self.index(factor)]
        return self._combine(OpCode.MUL, [*map(self._atom, monomial), *scale])

    def _combine(self, opcode: OpCode, values: list[Value]) -> Value:
        result, *others = sorted(values, key=lambda value: (value.rank, self._depth(value)))
        for other in others:
            result = self._shared_op(opcode, result, other)
        return result

    def _atom(self, atom: Atom) -> Value:
        if atom.kind == "symbol":
            if atom.text in self._symbols:
                return self._symbols[atom.text]
            return self.emit(OpCode.DIM, values=(from_terms({(atom,): 1}),)).result
        first, second = atom.arguments
        operands = self.index(first), self.index(second)
        if atom.kind in ("min", "max"):
            return self._shared_op(OpCode(atom.kind), *operands)
        if interval(second)[0] >= 0 and proves_le(0, first):
            opcode = OpCode.DIV if atom.kind == "//" else OpCode.REM
            return self._shared_op(opcode, *operands, nonnegative=True)
        return self._shared_op(OpCode.FLOOR_DIV if atom.kind == "//" else OpCode.MOD, *operands)


def _scalar(number: float, dtype: DataType) -> Array:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return np.array(number, dtype.numpy)
    if not dtype.lowest <= number <= dtype.highest or number != int(number):
        raise IRError(f"{number} is not a value of type {dtype}")
    return np.array(number, dtype.numpy)
