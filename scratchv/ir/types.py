"""The IR's structure: `Program → Function → BasicBlock → Instruction`, joined by `Value`s."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.constants import constant_attrs
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Dim, Expr, product
from scratchv.ir.lists import Blocks, Functions, Instructions, Readers
from scratchv.ir.opcodes import OpCode
from scratchv.ir.origins import Origins, hand_on
from scratchv.ir.shapes import Shape, declared_shape, format_shape

_LOAD_CONST = OpCode.LOAD_CONST
_LARGE_CONSTANT_BYTES = 1 << 16


class Conveniences:
    """What a few methods here need from the builder, the printer and the serializer.

    Those are built on this module, which therefore cannot import them. The package's `__init__`
    fills these in, and Python runs it before anything can use a module of the package.
    """

    splice: ClassVar[Callable[..., None]]
    settle: ClassVar[Callable[[BasicBlock], None]]
    format: ClassVar[Callable[[Program], str]]
    short_text: ClassVar[Callable[[Program | Function], str]]
    html: ClassVar[Callable[[Program | Function], str]]
    reduce: ClassVar[Callable[[Program], tuple[Any, ...]]]


class Level(Enum):
    """A set of legal opcodes and types."""

    GRAPH = "graph"
    FUSED = "fused"
    LOOP = "loop"
    CFG = "cfg"


class Type(NamedTuple):
    """A tensor, or a pointer to memory. A scalar has rank 0, and a vector has rank 1."""

    dtype: DataType
    shape: Shape = ()
    is_buffer: bool = False

    def __str__(self) -> str:
        if self.is_buffer:
            return f"buffer<{self.dtype}>"
        return f"{self.dtype}{format_shape(self.shape) if self.shape else ''}"


class Value:
    """The result of one instruction. Names are for people: only identity tells values apart."""

    __slots__ = ("_implied", "_users", "dtype", "instruction", "is_buffer", "name", "shape")

    def __init__(
        self,
        name: str,
        dtype: DataType = DataType.FLOAT32,
        shape: Sequence[Dim | str | None] = (),
        is_buffer: bool = False,
        *,
        constant: bool = False,
        const_value: Any = None,
    ) -> None:
        try:
            self.name = name if name.startswith("%") else f"%{name}"
            sizes: tuple[Any, ...] = tuple(shape)
            for size in sizes:
                if type(size) is not int and type(size) is not Expr:
                    sizes = declared_shape(name, sizes)
                    break
        except (AttributeError, TypeError):
            raise IRError(
                "a Value takes a name, a DataType and a list of sizes; give `const_value=` by name"
            ) from None
        self.dtype = dtype
        self.shape: Shape = sizes
        self.is_buffer = is_buffer
        self.instruction: Instruction | None = None
        self._users: dict[Instruction, None] = {}
        self._implied = False  # whether `instruction` only stands in until another defines it
        if constant or const_value is not None:
            Instruction(_LOAD_CONST, (), [self], {"value": const_value})
            self._implied = True

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}"

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape, self.is_buffer)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def constant(self) -> bool:
        return self.instruction is not None and self.instruction.opcode is _LOAD_CONST

    @property
    def const_value(self) -> Array | None:
        """The constant's array, held by reference: never write to it."""
        source = self.instruction
        return source.attrs["value"] if source and source.opcode is _LOAD_CONST else None

    @property
    def users(self) -> Sequence[Instruction]:
        """The instructions that read this value, once each, in the order they began to."""
        return Readers(self._users)

    @property
    def user_count(self) -> int:
        return len(self._users)

    @property
    def uses(self) -> Sequence[tuple[Instruction, int]]:
        """Each reader with the operand position that it reads this value at."""
        return Readers(
            (user, position)
            for user in self._users
            for position, operand in enumerate(user.operands)
            if operand is self
        )

    def produced_by(self, opcode: OpCode) -> Instruction | None:
        source = self.instruction
        return source if source is not None and source.opcode is opcode else None

    def replace_uses(self, replacement: Value) -> None:
        """Leaves the replacement's own instruction alone, so a value can be wrapped in an op."""
        for user in list(self._users):
            if user is not replacement.instruction:
                user.set_operands([replacement if old is self else old for old in user.operands])

    def _withdraw_implied(self) -> None:
        source, self._implied = self.instruction, False
        assert source is not None
        source.results = tuple(value for value in source.results if value is not self)
        if source.opcode is _LOAD_CONST:
            source.detach()


