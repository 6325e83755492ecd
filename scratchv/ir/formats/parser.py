"""Reads the text that `IRPrinter` writes, and the shorter forms that people type.

Parsing checks only what it needs to build the program. `verify` checks the rest.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from scratchv.errors import IRError, ScratchVError
from scratchv.ir.checks.signatures import region_parameters
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import symbol_name
from scratchv.ir.formats.literals import (
    NUMBER,
    ArrayLiteral,
    parse_number,
    read_named_attr,
)
from scratchv.ir.formats.migrations import migrate, migrate_attrs, type_words
from scratchv.ir.formats.names import BARE, NAME, WITHOUT_SIGIL, Names, plain, read_spelling
from scratchv.ir.formats.open_types import Literal, Operation, type_open_operands
from scratchv.ir.formats.reading import check_version, resume_numbering
from scratchv.ir.formats.scanner import (
    BARE_NAME,
    DTYPES,
    STRING,
    WORD,
    Scanner,
    Symbols,
    token,
)
from scratchv.ir.formats.unknown_sizes import UnknownSizes
from scratchv.ir.limits import MAX_NESTING
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS, OpDefinition
from scratchv.ir.ops.definition import how_to_define
from scratchv.ir.origins import Origins
from scratchv.ir.printer import ENTRY_BLOCK
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Type, Value
from scratchv.support.collector import paused_collector
from scratchv.support.text import suggestion

_FUNCTION_NAME = token(rf"@(?:{BARE_NAME}|{STRING})")
_NUMBER = token(NUMBER)
_LITERAL_TYPE = token(rf"(?:{'|'.join(DTYPES)})(?=\s+{NUMBER})")
_VERSION = token(r"[0-9]{1,9}")
_NEXT_REGION = token(r"(?:else|do)\b")
_FROM = token(r'from(?=\s*")')
_sees_attr = re.compile(rf"(?:{WORD}|{STRING})\s*=").match
_sees_label = re.compile(
    rf"{NAME.pattern}[:(]|{WITHOUT_SIGIL}\s*(?:\(.*\)\s*)?:\s*(?:$|[;#])"
).match
_sees_results = re.compile(rf"{WITHOUT_SIGIL}\s*[=,]").match
_sees_input = re.compile(rf"input\s+(?:{NAME.pattern}|{WITHOUT_SIGIL}\s*):").match
_sees_function = re.compile(r"\s*func\b(?!\s*[=,])").match
_sees_preamble = re.compile(r"\s*(?:$|[;#]|(?:scratchv|attr)\b(?!\s*[=,]))").match


def parse(text: str, source: str = "") -> Program:
    """The program that `text` spells. `source` is the file's name, for errors."""
    if not isinstance(text, str):
        raise IRError(f"expected IR text, not {type(text).__name__}")
    with paused_collector():
        return _ProgramParser(text, source).program()


