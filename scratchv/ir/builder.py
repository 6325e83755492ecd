"""`IRBuilder`: `Emitter` places instructions, `OpMethods` names the ops, and this adds control."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from scratchv.errors import IRError
from scratchv.ir.building import by_hand
from scratchv.ir.building.emitter import Operand, _Scope
from scratchv.ir.building.op_methods import OpMethods, _dims
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, Expr, symbol
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.reduction import COMBINERS
from scratchv.ir.types import BasicBlock, Function, Instruction, Type, Value

Body: TypeAlias = Callable[..., Sequence[Value]]


class Chain:
    """A value that passes itself as the first argument of the builder's methods."""

    def __init__(self, builder: IRBuilder, value: Value) -> None:
        self._builder = builder
        self.value = value

    def __getattr__(self, name: str) -> Callable[..., Chain]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._builder, name)

        def step(*arguments: Any, **attrs: Any) -> Chain:
            others = (each.value if isinstance(each, Chain) else each for each in arguments)
            result = method(self.value, *others, **attrs)
            return Chain(self._builder, result) if isinstance(result, Value) else self

        return step


def is_made_symbol(name: str) -> bool:
    """Whether it is spelt as those of `bind` and `name_size` are."""
    _, separator, number = name.rpartition("__")
    return bool(separator) and number.isdecimal()


