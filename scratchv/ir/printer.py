"""IR as text. `docs/ir.md` gives the syntax, and `parser.py` reads it back."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TextIO

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.formats.literals import (
    format_attr,
    format_elements,
    format_key,
    format_name,
    quote,
)
from scratchv.ir.formats.migrations import VERSION
from scratchv.ir.formats.scanner import BARE_NAME, DTYPES, STRING
from scratchv.ir.limits import MAX_NESTING
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Type, Value

ENTRY_BLOCK = "entry"

_INDENT = "  "
_TERMINAL_ELEMENTS = 16
_COLORS = {"name": 36, "function": 35, "string": 32, "type": 33, "keyword": 1}
HIGHLIGHTS = re.compile(
    rf"(?P<name>%(?:{BARE_NAME}|{STRING})(?:#\d+)?)|(?P<function>@(?:{BARE_NAME}|{STRING}))"
    rf"|(?P<string>{STRING})|(?P<type>\b(?:{'|'.join(DTYPES)}|buffer)\b)"
    r"|(?P<keyword>^ *\w+|(?<= = )\w+|(?<=\} )(?:else|do)\b)"
)


class Line(NamedTuple):
    """A printed line. A header stands for its block's `LABEL`; a closing brace, for nothing."""

    text: str
    instruction: Instruction | None = None


class IRPrinter:
    """Lossless, unless `color` is set or arrays longer than `elide_over` are cut short."""

    def __init__(
        self, *, color: bool = False, elide_over: int | None = None, origins: bool = True
    ) -> None:
        self._color = color
        self._elide_over = elide_over
        self._origins = origins

    @staticmethod
    def for_stream(stream: TextIO) -> IRPrinter:
        """For a terminal, colours (unless `NO_COLOR` is set) and elides. Otherwise lossless."""
        if not stream.isatty():
            return IRPrinter()
        return IRPrinter(color=not os.environ.get("NO_COLOR"), elide_over=_TERMINAL_ELEMENTS)

    @staticmethod
    def print(item: Program | Function | Instruction, file: TextIO | None = None) -> None:
        """Writes to `file` or to standard output, as suits that stream."""
        stream = file or sys.stdout
        stream.write(IRPrinter.for_stream(stream).format(item))

    def format(self, item: Program | Function | Instruction) -> str:
        return "".join([f"{line.text}\n" for line in self.lines(item)])

    def lines(self, item: Program | Function | Instruction) -> list[Line]:
        """The text line by line, each with the instruction that it shows."""
        writer = _Writer(self._elide_over, self._origins)
        if isinstance(item, Program):
            writer.program(item)
        elif isinstance(item, Function):
            writer.function(item)
        elif isinstance(item, Instruction):
            writer.instruction(item, 0)
        else:
            kind = type(item).__name__
            raise IRError(f"expected a Program, a Function or an Instruction to print, not {kind}")
        if not self._color:
            return writer.lines
        return [Line(HIGHLIGHTS.sub(_paint, text), shown) for text, shown in writer.lines]


def format_program(program: Program) -> str:
    return IRPrinter().format(program)


def headline(instruction: Instruction) -> str:
    """The instruction on one short line, for messages."""
    return _Writer(3, origins=False).head(instruction)


def _paint(found: re.Match[str]) -> str:
    return f"\x1b[{_COLORS[found.lastgroup or '']}m{found[0]}\x1b[0m"


