"""An exported function as data. The header declares it, and each back end spells out its steps."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from scratchv.ir import Function
from scratchv.ir.dtypes import Array


class Misuse(IntEnum):
    """The status of a call that was made wrongly. The model's own checks count up from 1."""

    BAD_SIZES = -1
    SMALL_ARENA = -2
    MISALIGNED = -3
    OVERLAP = -4
    WRONG_WEIGHTS = -5
    TRUNCATED_WEIGHTS = -6
    DAMAGED_WEIGHTS = -7


MISUSE_MESSAGES = {
    Misuse.BAD_SIZES: "a size is negative, too small for the model, or too large to address",
    Misuse.SMALL_ARENA: "the arena is too small for these sizes",
    Misuse.MISALIGNED: "a pointer is not aligned as the header asks",
    Misuse.OVERLAP: "the arena or an output overlaps another buffer",
    Misuse.WRONG_WEIGHTS: "the weights are not the file that was compiled with this model",
    Misuse.TRUNCATED_WEIGHTS: "the weight file is cut short, or has grown",
    Misuse.DAMAGED_WEIGHTS: "the weight file is damaged: its checksum is wrong",
}


class Parameter(NamedTuple):
    """Of an exported function, or a member of the context. Each is one word."""

    type: str  # as C spells it
    name: str

    @property
    def is_pointer(self) -> bool:
        return self.type.endswith("*")

    def __str__(self) -> str:
        return f"{self.type}{'' if self.is_pointer else ' '}{self.name}"


@dataclass(frozen=True)
class Member:
    """The value of one of the context's members."""

    name: str


@dataclass(frozen=True)
class Offset:
    """So many bytes into the memory that a parameter points at."""

    base: Parameter
    bytes: int


@dataclass(frozen=True)
class Local:
    """Room for so many 64-bit integers on the stack, the same in each step."""

    count: int


@dataclass(frozen=True, eq=False)
class Constant:
    """The address of an array among the weights that the object holds."""

    array: Array


@dataclass(frozen=True)
class Size:
    """One of the 64-bit integers that a parameter points at, as an index."""

    base: Parameter
    position: int


@dataclass(frozen=True)
class Number:
    """A pointer or a `size_t`, as an unsigned 64-bit integer."""

    of: Argument


Argument: TypeAlias = Parameter | Member | Offset | Local | Constant | Size | Number


@dataclass(frozen=True)
class Call:
    """The function gives a status. The export ends with the first one that is not 0."""

    function: Function
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Copy:
    """Between places of any alignment that are either the same or apart."""

    to: Argument
    source: Argument
    bytes: int


@dataclass(frozen=True)
class Export:
    name: str
    parameters: tuple[Parameter, ...]
    steps: tuple[Call | Copy, ...]

    @property
    def can_fail(self) -> bool:
        return any(isinstance(step, Call) for step in self.steps)

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.parameters))
        return f"{'int' if self.can_fail else 'void'} {self.name}({listed})"
