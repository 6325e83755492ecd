"""A cfg-level program as one object file, with its header and what it costs a firmware."""

from __future__ import annotations

import re
from dataclasses import dataclass

import llvmlite.binding as llvm

from scratchv.backends.arena_layout import ArenaLayout
from scratchv.backends.c_header import c_header
from scratchv.backends.exports.library import CLibrary
from scratchv.backends.llvm.child import generate_apart
from scratchv.backends.llvm.codegen import Product
from scratchv.backends.llvm.stack_usage import worst_stack
from scratchv.backends.llvm.standalone import MARKER, StandaloneEmitter, reserved_bytes
from scratchv.errors import InternalError, UnsupportedError
from scratchv.ir.interface import Interface
from scratchv.targets import Target

# As ELF and COFF, Mach-O, and WebAssembly name them.
_LOADED_SECTION = re.compile(
    rb"\.(text|s?rodata|rdata|ARM\.exidx)|__(text|const|literal)|CODE|DATA"
)
# LLVM always adds this section. A bare-metal linker that sees it warns of every object without it.
_STACK_NOTE = b".note.GNU-stack"
# Arm's build attributes, each a tag and a value.
_FLOATS_IN_FPU_REGISTERS, _ANY_FLOAT_ABI, _R9_IS_ORDINARY = b"\x1c\x01", b"\x1c\x03", b"\x0e\x00"


@dataclass(frozen=True)
class ObjectFile:
    name: str
    target: Target
    code: bytearray
    header: str
    interface: Interface
    layout: ArenaLayout
    messages: tuple[str, ...]  # `run` returns n for the failed check `messages[n - 1]`
    flash_bytes: int  # the weights included
    weight_bytes: int
    stack_bytes: int


def build_object(library: CLibrary, profile: bool = False) -> ObjectFile:
    """With `profile`, the object calls `sv_mark` around each kernel."""
    target = library.target
    blank, diagnostics = generate("object", StandaloneEmitter(library, profile).emit().text, target)
    flash_bytes, calls_helpers = _survey(blank)
    code = bytearray(blank)
    if target.is_bare_metal and (note := code.rfind(_STACK_NOTE)) >= 0:
        code[note : note + len(_STACK_NOTE)] = b".note.no-system"
    if target.family == "arm" and target.is_elf:
        _suit_any_float_abi(code, blank)
    if reserved := reserved_bytes(library):
        start = code.find(MARKER + bytes(16))
        if start < 0:
            raise InternalError("LLVM left no place for the weights in the object file")
        code[start : start + len(MARKER)] = bytes(len(MARKER))
        library.held.write_to(memoryview(code)[start : start + reserved])
    costs = (flash_bytes, reserved, worst_stack(library, diagnostics, calls_helpers))
    facts = (library.interface, library.layout, library.messages)
    return ObjectFile(library.name, target, code, c_header(library), *facts, *costs)


def generate(product: Product, text: str, target: Target) -> tuple[bytes, str]:
    """What LLVM makes of a module, and what it says meanwhile."""
    outcome = generate_apart(product, text, target)
    if outcome.output is None:
        raise UnsupportedError(f"LLVM cannot compile the model for {target.name}: {outcome.reason}")
    return outcome.output, outcome.diagnostics


def _suit_any_float_abi(code: bytearray, original: bytes) -> None:
    """No float crosses the interface, and the EABI's helpers take theirs in core
    registers in any program. So the attribute `Tag_ABI_VFP_args` can say "compatible with both".

    LLVM has no way to ask for that. If it left the tag out, another that says nothing gives way.
    """
    with llvm.ObjectFileRef.from_data(original) as file:
        section = next(s.data() for s in file.sections() if s.name() == b".ARM.attributes")
    for old in (_FLOATS_IN_FPU_REGISTERS, _R9_IS_ORDINARY):
        if (place := section.rfind(old)) >= 0:
            place += code.rfind(section)
            code[place : place + len(old)] = _ANY_FLOAT_ABI
            return


def _survey(code: bytes) -> tuple[int, bool]:
    """How many bytes get loaded, and whether any symbol is one of the compiler's helpers."""
    size, calls_helpers = 0, False
    with llvm.ObjectFileRef.from_data(code) as file:
        for section in file.sections():
            if _LOADED_SECTION.match(section.name() or b""):
                size += section.size()
            elif section.name() == b".strtab":
                calls_helpers = b"\0__" in section.data()
    return size, calls_helpers