class Spellings(dict[Value | BasicBlock, str]):
    """Each item's spelling. The second to have a name gets `#2`, which reading drops again."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __missing__(self, item: Value | BasicBlock) -> str:
        text = format_name("%", item.name[1:] if isinstance(item, Value) else item.name)
        count = self._counts[text] = self._counts.get(text, 0) + 1
        self[item] = unique = text if count == 1 else f"{text}#{count}"
        return unique


class _Types(dict[tuple[Any, ...], str]):
    def __missing__(self, fields: tuple[Any, ...]) -> str:
        self[fields] = text = str(Type(*fields))
        return text


class _Writer:
    def __init__(self, elide_over: int | None, origins: bool) -> None:
        self.lines: list[Line] = []
        self._elide_over = elide_over
        self._origins = origins
        self._values, self._blocks, self._types = Spellings(), Spellings(), _Types()

    def program(self, program: Program) -> None:
        self.lines.append(Line(f"scratchv {VERSION}"))
        self.lines += [Line(f"attr{self._attrs({k: v})}") for k, v in program.attrs.items()]
        for function in program.functions:
            self.lines.append(Line(""))
            self.function(function)

    def function(self, function: Function) -> None:
        self._values, self._blocks = Spellings(), Spellings()
        name, parameters = format_name("@", function.name), self._parameters(function.parameters)
        header = f"func {name}({parameters}){self._attrs(function.attrs)}"
        if not function.basic_blocks:
            self.lines.append(Line(header))
            return
        self.lines.append(Line(f"{header} {{", function.body.label))
        for block in function.basic_blocks:
            if block is not function.body:
                self._label(block, block.parameters, 0)
            elif block.name != ENTRY_BLOCK or not block.label.next:
                self._label(block, (), 0)
            self._body(block, 1)
        self.lines.append(Line("}"))

    def _label(self, block: BasicBlock, parameters: tuple[Value, ...], depth: int) -> None:
        listed = f"({self._parameters(parameters)})" if parameters else ""
        self.lines.append(Line(f"{_INDENT * depth}{self._blocks[block]}{listed}:", block.label))

    def _body(self, block: BasicBlock, depth: int) -> None:
        if depth > MAX_NESTING + 1:
            raise IRError(f"regions nest more than {MAX_NESTING} deep")
        instruction = block.label.next
        while instruction is not None:
            self.instruction(instruction, depth)
            instruction = instruction.next

    def instruction(self, instruction: Instruction, depth: int) -> None:
        indent = _INDENT * depth
        text = indent + self.head(instruction)
        if not instruction.regions:
            self.lines.append(Line(text, instruction))
            return
        for position, region in enumerate(instruction.regions):
            if region.parameters:
                text += f" ({self._parameters(region.parameters)})"
            self.lines.append(Line(f"{text} {{", region.label if position else instruction))
            if region.name:
                self._label(region, (), depth)
            self._body(region, depth + 1)
            text = f"{indent}}} {'do' if instruction.opcode is OpCode.WHILE else 'else'}"
        self.lines.append(Line(f"{indent}}}"))

    def head(self, instruction: Instruction) -> str:
        """Everything before the regions."""
        text, results = self._operation(instruction), instruction.results
        if results:
            names = ", ".join([self._values[result] for result in results])
            types = ", ".join([self._types[v.dtype, v.shape, v.is_buffer] for v in results])
            text = f"{names} = {text} : {types}"
        if instruction.origins and self._origins:
            text += f" from {', '.join(map(quote, instruction.origins))}"
        return text

    def _operation(self, instruction: Instruction) -> str:
        opcode, attrs = instruction.opcode, instruction.attrs
        if opcode is OpCode.LOAD_CONST and _is_plain_constant(instruction):
            return f"{opcode} {format_elements(attrs['value'], self._elide_over)}"
        operands = ", ".join([self._values[operand] for operand in instruction.operands])
        if attrs:
            attrs = stated_attrs(instruction)
        if isinstance(attrs.get("callee"), str):
            operands = f"{format_name('@', attrs.pop('callee'))}({operands})"
        elif instruction.targets:
            targets = ", ".join([self._blocks[target] for target in instruction.targets])
            if opcode is OpCode.BR:
                operands = f"{targets}({operands})" if operands else targets
            else:
                operands = f"{operands}, {targets}" if operands else targets
        text = f"{opcode} {operands}" if operands else str(opcode)
        return text + self._attrs(attrs) if attrs else text

    def _parameters(self, values: Iterable[Value]) -> str:
        return ", ".join([f"{self._values[value]}: {value.type}" for value in values])

    def _attrs(self, attrs: Mapping[str, Any]) -> str:
        pairs = attrs.items()
        return "".join(f" {format_key(k)}={format_attr(v, self._elide_over)}" for k, v in pairs)


def stated_attrs(instruction: Instruction) -> dict[str, Any]:
    """Those that are not at their defaults."""
    return {k: v for k, v in instruction.attrs.items() if not _is_default(instruction.opcode, k, v)}


def _is_default(opcode: OpCode, name: str, value: Any) -> bool:
    spec = OPS[opcode].attrs.get(name) if opcode in OPS else None
    return spec is not None and type(value) is type(spec.default) and value == spec.default


def _is_plain_constant(instruction: Instruction) -> bool:
    """Whether the elements and the result's type say everything."""
    attrs, results = instruction.attrs, instruction.results
    array = attrs.get("value")
    if instruction.operands or len(results) != 1 or not isinstance(array, np.ndarray):
        return False
    described = attrs.get("dtype"), array.shape, attrs.get("buffer", False)
    fits = results[0].type == described and array.dtype == results[0].dtype.numpy
    return fits and not results[0].is_buffer
