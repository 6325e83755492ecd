"""Ranks that data decides, as after a squeeze with no axes.

The nodes that follow are imported for both ranks, as the sides of a branch, up to where the ranks
agree again.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import xxhash

from scratchv.errors import ScratchVError
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.common.sizes import equal_size, may_stretch, size_value
from scratchv.frontends.specialize import rank_case_message
from scratchv.ir.builder import IRBuilder
from scratchv.ir.expr import Expr
from scratchv.ir.types import Value

_Node = TypeVar("_Node")
_Name = TypeVar("_Name")
Results: TypeAlias = Callable[[], Sequence[Any]]  # makes a node's outputs

_MOST_DUPLICATED = 32  # nodes


@dataclass(eq=False)
class RankDepends(Exception):
    """Raised by a converter. `sides` make its results if the condition holds, and if not."""

    condition: Value
    sides: tuple[Results, Results]
    subject: str  # what the condition says
    usually: bool


def rank_case(build: IRBuilder, subject: str, place: str) -> str:
    """The name of a choice of rank, which is the same on every import."""
    return xxhash.xxh32_hexdigest(repr((build.origins, place, subject)).encode())


def check_rank_case(
    build: IRBuilder, case: str, condition: Value, holds: bool, subject: str
) -> None:
    """Fails the runs that need the other variant, in words that tell which that is."""
    message = rank_case_message(case, holds, subject)
    build.check(condition if holds else build.not_(condition), message)


def without_axes(build: IRBuilder, x: Value, axes: Collection[int]) -> Value:
    for axis in axes:
        equal_size(build, x.shape[axis], 1, f"axis {axis} of {x.type} is not of size 1")
    x = build.slice(x, [0] * x.rank, [1 if a in axes else n for a, n in enumerate(x.shape)])
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def without_ones(build: IRBuilder, x: Value, first: int = 0) -> Value:
    """Drops each axis of size 1. Those before `first` that might have been are known not to be."""
    maybe = (a for a, n in enumerate(x.shape) if isinstance(n, Expr) and may_stretch(n, 2))
    axis = next((axis for axis in maybe if axis >= first), None)
    if axis is None:
        return without_axes(build, x, [axis for axis, size in enumerate(x.shape) if size == 1])
    sides = (
        lambda: [without_ones(build, without_axes(build, x, [axis]), axis)],
        lambda: [without_ones(build, x, axis + 1)],
    )
    is_one = build.eq(size_value(build, x.shape[axis]), 1)
    raise RankDepends(is_one, sides, f"axis {axis} of {x.rank} has the size 1", False)


def import_both_ranks(
    build: RegionBuilder,
    choice: RankDepends,
    first: _Node,
    pending: deque[_Node],
    wanted: Collection[_Name],
    names_read: Callable[[_Node], Collection[_Name]],
    step: Callable[[_Node, dict[_Name, Any] | None, Results | None], None],
) -> dict[_Name, Value] | None:
    """Takes nodes from `pending`, and gives those of their outputs that are read later or `wanted`.

    If the ranks do not come to agree, puts back the nodes that depend on the `first`.
    `step(node, own, results)` imports a node, or only takes its `results`. On a side, it reads from
    `own` first, and defines its outputs there.
    """
    readers = Counter([*wanted, *(name for node in pending for name in names_read(node))])
    tensors: tuple[dict[_Name, Any], dict[_Name, Any]] = {}, {}
    taken: list[_Node] = []
    with build.fork() as sides:

        def duplicate(node: _Node, results: Sequence[Results | None]) -> bool:
            try:
                for side, own, made in zip(sides, tensors, results, strict=True):
                    with build.on(side):
                        step(node, own, made)
            except (ScratchVError, RankDepends):
                return False  # it takes only one of the ranks
            return True

        going = duplicate(first, choice.sides)
        while going:
            live = [name for name in tensors[0] if readers[name] > 0]
            pairs = [_agreeing(tensors[0][name], tensors[1].get(name)) for name in live]
            if all(pairs):
                results = [[pair[side] for pair in pairs if pair] for side in (0, 1)]
                return dict(zip(live, build.join(choice.condition, sides, results), strict=True))
            if not pending or len(taken) == _MOST_DUPLICATED:
                break
            read = names_read(node := pending.popleft())
            readers.subtract(read)
            if not tensors[0].keys().isdisjoint(read):
                taken.append(node)
                going = duplicate(node, (None, None))
                continue
            try:
                step(node, None, None)
            except RankDepends:
                taken.append(node)
                break
    pending.extendleft(reversed(taken))
    return None


def _agreeing(first: object, second: object) -> tuple[Value, Value] | None:
    """Lists of sizes that differ in length do not agree: they would decide a rank again."""
    if not (isinstance(first, Value) and isinstance(second, Value)):
        return None
    if first.dtype is not second.dtype or first.rank != second.rank:
        return None
    pairs = zip(first.shape, second.shape, strict=True)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return None if differ else (first, second)