class Instruction:
    """One operation. `regions` are the blocks nested in it; `targets` are where it branches to."""

    __slots__ = (
        "attrs",
        "block",
        "next",
        "opcode",
        "operands",
        "origins",
        "previous",
        "regions",
        "results",
        "targets",
    )

    def __init__(
        self,
        opcode: OpCode,
        operands: Iterable[Value] = (),
        results: Iterable[Value] = (),
        attrs: dict[str, Any] | None = None,
        regions: Iterable[BasicBlock] = (),
        targets: Iterable[BasicBlock] = (),
        origin: str | Origins = (),
    ) -> None:
        self.opcode = opcode
        self.attrs: dict[str, Any] = {} if attrs is None else attrs
        self.regions = tuple(regions)
        self.targets = tuple(targets)
        # The model's nodes or the DSL's lines that it stands for.
        self.origins = origin if isinstance(origin, tuple) else (origin,) if origin else ()
        self.block: BasicBlock | None = None
        self.previous: Instruction | None = None
        self.next: Instruction | None = None
        try:
            self.operands = tuple(operands)
            self.results = tuple(results)
            if opcode is _LOAD_CONST and not (
                type(self.attrs.get("value")) is np.ndarray and "dtype" in self.attrs
            ):
                self.attrs = constant_attrs(self.attrs, self.results)
            for operand in self.operands:
                operand._users[self] = None
            for result in self.results:
                if result._implied:
                    result._withdraw_implied()
                result.instruction = self
        except (AttributeError, TypeError):
            raise IRError(
                f"the operands and results of {opcode} must be Values, in lists; "
                "the builder's `constant` makes one from a number"
            ) from None
        for region in self.regions:
            region.parent = self

    def __repr__(self) -> str:
        results = ", ".join(result.name for result in self.results)
        operands = ", ".join(operand.name for operand in self.operands)
        return f"{results}{' = ' if results else ''}{self.opcode} {operands}".rstrip()

    @property
    def result(self) -> Value:
        try:
            (result,) = self.results
        except ValueError:
            raise IRError(f"`{self}` has {len(self.results)} results, not one") from None
        return result

    @property
    def origin(self) -> str:
        """The first of `origins`, which errors name. Setting it replaces them all."""
        return self.origins[0] if self.origins else ""

    @origin.setter
    def origin(self, origin: str) -> None:
        self.origins = (origin,) if origin else ()

    @property
    def owner(self) -> Instruction | None:
        """The instruction whose region holds this one."""
        parent = self.block.parent if self.block else None
        return parent if isinstance(parent, Instruction) else None

    def set_operands(self, operands: Iterable[Value]) -> None:
        operands = tuple(operands)
        for old in set(self.operands).difference(operands):
            old._users.pop(self, None)
        for new in operands:
            new._users[self] = None
        self.operands = operands

    def _leave_users(self) -> None:
        """For one that is taken out of a list. It keeps its operands, in case it comes back."""
        for operand in self.operands:
            operand._users.pop(self, None)

    def walk(self) -> Iterator[Instruction]:
        """This instruction, then everything in its regions."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def captures(self) -> list[Value]:
        """The outer values that this instruction's regions read."""
        inner = [nested for region in self.regions for nested in region.walk()]
        defined = {result for nested in inner for result in nested.results}
        return list(dict.fromkeys(v for i in inner for v in i.operands if v not in defined))

    def detach(self) -> None:
        """Takes the instruction out of its block, keeping its operands and its users."""
        block = self.block
        if block is None:
            return
        if self.previous is None:
            raise IRError("a block's label cannot be moved or erased")
        self.previous.next = self.next
        if self.next is None:
            block.last = self.previous
        else:
            self.next.previous = self.previous
        self.block = self.previous = self.next = None

    def move_before(self, other: Instruction) -> None:
        if other.block is None:
            raise IRError(f"`{other}` is in no block")
        if other is not self:
            self._move(other.block, other)

    def move_after(self, other: Instruction) -> None:
        if other.block is None:
            raise IRError(f"`{other}` is in no block")
        if self not in (other, other.next):
            self._move(other.block, other.next)

    def _move(self, block: BasicBlock, before: Instruction | None) -> None:
        if self.block is None and (before is None or before.previous is not None):
            Conveniences.splice(block, (), [self], before)
        else:
            block.insert(self, before)

    def erase(self) -> None:
        """Removes the instruction and its regions. Its results must have no users left."""
        for result in self.results:
            if result._users:
                raise IRError(f"cannot erase `{self}`: `{result.users[0]}` still reads it")
        self.detach()
        self.set_operands(())
        for nested in [nested for region in self.regions for nested in region.walk()]:
            nested.set_operands(())
            nested.block = None
        self.let_go()

    def let_go(self) -> None:
        """For a dead instruction. If it is a large constant, its value no longer has the array.

        IR is full of cycles, so the array would otherwise stay until the next collection.
        """
        array = self.attrs["value"] if self.opcode is _LOAD_CONST else None
        if array is not None and array.nbytes >= _LARGE_CONSTANT_BYTES:
            self.attrs = self.attrs | {"value": None}

    def replace_with(self, *values: Value) -> None:
        """Hands each result's users, and the origins, to the matching value. Then erases it."""
        if len(values) != len(self.results):
            raise IRError(f"`{self}` has {len(self.results)} results, not {len(values)}")
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        hand_on(self, values)
        self.erase()


