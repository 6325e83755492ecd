"""Resizing, one axis at a time, from the input coordinate of each output cell."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from scratchv.frontends.common.data_sizes import SizeBuilder
from scratchv.frontends.common.sizes import along, iota, size_value
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_MOST_TAPS = 1024  # that get instructions of their own; more take a loop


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


def sample_antialiased(
    build: SizeBuilder,
    x: Value,
    axis: int,
    coordinates: Value,
    filter_: Filter,
    scale: Value,
    exclude_outside: bool,
) -> Value:
    """As `sample_filtered`, with a `shrink` from a `scale` that perhaps only a run knows."""
    shrink, size = build.min(scale, 1), x.shape[axis]
    if (fixed := shrink.const_value) is not None and 2 * filter_.radius <= _MOST_TAPS * fixed:
        return sample_filtered(build, x, axis, coordinates, filter_, float(fixed), exclude_outside)
    # A scale that asks for more leaves no cell in the result.
    most = 2 * filter_.radius * (size + 1)
    wanted = build.neg(build.floor(build.div(-filter_.radius, shrink)))
    limited = build.clip(build.cast(wanted, DataType.INT64), 0, size_value(build, most))
    reach = build.size(limited, most)
    offsets = build.cast(
        build.sub(iota(build, 2 * reach), size_value(build, reach - 1)), scale.dtype
    )
    centres = along(build, coordinates, 0, 2)
    cells = build.add(build.floor(centres), offsets)
    weights = filter_.weigh(build, build.mul(build.abs(build.sub(cells, centres)), shrink))
    if exclude_outside:
        inside = build.and_(
            build.ge(cells, 0), build.lt(cells, size_value(build, size, cells.dtype))
        )
        weights = build.select(inside, weights, 0)
    weights = build.div(weights, build.reduce(weights, "sum", [1], keepdims=True))
    weights = build.reshape(
        build.cast(weights, x.dtype), (*cells.shape, *[1] * (x.rank - axis - 1))
    )
    return build.reduce(
        build.mul(sample_nearest(build, x, axis, cells), weights), "sum", [axis + 1]
    )
