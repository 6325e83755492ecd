"""How an importer asks for what only a run can tell it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from scratchv.errors import InputError, UnsupportedError
from scratchv.ir.expr import Dim, free_symbols
from scratchv.ir.interface import TOO_SMALL, Interface, Port
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Instruction, Program, Value

_LARGEST_SETTING = 64

# How a check ends its message when it fails only because the program's sizes are symbols.
NEEDS_SHAPES = "compile the model with these inputs' shapes fixed"


def fixed_shapes_may_help(refusal: InputError) -> bool:
    """Sizes are worked out before any check runs, so one of them may turn out negative first."""
    return NEEDS_SHAPES in str(refusal) or TOO_SMALL in str(refusal)


def is_setting(value: Value) -> bool:
    """Whether an input looks like a list of axes or a count, which few runs change."""
    if isinstance(value.size, int):
        return value.rank <= 1 and value.size <= _LARGEST_SETTING
    return value.rank == 1 and value.dtype.is_integer


def sizing_inputs(program: Program) -> list[str]:
    """The small inputs that alone decide an output's size, or one with no bound."""
    interface, entry = Interface.of(program), program.entry
    names = dict(zip(entry.parameters, (port.name for port in interface.inputs), strict=False))
    in_outputs = free_symbols(*(size for port in interface.outputs for size in port.shape))
    found: set[Value] = set()
    for op in entry.walk():
        if op.opcode is OpCode.BIND and (
            op.attrs["symbol"] in in_outputs or op.attrs["bound"] == NO_BOUND
        ):
            roots = _roots(op)
            found |= roots if all(x in names and is_setting(x) for x in roots) else set()
    return [name for parameter, name in names.items() if parameter in found]


def _roots(op: Instruction) -> set[Value]:
    """The parameters that its operands are computed from."""
    pending, seen = list(op.operands), set(op.operands)
    for value in pending:
        source = value.instruction
        new = {*source.operands, *source.captures()} - seen if source else set()
        pending += new
        seen |= new
    return {value for value in seen if value.produced_by(OpCode.LABEL)}


def rank_case_message(case: str, holds: bool, subject: str) -> str:
    """Of the check that fails when data gives a tensor another rank than the program assumes."""
    runs = f"{'runs' if holds else 'other runs than those'} where {subject}"
    return f"the data decides a rank here, and this code is for {runs} (case {case}={holds:d})"


def other_rank_case(refusal: InputError | str) -> tuple[str, bool] | None:
    found = re.search(r"\(case ([0-9a-f]{8})=([01])\)$", str(refusal))
    return (found[1], found[2] == "0") if found else None


class NeedsSpecialization(UnsupportedError):
    """Symbols cannot decide a rank, a type or a size, but the inputs of a run would.

    `compile` catches it and imports again for each run, passing the importer `values` for the
    inputs named here, and `shapes` for every input if `shapes` is set. The importer sets `inputs`
    and `outputs` to the ports as the file declares them. If the shapes are wanted only for a
    rank, `ranks` has its case, and an expression that is 1 where that holds.
    """

    def __init__(self, message: str, values: Iterable[str] = (), shapes: bool = False) -> None:
        super().__init__(message)
        self.values = tuple(values)
        self.shapes = shapes
        self.ranks: dict[str, Dim] = {}
        self.inputs: tuple[Port, ...] = ()
        self.outputs: tuple[Port, ...] = ()