class BasicBlock:
    """A list of instructions. It opens with a `LABEL`, whose results are its parameters."""

    __slots__ = ("_unsettled", "label", "last", "name", "parent")

    def __init__(
        self,
        name: str = "",
        parameters: Iterable[Value] = (),
        *,
        instructions: Iterable[Instruction] = (),
    ) -> None:
        self.name = name
        self.parent: Function | Instruction | None = None
        self.label = Instruction(OpCode.LABEL, results=parameters)
        self.label.block = self
        self.last = self.label
        self._unsettled = False  # whether it was edited by hand while it had no function
        if instructions:
            self.instructions.extend(instructions)

    def __repr__(self) -> str:
        return f"<block {self.name}>"

    @property
    def parameters(self) -> tuple[Value, ...]:
        return self.label.results

    def add_parameter(self, value: Value) -> Value:
        if value._implied:
            value._withdraw_implied()
        value.instruction = self.label
        self.label.results += (value,)
        return value

    @property
    def instructions(self) -> Instructions:
        """Label first. What is put in is completed, as `add_instruction` does it."""
        return Instructions(self, Instruction, self.label)

    @instructions.setter
    def instructions(self, instructions: Iterable[Instruction]) -> None:
        self.instructions.assign(instructions)

    def _splice(
        self, old: Sequence[Instruction], new: Sequence[Instruction], before: Instruction | None
    ) -> None:
        Conveniences.splice(self, old, new, before)

    def _listed(self) -> list[Instruction]:
        found = []
        instruction: Instruction | None = self.label
        while instruction is not None:
            found.append(instruction)
            instruction = instruction.next
        return found

    def __iter__(self) -> Iterator[Instruction]:
        """Safe while editing: skips what was erased or moved away, and what is inserted."""
        return (instruction for instruction in self._listed() if instruction.block is self)

    @property
    def function(self) -> Function | None:
        parent = self.parent
        while isinstance(parent, Instruction):
            parent = parent.block.parent if parent.block else None
        return parent

    def insert(self, instruction: Instruction, before: Instruction | None = None) -> None:
        """Puts the instruction at the end, or before another, moving it if it has a place."""
        if before is self.label:
            raise IRError("nothing can come before a block's label")
        if before is not None and (before.block is not self or before is instruction):
            raise IRError(f"cannot insert before `{before}`: it is not another in this block")
        if instruction.block is not None:
            instruction.detach()
        previous = self.last if before is None else before.previous
        assert previous is not None
        instruction.block, instruction.previous, instruction.next = self, previous, before
        previous.next = instruction
        if before is None:
            self.last = instruction
        else:
            before.previous = instruction

    def add_instruction(self, instruction: Instruction) -> BasicBlock:
        """As the builder's, at the end of this block. Calls chain."""
        if instruction in self.instructions:
            self.insert(instruction)
        else:
            self.instructions.append(instruction)
        return self

    def walk(self) -> Iterator[Instruction]:
        """Every instruction in order, each before the contents of its regions."""
        for instruction in self._listed():
            if instruction.block is self:
                yield instruction
                for region in instruction.regions:
                    yield from region.walk()


