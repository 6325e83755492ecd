"""Resizing, one axis at a time, from the input coordinate of each output cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.sizes import along, size_value
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_MOST_TAPS = 1024  # each takes instructions of its own


class Filter(NamedTuple):
    """The weight of a cell at each distance, which is 0 from `radius` on."""

    radius: int
    weigh: Callable[[IRBuilder, Value], Value]


LINEAR = Filter(1, lambda build, distance: build.max(build.sub(1.0, distance), 0.0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, with the coefficient `a`."""

    def weigh(build: IRBuilder, d: Value) -> Value:
        near = build.add(build.mul(build.sub(build.mul(d, a + 2), a + 3), build.mul(d, d)), 1.0)
        far = build.sub(build.mul(build.add(build.mul(build.sub(d, 5.0), d), 8.0), d), 4.0)
        outer = build.select(build.lt(d, 2.0), build.mul(far, a), 0.0)
        return build.select(build.le(d, 1.0), near, outer)

    return Filter(2, weigh)


def sample_nearest(build: IRBuilder, x: Value, axis: int, rounded: Value) -> Value:
    """The cells at whole float coordinates, which clamp to the axis."""
    return build.gather(x, build.cast(rounded, DataType.INT32), axis)


def sample_filtered(
    build: IRBuilder,
    x: Value,
    axis: int,
    coordinates: Value,
    filter_: Filter = LINEAR,
    shrink: float = 1.0,
    exclude_outside: bool = False,
) -> Value:
    """Weighted sums of the cells about each coordinate. The edge cell repeats beyond the edge.

    A `shrink` below 1 widens the filter, against aliasing.
    """
    reach = math.ceil(filter_.radius / shrink)
    if 2 * reach > _MOST_TAPS:
        raise UnsupportedError(f"the filter spans {2 * reach} cells; the limit is {_MOST_TAPS}")
    base = build.floor(coordinates)
    cells = [build.add(base, float(offset)) for offset in range(1 - reach, reach + 1)]
    weights = [
        filter_.weigh(build, build.mul(build.abs(build.sub(cell, coordinates)), shrink))
        for cell in cells
    ]
    if exclude_outside:
        size = size_value(build, x.shape[axis], coordinates.dtype)
        weights = [
            build.select(build.and_(build.ge(cell, 0.0), build.lt(cell, size)), weight, 0.0)
            for cell, weight in zip(cells, weights, strict=True)
        ]
    if exclude_outside or shrink != 1:
        whole = reduce(build.add, weights)
        weights = [build.div(weight, whole) for weight in weights]
    terms = [
        build.mul(
            sample_nearest(build, x, axis, cell),
            along(build, build.cast(weight, x.dtype), axis, x.rank),
        )
        for cell, weight in zip(cells, weights, strict=True)
    ]
    return reduce(build.add, terms)
