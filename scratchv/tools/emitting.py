"""A model as the text of one level of the compiler."""

from __future__ import annotations

from scratchv import pipeline
from scratchv.backends.llvm.emit import emit_module
from scratchv.backends.llvm.machine import to_assembly
from scratchv.ir import Program
from scratchv.ir.files import encode_program
from scratchv.options import Options


def emit_level(program: Program, options: Options, level: str) -> tuple[str, bytes]:
    """The file's suffix and content. `level` is one that `pipeline.lower` knows, llvm or asm."""
    if level not in ("llvm", "asm"):
        return ".sv", encode_program(pipeline.lower(program, options, until=level), ".sv")
    text = emit_module(pipeline.lower(program, options), options.target).text
    if level == "llvm":
        return ".ll", text.encode()
    return ".s", to_assembly(text, options.target).encode()
