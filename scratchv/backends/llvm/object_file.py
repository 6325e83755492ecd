"""A cfg-level program as one object file, with its header and what it costs a firmware."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from scratchv.backends.arena_layout import ArenaLayout
from scratchv.backends.c_header import c_header
from scratchv.backends.llvm.codegen import Product
from scratchv.backends.llvm.emit import symbol_of
from scratchv.backends.llvm.machine import generate_apart
from scratchv.backends.llvm.standalone import COPY, MARKER, StandaloneEmitter
from scratchv.errors import InternalError, UnsupportedError
from scratchv.ir import Function, OpCode, Program
from scratchv.ir.interface import Interface
from scratchv.targets import Target

_FRAME_WARNING = re.compile(r".*stack frame size \((\d+)\) exceeds .* in function '(.*)'\n")
_LOADED_SECTION = re.compile(rb"\.(text|s?rodata|rdata|ARM\.exidx)|__(text|const|literal)")
# The deepest of libgcc's arithmetic helpers, with those that it calls, takes less than this.
_HELPER_STACK = 128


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


def build_object(program: Program, target: Target, name: str, profile: bool = False) -> ObjectFile:
    """With `profile`, the object calls `sv_mark` around each kernel."""
    interface, layout = Interface.of(program), ArenaLayout.of(program, target)
    emitter = StandaloneEmitter(program, target, name, layout, profile)
    module, weights = emitter.emit(), emitter.weights
    blank, frames = generate("object", module.text, target)
    flash_bytes, calls_helpers = _survey(blank)
    code = bytearray(blank)
    if weights.reserved:
        start = code.find(MARKER + bytes(16))
        if start < 0:
            raise InternalError("LLVM left no place for the weights in the object file")
        weights.write_to(memoryview(code)[start : start + weights.reserved])
    stack_bytes = _stack_bytes(program, name, frames, target) + _HELPER_STACK * calls_helpers
    messages = tuple(module.messages)
    header = c_header(name, interface, layout, messages, target)
    costs = (flash_bytes, weights.reserved, stack_bytes)
    return ObjectFile(name, target, code, header, interface, layout, messages, *costs)


def generate(product: Product, text: str, target: Target) -> tuple[bytes, dict[str, int]]:
    """What LLVM makes of a standalone module, and the size of each function's stack frame."""
    output, diagnostics = generate_apart(product, text, target)
    if output is None:
        reason = _FRAME_WARNING.sub("", diagnostics).strip().partition("\n")[0] or "it crashed"
        raise UnsupportedError(f"LLVM cannot compile this model for {target.name}: {reason}")
    return output, {name: int(size) for size, name in _FRAME_WARNING.findall(diagnostics)}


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


def _stack_bytes(program: Program, name: str, frames: dict[str, int], target: Target) -> int:
    """The deepest chain of calls from an exported function."""

    def frame(symbol: str, parameters: int) -> int:
        size = frames.get(symbol, 0)
        if target.family == "x86_64" or target.architecture.endswith("86"):
            # No frame counts the return address, pushed arguments, or realignment for vectors.
            size += (parameters + 3) * target.pointer_bits // 8 + target.vector_bytes
        return size

    @cache
    def depth(function: Function) -> int:
        calls = (op.attrs["callee"] for op in function.walk() if op.opcode is OpCode.CALL)
        deepest = max((depth(program.function(callee)) for callee in calls), default=0)
        return frame(symbol_of(function), len(function.parameters)) + deepest

    outermost = max(frame(f"{name}_run", 0), frame(f"{name}_reset", 0))
    return outermost + max(depth(program.entry), frame(COPY, 3))
