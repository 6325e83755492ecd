"""The ops and types of TTIR and TTGIR.

MLIR prints one op a line, so lines and brackets are enough: no dialect's grammar is needed, and
the dumps of any Triton version can be read.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from scratchv.anatomy.listing import split_lines

STRING = r'"(?:[^"\\]|\\.)*"'
VALUE = r"%[\w.$-]+"

_STRING_OR_COMMENT = re.compile(rf"({STRING})|//.*")
_OP = re.compile(
    rf"\s*(?:(?P<results>{VALUE}(?::\d+)?(?:\s*,\s*{VALUE}(?::\d+)?)*)\s*=\s*)?"
    r'(?P<quote>"?)(?P<name>[a-z_]\w*(?:\.\w+)+)(?P=quote)(?=[\s(]|$)'
)
_BRACKET_OR_COMMA = re.compile(rf"{STRING}|->|[-<>=]=|[][<>(){{}},]")
# A `memdesc` loses its name where the op implies it.
_SHAPED = re.compile(r"(?:(tensor|memdesc)|(?<=\s))<(?=\d+x)")
_OLD_DIALECTS = {"triton_gpu": "ttg", "triton_nvidia_gpu": "ttng"}


@dataclass(frozen=True)
class ShapedType:
    """A `tensor`, which is in registers, or a `memdesc`, which is in on-chip memory."""

    kind: str
    shape: tuple[int, ...]
    dtype: str
    encoding: str | None = None
    space: str | None = None

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.dtype])

    @property
    def bits(self) -> int:
        width = re.match(r"[a-z]+(\d+)", self.dtype)
        return int(width[1]) if width else 64

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * math.ceil(self.bits / 8)

    @property
    def in_shared_memory(self) -> bool:
        return self.kind == "memdesc" and "tensor_memory" not in (self.space or "")


@dataclass(eq=False)
class Op:
    name: str  # as it is written
    results: list[str]
    text: str  # what follows the name, without strings
    line: int  # an index
    last_line: int  # where its regions end
    parent: Op | None

    @property
    def kind(self) -> str:
        """The name as today's Triton writes it."""
        dialect, _, rest = self.name.partition(".")
        return f"{_OLD_DIALECTS.get(dialect, dialect)}.{rest}"

    @cached_property
    def types(self) -> list[ShapedType]:
        return list(_shaped_types(self.text))

    def loops(self) -> Iterator[Op]:
        """The loops around it, from the innermost out."""
        outer = self.parent
        while outer:
            if outer.kind in ("scf.for", "scf.while"):
                yield outer
            outer = outer.parent


def bare(line: str) -> str:
    """Without comments or the contents of strings, where a file's name could pass for code."""
    return _STRING_OR_COMMENT.sub(lambda found: '""' if found[1] else "", line)


def read_ops(text: str) -> list[Op]:
    ops: list[Op] = []
    owners: list[Op | None] = []  # of each open brace
    latest = None
    for index, line in enumerate(split_lines(text)):
        code = bare(line)
        if found := _OP.match(line):
            results = re.findall(VALUE, found["results"] or "")
            parent = owners[-1] if owners else None
            latest = Op(found["name"], results, bare(line[found.end() :]), index, index, parent)
            ops.append(latest)
        for brace in re.findall("[{}]", code):
            if brace == "{":
                owners.append(latest)
            elif owners and (latest := owners.pop()):  # the op may open another region
                latest.last_line = index
    return ops


def mlir_ops(text: str) -> Counter[str]:
    """How often each op appears in TTIR or TTGIR, by its name as written."""
    return Counter(op.name for op in read_ops(text))


def tensor_types(text: str) -> list[ShapedType]:
    """Each distinct tensor and memory type, with its `shape`, `dtype` and `encoding`."""
    return list(dict.fromkeys(t for line in split_lines(text) for t in _shaped_types(bare(line))))


def tensor_encodings(text: str) -> dict[str, str | None]:
    """The encoding of each tensor type, by the type's text. In TTIR there is none."""
    return {
        f"tensor<{type_}{f', {type_.encoding}' if type_.encoding else ''}>": type_.encoding
        for type_ in tensor_types(text)
        if type_.kind == "tensor"
    }


def _shaped_types(code: str) -> Iterator[ShapedType]:
    for found in _SHAPED.finditer(code):
        element, *rest = split_items(code, found.end())
        if parts := re.fullmatch(r"((?:\d{1,18}x)+)(.+)", element):
            shape = tuple(map(int, parts[1].split("x")[:-1]))
            yield ShapedType(found[1] or "memdesc", shape, parts[2], *rest[:2])


def split_items(text: str, start: int = 0) -> list[str]:
    """The comma-separated items from `start` to the bracket that closes around them."""
    items: list[str] = []
    depth = 0
    for found in _BRACKET_OR_COMMA.finditer(text, start):
        token = found[0]
        depth += (token in "<[({") - (token in ">])}")
        if depth < 0:
            return [*items, text[start : found.start()].strip()]
        if token == "," and depth == 0:
            items.append(text[start : found.start()].strip())
            start = found.end()
    return [*items, text[start:].strip()]
