"""What a run may ask of a model beyond its usual reading.

The usual reading takes axes with one name to have one size, and an input with a default to be that
constant. Both make faster code, and both nearly always hold, but the format promises neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from scratchv.ir.carrying import Carry
from scratchv.ir.expr import symbol_name
from scratchv.ir.interface import Port

# An input's name and one of its symbols: those axes of that input.
Axes: TypeAlias = tuple[str, str]


@dataclass(frozen=True)
class Relaxation:
    fed: tuple[str, ...] = ()  # inputs that have a default, and are given all the same
    groups: tuple[tuple[Axes, ...], ...] = ()  # each of these shares a symbol with no other axes
    lone: tuple[Axes, ...] = ()  # each axis of these has a symbol to itself
    ranks: tuple[tuple[str, bool], ...] = ()  # how to take each choice of rank that data makes
    carry: Carry = False  # no one sees these pairs, so an operator may lay them out as it likes

    @staticmethod
    def without_shared_names(ports: Iterable[Port], fed: tuple[str, ...]) -> Relaxation:
        axes = ((port.name, symbol_name(dim)) for port in ports for dim in port.shape)
        return Relaxation(fed, lone=tuple((name, symbol) for name, symbol in axes if symbol))

    def parting(self, ports: Sequence[Port], shapes: Mapping[str, Sequence[int]]) -> Relaxation:
        """Parts the axes that these shapes show to differ. Those parted before stay so."""
        sizes: dict[Axes, set[int]] = defaultdict(set)
        for port in ports:
            for dim, size in zip(port.shape, shapes[port.name], strict=False):
                if symbol := symbol_name(dim):
                    sizes[port.name, symbol].add(size)
        lone = {*self.lone, *(axes for axes, found in sizes.items() if len(found) > 1)}
        earlier = {axes: group for group in self.groups for axes in group}
        by_size: dict[object, dict[int, list[Axes]]] = defaultdict(lambda: defaultdict(list))
        for axes, (size, *_) in sizes.items():
            if axes not in lone:
                by_size[earlier.get(axes, axes[1])][size].append(axes)
        # The first axes of each group stay in it.
        moved = [tuple(part) for parts in by_size.values() for part in list(parts.values())[1:]]
        gone = lone.union(*moved)
        kept = (tuple(axes for axes in group if axes not in gone) for group in self.groups)
        groups = sorted([*filter(None, kept), *moved])
        return Relaxation(self.fed, tuple(groups), tuple(sorted(lone)))
