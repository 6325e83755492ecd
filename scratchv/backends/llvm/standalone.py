"""A cfg-level program as a module that needs nothing else: it holds its weights, and exports the
functions of the C header."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from scratchv.backends.exports import steps
from scratchv.backends.exports.library import CLibrary
from scratchv.backends.llvm.emit import CONTEXT, ModuleEmitter
from scratchv.backends.llvm.parallel_for import launch_text
from scratchv.backends.llvm.writer import Operand
from scratchv.ir import Instruction
from scratchv.ir.dtypes import Array

COPY = "sv_copy"
# LLVM needs a dozen bytes of memory for each byte of a constant that it parses. So it gets only
# this marker and zeros, and the weights take their place in what it produces.
MARKER = b"ScratchV:weights:7f3a9c41d2e86b05"
_MOST_LISTED_BYTES = 16 << 20

# A word at a time where both pointers allow it.
_COPY_FUNCTION = """\
define internal void @{name}(ptr %to, ptr %from, {word} %size) #0 {{
start:
  %same = icmp eq ptr %to, %from
  br i1 %same, label %done, label %choose
choose:
  %to.bits = ptrtoint ptr %to to {word}
  %from.bits = ptrtoint ptr %from to {word}
  %bits = or {word} %to.bits, %from.bits
  %odd = and {word} %bits, {odd}
  %aligned = icmp eq {word} %odd, 0
  %whole = and {word} %size, -{step}
  %wide = select i1 %aligned, {word} %whole, {word} 0
  %no.words = icmp eq {word} %wide, 0
  br i1 %no.words, label %rest, label %words
words:
  %i = phi {word} [0, %choose], [%i.next, %words]
  %word.from = getelementptr i8, ptr %from, {word} %i
  %word.to = getelementptr i8, ptr %to, {word} %i
  %word = load {word}, ptr %word.from, align {step}
  store {word} %word, ptr %word.to, align {step}
  %i.next = add {word} %i, {step}
  %last.word = icmp eq {word} %i.next, %wide
  br i1 %last.word, label %rest, label %words
rest:
  %no.bytes = icmp eq {word} %wide, %size
  br i1 %no.bytes, label %done, label %bytes
bytes:
  %j = phi {word} [%wide, %rest], [%j.next, %bytes]
  %byte.from = getelementptr i8, ptr %from, {word} %j
  %byte.to = getelementptr i8, ptr %to, {word} %j
  %byte = load i8, ptr %byte.from
  store i8 %byte, ptr %byte.to
  %j.next = add {word} %j, 1
  %last.byte = icmp eq {word} %j.next, %size
  br i1 %last.byte, label %done, label %bytes
