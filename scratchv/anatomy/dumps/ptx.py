"""PTX instructions: in PTX itself, and as inline assembly or intrinsics in LLVM IR."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from scratchv.anatomy import llvm_text
from scratchv.anatomy.dumps.mlir import STRING
from scratchv.anatomy.listing import split_lines

_NOT_CODE = re.compile(rf"{STRING}|//.*|/\*[\s\S]*?\*/")
# Braces, labels and a predicate may come before the mnemonic.
_STATEMENT = re.compile(
    r"(?:[\s{}]|[\w$%]+:(?!:))*+(?:@\s*!?[\w$%]+\s+)?([a-z]\w*(?:(?:\.|::)\w+)*)(?![\w$])"
)
_INLINE_ASSEMBLY = re.compile(r' asm (?:\w+ )*"([^"]*)"')
_INTRINSIC = re.compile(r"@llvm\.nvvm\.(?!read\.)([\w.]+?)(?:\.p\d+)*\(")


def code_lines(text: str) -> list[str]:
    """The lines without comments and strings."""
    clean = "\n".join(split_lines(text))
    return _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), clean).split("\n")


def mnemonics(text: str) -> Iterator[tuple[int, str]]:
    """The line index and the whole mnemonic of each instruction."""
    lines = split_lines(text)
    in_functions = list(llvm_text.instructions(lines))
    if not in_functions and not any(line.startswith(("define ", "declare ")) for line in lines):
        yield from _statements(code_lines(text))
    for index, _ in in_functions:
        if assembly := _INLINE_ASSEMBLY.search(lines[index]):
            unescaped = re.sub(r"\\([0-9A-F]{2})", lambda code: chr(int(code[1], 16)), assembly[1])
            yield from ((index, name) for _, name in _statements(code_lines(unescaped)))
        elif intrinsic := _INTRINSIC.search(lines[index]):
            yield index, intrinsic[1]


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    unfinished = False  # a call's operands take several lines
    for index, line in enumerate(lines):
        for position, piece in enumerate(line.split(";")):
            unfinished = unfinished and position == 0
            if not unfinished and (found := _STATEMENT.match(piece)):
                unfinished = True
                yield index, found[1]


def ptx_instructions(text: str) -> Counter[str]:
    """How often each instruction, with its modifiers, appears in PTX or in Triton's LLVM IR."""
    return Counter(name for _, name in mnemonics(text))
