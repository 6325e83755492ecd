"""The register tile that every matmul and convolution is made of, and the choice of its shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from scratchv.ir import DataType, Value
from scratchv.ir.expr import Dim
from scratchv.lowering.kernels.builder import KernelBuilder
from scratchv.lowering.kernels.elements import power_of_two_above
from scratchv.targets import Target

# What current cores do in a cycle, near enough for all of them.
_MULTIPLY_ADDS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_L2_BYTES_PER_CYCLE = 32
_MULTIPLY_ADD_LATENCY = 4
# Each row that is addressed on its own takes a general register.
_MOST_ROW_POINTERS = 8
_MOST_ROWS = 14
TYPICAL_ROWS = 96


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums, each of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"


def step_cycles(target: Target, rows: int, vectors: int) -> float:
    """The time of one step along the depth: a multiply-add for each register of the tile."""
    loads = rows + vectors
    if not target.vector_bytes:
        return rows * vectors + loads
    busiest = max(
        rows * vectors / _MULTIPLY_ADDS_PER_CYCLE,
        loads / _LOADS_PER_CYCLE,
        vectors * target.vector_bytes / _L2_BYTES_PER_CYCLE,
        _MULTIPLY_ADD_LATENCY,
    )
    return busiest + 0.08 * loads + 0.3  # units never overlap perfectly


def tile_cycles(target: Target, tile: Tile, rows: int, columns: int, depth: int) -> float:
    """The time of a whole product. A last tile that is not full costs as much as a full one."""
    panels, rest = divmod(-(-columns // tile.lanes), tile.vectors)

    def one(vectors: int) -> float:
        return depth * step_cycles(target, tile.rows, vectors) + tile.rows * vectors + 20

    return -(-rows // tile.rows) * (panels * one(tile.vectors) + (1.03 * one(rest) if rest else 0))


@cache
def choose_tile(
    target: Target, dtype: DataType, rows: int, columns: int, depth: int, scattered_rows: bool
) -> Tile:
    lanes = min(target.lanes(dtype), power_of_two_above(columns))
    most_rows = min(rows, _MOST_ROW_POINTERS if scattered_rows else _MOST_ROWS)
    spare = 1 if target.has_fma else 2
    tiles = [
        Tile(height, vectors, lanes)
        for vectors in range(1, min(8, -(-columns // lanes)) + 1)
        for height in range(1, most_rows + 1)
        if height * vectors + (vectors if height > 1 else 1) + spare <= target.registers
    ]

    def cost(tile: Tile) -> float:
        spills = depth * tile.width * dtype.bytes > target.l2_bytes // 2 and rows > tile.rows
        return tile_cycles(target, tile, rows, columns, depth) * (1 + spills * 0.02 * tile.vectors)

    return min(tiles, key=cost)


def zero_sums(build: KernelBuilder, tile: Tile, dtype: DataType) -> list[Value]:
    zero = build.broadcast(build.constant(0, dtype), (tile.lanes,) if tile.lanes > 1 else ())
    return [zero] * (tile.rows * tile.vectors)


def accumulate(
    build: KernelBuilder,
    tile: Tile,
    sums: Sequence[Value],
    depth: Dim,
    left: Callable[[int, Dim], Value],
    right: Callable[[Dim], Sequence[Value]],
) -> tuple[Value, ...]:
    """Adds `left(row, k) * right(k)[vector]` to each of the row-major `sums`, for every `k`."""

    def step(k: Dim, *sums: Value) -> list[Value]:
        weights, results = right(k), []
        for row in range(tile.rows):
            scalar = build.broadcast(left(row, k), weights[0].shape)
            for vector, weight in enumerate(weights):
                results.append(build.fma(scalar, weight, sums[row * tile.vectors + vector]))
        return results

    # A small tile's step is so short that the loop's own instructions would show.
    if tile.lanes > 1 and len(sums) <= 12 and depth % 2 == 0:
        return build.repeat(depth // 2, sums, lambda k, *s: step(2 * k + 1, *step(2 * k, *s)))
    return build.repeat(depth, sums, step)
