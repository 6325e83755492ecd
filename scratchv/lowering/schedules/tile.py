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
_MOST_ROWS = 14
_MOST_SCATTERED_ROWS = 8  # each takes a general register for its address


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums, each of `lanes` columns.

    A step along the depth takes `group` terms: one with `fma`, several with `dot_add`.
    """

    rows: int
    vectors: int
    lanes: int
    group: int = 1

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}" + (f"x{self.group}" if self.group > 1 else "")


class Extents(NamedTuple):
    """The sizes of a product, as the cost model sees them."""

    rows: int
    columns: int
    steps: int
    scattered: bool = False  # the rows are not a constant distance apart


def _step_cycles(target: Target, rows: int, vectors: int) -> float:
    loads = rows + vectors
    if not target.vector_bytes:
        return 2 * rows * vectors + loads + 1
    busiest = max(
        rows * vectors / _MULTIPLY_ADDS_PER_CYCLE,
        loads / _LOADS_PER_CYCLE,
        vectors * target.vector_bytes / _L2_BYTES_PER_CYCLE,
        _MULTIPLY_ADD_LATENCY,
    )
    return busiest + 0.08 * loads + 0.3  # units never overlap perfectly


def tile_cycles(target: Target, tile: Tile, size: Extents) -> float:
    """The time of a whole product. A last tile that is not full costs as much as a full one."""
    panels, rest = divmod(-(-size.columns // tile.lanes), tile.vectors)

    def one(vectors: int) -> float:
        return size.steps * _step_cycles(target, tile.rows, vectors) + tile.rows * vectors + 20

    # A narrower last panel is a second copy of the code, so it must earn its compile time.
    strip = panels * one(tile.vectors) + (one(rest) if rest else 0)
    return (
        -(-size.rows // tile.rows)
        * strip
        * (1 + bool(rest) * (0.01 if target.vector_bytes else 0.03))
    )


def _registers(target: Target, tile: Tile, scattered: bool) -> int:
    """The sums, one step's weights, an activation, and what the multiply itself needs."""
    weights = tile.vectors if tile.rows > 1 else 1
    if target.vector_bytes:
        fused = target.has_fma if tile.group == 1 else tile.group == 4
        return tile.rows * tile.vectors + weights + 1 + (not fused)
    pointers = 2 + (tile.rows if scattered else 1)
    operands = (weights + 1) * (2 if tile.group > 1 else 1)  # `smlad` takes each word in two halves
    return tile.rows * tile.vectors + operands + pointers + (target.dot is None)


@cache
def choose_tile(target: Target, dtype: DataType, size: Extents, group: int = 1) -> Tile:
    lanes = min(target.lanes(dtype), max(power_of_two_above(size.columns), 4 if group > 1 else 1))
    most_rows = min(size.rows, _MOST_SCATTERED_ROWS if size.scattered else _MOST_ROWS)
    tiles = [
        Tile(rows, vectors, lanes, group)
        for vectors in range(1, min(8, -(-size.columns // lanes)) + 1)
        for rows in range(1, most_rows + 1)
    ]

    def cost(tile: Tile) -> float:
        panel_bytes = size.steps * tile.width * dtype.bytes
        leaves_l2 = panel_bytes > target.l2_bytes // 2 and size.rows > tile.rows
        return tile_cycles(target, tile, size) * (1 + leaves_l2 * 0.02 * tile.vectors)

    fitting = [t for t in tiles if _registers(target, t, size.scattered) <= target.registers]
    return min(fitting or tiles[:1], key=cost)


def zero_sums(build: KernelBuilder, tile: Tile, dtype: DataType) -> list[Value]:
    zero = build.broadcast(build.constant(0, dtype), (tile.lanes,) if tile.lanes > 1 else ())
    return [zero] * (tile.rows * tile.vectors)


def accumulate(
    build: KernelBuilder,
    tile: Tile,
    sums: Sequence[Value],
    steps: Dim,
    left: Callable[[int, Dim], Value],
    right: Callable[[Dim], Sequence[Value]],
) -> Sequence[Value]:
    """Adds `left(row, k) * right(k)[vector]` to each of the row-major `sums`, at every step `k`."""

    def step(k: Dim, sums: Sequence[Value]) -> list[Value]:
        weights, results = right(k), []
        for row in range(tile.rows):
            own = sums[row * tile.vectors :]
            if tile.group > 1:
                terms = left(row, k)
                results += [build.dot_add(s, terms, w) for s, w in zip(own, weights, strict=False)]
            else:
                term = build.broadcast(left(row, k), weights[0].shape)
                results += [build.fma(term, w, s) for s, w in zip(own, weights, strict=False)]
        return results

    def unrolled(k: Dim, *sums: Value) -> Sequence[Value]:
        results: Sequence[Value] = sums
        for offset in range(unroll):
            results = step(k * unroll + offset, results)
        return results

    # A small tile's step is so short that the loop's own instructions would show.
    most = 4 if tile.lanes == 1 else 2 if len(sums) <= 12 else 1
    unroll = next(n for n in range(most, 0, -1) if steps % n == 0)
    return build.repeat(steps // unroll, sums, unrolled)
