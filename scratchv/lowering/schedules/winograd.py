"""Winograd's minimal filtering, for convolutions of stride 1 with 3 or 5 taps an axis.

Along one axis, F(m, r) gets m outputs from m + r - 1 products in place of m·r. For a block of
patches:

    transform each input patch                        # Bᵀ d B
    for each panel of filters:
        for each point of the patch: one matmul       # on the register tile
        transform back, apply the epilogue and store  # Aᵀ y A

It is one kernel, not a graph rewrite, so that the transformed patches never leave the cache.
A patch that the transforms would spoil (`winograd_guard.py`) is convolved directly instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scratchv.ir import DataType, Instruction, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, ceil_div, maximum, minimum, product
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import Index, delinearize
from scratchv.lowering.kernels.elements import Elements, across
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.packing import aligned_zeros, pack_panels
from scratchv.lowering.schedules.tile import LINE_BYTES, Tile, accumulate, multiply_add, zero_sums
from scratchv.lowering.schedules.winograd_guard import PatchEnergy, channel_importance
from scratchv.lowering.schedules.winograd_transforms import (
    transform_inputs,
    transform_outputs,
    weight_matrix,
)

_F32, _BF16 = DataType.FLOAT32, DataType.BFLOAT16


class Form(NamedTuple):
    """What `winograd_plan.Winograd` comes to, for one convolution on one target."""

    outputs: tuple[int, ...]  # a patch's height and width
    kernel: tuple[int, ...]
    tile: Tile
    block: int  # patches transformed at once: a multiple of the tile's rows

    @property
    def factors(self) -> DataType:
        """The type of the transformed patches and weights."""
        return _BF16 if self.tile.group > 1 else _F32

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(m + r - 1 for m, r in zip(self.outputs, self.kernel, strict=True))


def emit(stage: Stage, op: Instruction, chosen: Form) -> None:
    _Generator(stage, op, chosen).run()


def _as_factors(packed: Array, chosen: Form) -> Array:
    """For bfloat16, rounds `[..., channels, width]` and puts each pair of channels together."""
    if chosen.factors is _F32:
        return packed
    pairs = packed.reshape(-1, chosen.tile.group, chosen.tile.width).swapaxes(1, 2)
    rounded = aligned_zeros(pairs.shape, chosen.factors.numpy)
    rounded[...] = pairs
    return rounded


def _pack_weights(weight: Array, chosen: Form) -> Array:
    """`G g Gᵀ` as `[panels, points, channels, width]`, and then the taps `g` in the same way."""
    both = np.kron(*map(weight_matrix, chosen.sides, chosen.kernel)).astype(np.float32)
    matrices = weight.astype(np.float32, copy=False).reshape(*weight.shape[:2], -1).T
    taps = pack_panels(matrices[None], chosen.tile.width)[0]
    panels, size = len(taps), taps[0, 0].size
    packed = aligned_zeros((panels * len(both) * size + taps.size,), taps.dtype)
    packed[-taps.size :] = taps.reshape(-1)
    # In small pieces, so that BLAS wakes no threads: they would spin on through the first runs.
    piece = math.gcd(size, 512) if size % 128 == 0 else chosen.tile.width

    def pieces(array: Array) -> Array:
        return array.reshape(panels, -1, size // piece, piece).swapaxes(1, 2)

    with np.errstate(all="ignore"):
        np.matmul(both, pieces(taps), out=pieces(packed[: -taps.size]))
    return _as_factors(packed, chosen)


class _Generator:
    def __init__(self, stage: Stage, op: Instruction, chosen: Form) -> None:
        self.stage, self.op, self.plan = stage, op, chosen
        self.kernel, self.build = stage.kernel, stage.kernel.build
        self.points = math.prod(chosen.sides)
        self.filters, self.channels = (n for n in op.operands[1].shape[:2] if isinstance(n, int))
        self.size = (1, *op.result.shape[1:-1])[-2:]
        self.padding = (0, *Window.of(op).before)[-2:]
        self.grid = (op.result.shape[0], *map(ceil_div, self.size, chosen.outputs))
        self.patches = product(self.grid)
        self.panels = -(-self.filters // chosen.tile.width)
        # One more line a patch keeps a tile's rows out of each other's cache sets.
        self.line = LINE_BYTES // chosen.factors.bytes
        self.input_stride = self.points * self.channels + self.line
        self.output_stride = self.points * chosen.tile.width + LINE_BYTES // _F32.bytes
        self.weights = self.kernel.prepared(
            "weights", chosen.factors, op.operands[1:], lambda weight: _pack_weights(weight, chosen)
        )
        self.first_tap = self.panels * self.points * self.channels * chosen.tile.width
        self.importance = self.kernel.prepared(
            "importance", _F32, op.operands[1:], channel_importance
        )

    def run(self) -> None:
        kernel, build, block = self.kernel, self.build, self.plan.block
        blocks, threads = ceil_div(self.patches, block), kernel.options.threads
        cycles = (
            self.patches * self.points * self.channels * self.filters // (2 * self.plan.tile.lanes)
        )
        by_blocks = not isinstance(blocks, int) or blocks % threads == 0 or blocks >= 4 * threads
        by_blocks = by_blocks or self.panels == 1
        # With too few blocks to go round, threads share each block's patches and then its panels.
        with kernel.spread([blocks], cycles if by_blocks else 0) as (number,):
            first = number * block
            count = minimum(block, self.patches - first)
            inner = 0 if by_blocks else cycles // blocks
            inputs = kernel.scratch(self.plan.factors, block * self.input_stride)
            uneven = kernel.scratch(DataType.BOOL, block)
            with kernel.spread([count], inner // 8) as (patch,):
                pixels = build.view(inputs, patch * self.input_stride)
                direct = build.not_(self._transform_input(first + patch, pixels))
                build.store(direct, uneven, patch)
                with build.when(direct):
                    self._copy_input(first + patch, pixels)
            with kernel.spread([self.panels], inner) as (panel,):
                outputs = kernel.scratch(_F32, block * self.output_stride)
                self._multiply(inputs, outputs, panel, count)
                with build.loop(count) as patch:
                    products = build.view(outputs, patch * self.output_stride)
                    direct = build.load(uneven, patch)
                    with build.when(direct):
                        pixels = build.view(inputs, patch * self.input_stride)
                        self._convolve_directly(pixels, products, panel)
                    self._transform_output(first + patch, products, panel, direct)

    def _corner(self, patch: Dim) -> tuple[Dim, Dim, Dim]:
        index = delinearize(self.kernel.within(patch, self.patches), self.grid)
        image, row, column = map(self.kernel.within, index, self.grid)
        return image, row * self.plan.outputs[0], column * self.plan.outputs[1]

    def _index(self, image: Dim, row: Dim, column: Dim, channel: Dim) -> Index:
        return (image, *(row, column)[4 - self.op.result.rank :], channel)

    def _rows_after_columns(
        self,
        at: Elements,
        read_column: Callable[[Dim], Sequence[Value]],
        transform: Callable[[Sequence[Value]], Sequence[Value]],
        wanted: Dim,
    ) -> Iterator[tuple[Dim, list[Value]]]:
        """Transforms a patch's columns, then loops over its `wanted` rows. Loops keep it small."""
        build, (height, width) = self.build, self.plan.sides
        if height == 1:
            yield 0, [read_column(column)[0] for column in range(width)]
            return
        half = build.alloca(_F32, self.points * at.lanes)
        with build.loop(width) as line:
            for row, value in enumerate(transform(read_column(line))):
                build.store(value, half, (row * width + line) * at.lanes)
        with build.loop(wanted) as line:
            yield (
                line,
                [build.load(half, (line * width + n) * at.lanes, at.lanes) for n in range(width)],
            )

    def _pixel(self, at: Elements, corner: Index, row: Dim, column: Dim) -> Value:
        image, top, left, channel = corner
        row, column = top - self.padding[0] + row, left - self.padding[1] + column
        pixel = at.read_or(self.op.operands[0], self._index(image, row, column, channel), 0)
        return at.widen(self.build.cast(pixel, _F32))

    def _transform_input(self, patch: Dim, target: Value) -> Value:
        """Returns whether the patch is even."""
        image, top, left = self._corner(patch)
        energy = PatchEnergy(self.kernel, self.plan.sides, self.importance)
        for at, channel in across(self.kernel, self.channels, self.kernel.target.lanes(_F32)):
            self._transform_input_vector(at, (image, top, left, channel), target, energy)
        return energy.is_even(self.plan.outputs, (self.size[0] - top, self.size[1] - left))

    def _transform_input_vector(
        self, at: Elements, corner: Index, target: Value, energy: PatchEnergy
    ) -> None:
        build, (height, width), channel = self.build, self.plan.sides, corner[-1]

        def read_column(column: Dim) -> list[Value]:
            pixels = [self._pixel(at, corner, row, column) for row in range(height)]
            energy.add(at, channel, column, pixels)
            return pixels

        for row, seen in self._rows_after_columns(
            at, read_column, lambda v: transform_inputs(build, v), height
        ):
            for column, value in enumerate(transform_inputs(build, seen)):
                position = (row * width + column) * self.channels + channel - at.lane
                build.store(build.cast(value, target.dtype), target, position, at.tail)

    def _multiply(self, inputs: Value, outputs: Value, panel: Dim, count: Dim) -> None:
        build, tile, channels = self.build, self.plan.tile, self.channels
        matrices, matrix_size = self.panels * self.points, channels * tile.width
        stride = -(-tile.width * tile.group // (self.plan.block // tile.rows))
        steps = channels // tile.group
        streams = matrices * matrix_size * inputs.dtype.bytes > self.kernel.target.l2_bytes // 2
        with build.loop(self.points) as point, build.loop(ceil_div(count, tile.rows)) as number:
            matrix = panel * self.points + point
            weights = build.view(self.weights, matrix * matrix_size)
            following = (matrix + 1) % matrices * matrix_size
            ahead = build.view(self.weights, following + number * steps * stride)
            # In a block of fewer patches than a tile has rows, the other rows are never read.
            start = maximum(0, minimum(number * tile.rows, count - tile.rows))
            rows = build.view(inputs, start * self.input_stride + point * channels)

            def right(k: Dim) -> list[Value]:
                for offset in range(0, stride * streams, self.line):
                    build.prefetch(ahead, k * stride + offset)
                starts = range(0, tile.width, tile.lanes)
                positions = ((k * tile.width + n) * tile.group for n in starts)
                return [build.load(weights, at, tile.lanes * tile.group) for at in positions]

            def left(row: int, k: Dim) -> Value:
                return build.load(rows, row * self.input_stride + k * tile.group, tile.group)

            sums = accumulate(build, tile, zero_sums(build, tile, _F32), steps, left, right)
            target = build.view(outputs, start * self.output_stride + point * tile.width)
            for position, value in enumerate(sums):
                row, vector = divmod(position, tile.vectors)
                build.store(value, target, row * self.output_stride + vector * tile.lanes)

    def _copy_input(self, patch: Dim, target: Value) -> None:
        """Puts the patch's own pixels, padding and all, in place of their transform."""
        corner, width = self._corner(patch), self.plan.sides[1]
        with self.kernel.spread(self.plan.sides) as (row, column):
            for at, channel in across(self.kernel, self.channels, self.kernel.target.lanes(_F32)):
                position = (row * width + column) * self.channels + channel - at.lane
                pixel = self._pixel(at, (*corner, channel), row, column)
                self.build.store(self.build.cast(pixel, target.dtype), target, position, at.tail)

    def _convolve_directly(self, pixels: Value, products: Value, panel: Dim) -> None:
        """Puts the patch's outputs in the top left corner of its products.

        It seldom runs, so its tile is small, which compiles fast: one vector of a row of outputs.
        """
        build, chosen, width = self.build, self.plan, self.plan.sides[1]
        whole, depth = chosen.tile, chosen.kernel[1] * self.channels
        tile, group = whole._replace(rows=chosen.outputs[1], vectors=1), whole.group
        with self.kernel.spread([whole.vectors, chosen.outputs[0]]) as (vector, row):

            def line_of_taps(line: Dim, *sums: Value) -> Sequence[Value]:
                seen = build.view(pixels, (row + line) * width * self.channels)
                first = self.first_tap + (panel * chosen.kernel[0] + line) * depth * whole.width
                taps = build.view(self.weights, first + vector * tile.width * group)

                def step(k: Dim, *sums: Value) -> Sequence[Value]:
                    def left(column: int) -> Value:
                        return build.load(seen, column * self.channels + k * group, group)

                    weights = build.load(taps, k * whole.width * group, tile.lanes * group)
                    return multiply_add(build, tile, sums, left, [weights])

                return build.repeat(depth // group, sums, step)

            sums = build.repeat(chosen.kernel[0], zero_sums(build, tile, _F32), line_of_taps)
            target = build.view(products, row * width * whole.width + vector * tile.width)
            for column, value in enumerate(sums):
                build.store(value, target, column * whole.width)

    def _transform_output(self, patch: Dim, products: Value, panel: Dim, direct: Value) -> None:
        tile, corner = self.plan.tile, self._corner(patch)
        active = minimum(tile.width, self.filters - panel * tile.width)
        for at, lane in across(self.kernel, active, tile.lanes):
            vector = self.build.view(products, lane - at.lane)
            self._transform_output_vector(at, (*corner, panel * tile.width + lane), vector, direct)

    def _transform_output_vector(
        self, at: Elements, corner: Index, products: Value, direct: Value
    ) -> None:
        build, chosen, (image, top, left, channel) = self.build, self.plan, corner

        def read(row: Dim, column: Dim) -> Value:
            return build.load(
                products, (row * chosen.sides[1] + column) * chosen.tile.width, at.lanes
            )

        def read_column(column: Dim) -> list[Value]:
            return [read(row, column) for row in range(chosen.sides[0])]

        def down(values: Sequence[Value]) -> Sequence[Value]:
            return transform_outputs(build, values, chosen.outputs[0])

        def outputs_of(row: Dim, seen: Sequence[Value]) -> Sequence[Value]:
            return build.if_(
                direct,
                lambda: [read(row, column) for column in range(chosen.outputs[1])],
                lambda: transform_outputs(build, seen, chosen.outputs[1]),
            )

        rows = minimum(chosen.outputs[0], self.size[0] - top)
        for row, seen in self._rows_after_columns(at, read_column, down, rows):
            for column, value in enumerate(outputs_of(row, seen)):
                at.given[self.op.result] = value
                with build.only_if(build.in_range((left + column,), self.size[1:])):
                    self.stage.write(at, self._index(image, top + row, left + column, channel))
