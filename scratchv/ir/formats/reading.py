"""What the readers of all three formats share."""

from __future__ import annotations

import re

from scratchv.errors import IRError, UnsupportedError
from scratchv.ir.formats.migrations import VERSION
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Function

_final_number = re.compile(r"(?:^%|__)([0-9]{1,18})$").search


def check_version(kind: str, version: object) -> int:
    if type(version) is not int or version < 1:
        raise IRError(f"{version!r} is not a version of the {kind} format")
    if version > VERSION:
        raise UnsupportedError(
            f"this is version {version} of the {kind} format, which is newer than the version "
            f"{VERSION} that this release reads; upgrade ScratchV"
        )
    return version


def resume_numbering(function: Function) -> None:
    """Makes the names and symbols that a builder adds differ from those that were read."""
    names = []
    for instruction in function.walk():
        names += [result.name for result in instruction.results]
        if instruction.opcode is OpCode.BIND:
            names.append(instruction.attrs["symbol"])
    numbers = (int(found[1]) for found in map(_final_number, names) if found)
    function._counter = max(numbers, default=0)
