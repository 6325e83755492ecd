"""What each pass changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from scratchv.anatomy.model.ir_listing import PRINTER, without_layers
from scratchv.ir import Program
from scratchv.passes.registry import find_pass

_CONTEXT = 3


@dataclass(frozen=True)
class PassDiff:
    name: str
    summary: str
    lines: list[tuple[str, str]]  # each is marked " ", "+", "-", or "@" where a hunk starts

    def count(self, mark: str) -> int:
        return sum(found == mark for found, _ in self.lines)


class PassLog:
    """An observer for `pipeline.lower`."""

    def __init__(self, program: Program) -> None:
        self.diffs: list[PassDiff] = []
        self._before = _functions(program)

    def __call__(self, name: str, program: Program) -> None:
        before, after = self._before, _functions(program)
        lines = [
            line
            for function in after | before
            for line in _hunks(function, before.get(function, []), after.get(function, []))
        ]
        self.diffs.append(PassDiff(name, find_pass(name).summary, lines))
        self._before = after


def _functions(program: Program) -> dict[str, list[str]]:
    """Comparing function by function keeps a large model's diffs quick."""
    return {f.name: [without_layers(*line) for line in PRINTER.lines(f)] for f in program.functions}


def _hunks(function: str, old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, str]]:
    if old == new:
        return
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        yield "@", f"@{function}"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                yield from (("-", text) for text in old[old_start:old_end])
            yield from ((" " if tag == "equal" else "+", text) for text in new[new_start:new_end])
