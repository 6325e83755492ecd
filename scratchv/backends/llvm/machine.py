"""LLVM as a machine: text to object code or assembly."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import llvmlite.binding as llvm

from scratchv.backends.llvm import codegen
from scratchv.errors import InternalError, UnsupportedError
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


@delaying_forks()
def generate_here(
    product: codegen.Product,
    text: str,
    settings: codegen.Settings,
    on_busy: Callable[[], None] | None = None,
) -> bytes:
    try:
        return codegen.generate(product, text, settings, on_busy)
    except RuntimeError as error:
        raise InternalError(f"LLVM refused what ScratchV wrote: {error}") from None


def to_assembly(text: str, target: Target) -> str:
    return generate_here("assembly", text, settings_of(target)).decode()


class Outcome(NamedTuple):
    output: bytes | None  # None if LLVM gave up
    diagnostics: str

    @property
    def reason(self) -> str:
        """The complaint that matters most."""
        patterns = (
            r"('.*' is not a recognized \w+)",
            r"(?i:error): (.*)",
            r"(Assertion .*)",
            "(.+)",
        )
        matches = (re.search(pattern, self.diagnostics) for pattern in patterns)
        return next((match[1] for match in matches if match), "it crashed")


def generate_apart(product: codegen.Product, text: str, target: Target) -> Outcome:
    """Runs LLVM in a process of its own, which it may abort and whose warnings can be read."""
    command = [sys.executable, "-P", codegen.__file__, product, *settings_of(target)]
    # The child must find the llvmlite that this process found.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    except OSError as error:
        raise UnsupportedError(f"cannot start {sys.executable}: {error.strerror}") from None
    return Outcome(None if done.returncode else done.stdout, done.stderr.decode(errors="replace"))
