"""Layouts: maps from a tensor's indices to those of the array that holds it.

A layout lists the array's axes, outermost first. `docs/layouts.md` has the notation:

    NHWC        (n, c, h, w) -> (n, h, w, c)
    NCHW8c      (n, c, h, w) -> (n, c // 8, h, w, c % 8)
    N(1+W+2)C   (n, c, w)    -> (n, 1 + w, c)           with two more cells after each row
    NC(2*W)     (n, c, w)    -> (n, c, 2 * w)
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scratchv.errors import IRError
from scratchv.ir.expr import ceil_div
from scratchv.ir.shapes import Shape, inverse_order

CHANNELS_FIRST, CHANNELS_LAST = "NC...", "N...C"
_REST = "..."
_SPATIAL = ("", "W", "HW", "DHW", "L", "T")
_NUMBER, _COUNT = "[0-9]{1,9}", "[1-9][0-9]{0,8}"
_NUMBERS = ("before", "step", "after", "tile")
_TERM = re.compile(
    rf"(?P<plain>[A-Z]|\.\.\.)|(?P<tile>{_COUNT})(?P<tiled>[a-z])(?P<full>!)?"
    rf"|\((?:(?P<before>{_NUMBER})\+)?(?:(?P<step>{_COUNT})\*)?(?P<spaced>[A-Z])"
    rf"(?:\+(?P<after>{_NUMBER}))?\)"
)


class AxisMap(NamedTuple):
    """Element `i` of an axis lies in cell `before + step * i`. The cells may be cut into tiles."""

    name: str
    before: int = 0
    step: int = 1
    after: int = 0
    tile: int = 0
    full: bool = False  # the cells are promised to fill the last tile

    def split(self, size: Any) -> Shape:
        """The sizes of the one or two array axes that hold `size` elements."""
        cells = self.before + self.step * size + self.after
        if self.full and isinstance(cells, int) and cells % self.tile:
            raise IRError(f"{self.name} has {cells} cells, which do not fill tiles of {self.tile}")
        return (ceil_div(cells, self.tile), self.tile) if self.tile else (cells,)

    def place(self, position: Any) -> tuple[Any, ...]:
        cell = self.before + self.step * position
        return (cell // self.tile, cell % self.tile) if self.tile else (cell,)


@dataclass(frozen=True)
class Layout:
    """Each of the tensor's `axes` becomes one array axis, or two. Those then go in `order`."""

    axes: tuple[AxisMap, ...]
    order: tuple[int, ...]

    @functools.cached_property
    def only_reorders(self) -> bool:
        return all(axis == AxisMap(axis.name) for axis in self.axes)

    @functools.cached_property
    def channels_last(self) -> bool:
        return self.only_reorders and self.order == (0, *range(2, len(self.order)), 1)

    def index(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """Where an element lies in the array. The positions may be arrays or expressions."""
        parts = [part for axis, i in zip(self.axes, index, strict=True) for part in axis.place(i)]
        return tuple(parts[number] for number in self.order)

    def packed_shape(self, shape: Shape) -> Shape:
        parts = [part for axis, n in zip(self.axes, shape, strict=True) for part in axis.split(n)]
        return tuple(parts[number] for number in self.order)

    def cells(self, packed: Shape) -> Shape:
        """How many cells an array of this shape has for each of the tensor's axes."""
        parts = (packed[number] for number in inverse_order(self.order))
        return tuple(next(parts) * (next(parts) if axis.tile else 1) for axis in self.axes)

    def capacity(self, packed: Shape) -> Shape:
        """The largest tensor that an array of this shape holds."""
        spans = zip(self.axes, self.cells(packed), strict=True)
        return tuple((cells - axis.before - axis.after) // axis.step for axis, cells in spans)


def channels_last_layout(rank: int) -> str:
    return {3: "NWC", 4: "NHWC", 5: "NDHWC"}.get(rank, CHANNELS_LAST)


@functools.lru_cache(maxsize=256)
def parse_layout(text: str, rank: int) -> Layout:
    """The layout of a tensor of `rank` axes. Before an arrow, the text may name those axes."""
    own, arrow, stored = "".join(text.split()).rpartition("->")
    try:
        terms = _terms(stored)
        whole = [term.name for term in terms if not term.tile]
        names = [term.name for term in _terms(own)] if arrow else _usual_order(whole)
        if arrow and ("".join(names) != own or sorted(names) != sorted(whole)):
            raise ValueError("before the arrow must be the same capital letters, and only those")
        return _layout(_spell_out(names, rank), terms)
    except ValueError as error:
        raise IRError(f'the layout "{text}" is not valid: {error}') from None


def _terms(text: str) -> list[AxisMap]:
    """One for each axis of the array. That of a tile has nothing but its name and its size."""
    terms, position = [], 0
    while position < len(text):
        found = _TERM.match(text, position)
        if found is None:
            raise ValueError(
                f'cannot read "{text[position:]}". An axis is a capital letter, a tile such as 8c, '
                "or a capital with padding and a stride, such as (1+2*W+1)"
            )
        name = found["plain"] or found["spaced"] or found["tiled"].upper()
        numbers = {field: int(found[field]) for field in _NUMBERS if found[field]}
        terms.append(AxisMap(name, full=bool(found["full"]), **numbers))
        position = found.end()
    kinds = [(term.name, bool(term.tile)) for term in terms]
    for name, tiled in kinds:
        if kinds.count((name, tiled)) > 1:
            raise ValueError(f"it has {name.lower() if tiled else name} twice")
        if (name, False) not in kinds:
            raise ValueError(f"it has tiles of {name}, but no {name}")
    return terms


def _usual_order(names: Sequence[str]) -> list[str]:
    """The batch, then the channels, then the spatial axes."""
    others = sorted(name for name in names if name not in ("N", "C"))
    if "".join(others) not in (*_SPATIAL, _REST):
        raise ValueError(
            "the usual axes are N, C and one of W, L, T, HW and DHW. "
            "For others, give the tensor's own order first, as in ABC->CAB"
        )
    return [name for name in "NC" if name in names] + others


def _spell_out(names: Sequence[str], rank: int) -> list[str]:
    """One name for each axis. `...` repeats, for all those that have no letter."""
    letters = sum(name != _REST for name in names)
    if letters > rank or (letters < rank and _REST not in names):
        raise ValueError(f"it names {letters} axes, but the tensor has {rank}")
    return [name for name in names for _ in range(rank - letters if name == _REST else 1)]


def _layout(names: Sequence[str], terms: Sequence[AxisMap]) -> Layout:
    whole = {term.name: term for term in terms if not term.tile}
    for term in (term for term in terms if term.tile):
        whole[term.name] = whole[term.name]._replace(tile=term.tile, full=term.full)
    axes = tuple(whole[name] for name in names)
    parts = [(a.name, tile) for a in axes for tile in ((0, a.tile) if a.tile else (0,))]
    order = (n for term in terms for n, part in enumerate(parts) if part == (term.name, term.tile))
    return Layout(axes, tuple(order))
