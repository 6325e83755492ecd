"""Statements to SSA. Loops carry the variables that they rebind, and branches merge them.

Two things that the IR lacks become ordinary boolean variables: whether the program has returned,
and whether a variable that only some paths bind has a value.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from scratchv.frontends.dsl.blocks import always_returns, may_return, too_deep, walk
from scratchv.frontends.dsl.expressions import Binding, ExpressionScope
from scratchv.frontends.dsl.faults import FaultWatch
from scratchv.frontends.dsl.flow import Liveness, Origins, assigned, reads
from scratchv.frontends.dsl.inputs import Inputs
from scratchv.frontends.dsl.joins import RETURNED, Join, bound_flag, result_variable
from scratchv.frontends.dsl.source import Mistake, blame
from scratchv.frontends.dsl.syntax import (
    Assign,
    Compound,
    For,
    If,
    Name,
    Return,
    Statement,
    UnlessReturned,
    While,
)
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.interface import Interface, Port
from scratchv.ir.limits import MAX_NESTING
from scratchv.ir.types import Program, Value

Variables: TypeAlias = dict[str, Value]


def translate(
    program: list[Statement], origins: Origins, inputs: Inputs, values: Mapping[str, Any]
) -> Program:
    names = _output_names(program)
    build = IRBuilder(fold=True)
    build.new_block()
    parameters = {name: build.input(f"%{name}", *type_) for name, type_ in inputs.types.items()}
    variables = parameters | {
        name: build.constant(values[name], parameter.dtype)
        for name, parameter in parameters.items()
        if name in values
    }
    shapeless = {parameters[name] for name in inputs.shapeless}
    doubtful = {read.name for read in origins.exposed if read.name.text not in parameters}
    translator = _Translator(build, program, inputs.sizes, shapeless, doubtful, len(names))
    results = translator.run(program, variables)
    build.ret(*results)
    ports = (
        tuple(Port(name, value.dtype, value.shape) for name, value in group)
        for group in (parameters.items(), zip(names, results, strict=True))
    )
    Interface(next(ports), next(ports)).attach(build.program)
    return build.program


def _output_names(program: list[Statement]) -> list[str]:
    """The names in the last `return`."""
    returns = [statement for statement in walk(program) if isinstance(statement, Return)]
    if program and not returns:
        last = list(walk(program))[-1]
        raise Mistake(last.at, "the program never returns; end it with `return` and its results")
    for other in returns:
        if len(other.values) != len(returns[0].values):
            raise Mistake(
                other.at,
                f"this `return` gives {len(other.values)} results, "
                f"but the one on line {returns[0].at.line} gives {len(returns[0].values)}",
            )
    nodes = returns[-1].values if returns else []
    names: list[str] = []
    for position, node in enumerate(nodes):
        unnamed = "output" if len(nodes) == 1 else f"output{position}"
        name = node.text if isinstance(node, Name) else unnamed
        while name in names:
            name += "_"
        names.append(name)
    return names


class _Translator:
    def __init__(
        self,
        build: IRBuilder,
        program: list[Statement],
        sizes: Mapping[str, Binding],
        shapeless: set[Value],
        doubtful: set[Name],
        result_count: int,
    ) -> None:
        self._build, self._sizes, self._shapeless = build, dict(sizes), shapeless
        self._doubtful = doubtful  # reads that some path reaches with no value
        self._flagged = {name.text for name in doubtful}
        self._outcome = [RETURNED, *map(result_variable, range(result_count))]
        self._liveness = Liveness(program)
        self._joins: dict[Compound, Join] = {}
        self._depth = 0

    def run(self, program: list[Statement], variables: Variables) -> list[Value]:
        self._block(program, variables)
        if program and not always_returns(program):
            message = "the program reached its end without a `return`"
            self._build.check(self._flag(RETURNED, variables), message)
        return [variables[name] for name in self._outcome[1:]]

    def _flag(self, name: str, variables: Variables) -> Value:
        """A flag is false until it is set, as are the zeros that a `Join` gives an unbound one."""
        return variables.get(name) or self._build.constant(False, DataType.BOOL)

    def _block(self, block: list[Statement], variables: Variables) -> Variables:
        """Updates `variables`, and gives them back."""
        for statement in block:
            with blame(statement.at):
                match statement:
                    case Assign():
                        self._assign(statement, variables)
                    case Return():
                        self._return(statement, variables)
                    case For():
                        self._for(statement, variables)
                    case While():
                        self._while(statement, variables)
                    case If() | UnlessReturned():
                        self._branch(statement, variables)
        return variables

    def _scope(self, statement: Statement, variables: Variables) -> ExpressionScope:
        """Starts on the statement's own line, checking that what it reads is bound."""
        self._mark(statement)
        for name in dict.fromkeys(
            r.name.text for r in reads(statement) if r.name in self._doubtful
        ):
            if name in variables:
                message = f"`{name}` has no value: the loop or branch that binds it did not run"
                self._build.check(self._flag(bound_flag(name), variables), message)
        names: ChainMap[str, Any] = ChainMap(variables, self._sizes)
        return ExpressionScope(
            self._build, names, self._shapeless, self._depth, FaultWatch(self._build)
        )

    def _mark(self, statement: Statement) -> None:
        self._build.origin = f"line {statement.at.line}"

    def _bind(self, name: str, value: Value, variables: Variables) -> None:
        variables[name] = _labelled(value, name)
        if name in self._flagged:
            variables[bound_flag(name)] = self._build.constant(True, DataType.BOOL)

    def _assign(self, statement: Assign, variables: Variables) -> None:
        targets, nodes = statement.targets, statement.values
        if len(targets) != len(nodes):
            raise Mistake(nodes[0].at, f"{len(targets)} names cannot take {len(nodes)} values")
        values = list(map(self._scope(statement, variables).value, nodes))
        for target, value in zip(targets, values, strict=True):
            self._bind(target.text, value, variables)

    def _return(self, statement: Return, variables: Variables) -> None:
        results = list(map(self._scope(statement, variables).value, statement.values))
        variables.clear()  # nothing reads them, so their types need not match another path's
        variables.update(zip(self._outcome[1:], results, strict=True))
        if self._depth:
            variables[RETURNED] = self._build.constant(True, DataType.BOOL)

    def _condition(self, statement: If | While, variables: Variables) -> Value:
        condition = self._scope(statement, variables).value(statement.condition)
        at = statement.condition.at
        if condition.dtype is not DataType.BOOL:
            raise Mistake(at, f"a condition compares, as in `a < b`; this is {condition.type}")
        if condition.size != 1:
            raise Mistake(
                at,
                f"a condition must have one element, but this is {condition.type}; compare a "
                "reduction such as `max(x)`, or choose element by element with `where`",
            )
        return self._build.reshape(condition, ())

    def _join(
        self, statement: Compound, variables: Variables, emit: Callable[[Join], Sequence[Value]]
    ) -> None:
        """Has `emit` build the statement, again if need be, and binds what it hands on."""
        if self._depth == MAX_NESTING:
            raise too_deep(statement.at)
        if statement not in self._joins:  # kept, so that inner blocks are not relearnt each time
            self._joins[statement] = Join(self._build, statement.at, self._handed_on(statement))
        join, block = self._joins[statement], self._build.block
        start = block.last
        self._depth += 1
        results = emit(join)
        while join.grew:
            while block.last is not start:
                block.last.erase()
            results = emit(join)
        self._depth -= 1
        variables.update(_unpack(join, results))

    def _handed_on(self, statement: Compound) -> list[str]:
        live = self._liveness.handed_on[statement]
        names = [name for name in assigned(statement) if name in live]
        flags = [bound_flag(name) for name in names if name in self._flagged]
        returns = isinstance(statement, UnlessReturned) or may_return(statement)
        return [*names, *flags, *(self._outcome if returns else [])]

    def _branch(self, statement: If | UnlessReturned, variables: Variables) -> None:
        if isinstance(statement, If):
            condition = self._condition(statement, variables)
            otherwise, start = statement.otherwise, variables
        else:
            self._mark(statement)
            condition = self._build.not_(self._flag(RETURNED, variables))
            otherwise, start = [], {n: variables[n] for n in self._outcome if n in variables}

        def emit(join: Join) -> Sequence[Value]:
            def arm(block: list[Statement], before: Variables) -> list[Value]:
                after = self._block(block, dict(before))
                self._mark(statement)
                return join.pack(after)

            join.fix()
            return self._build.if_(
                condition, lambda: arm(statement.body, variables), lambda: arm(otherwise, start)
            )

        self._join(statement, variables, emit)

    def _enter(self, loop: For | While, join: Join, variables: Variables) -> list[Value]:
        """A variable's value on entry is left out if nothing can read it."""
        live = self._liveness.before[loop]
        entering = {
            name: variables[name]
            for name in join.names
            if name in variables and (name in live or not name.isidentifier())
        }
        join.learn(entering)
        join.fix()
        return join.pack(entering)

    def _turn(self, loop: For | While, join: Join, variables: Variables) -> list[Value]:
        self._block(loop.body, variables)
        self._mark(loop)
        carried = join.pack(variables)
        join.refuse_shrinking(variables)
        return carried

    def _for(self, loop: For, variables: Variables) -> None:
        build, scope = self._build, self._scope(loop, variables)
        start, stop = (scope.whole_number(n, "a loop's bound") for n in (loop.start, loop.stop))

        def emit(join: Join) -> Sequence[Value]:
            def body(counter: Value, *carried: Value) -> list[Value]:
                inner = variables | _unpack(join, carried)
                self._bind(loop.counter.text, build.cast(counter, DataType.FLOAT32), inner)
                return self._turn(loop, join, inner)

            return build.for_(start, stop, self._enter(loop, join, variables), body)

        self._join(loop, variables, emit)

    def _while(self, loop: While, variables: Variables) -> None:
        build = self._build

        def emit(join: Join) -> Sequence[Value]:
            def test(*carried: Value) -> Value:
                inner = variables | _unpack(join, carried)
                if RETURNED not in join.names:
                    return self._condition(loop, inner)
                return build.if_(
                    self._flag(RETURNED, inner),
                    lambda: [build.constant(False, DataType.BOOL)],
                    lambda: [self._condition(loop, inner)],
                )[0]

            def body(*carried: Value) -> list[Value]:
                return self._turn(loop, join, variables | _unpack(join, carried))

            self._mark(loop)
            return build.while_(self._enter(loop, join, variables), test, body)

        self._join(loop, variables, emit)


def _unpack(join: Join, values: Sequence[Value]) -> Variables:
    return {name: _labelled(value, name) for name, value in join.unpack(values).items()}


def _labelled(value: Value, name: str) -> Value:
    """Puts the variable's name in the IR's text, unless the value has a name or is shared."""
    if value.name[1:].isdecimal() and name.isidentifier() and not value.constant:
        value.name = f"%{name}"
    return value
