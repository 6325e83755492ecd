"""LLVM as a machine: text to object code or assembly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from scratchv.backends.llvm import codegen
from scratchv.errors import InternalError
from scratchv.support.forking import delaying_forks
from scratchv.targets import Target


def has_back_end(triple: str) -> bool:
    codegen.initialize()
    try:
        llvm.Target.from_triple(triple)
    except (RuntimeError, UnicodeError):
        return False
    return True


def settings_of(target: Target) -> codegen.Settings:
    fixed_addresses = target.is_bare_metal and target.pointer_bits == 32
    return codegen.Settings(
        target.triple,
        target.cpu,
        target.features,
        target.abi,
        reloc="static" if fixed_addresses else "pic",
        codemodel="medium" if target.triple.startswith("riscv64") else "small",
    )


@contextmanager
def in_this_process(settings: codegen.Settings) -> Iterator[None]:
    """Goes around any use of `codegen` here."""
    try:
        with delaying_forks(), codegen.switched(settings.triple):
            yield
    except RuntimeError as error:
        raise InternalError(f"LLVM refused what ScratchV wrote: {error}") from None


def to_assembly(text: str, target: Target) -> str:
    with in_this_process(settings := settings_of(target)):
        return codegen.generate("assembly", text, settings).decode()
