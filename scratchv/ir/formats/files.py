"""The IR's own files: `.sv` (text), `.json` and `.svb` (binary)."""

from __future__ import annotations

import os
from pathlib import Path

from scratchv.errors import InputError, ModelError, ScratchVError
from scratchv.ir.checks.verifier import verify
from scratchv.ir.formats import MAGIC
from scratchv.ir.formats.parser import parse
from scratchv.ir.formats.serializer import IRSerializer
from scratchv.ir.printer import IRPrinter
from scratchv.ir.types import Program
from scratchv.support.text import decode_text

SUFFIXES = (".sv", ".json", ".svb")


def read_program(path: str | os.PathLike[str]) -> Program:
    """The verified program in a file. Its contents, not its name, tell the format."""
    path = Path(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    binary = data.startswith(MAGIC[:4]) or (path.suffix.lower() == ".svb" and b"\0" in data)
    text = "" if binary else _text_of(data, path)
    is_json = text.lstrip().startswith(("{", "["))
    program = None if binary or is_json else parse(text, str(path))
    try:
        if program is None:
            program = IRSerializer().from_bytes(data) if binary else IRSerializer().from_json(text)
        verify(program)
    except ScratchVError as error:
        error.args = (f"{path}: {error}",)
        raise
    return program


def _text_of(data: bytes, path: Path) -> str:
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        raise ModelError(
            f"{path} is not {error.encoding.upper()} text: see byte {error.start}"
        ) from None
    if not text.strip():
        raise ModelError(f"{path} is empty")
    return text


def encode_program(program: Program, suffix: str) -> bytes:
    """The contents of a file with that suffix."""
    match suffix.lower():
        case ".sv":
            return IRPrinter().format(program).encode()
        case ".json":
            return IRSerializer().to_json(program).encode() + b"\n"
        case ".svb":
            return IRSerializer().to_bytes(program)
    raise InputError(f"IR is written as {', '.join(SUFFIXES)}, not as `{suffix}`")