class _ProgramParser:
    def __init__(self, text: str, source: str) -> None:
        self._lines = (
            text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        )
        self._source = source
        self._spans: dict[str, range] = {}
        self._functions: dict[str, Function | None] = {}  # None while it is being read
        self.version = 1
        self.symbols = Symbols()
        self.unknown_sizes = UnknownSizes()
        self.symbols.unknown = self.unknown_sizes.new
        self.definitions = {str(opcode): definition for opcode, definition in OPS.items()}
        self.definitions.setdefault("const", OPS[OpCode.LOAD_CONST])

    def scanner(self, index: int) -> Scanner:
        return Scanner(self._lines[index], self.symbols, self._source, index + 1)

    def program(self) -> Program:
        starts = [index for index, line in enumerate(self._lines) if _sees_function(line)]
        ends = [*starts, len(self._lines)]
        program = Program()
        for index in range(ends[0]):
            if not _sees_preamble(self._lines[index]):
                self._spans["main"] = range(index, ends[0])
                break
            self._preamble(self.scanner(index), program)
        for start, end in zip(starts, ends[1:], strict=True):
            scanner = self.scanner(start)
            scanner.expect("func")
            position = scanner.position
            name = plain(scanner, scanner.require(_FUNCTION_NAME, "a name such as @main"))
            if name in self._spans and self._spans[name].stop == starts[0]:
                self.scanner(self._spans[name].start).fail(
                    "a line outside any `func` belongs to @main, but that is defined further down"
                )
            if name in self._spans:
                scanner.fail(f"there is already a function @{name}", position)
            self._spans[name] = range(start, end)
        for name in self._spans:
            function = self.function(name)
            assert function is not None
            program.add_function(function)
        if self.unknown_sizes.names:
            self.unknown_sizes.finish(program)
        return migrate(program, self.version)

    def _preamble(self, scanner: Scanner, program: Program) -> None:
        if scanner.take("scratchv"):
            position, version = scanner.position, scanner.require(_VERSION, "a version number")
            try:
                self.version = check_version("text", int(version))
            except ScratchVError as error:
                scanner.fail(str(error), position)
            self.symbols.type_words = type_words(self.version)
        elif scanner.take("attr"):
            program.attrs.update([read_named_attr(scanner)])
        scanner.finish()

    def function(self, name: str, depth: int = 0) -> Function | None:
        """Read on first need, because a call with no types takes them from its callee."""
        if name in self._spans and name not in self._functions and depth <= MAX_NESTING:
            self._functions[name] = None
            self._functions[name] = _FunctionParser(self, name, self._spans[name], depth).read()
        return self._functions.get(name)


