"""Failing a run that divides an integer by zero or reads outside an axis, unless that is discarded.

Nothing can fail inside a lambda. One that may meet a fault is built a second time, to give the
fault that each element met, and the statement checks those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import reduce
from typing import NamedTuple, TypeAlias

from scratchv.frontends.common.division import DIVIDED_BY_ZERO
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.types import Value

DIVIDING = ("/", "//", "%", "div")

Element: TypeAlias = Callable[..., Value]  # a function of a lambda's indices


class Fault(IntEnum):
    NONE = 0
    ZERO_DIVISOR = 1
    STRAY_READ = 2


_MESSAGES = {
    Fault.ZERO_DIVISOR: DIVIDED_BY_ZERO,
    Fault.STRAY_READ: "a lambda reads outside an axis, or at an index that is not a whole number",
}


class _Guard(NamedTuple):
    condition: Value
    chosen_if: bool
    by_element: bool = True  # whether the condition's elements still line up with the fault's


@dataclass
class Met:
    """The faults of an expression in a lambda."""

    possible: set[Fault] = field(default_factory=set)
    code: Value | None = None  # the one that it met. Only the second build works that out


@dataclass(frozen=True)
class FaultWatch:
    """Knows, for the place of one expression, which `where`s stand around it."""

    build: IRBuilder
    guards: tuple[_Guard, ...] = ()
    met: Met | None = None  # in a lambda
    is_second_build: bool = False

    def chosen_if(self, condition: Value, holds: bool) -> FaultWatch:
        return replace(self, guards=(*self.guards, _Guard(condition, holds)))

    def rearranged(self) -> FaultWatch:
        """For the operand of an op that moves or combines elements."""
        return replace(self, guards=tuple(g._replace(by_element=False) for g in self.guards))

    def noting(self, met: Met) -> FaultWatch:
        """In a lambda, for a value whose faults count only where it is used."""
        return replace(self, guards=(), met=met)

    def use(self, met: Met) -> None:
        self._meet(met.possible, lambda: self._code_of(met))

    def use_unless_decided(self, operands: Sequence[tuple[Value, Met]], deciding: bool) -> None:
        """For `and` and `or`: one sound operand that is `deciding` discards the others."""
        build = self.build

        def code() -> Value:
            result = reduce(build.max, (self._code_of(met) for _, met in operands))
            for value, met in operands:
                decides = value if deciding else build.not_(value)
                is_sound = build.eq(self._code_of(met), 0)
                result = build.select(build.and_(decides, is_sound), 0, result)
            return result

        self._meet(set().union(*(met.possible for _, met in operands)), code)

    def divide_by(self, divisor: Value) -> None:
        fixed = divisor.const_value
        if divisor.dtype.is_integer and (fixed is None or not fixed.all()):
            self._fail_unless(Fault.ZERO_DIVISOR, lambda: self.build.ne(divisor, 0))

    def read_at(self, position: Dim, size: Dim) -> None:
        self._fail_unless(Fault.STRAY_READ, lambda: is_within(self.build, position, size))

    def over(
        self,
        element: Callable[..., Value],
        combine: Callable[[Element], Value],
        find: Callable[[Element], Value],
    ) -> Value:
        """`combine` of `element(watch, *index)`. `find` does the same for the faults' codes."""
        first = Met()
        result = combine(lambda *index: element(FaultWatch(self.build, met=first), *index))

        def code(*index: object) -> Value:
            second = Met()
            element(FaultWatch(self.build, met=second, is_second_build=True), *index)
            return self._code_of(second)

        self._meet(first.possible, lambda: find(code))
        return result

    def _constant(self, fault: Fault) -> Value:
        return self.build.constant(int(fault), DataType.UINT8)

    def _code_of(self, met: Met) -> Value:
        return met.code or self._constant(Fault.NONE)

    def _fail_unless(self, fault: Fault, holds: Callable[[], Value]) -> None:
        self._meet({fault}, lambda: self.build.select(holds(), 0, self._constant(fault)))

    def _meet(self, possible: set[Fault], build_code: Callable[[], Value]) -> None:
        build, met = self.build, self.met
        if met:
            met.possible |= possible
        if not possible or (met and not self.is_second_build):
            return
        code = build_code()
        for condition, chosen_if, by_element in self.guards:
            chosen = condition if chosen_if else build.not_(condition)
            if chosen.rank and not by_element:
                chosen = build.reduce(chosen, "max")
            code = build.select(chosen, code, 0)
        if met:
            met.code = build.max(met.code, code) if met.code else code
            return
        worst = build.reduce(code, "max")
        for fault in sorted(possible):
            build.check(build.ne(worst, int(fault)), _MESSAGES[fault])


def is_within(build: IRBuilder, position: Dim, size: Dim) -> Value:
    index = build.index(position)
    return build.and_(build.ge(index, 0), build.lt(index, size))