done:
  ret void
}}
"""


def reserved_bytes(library: CLibrary) -> int:
    """The size of the block of weights, which must hold the marker with zeros behind it."""
    return max(library.held.end, len(MARKER) + 16) if library.held else 0


def _blank(size: int) -> str:
    text, zeros = f"[{len(MARKER)} x i8]", f"[{size - len(MARKER)} x i8]"
    return f'<{{ {text}, {zeros} }}> <{{ {text} c"{MARKER.decode()}", {zeros} zeroinitializer }}>'


class StandaloneEmitter(ModuleEmitter):
    interruptible = False

    def __init__(self, library: CLibrary, profile: bool = False, listing: bool = False) -> None:
        """A listing spells the weights out. Otherwise the marker stands in for them."""
        super().__init__(library.program, library.target, profile)
        self.library, self.listing = library, listing
        self.local: Operand | None = None
        if library.file is not None:
            self.context = [CONTEXT]
        if self.context:
            pool = self._member_address("parallel_for") if library.extras.threads > 1 else ""
            self.out.declarations["sv_launch"] = launch_text(library.target, library.threads, pool)
        self.attributes.append("noredzone")  # which would be stack outside any frame
        if not listing:
            self.attributes.append('"warn-stack-size"="0"')  # the warning tells a frame's size

    def _member_address(self, name: str) -> str:
        position = [member.name for member in self.library.context].index(name)
        return f"getelementptr ptr, {CONTEXT}, i32 {position}"

    def _member(self, name: str) -> Operand:
        (member,) = (member for member in self.library.context if member.name == name)
        type_, address = self._word(member).type, self.out.let("ptr", 0, self._member_address(name))
        return self.out.let(type_, 0, f"load {type_}, {address}")

    def _word(self, parameter: steps.Parameter) -> Operand:
        return Operand("ptr" if parameter.is_pointer else self.out.index, 0, f"%{parameter.name}")

    def _advance(self, pointer: Operand, offset: int) -> Operand:
        return self.out.let("ptr", 0, f"getelementptr i8, {pointer}, {self.out.index} {offset}")

    def _address_of(self, array: Array) -> Operand:
        if self.library.file is None:
            return self._held(array)
        return self._advance(self._member("weights"), self.library.file.place(array))

    def _held(self, array: Array) -> Operand:
        offset = f"{self.out.index} {self.library.held.place(array)}"
        return Operand("ptr", 0, f"getelementptr (i8, ptr @{self.library.name}_weights, {offset})")

    def _globals(self) -> Iterator[str]:
        size, symbol = reserved_bytes(self.library), f"{self.library.name}_weights"
        section = f', section ".rodata.{symbol}"' if self.out.target.is_elf else ""
        if self.listing and size > _MOST_LISTED_BYTES:
            yield f"@{symbol} = external constant [{size} x i8]"
        elif size:
            content = self._spelled_out(size) if self.listing else _blank(size)
            alignment = self.library.layout.alignment
            yield f"@{symbol} = internal constant {content}{section}, align {alignment}"

    def _spelled_out(self, size: int) -> str:
        block = memoryview(bytearray(size))
        self.library.held.write_to(block)
        return f'[{size} x i8] c"\\' + block.hex("\\") + '"'

    def _call(self, op: Instruction, arguments: Sequence[Operand], marked: bool) -> None:
        if op in self.library.kernels:
            self._hook(self.library.kernels[op])
        super()._call(op, arguments, marked)

    def _hook(self, kernel: int) -> None:
        if name := self.library.hook:
            self.out.do(self.out.declare(name, "void", (Operand("i32", 0, str(kernel)),)))

    def _exports(self) -> None:
        if not self.launched:
            self.out.declarations.pop("sv_launch", None)
        for function in self.library.helpers:
            self._function(function)
        step = self.out.target.pointer_bits // 8
        copy = _COPY_FUNCTION.format(name=COPY, word=self.out.index, step=step, odd=step - 1)
        self.out.lines.append(copy)
        for export in self.library.exports.values():
            self._export(export)

    def _export(self, export: steps.Export) -> None:
        out, words = self.out, list(map(self._word, export.parameters))
        returns = "i32" if export.can_fail else "void"
        out.lines.append(f"define {returns} @{export.name}({', '.join(map(str, words))}) #0 {{")
        top, self.local = len(out.lines), None
        if self.context and CONTEXT not in words:
            out.do(f"{CONTEXT.text} = getelementptr i8, ptr null, i32 0")
        for number, step in enumerate(export.steps):
            if isinstance(step, steps.Copy):
                to, source = self._argument(step.to), self._argument(step.source)
                out.do(f"call void @{COPY}({to}, {source}, {out.index} {step.bytes})")
                continue
            call = self._call_text(step.function, list(map(self._argument, step.arguments)))
            if step.function is self.program.entry:
                status = out.let("i32", 0, call)
                self._hook(-1)
            else:
                status = out.let("i32", 0, f"extractvalue {out.let('{ i32 }', 0, call)}, 0")
            out.do(f"switch {status}, label %failed{number} [i32 0, label %passed{number}]")
            out.lines += [f"failed{number}:", f"  ret {status}", f"passed{number}:"]
        out.lines += ["  ret i32 0" if export.can_fail else "  ret void", "}\n"]
        out.lines[top:top], out.stack = out.stack, []

    def _argument(self, argument: steps.Argument) -> Operand:
        out = self.out
        match argument:
            case steps.Parameter():
                return self._word(argument)
            case steps.Member(name):
                return self._member(name)
            case steps.Offset(base, offset):
                return self._advance(self._word(base), offset)
            case steps.Local(count):
                self.local = self.local or out.alloca(f"[{count} x i64]", 8)
                return self.local
            case steps.Constant(array):
                return self._held(array)
            case steps.Size(base, position):  # its low bytes come first
                address = self._advance(self._word(base), 8 * position)
                return out.let(out.index, 0, f"load {out.index}, {address}")
            case steps.Number(of):
                word = self._argument(of)
                if word.type == "i64":
                    return word
                return out.convert("ptrtoint" if word.type == "ptr" else "zext", word, "i64")
