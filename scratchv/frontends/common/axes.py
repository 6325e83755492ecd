"""Axes that only a run knows. Ranks stay fixed, and the sizes that the axes move are symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from scratchv.errors import IRError, ModelError
from scratchv.frontends.common.indexing import check_all, pick
from scratchv.frontends.common.ranks import without_axes
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.common.sizes import along, conform, iota, may_stretch, size_value
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, maximum, product, total
from scratchv.ir.shapes import Shape, dense_strides
from scratchv.ir.types import Value

# Takes a condition and what it says, and tells whether this program is for runs where it holds.
Assume: TypeAlias = Callable[[Value, str], bool]
AxisCase: TypeAlias = Callable[[int], Sequence[Value]]

_I64 = DataType.INT64


class OpenAxes:
    """A list of axes of a tensor of `rank` dimensions. Negative ones count from the end."""

    def __init__(self, build: RegionBuilder, given: Value, rank: int) -> None:
        self.build, self.rank, self.length = build, rank, given.size
        given = build.cast(build.reshape(given, [given.size]), _I64)
        inside = build.and_(build.ge(given, -rank), build.lt(given, rank))
        check_all(build, inside, f"an axis is out of range for a tensor of {rank} dimensions")
        self.numbers = build.select(build.lt(given, 0), build.add(given, rank), given)
        self._hits = build.eq(along(build, self.numbers, 0, 2), iota(build, rank))
        self.mask = build.reduce(self._hits, "max", [0])  # for each axis, whether it is listed
        self._reduced: dict[Shape, Shape] = {}

    def take_empty_for_all(self) -> None:
        if not isinstance(self.length, int):
            is_empty = self.build.eq(size_value(self.build, self.length), 0)
            self.mask = self.build.or_(self.mask, is_empty)

    def has(self, axis: int) -> Value:
        return pick(self.build, self.mask, 0, axis)

    def _distinct(self) -> Value:
        return self.build.reduce(self.build.cast(self.mask, _I64), "sum")

    def require_distinct(self) -> None:
        if self.length != 1:
            length = size_value(self.build, self.length)
            self.build.check(self.build.eq(self._distinct(), length), "the axes repeat")

    def count(self, assume: Assume) -> int:
        """How many different axes a list of fixed length has. Only a repeat needs a variant."""
        assert isinstance(self.length, int)
        for count in range(min(self.length, self.rank), 1, -1):
            if assume(self.build.eq(self._distinct(), count), f"{count} of the axes differ"):
                return count
        return min(self.length, self.rank, 1)

    def spread(self, values: Value, default: int) -> Value:
        """From an integer for each listed axis, one for every axis."""
        build = self.build
        values = conform(build, build.cast(values, _I64), [self.length], "a list beside the axes")
        listed = build.reduce(build.select(self._hits, along(build, values, 0, 2), 0), "sum", [0])
        return build.select(self.mask, listed, default)

    def switch(self, case: AxisCase) -> list[Value]:
        """What `case` gives for the only axis, as a branch for each that suits it."""
        build, suitable, errors = self.build, [], []
        for axis in range(self.rank):
            try:
                with build.fork() as sides, build.on(sides[0]):  # a draft, which is thrown away
                    case(axis)
                suitable.append(axis)
            except (ModelError, IRError) as error:
                errors.append(error)
                build.check(build.not_(self.has(axis)), f"along axis {axis}, {error}")
        if not suitable:
            raise errors[0] if errors else ModelError("a scalar has no axis")

        def among(axis: int, *others: int) -> Sequence[Value]:
            if not others:
                return case(axis)
            return build.branch(self.has(axis), partial(case, axis), partial(among, *others))

        return list(among(*suitable))

    def reduce(self, x: Value, kind: str) -> Value:
        """Keeps each axis. Every kind of reduction can take one axis at a time."""
        build, shape = self.build, self._reduced_shape(x.shape)

        def over(x: Value, axis: int) -> list[Value]:
            return [build.reduce(x, kind, [axis], keepdims=True)]

        if self.length == 1:
            return build.reshape(self.switch(partial(over, x))[0], shape)
        for axis in (axis for axis, size in enumerate(x.shape) if size != 1):
            (x,) = build.branch(self.has(axis), partial(over, x, axis), partial(list, [x]))
        return build.reshape(x, shape)

    def _reduced_shape(self, shape: Shape) -> Shape:
        """With the same symbols each time, so that two reductions of a tensor fit together."""
        if shape not in self._reduced:
            places = self.build.select(self.mask, self.rank, iota(self.build, self.rank))
            self._reduced[shape] = self._sizes_at((*shape, 1), places, [(n, 1) for n in shape])
        return self._reduced[shape]

    def _sizes_at(self, sizes: Shape, places: Value, choices: Sequence[Sequence[Dim]]) -> Shape:
        """`sizes[places]`. `choices` has all that each of those can be."""
        build, shape = self.build, []
        found = build.gather(_vector(build, sizes), places)
        for axis, possible in enumerate(choices):
            if len(set(possible)) == 1:
                shape.append(possible[0])
            else:
                shape.append(build.bind(pick(build, found, 0, axis), reduce(maximum, possible)))
                build.varying_sizes.add(str(shape[-1]))
        return tuple(shape)

    def _unlisted_so_far(self) -> Value:
        return self.build.cumulate(self.build.cast(self.build.not_(self.mask), _I64), "sum", 0)

    def shape_without(self, shape: Shape, count: int) -> Shape:
        """`count` is the number of different axes."""
        build, rank = self.build, self.rank - count
        passed = build.le(self._unlisted_so_far(), along(build, iota(build, rank), 0, 2))
        places = build.reduce(build.cast(passed, _I64), "sum", [1])
        return self._sizes_at(shape, places, [shape[a : a + count + 1] for a in range(rank)])

    def squeeze(self, x: Value, count: int) -> Value:
        build = self.build
        fits = build.or_(build.eq(_vector(build, x.shape), 1), build.not_(self.mask))
        check_all(build, fits, f"an axis to squeeze from {x.type} is not of size 1")
        ones = [axis for axis, size in enumerate(x.shape) if may_stretch(size, 2)]
        if len(ones) == count:
            return without_axes(build, x, ones)
        return build.reshape(x, self.shape_without(x.shape, count))

    def unsqueeze(self, x: Value) -> Value:
        """The axes are those of the result."""
        self.require_distinct()
        build, added = self.build, self.rank - x.rank
        places = build.select(self.mask, x.rank, build.sub(self._unlisted_so_far(), 1))
        choices = [(1, *x.shape[max(axis - added, 0) : axis + 1]) for axis in range(self.rank)]
        return build.reshape(x, self._sizes_at((*x.shape, 1), places, choices))

    def transpose(self, x: Value) -> Value:
        if self.length != x.rank:
            raise ModelError(f"{x.type} needs an order of {x.rank} axes, not {self.length}")
        self.require_distinct()
        build, strides = self.build, tuple(dense_strides(x.shape))
        shape = self._sizes_at(x.shape, self.numbers, [x.shape] * x.rank)
        steps = self._sizes_at(strides, self.numbers, [strides] * x.rank)
        flat = build.reshape(x, [x.size])

        def element(*index: Dim) -> Value:
            return build.element(flat, [total(map(product, zip(index, steps, strict=True)))])

        return build.compute(shape, element)

    def flip(self, x: Value) -> Value:
        build = self.build
        for axis, size in enumerate(x.shape):
            forwards = iota(build, size)
            backwards = build.sub(size_value(build, size - 1), forwards)
            x = build.gather(x, build.select(self.has(axis), backwards, forwards), axis)
        return x


Axes: TypeAlias = "Sequence[int] | OpenAxes"


def _vector(build: IRBuilder, sizes: Shape) -> Value:
    return build.constant(np.array(sizes, object), _I64)


def for_axis(axes: Axes, case: AxisCase) -> list[Value]:
    """What `case` gives for the one axis in `axes`."""
    length = axes.length if isinstance(axes, OpenAxes) else len(axes)
    if length != 1:
        raise ModelError(f"it takes one axis, not {length}")
    return axes.switch(case) if isinstance(axes, OpenAxes) else list(case(axes[0]))


def reduce_along(build: IRBuilder, x: Value, kind: str, axes: Axes, keepdims: bool) -> Value:
    """Open axes are always kept. `OpenAxes.shape_without` drops them from the final result."""
    if isinstance(axes, OpenAxes):
        return axes.reduce(x, kind)
    return build.reduce(x, kind, axes, keepdims)


def count_along(build: IRBuilder, x: Value, axes: Axes, dtype: DataType) -> Value:
    """How many elements a reduction combines into each result."""
    if not isinstance(axes, OpenAxes):
        return size_value(build, product(x.shape[axis] for axis in set(axes)), dtype)
    sizes = build.select(axes.mask, _vector(build, x.shape), 1)
    return build.cast(build.reduce(sizes, "product"), dtype)
