"""Reading LLVM IR as text, whether ScratchV or Triton wrote it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

_INSTRUCTION = re.compile(
    r'\s*(?:%(?:[\w.$-]+|"[^"]*") = )?(?:(?:must|no)?tail )?([a-z]\w*)(?:\s|,|$)'
)
_TYPE = re.compile(r"i\d+")


def instructions(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The index and opcode of each line inside a `define`, so of no `declare`."""
    inside = False
    for index, line in enumerate(lines):
        if not inside:
            inside = line.lstrip().startswith("define ")
        elif line.strip() == "}":
            inside = False
        # A line that starts with a type is a case of a `switch`.
        elif (found := _INSTRUCTION.match(line)) and not _TYPE.fullmatch(found[1]):
            yield index, found[1]


def count_ops(lines: Sequence[str]) -> Counter[str]:
    return Counter(opcode for _, opcode in instructions(lines))


def code(lines: Sequence[str]) -> str:
    """The instructions alone."""
    return "\n".join(lines[index] for index, _ in instructions(lines))