class IRBuilder(OpMethods):
    """Builds a program. Methods return values, so calls nest: `b.relu(b.add(x, 1))`."""

    _early_names = 0  # those handed out before there was a function to number them

    def chain(self, value: Value) -> Chain:
        """For writing ops from left to right: `b.chain(x).add(1).relu().value`."""
        return Chain(self, value)

    def create_function(self, name: str = "main") -> Function:
        """Adds a function to the program. Building continues in its first block."""
        function = super().create_function(name)
        function._counter, self._early_names = self._early_names, 0
        return function

    def _scope(self) -> _Scope:
        if not self._scopes:
            blocks = self.current_function.basic_blocks
            self.at_end(blocks[-1] if blocks else self.new_block())
        return self._scopes[-1]

    @property
    def current_function(self) -> Function:
        """The one being built: at first the program's last, if that has no `return` yet."""
        if self.function is None and self._scopes:
            self.function = self._scopes[0].block.function
        if self.function is None and self.program.functions:
            last = self.program.functions[-1]
            if all(block.last.opcode is not OpCode.RETURN for block in last.basic_blocks):
                self.function = last
        return self.function or self.create_function()

    @current_function.setter
    def current_function(self, function: Function) -> None:
        self.function, self._scopes = function, []

    @property
    def current_block(self) -> BasicBlock:
        """Where the next instruction goes. Setting it is `at_end`."""
        return self.block

    @current_block.setter
    def current_block(self, block: BasicBlock) -> None:
        self.at_end(block)

    def new_block(self, name: str = "", parameters: Sequence[Value] = ()) -> BasicBlock:
        self.function = self.current_function
        return super().new_block(name, parameters)

    def new_value(
        self,
        name: str | None = None,
        dtype: DataType = DataType.FLOAT32,
        shape: Sequence[Dim | str | None] = (),
    ) -> Value:
        """A value to be some instruction's result. If it is read first, it becomes an input."""
        if not isinstance(dtype, DataType) or not isinstance(name, str | None):
            raise IRError(f"a value takes a name and a DataType, not {name!r} and {dtype!r}")
        if not name and self.function is None:
            self._early_names += 1
        name = name or (self.function.fresh_name() if self.function else f"%{self._early_names}")
        value = by_hand.Placeholder(name, dtype, shape)
        value.serial = next(value.serials)
        return value

    def add_instruction(self, instruction: Instruction) -> Self:
        """Inserts an instruction made by hand, adding default attributes and missing results."""
        scope = self._scope()
        function = self.function or scope.block.function
        by_hand.complete(instruction, function)
        by_hand.place([instruction], scope.block, scope.before, function)
        return self

    def ret(self, *values: Operand) -> Instruction:
        return self.emit(OpCode.RETURN, [self._coerce(value)[0] for value in values])

    def br(self, target: BasicBlock, *arguments: Value) -> Instruction:
        return self.emit(OpCode.BR, arguments, targets=[target])

    def br_if(self, condition: Value, then: BasicBlock, otherwise: BasicBlock) -> Instruction:
        return self.emit(OpCode.BR_IF, [condition], targets=[then, otherwise])

    def call(
        self, callee: Function, arguments: Sequence[Value] = (), layers: Sequence[str] = ()
    ) -> tuple[Value, ...]:
        types = [value.type for value in callee.returned]
        return self.emit(
            OpCode.CALL, arguments, types=types, callee=callee.name, layers=tuple(layers)
        ).results

    def bind(self, size: Value, bound: Dim = NO_BOUND, name: str = "n") -> Expr:
        """A new symbol, for use in shapes, that holds a size found at run time: 0 to `bound`."""
        name = self._new_symbol(name)
        self.emit(OpCode.BIND, [size], symbol=name, bound=_dims([bound])[0])
        return symbol(name, 0, bound)

    def name_size(self, size: Dim) -> Expr:
        """A new symbol that stands for an expression."""
        name = self._new_symbol("size")
        self.emit(OpCode.BIND, symbol=name, bound=size)
        return symbol(name)

    def hold(self, x: Value, earlier: Value | None = None, start: Dim = 0) -> Value:
        """A buffer of the elements of `x`, after the first `start` of an `earlier` one."""
        return self.op(OpCode.HOLD, x, *filter(None, [earlier]), start=start)

    def held(self, buffer: Value, shape: Sequence[Dim], start: Dim = 0) -> Value:
        return self.op(OpCode.HELD, buffer, shape=_dims(shape), start=start)

    def _new_symbol(self, name: str) -> str:
        self._scope()
        if self.function in self.program.functions[1:]:  # a callee shares its caller's symbols
            name += f"_{self.program.functions.index(self.function)}"
        return f"{name}__{self.function.fresh_name()[1:] if self.function else next(self._numbers)}"

    def _region(self, types: Sequence[Type]) -> BasicBlock:
        self._scope()
        return BasicBlock("", [self._value(type_) for type_ in types])

    def _close(self, opcode: OpCode, values: Sequence[Value], like: Sequence[Value]) -> None:
        given, wanted = ([value.type for value in group] for group in (values, like))
        if given != wanted:
            found, expected = (", ".join(map(str, types)) or "nothing" for types in (given, wanted))
            raise IRError(f"a region hands on {found}, where {expected} is expected")
        self.emit(opcode, values)

    def for_(
        self, start: Value | Dim, stop: Value | Dim, initial: Sequence[Value], body: Body
    ) -> tuple[Value, ...]:
        """A counted loop. `body(counter, *carried)` returns the next carried values."""
        limits = self._coerce(start, stop, default=DataType.INDEX)
        region = self._region([limits[0].type, *(value.type for value in initial)])
        with self._inside(region):
            self._close(OpCode.ENDFOR, body(*region.parameters), initial)
        return self.emit(OpCode.FOR, [*limits, *initial], regions=[region]).results

    def repeat(self, count: Dim, initial: Sequence[Value], body: Body) -> tuple[Value, ...]:
        """As `for_` from 0, with the counter as an index expression that knows its range."""
        if count in (0, 1):
            return tuple(body(0, *initial) if count else initial)

        def step(counter: Value, *carried: Value) -> Sequence[Value]:
            return body(self.as_dim(counter, 0, count - 1), *carried)

        return self.for_(0, count, initial, step)

    @contextmanager
    def loop(self, stop: Dim, start: Dim = 0) -> Iterator[Dim]:
        """A loop that carries nothing: `with build.loop(rows) as row:`."""
        if stop - start == 1:
            yield start
            return
        limits = self.index(start), self.index(stop)
        region = self._region([Type(DataType.INDEX)])
        with self._inside(region):
            yield self.as_dim(region.parameters[0], start, stop - 1)
            self.emit(OpCode.ENDFOR)
        self.emit(OpCode.FOR, limits, regions=[region])

    @contextmanager
    def parallel(self, tasks: Dim) -> Iterator[tuple[Dim, Dim]]:
        """A loop whose turns may run at once. Gives the task's number and its worker's."""
        limits = self.index(0), self.index(tasks)
        region = self._region([Type(DataType.INDEX)] * 2)
        with self._inside(region, share=False):
            task, worker = region.parameters
            yield self.as_dim(task, 0, tasks - 1), self.as_dim(worker, 0)
            self.emit(OpCode.ENDFOR)
        self.emit(OpCode.FOR, limits, regions=[region], parallel=True)

    def if_(self, condition: Value, then: Body, otherwise: Body = tuple) -> tuple[Value, ...]:
        """Both branches return values of the same types."""
        first, second = self._region([]), self._region([])
        with self._inside(first, hoist=False):
            results = then()
            self.emit(OpCode.YIELD, results)
        with self._inside(second, hoist=False):
            self._close(OpCode.YIELD, otherwise(), results)
        types = [value.type for value in results]
        return self.emit(OpCode.IF, [condition], regions=[first, second], types=types).results

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """An `if` with no results and no other branch."""
        first, second = self._region([]), self._region([])
        second.insert(Instruction(OpCode.YIELD, origin=self.origins))
        with self._inside(first, hoist=False):
            yield
            self.emit(OpCode.YIELD)
        self.emit(OpCode.IF, [condition], regions=[first, second], types=[])

    def while_(
        self, initial: Sequence[Value], condition: Callable[..., Value], body: Body
    ) -> tuple[Value, ...]:
        """Both functions take the carried values. `body` returns the next ones."""
        test, step = (self._region([value.type for value in initial]) for _ in range(2))
        with self._inside(test):
            self._close(OpCode.YIELD, [condition(*test.parameters)], [Value("", DataType.BOOL)])
        with self._inside(step):
            self._close(OpCode.YIELD, body(*step.parameters), initial)
        return self.emit(OpCode.WHILE, initial, regions=[test, step]).results

    def compute(self, shape: Sequence[Dim], element: Callable[..., Operand]) -> Value:
        """The tensor whose element at each index is the scalar `element(*index)`.

        The lambda gets index expressions, reads tensors with `element`, and may use any
        elementwise op, `reduce_over` and `repeat`.
        """
        shape = _dims(shape)
        region = self._region([Type(DataType.INDEX)] * len(shape))
        with self._inside(region, share=False):
            spans = zip(region.parameters, shape, strict=True)
            (result,) = self._coerce(element(*(self.as_dim(i, 0, size - 1) for i, size in spans)))
            if result.rank:
                raise IRError(f"a compute's lambda must give a scalar, not {result.type}")
            self.emit(OpCode.YIELD, [result])
        inner = list(region.walk())
        defined = {value for instruction in inner for value in instruction.results}
        outer = dict.fromkeys(v for i in inner for v in i.operands if v not in defined)
        parameters = {value: region.add_parameter(self._value(value.type)) for value in outer}
        for instruction in inner:
            instruction.set_operands([parameters.get(v, v) for v in instruction.operands])
        return self.emit(
            OpCode.COMPUTE, list(outer), regions=[region], shape=shape, dtype=result.dtype
        ).result

    def reduce_over(self, kind: str, extents: Sequence[Dim], term: Callable[..., Value]) -> Value:
        """The `sum`, `product`, `max` or `min` of `term(*index)` over a box of indices."""
        if kind not in COMBINERS:
            raise IRError(f"there is no reduction `{kind}` (there are: {', '.join(COMBINERS)})")
        combiner = COMBINERS[kind]
        # The term's type is known only once it is built, so the sums take theirs afterwards.
        limits = [(self.index(0), self.index(extent)) for extent in extents]

        def nest(index: tuple[Dim, ...], start: Callable[[Type], Value]) -> Value:
            if len(index) == len(extents):
                value = term(*index)
                if value.dtype.is_half:
                    halves.append(value.dtype)
                    value = self.cast(value, DataType.FLOAT32)
                return self.op(combiner.opcode, start(value.type), value)
            extent = extents[len(index)]
            if extent == 1:
                return nest((*index, 0), start)
            region = self._region([Type(DataType.INDEX)])
            with self._inside(region):
                counter = self.as_dim(region.parameters[0], 0, extent - 1)
                result = nest((*index, counter), lambda t: region.add_parameter(self._value(t)))
                self.emit(OpCode.ENDFOR, [result])
            operands = [*limits[len(index)], start(result.type)]
            return self.emit(OpCode.FOR, operands, regions=[region]).result

        def identity(type_: Type) -> Value:
            scalar = self.constant(combiner.identity(type_.dtype), type_.dtype)
            return self.broadcast(scalar, type_.shape)

        halves: list[DataType] = []
        result = nest((), identity)
        return self.carry_as(result, halves[0]) if halves else result