class Function:
    """Blocks, of which the first is entered. That block's parameters are the function's."""

    __slots__ = ("_blocks", "_counter", "attrs", "name", "program")

    def __init__(
        self,
        name: str,
        attrs: dict[str, Any] | None = None,
        *,
        basic_blocks: Iterable[BasicBlock] = (),
    ) -> None:
        self.name = name
        self.attrs = _attributes(attrs, "basic_blocks")
        self.program: Program | None = None
        self._blocks: list[BasicBlock] = []
        self._counter = 0
        self.basic_blocks.extend(basic_blocks)

    def __repr__(self) -> str:
        return f"<function @{self.name}>"

    def _repr_html_(self) -> str:
        return Conveniences.html(self)

    @property
    def basic_blocks(self) -> Blocks:
        return Blocks(self, BasicBlock)

    @basic_blocks.setter
    def basic_blocks(self, blocks: Iterable[BasicBlock]) -> None:
        self.basic_blocks.assign(blocks)

    def _take(self, block: BasicBlock) -> BasicBlock:
        block.parent = self
        if block._unsettled:
            Conveniences.settle(block)
        return block

    def add_block(self, block: BasicBlock) -> BasicBlock:
        self._blocks.append(block)
        return self._take(block)

    def new_block(self, name: str = "", parameters: Iterable[Value] = ()) -> BasicBlock:
        label = name or (f"L{len(self._blocks)}" if self._blocks else "entry")
        return self.add_block(BasicBlock(label, parameters))

    @property
    def body(self) -> BasicBlock:
        if not self._blocks:
            raise IRError(f"@{self.name} has no blocks")
        return self._blocks[0]

    @property
    def parameters(self) -> tuple[Value, ...]:
        return self.body.parameters if self._blocks else ()

    @property
    def returned(self) -> tuple[Value, ...]:
        """The operands of the first `RETURN`."""
        ends = (block.last for block in self._blocks)
        return next((end.operands for end in ends if end.opcode is OpCode.RETURN), ())

    def fresh_name(self) -> str:
        self._counter += 1
        return f"%{self._counter}"

    def walk(self) -> Iterator[Instruction]:
        return chain.from_iterable([block.walk() for block in self._blocks])


class Program:
    """Functions, of which the first is the entry. `attrs` describes the model's interface."""

    __slots__ = ("_by_name", "_functions", "attrs")

    def __init__(
        self, attrs: dict[str, Any] | None = None, *, functions: Iterable[Function] = ()
    ) -> None:
        self.attrs = _attributes(attrs, "functions")
        self._functions: list[Function] = []
        self._by_name: dict[str, Function] = {}
        self.functions.extend(functions)

    def __str__(self) -> str:
        return Conveniences.format(self)

    def __repr__(self) -> str:
        return Conveniences.short_text(self)

    def _repr_html_(self) -> str:
        return Conveniences.html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """For `multiprocessing` and `copy.deepcopy`, which would otherwise recurse along links."""
        return Conveniences.reduce(self)

    @property
    def functions(self) -> Functions:
        return Functions(self, Function)

    @functions.setter
    def functions(self, functions: Iterable[Function]) -> None:
        self.functions.assign(functions)

    def add_function(self, function: Function) -> Function:
        self.functions.append(function)
        return function

    def remove_functions(self, functions: Iterable[Function]) -> None:
        leaving = set(functions)
        self.functions = [function for function in self._functions if function not in leaving]

    def has_function(self, name: str) -> bool:
        return name in self._by_name

    def function(self, name: str) -> Function:
        if name not in self._by_name:
            raise IRError(f"there is no function @{name}")
        return self._by_name[name]

    @property
    def entry(self) -> Function:
        if not self._functions:
            raise IRError("the program has no function")
        return self._functions[0]

    def walk(self) -> Iterator[Instruction]:
        for function in list(self._functions):
            yield from function.walk()


def _attributes(attrs: dict[str, Any] | None, keyword: str) -> dict[str, Any]:
    if not isinstance(attrs, dict | None):
        raise IRError(f"attributes are a dict, not {attrs!r}; give `{keyword}=` by name")
    return {} if attrs is None else attrs