class _FunctionParser:
    def __init__(self, outer: _ProgramParser, name: str, span: range, depth: int) -> None:
        self._outer = outer
        self._function = Function(name)
        self._span = span
        self._lines = (line for line in map(outer.scanner, span) if not line.at_end)
        self._outer_depth = depth  # the calls and regions that are waiting for this function
        self._depth = 0
        self._names = Names(self._function)
        self._untyped: dict[Value, ArrayLiteral] = {}  # constants with no type and no reader so far
        self._unknown_sizes = outer.unknown_sizes

    def read(self) -> Function:
        if _sees_function(self._outer.scanner(self._span.start).text):
            self._with_header()
        else:
            self._without_header()
        self._names.refuse_undefined()
        resume_numbering(self._function)
        return self._function

    def _with_header(self) -> None:
        header = next(self._lines)
        header.expect("func")
        header.match(_FUNCTION_NAME)
        parameters = self._parameters(header)
        self._function.attrs = self._attrs(header)
        if parameters or not header.at_end:
            header.expect("{")
            header.finish()
            entry = self._function.add_block(BasicBlock(ENTRY_BLOCK, parameters))
            self._braced(entry, header).finish()
        for line in self._lines:
            line.expected("`func`")

    def _without_header(self) -> None:
        """Lines outside any `func`. They return their last value, unless they end otherwise."""
        if brace := self._body(self._function.add_block(BasicBlock(ENTRY_BLOCK))):
            brace.fail("this `}` closes nothing", brace.text.index("}"))
        block = self._function.basic_blocks[-1]
        if not OPS[block.last.opcode].terminator:
            named = set(self._names.values.values())  # unlike a number in an operand's place
            last = (op.results for op in reversed(block.instructions) if named & {*op.results})
            block.insert(Instruction(OpCode.RETURN, next(last, ())))

    def _braced(self, block: BasicBlock, opener: Scanner) -> Scanner:
        return self._body(block) or opener.fail(
            "this `{` is never closed", opener.text.rindex("{", 0, opener.position)
        )

    def _body(self, block: BasicBlock) -> Scanner | None:
        """Reads up to a closing brace, and returns the rest of that line."""
        first = True
        for line in self._lines:
            if line.take("}"):
                return line
            if _sees_label(line.text, line.position):
                block = self._label(line, block, first)
            elif _sees_input(line.text, line.position):
                self._declare_inputs(line)
                continue
            else:
                self._instruction(line, block)
            first = False
        return None

    def _declare_inputs(self, line: Scanner) -> None:
        if self._depth:
            line.fail("inputs are declared outside any region")
        line.expect("input")
        while True:
            self._function.body.add_parameter(self._parameter(line, None))
            if not line.take(","):
                return line.finish()

    def _label(self, line: Scanner, current: BasicBlock, first: bool) -> BasicBlock:
        start, spelling = line.position, read_spelling(line, "a label")
        block = self._names.blocks.get(spelling)
        if block is not None and self._names.awaited.pop(block, None) is None:
            line.fail(f"there is already a block {spelling}", start)
        if first and block is None:
            block = current
        elif self._depth:
            line.fail("a region holds one block; only a function can have more", start)
        else:
            block = self._function.add_block(block or BasicBlock())
        block.name, self._names.blocks[spelling] = plain(line, spelling), block
        for parameter in self._parameters(line):
            block.add_parameter(parameter)
        line.expect(":")
        line.finish()
        return block

    def _parameters(self, line: Scanner, known: Sequence[Type] = ()) -> list[Value]:
        """`known` gives the types that may be left out."""
        if not line.take("("):
            return []
        inferred = iter(known)
        parameters = line.items(lambda: self._parameter(line, next(inferred, None)), ")")
        if self._unknown_sizes.names:
            self._unknown_sizes.match(known, parameters)
        return parameters

    def _parameter(self, line: Scanner, known: Type | None) -> Value:
        position, spelling = line.position, read_spelling(line, "a name such as %x")
        type_ = line.type() if line.take(":") else known or line.expected("`:` and a type")
        return self._names.define(line, spelling, position, type_)

    def _operand(self, line: Scanner) -> Value | Literal:
        position = line.position
        if spelling := line.match(NAME):
            return self._names.use(line, spelling, position)
        dtype = DTYPES.get(line.match(_LITERAL_TYPE) or "")
        if dtype is None and (name := line.match(BARE)):
            return self._names.use_bare(line, name)
        return Literal(line.require(_NUMBER, "a value such as %x, or a number"), dtype, position)

    def _instruction(self, line: Scanner, block: BasicBlock) -> None:
        names = self._result_names(line)
        start = line.position
        definition = self._definition(line)
        opcode = definition.opcode
        attrs: dict[str, Any] = {}
        elements = None
        if opcode is OpCode.LOAD_CONST and not _sees_attr(line.text, line.position):
            elements = ArrayLiteral(line)
        written, targets = self._arguments(line, definition, attrs)
        attrs = migrate_attrs(opcode, attrs | self._attrs(line), self._outer.version)
        types = stated = self._types(line) if line.take(":") else None
        origins = _origins(line)
        if not definition.regions:
            line.finish()
        if elements:
            attrs |= _constant_attrs(elements, types[0] if types else None)
        try:
            attrs = _complete(definition, attrs) if attrs or definition.attrs else attrs
        except IRError as error:
            line.fail(str(error), start)
        operands = self._materialize(line, definition, written, attrs, types, block, origins)
        if self._unknown_sizes.names:
            self._fit_sizes(definition, operands, attrs, types)
        if opcode is OpCode.BIND and operands:
            line.symbols.bind(attrs["symbol"], attrs["bound"])
        regions = self._regions(line, opcode, operands, attrs) if definition.regions else ()
        if types is None and not names and (regions or not definition.pure):
            types = ()
        elif types is None:
            types = self._infer(line, start, definition, operands, attrs, regions)
        if len(types) != len(names):
            line.fail(f"this gives {len(types)} results, but names {len(names)}", start)
        results = [
            self._names.define(line, *name, type_) for name, type_ in zip(names, types, strict=True)
        ]
        if elements and not stated and not results[0].user_count:
            self._untyped[results[0]] = elements
        block.insert(Instruction(opcode, operands, results, attrs, regions, targets, origins))

    def _result_names(self, line: Scanner) -> list[tuple[str, int]]:
        names = []
        more = line.sees("%") or bool(_sees_results(line.text, line.position))
        while more:
            position = line.position
            names.append((read_spelling(line, "a name such as %x"), position))
            more = not line.take("=") and (line.take(",") or line.expected("`=`"))
        return names

    def _definition(self, line: Scanner) -> OpDefinition:
        start, name = line.position, line.word("an opcode")
        definitions = self._outer.definitions
        if name not in definitions:
            for opcode in OpCode:
                if name == opcode.value:
                    line.fail(how_to_define(opcode), start)
            line.fail(f"there is no opcode `{name}`{suggestion(name, definitions)}", start)
        if definitions[name].opcode is OpCode.LABEL:
            line.fail("a label is written `%name:`, on a line of its own", start)
        return definitions[name]

    def _arguments(
        self, line: Scanner, definition: OpDefinition, attrs: dict[str, Any]
    ) -> tuple[list[Value | Literal], list[BasicBlock]]:
        """The operands and the targets. A callee goes into `attrs`."""

        def bracketed() -> list[Value | Literal]:
            return line.items(lambda: self._operand(line), ")") if line.take("(") else []

        if definition.opcode is OpCode.BR:
            target = self._names.target(line)
            return bracketed(), [target]
        if "callee" in definition.attrs:
            attrs["callee"] = plain(line, line.require(_FUNCTION_NAME, "a function such as @f"))
            return bracketed(), []
        operands, targets = [], []
        ahead = line.text[line.position : line.position + 1]
        if ahead == "%" or not (
            ahead in ";#:({"
            or _sees_attr(line.text, line.position)
            or _FROM.match(line.text, line.position)
        ):
            operands.append(self._operand(line))
            while not definition.targets and line.take(","):
                if not line.sees("%") and _sees_attr(line.text, line.position):
                    break
                operands.append(self._operand(line))
        for _ in range(definition.targets):
            line.expect(",")
            targets.append(self._names.target(line))
        return operands, targets

    def _attrs(self, line: Scanner) -> dict[str, Any]:
        attrs = {}
        while _sees_attr(line.text, line.position):
            position = line.position
            name, value = read_named_attr(line)
            if name in attrs:
                line.fail(f"the attribute `{name}` is given twice", position)
            attrs[name] = value
            line.take(",")
        return attrs

    def _types(self, line: Scanner) -> Sequence[Type]:
        types = [line.type()]
        while line.take(","):
            types.append(line.type())
        return types

    def _materialize(
        self,
        line: Scanner,
        definition: OpDefinition,
        written: list[Value | Literal],
        attrs: dict[str, Any],
        types: Sequence[Type] | None,
        block: BasicBlock,
        origins: Origins,
    ) -> list[Value]:
        """Settles the open types, and turns each number into a constant just ahead."""
        if self._names.new_inputs or self._untyped:
            self._type_open_operands(Operation(definition, written, attrs, types))
        operands = []
        for place, operand in enumerate(written):
            if isinstance(operand, Literal):
                operation = Operation(definition, written, attrs, types)
                dtype = operation.literal_dtype(place, self._names.awaited)
                try:
                    array = np.array(parse_number(operand.text, dtype))
                except ValueError as error:
                    line.fail(str(error), operand.position)
                held = {"value": array, "dtype": dtype, "buffer": False}
                operand = Value("%const", dtype)
                block.insert(Instruction(OpCode.LOAD_CONST, (), [operand], held, origin=origins))
            operands.append(operand)
        return operands

    def _type_open_operands(self, operation: Operation) -> None:
        inputs, self._names.new_inputs = self._names.new_inputs, []
        values = [x for x in operation.operands if isinstance(x, Value)]
        constants = {x: self._untyped.pop(x) for x in values if x in self._untyped}
        if operation.definition.opcode is OpCode.CALL and inputs:
            callee = self._callee(operation.attrs["callee"])
            parameters = callee.parameters if callee else ()
            for x, taken in zip(operation.operands, parameters, strict=False):
                if isinstance(x, Value) and x in inputs:
                    x.dtype, x.shape = taken.dtype, taken.shape
        elif (inputs or constants) and self._names.are_typed(values):
            type_open_operands(operation, inputs, constants)

    def _fit_sizes(
        self,
        definition: OpDefinition,
        operands: list[Value],
        attrs: dict[str, Any],
        stated: Sequence[Type] | None,
    ) -> None:
        self._unknown_sizes.update(operands)
        if definition.infer and self._names.are_typed(operands):
            inferred = self._unknown_sizes.fit(definition, operands, attrs)
            self._unknown_sizes.match(inferred or (), stated or ())

    def _callee(self, name: str) -> Function | None:
        return self._outer.function(name, self._outer_depth + self._depth + 1)

    def _regions(
        self, line: Scanner, opcode: OpCode, operands: list[Value], attrs: dict[str, Any]
    ) -> Sequence[BasicBlock]:
        if self._depth >= MAX_NESTING:
            line.fail(f"regions nest more than {MAX_NESTING} deep")
        typed = self._names.are_typed(operands)
        known = region_parameters(opcode, operands, attrs) if typed else ()
        regions: list[BasicBlock] = []
        self._depth += 1
        while not regions or line.match(_NEXT_REGION):
            outer_names = len(self._names.in_scope)
            regions.append(BasicBlock("", self._parameters(line, known)))
            line.expect("{")
            line.finish()
            line = self._braced(regions[-1], line)
            while len(self._names.in_scope) > outer_names:
                self._names.in_scope.popitem()
        self._depth -= 1
        line.finish()
        if opcode is OpCode.IF and len(regions) == 1:
            regions.append(BasicBlock())
            regions[-1].insert(Instruction(OpCode.YIELD))
        return regions

    def _infer(
        self,
        line: Scanner,
        start: int,
        definition: OpDefinition,
        operands: list[Value],
        attrs: dict[str, Any],
        regions: Sequence[BasicBlock],
    ) -> Sequence[Type]:
        if definition.opcode is OpCode.CALL:
            callee = self._callee(attrs["callee"])
            if callee is None:
                problem = "is not defined, calls itself, or lies too many calls deep"
                line.fail(f"@{attrs['callee']} {problem}, so its types are unknown", start)
            return [value.type for value in callee.returned]
        sources = regions[0].last.operands if definition.infer is None else operands
        for value in sources:
            if value in self._names.awaited:
                self._names.refuse_early_use(value, map(self._outer.scanner, self._span))
        if definition.infer is None:
            return [value.type for value in sources]
        try:
            return definition.result_types(operands, attrs)
        except ScratchVError as error:
            bare = next(
                (x.name[1:] for x in operands if x in self._names.inputs and not x.rank), None
            )
            hint = f". To give an input a type, declare it first: `input {bare}: f32[1,3,8,8]`"
            line.fail(f"{error}{hint if bare else ''}", start)


def _constant_attrs(elements: ArrayLiteral, type_: Type | None) -> dict[str, Any]:
    array = elements.array(type_)
    dtype = type_.dtype if type_ else DataType.from_numpy(array.dtype)
    return {"value": array, "dtype": dtype, "buffer": bool(type_ and type_.is_buffer)}


def _origins(line: Scanner) -> Origins:
    if not line.match(_FROM):
        return ()
    found = [line.string()]
    while line.take(","):
        found.append(line.string())
    return tuple(filter(None, found))


def _complete(definition: OpDefinition, attrs: dict[str, Any]) -> dict[str, Any]:
    """Adds the defaults, and takes a bare word for a string where one is wanted: `kind=sum`."""
    for name, value in attrs.items():
        spec = definition.attrs.get(name)
        if spec and not spec.accepts(value) and (word := symbol_name(value)):
            attrs[name] = word
    return definition.with_defaults(attrs)
