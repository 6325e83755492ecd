"""Winograd's minimal filtering for 3×3 convolutions with stride 1.

F(m, 3) gets an m×m patch of outputs from (m + 2)² products in place of 9m². For a block of patches:

    transform each input patch                                   # Bᵀ d B
    for each panel of filters:
        for each of the (m + 2)² points: one matrix product      # on the register tile
        transform back, apply the epilogue and store             # Aᵀ y A

The transformed weights are larger, so where they come from memory and serve few patches, the
plan falls back to a smaller m or to the direct schedule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from scratchv.ir import DataType, Instruction, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, ceil_div, maximum, minimum, product
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import delinearize
from scratchv.lowering.kernels.builder import KernelBuilder
from scratchv.lowering.kernels.elements import Elements, across
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.product import aligned_zeros, pack_panels
from scratchv.lowering.schedules.tile import Tile, accumulate, choose_tile, tile_cycles, zero_sums
from scratchv.targets import Target

_F32 = DataType.FLOAT32
# Points of equal size either side of 1 lose about a third as much precision as 0, ±1, ±2.
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))}
_MEMORY_BYTES_PER_CYCLE = 8
_FEWEST_MULTIPLY_ADDS = 1 << 21
_TYPICAL_SIDE = 40
_LINE = 16  # floats in a cache line


@cache
def _matrices(size: int) -> tuple[Array, Array, Array]:
    """Aᵀ, G and Bᵀ by Toom–Cook, from the finite points and the point at infinity."""
    points, count = np.array(_POINTS[size]), size + 2

    def powers(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    inverse = np.linalg.inv(powers(count)).T
    # Each row of Bᵀ is scaled to end in 1, which saves a multiply; G makes up for it.
    scale = np.array([row[np.abs(row) > 1e-9][-1] for row in inverse])[:, None]
    return powers(size).T.round(12), powers(3) * scale, (inverse / scale).round(12)


@dataclass(frozen=True)
class Plan:
    size: int  # m
    tile: Tile
    block: int  # patches transformed at once: a multiple of the tile's rows

    def __str__(self) -> str:
        return f"Winograd F({self.size},3), tile {self.tile}, blocks of {self.block} patches"


def plan(stage: Stage, op: Instruction) -> Plan | None:
    """The fastest plan by the cost model, or None if the direct schedule is."""
    kernel, window, target = stage.kernel, Window.of(op), stage.kernel.target
    if not (kernel.options.winograd and applies(op, target) and kernel.is_constant(op.operands[1])):
        return None
    if stage.outer or window.kernel != (3, 3):
        return None
    return best_plan(op, target)


def applies(op: Instruction, target: Target) -> bool:
    window = Window.of(op)
    regular = window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)
    vectors = target.vector_bytes > 0 and not target.microcontroller
    return regular and vectors and op.attrs["groups"] == 1 and op.result.dtype is _F32


def best_plan(op: Instruction, target: Target) -> Plan | None:
    filters, channels = (size for size in op.operands[1].shape[:2] if isinstance(size, int))
    images = size if isinstance(size := op.result.shape[0], int) else 1
    height, width = (n if isinstance(n, int) else _TYPICAL_SIDE for n in op.result.shape[1:3])
    pixels, weight_bytes = images * height * width, 4 * filters * channels
    if channels < 8 or pixels * filters * channels * 9 < _FEWEST_MULTIPLY_ADDS:
        return None
    direct = choose_tile(target, _F32, pixels, filters, 9 * channels, True)
    best: tuple[float, Plan | None] = (
        0.9 * tile_cycles(target, direct, pixels, filters, 9 * channels),
        None,
    )
    for size in _POINTS:
        points, patches = (size + 2) ** 2, images * -(-height // size) * -(-width // size)
        tile = choose_tile(target, _F32, patches, filters, channels, False)
        tiles = -(-patches // tile.rows)
        tile_bytes = 4 * points * tile.rows * (channels + tile.width)
        # Weights that cannot stay in L2 are read again for each block, so blocks must be large.
        resident = points * weight_bytes <= target.l2_bytes // 2
        room = target.l2_bytes // 4 if resident else target.l2_bytes * 3 // 4
        blocks = -(-tiles // max(room // tile_bytes, 1 if resident else -(-16 // tile.rows)))
        multiply = points * tile_cycles(target, tile, patches, filters, channels)
        stream = (
            points
            * weight_bytes
            / _MEMORY_BYTES_PER_CYCLE
            * (1 + (blocks - 1) / 3 * (not resident))
        )
        vectors = -(-channels // target.lanes(_F32)) + -(-filters // tile.lanes)
        cycles = (
            max(multiply, stream) + 0.2 * min(multiply, stream) + 4 * patches * points * vectors
        )
        if cycles < best[0]:
            best = cycles, Plan(size, tile, -(-tiles // blocks) * tile.rows)
    return best[1]


def _transform_weights(weight: Array, chosen: Plan) -> Array:
    """`G g Gᵀ`, as `[panels, points, channels, width]`."""
    g = _matrices(chosen.size)[1]
    (taps,) = pack_panels(weight.transpose(2, 3, 1, 0)[None], chosen.tile.width)
    panels, points = len(taps), len(g) ** 2
    packed = aligned_zeros((panels, points, taps[0, 0, 0].size), weight.dtype)
    with np.errstate(all="ignore"):
        np.matmul(np.kron(g, g).astype(weight.dtype), taps.reshape(panels, 9, -1), out=packed)
    return packed


def _combination(build: KernelBuilder, terms: Sequence[tuple[float, Value]]) -> Value:
    (factor, result), *others = sorted(terms, key=lambda term: term[0] != 1)
    result = result if factor == 1 else build.mul(result, factor)
    for factor, value in others:
        if abs(factor) == 1:
            result = (build.add if factor == 1 else build.sub)(result, value)
        else:
            result = build.fma(value, factor, result)
    return result


def _input_transform(build: KernelBuilder, size: int, values: Sequence[Value]) -> list[Value]:
    """The rows for the points p and -p share their even and their odd halves."""

    def part(row: Array, start: int, step: int) -> list[tuple[float, Value]]:
        return [(float(row[i]), values[i]) for i in range(start, len(row), step) if row[i]]

    first, *paired, last = _matrices(size)[2]
    results = [_combination(build, part(first, 0, 1))]
    for row in paired[::2]:
        even, odd = _combination(build, part(row, 0, 2)), part(row, 1, 2)
        lead = odd[-1][0]
        shared = _combination(build, [(round(factor / lead, 12), x) for factor, x in odd])
        results += [_combination(build, [(1, even), (sign * lead, shared)]) for sign in (1, -1)]
    return [*results, _combination(build, part(last, 0, 1))]


def _output_transform(build: KernelBuilder, size: int, values: Sequence[Value]) -> list[Value]:
    """Even rows need the sum of the values at p and -p, and odd rows their difference."""
    results = []
    for power, row in enumerate(_matrices(size)[0]):
        merge = build.sub if power % 2 else build.add
        terms = [(float(row[i]), merge(values[i], values[i + 1])) for i in range(1, size, 2)]
        results.append(_combination(build, terms + [(1, values[i]) for i in (0, -1) if row[i]]))
    return results


def emit(stage: Stage, op: Instruction, chosen: Plan) -> None:
    stage.kernel.describe(str(chosen))
    _Generator(stage, op, chosen).run()


class _Generator:
    def __init__(self, stage: Stage, op: Instruction, chosen: Plan) -> None:
        self.stage, self.op, self.plan, self.window = stage, op, chosen, Window.of(op)
        self.kernel, self.build = stage.kernel, stage.kernel.build
        self.side, self.points = chosen.size + 2, (chosen.size + 2) ** 2
        self.filters, self.channels = (n for n in op.operands[1].shape[:2] if isinstance(n, int))
        images, height, width, _ = op.result.shape
        self.grid = images, ceil_div(height, chosen.size), ceil_div(width, chosen.size)
        self.patches = product(self.grid)
        self.panels = -(-self.filters // chosen.tile.width)
        # One more line a patch keeps a tile's rows out of each other's cache sets.
        self.input_stride = self.points * self.channels + _LINE
        self.output_stride = self.points * chosen.tile.width + _LINE
        self.weights = self.kernel.prepared(
            "transformed", _F32, op.operands[1:], lambda weight: _transform_weights(weight, chosen)
        )

    def run(self) -> None:
        kernel, block = self.kernel, self.plan.block
        blocks = ceil_div(self.patches, block)
        cycles = (
            self.patches * self.points * self.channels * self.filters // (2 * self.plan.tile.lanes)
        )
        threads = kernel.options.threads
        by_blocks = not isinstance(blocks, int) or blocks % threads == 0 or blocks >= 4 * threads
        # With too few blocks to go round, threads share each block's patches and then its panels.
        with kernel.spread([blocks], cycles if by_blocks else 0) as (number,):
            first = number * block
            count = minimum(block, self.patches - first)
            inner = 0 if by_blocks else cycles // blocks
            inputs = kernel.scratch(_F32, block * self.input_stride)
            with kernel.spread([count], inner // 8) as (patch,):
                self._transform_input(
                    first + patch, self.build.view(inputs, patch * self.input_stride)
                )
            with kernel.spread([self.panels], inner) as (panel,):
                outputs = kernel.scratch(_F32, block * self.output_stride)
                self._multiply(inputs, outputs, panel, count)
                with self.build.loop(count) as patch:
                    products = self.build.view(outputs, patch * self.output_stride)
                    self._transform_output(first + patch, products, panel)

    def _corner(self, patch: Dim) -> tuple[Dim, Dim, Dim]:
        index = delinearize(self.kernel.within(patch, self.patches), self.grid)
        image, row, column = map(self.kernel.within, index, self.grid)
        return image, row * self.plan.size, column * self.plan.size

    def _transform_input(self, patch: Dim, target: Value) -> None:
        build, side, size = self.build, self.side, self.plan.size
        image, top, left = self._corner(patch)
        top, left = top - self.window.before[0], left - self.window.before[1]
        for at, channel in across(self.kernel, self.channels, self.kernel.target.lanes(_F32)):
            half = build.alloca(_F32, self.points * at.lanes)
            with build.loop(side) as line:
                indices = [(image, top + row, left + line, channel) for row in range(side)]
                seen = [at.widen(at.read_or(self.op.operands[0], index, 0)) for index in indices]
                for row, value in enumerate(_input_transform(build, size, seen)):
                    build.store(value, half, (row * side + line) * at.lanes)
            with build.loop(side) as line:
                seen = [
                    build.load(half, (line * side + i) * at.lanes, at.lanes) for i in range(side)
                ]
                for column, value in enumerate(_input_transform(build, size, seen)):
                    position = (line * side + column) * self.channels + channel - at.lane
                    build.store(value, target, position, at.tail)

    def _multiply(self, inputs: Value, outputs: Value, panel: Dim, count: Dim) -> None:
        build, tile, channels = self.build, self.plan.tile, self.channels
        matrix_size = channels * tile.width
        stride = -(-tile.width // (self.plan.block // tile.rows))
        streams = self.panels * self.points * matrix_size * 4 > self.kernel.target.l2_bytes // 2
        with build.loop(self.points) as point, build.loop(ceil_div(count, tile.rows)) as number:
            matrix = panel * self.points + point
            weights = build.view(self.weights, matrix * matrix_size)
            following = (matrix + 1) % (self.panels * self.points) * matrix_size
            ahead = build.view(self.weights, following + number * channels * stride)
            # A block of fewer patches than a tile has rows repeats its last one.
            start = maximum(0, minimum(number * tile.rows, count - tile.rows))
            rows = build.view(inputs, start * self.input_stride + point * channels)

            def right(k: Dim) -> list[Value]:
                for offset in range(0, stride * streams, _LINE):
                    build.prefetch(ahead, k * stride + offset)
                starts = range(0, tile.width, tile.lanes)
                return [build.load(weights, k * tile.width + n, tile.lanes) for n in starts]

            def left(row: int, k: Dim) -> Value:
                return build.load(rows, row * self.input_stride + k)

            sums = accumulate(build, tile, zero_sums(build, tile, _F32), channels, left, right)
            target = build.view(outputs, start * self.output_stride + point * tile.width)
            for position, value in enumerate(sums):
                row, vector = divmod(position, tile.vectors)
                build.store(value, target, row * self.output_stride + vector * tile.lanes)

    def _transform_output(self, patch: Dim, products: Value, panel: Dim) -> None:
        build, side, size, tile = self.build, self.side, self.plan.size, self.plan.tile
        image, top, left = self._corner(patch)
        _, height, width, _ = self.op.result.shape
        active = minimum(tile.width, self.filters - panel * tile.width)
        for at, lane in across(self.kernel, active, tile.lanes):
            half = build.alloca(_F32, size * side * at.lanes)
            with build.loop(side) as line:
                places = [(row * side + line) * tile.width + lane - at.lane for row in range(side)]
                seen = [build.load(products, place, at.lanes) for place in places]
                for row, value in enumerate(_output_transform(build, size, seen)):
                    build.store(value, half, (row * side + line) * at.lanes)
            with build.loop(minimum(size, height - top)) as line:
                seen = [
                    build.load(half, (line * side + i) * at.lanes, at.lanes) for i in range(side)
                ]
                for column, value in enumerate(_output_transform(build, size, seen)):
                    index = (image, top + line, left + column, panel * tile.width + lane)
                    self._write(at, value, index, build.in_range(index[2:3], (width,)))

    def _write(
        self, at: Elements, value: Value, index: tuple[Dim, ...], tests: list[Value]
    ) -> None:
        at.given[self.op.result] = value
        if inside := self.build.all_of(tests):
            with self.build.when(inside):
                self.stage.write(at, index)
        else:
            self.stage.write(at, index)
