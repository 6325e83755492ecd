"""Finding the patches that Winograd's algorithm would spoil.

The transforms add up all of a patch's pixels and rely on the unwanted ones to cancel. A NaN or an
infinity never does, and a large pixel leaves its rounding error behind. So each output's error is
in proportion to the whole patch, where it should be to the pixels that the output reads.

Those always include a quadrant of the patch's interior. A patch is *even*, and safe, if its energy
(the sum of its squares) is finite and not far above that of any quadrant. With 6 pixels a side:

    . . . . . .
    . a a b b .
    . a a b b .
    . c c d d .
    . c c d d .
    . . . . . .
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from scratchv.ir import DataType, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, ceil_div
from scratchv.ir.shapes import Shape
from scratchv.lowering.kernels.elements import Elements
from scratchv.lowering.kernels.kernel import Kernel

_F32 = DataType.FLOAT32
# An even patch's pixels have at most this many times the mean energy of its faintest quadrant's.
_MOST_ENERGY_RATIO = 256
_BANDS = 4  # of columns: the first, the interior's two halves, and the last


def channel_importance(weight: Array) -> Array:
    """Each channel's mean share of a filter's energy, so that the channels' units do not matter."""
    taps = weight.astype(np.float32, copy=False).reshape(*weight.shape[:2], -1)
    with np.errstate(all="ignore"):
        energy = np.einsum("fct,fct->fc", taps, taps)
        totals = np.maximum(energy.sum(1, keepdims=True), np.finfo(energy.dtype).tiny)
        shares: Array = (energy / totals).mean(0)
    return shares


def _halves(side: int) -> list[range]:
    """The interior's rows or columns that the first half of the outputs read, then the second."""
    return [range(1, side // 2), range(side // 2, side - 1)] if side > 1 else [range(1)]


class PatchEnergy:
    """Adds up one patch's energy from the columns that the input transform has loaded anyway."""

    def __init__(self, kernel: Kernel, sides: Sequence[int], importance: Value) -> None:
        self.build, self.importance = kernel.build, importance
        self.lanes, (self.height, self.width) = kernel.target.lanes(_F32), sides
        rim = [range(0, self.height, self.height - 1)] if self.height > 1 else []
        self.strips = [*_halves(self.height), *rim]
        self.slots = len(self.strips) * _BANDS
        self.sums = self.build.alloca(_F32, self.slots * self.lanes)
        self.zero = Elements(kernel, self.lanes).widen(self.build.constant(0, _F32))
        with self.build.loop(self.slots) as slot:
            self.build.store(self.zero, self.sums, slot * self.lanes)

    def _band(self, column: Dim) -> Dim:
        return ceil_div(column, len(_halves(self.width)[0])) if self.width > 1 else 0

    def _slot(self, strip: int, band: Dim) -> Dim:
        """There is one vector of sums for each strip of rows and band of columns."""
        return (strip * _BANDS + band) * self.lanes

    def add(self, at: Elements, channel: Dim, column: Dim, pixels: Sequence[Value]) -> None:
        build = self.build
        importance = build.load_constant(self.importance, channel - at.lane, at.lanes, at.tail)
        band = self._band(column)
        for strip, (first, *others) in enumerate(self.strips):
            squares = build.mul(pixels[first], pixels[first])
            for row in others:
                squares = build.fma(pixels[row], pixels[row], squares)
            so_far = build.load(self.sums, self._slot(strip, band), at.lanes)
            build.store(build.fma(squares, importance, so_far), self.sums, self._slot(strip, band))

    def _whole(self) -> Value:
        def add_slot(slot: Dim, total: Value) -> list[Value]:
            return [self.build.add(total, self._load(slot * self.lanes))]

        return self.build.repeat(self.slots, [self.zero], add_slot)[0]

    def _load(self, position: Dim) -> Value:
        return self.build.load(self.sums, position, self.lanes)

    def is_even(self, outputs: Sequence[int], room: Shape) -> Value:
        """Of the patch's `outputs`, as many rows and columns as `room` lie within the result."""
        build, whole, margins = self.build, self._whole(), []
        for (down, rows), (along, columns) in product(
            enumerate(_halves(self.height)), enumerate(_halves(self.width))
        ):
            share = len(rows) * len(columns) / (self.height * self.width)
            quadrant = self._load(self._slot(down, self._band(columns[0])))
            # NaN or minus infinity, unless the whole is finite.
            margin = build.fma(whole, -share / _MOST_ENERGY_RATIO, quadrant)
            first_output = down * outputs[0] // 2, along * outputs[1] // 2
            is_read = build.all_of(build.in_range(first_output, room))
            margins.append(build.select(is_read, margin, self.zero) if is_read else margin)
        tests = [build.ge(sums, 0) for sums in self._lane_sums(margins)]
        return build.reduce(reduce(build.and_, tests), "min")

    def _lane_sums(self, vectors: list[Value]) -> list[Value]:
        """One lane for the sum of each vector. Adding them up together shares the shuffles."""
        build, lanes = self.build, self.lanes
        for _ in range(lanes.bit_length() - 1):
            pairs = [vectors[n : n + 2] for n in range(0, len(vectors), 2)]
            both = lanes * len(pairs[0])
            evens, odds = range(0, both, 2), range(1, both, 2)
            vectors = [build.add(build.shuffle(p, evens), build.shuffle(p, odds)) for p in pairs]
            lanes = both // 2
        return vectors
