"""Choosing the tile and the cache blocking for a matmul or a convolution."""

from __future__ import annotations

from dataclasses import dataclass

from scratchv.ir.expr import Dim, ceil_div, product
from scratchv.lowering.kernels.kernel import Kernel
from scratchv.lowering.schedules.product import Product
from scratchv.lowering.schedules.tile import Extents, Tile, choose_tile, tile_cycles

_TYPICAL_SIZE = 96  # what a symbolic size is taken for
_FEWEST_BLOCK_ROWS = 128


@dataclass(frozen=True)
class Plan:
    tile: Tile
    run: Dim  # tiles cut the rows in runs of this many: all of them, or one line of an image
    shift_back: bool  # a run's last tile overlaps the one before; else its last rows go singly
    block: int  # tiles that one panel serves before the next
    prefetch: bool  # fetch the next panel from memory while this one is in use

    @property
    def tiles_per_run(self) -> Dim:
        return ceil_div(self.run, self.tile.rows) if self.shift_back else self.run // self.tile.rows

    def __str__(self) -> str:
        rest = "shifted back" if self.shift_back else "row by row"
        return (
            f"tile {self.tile}, runs of {self.run} with the rest {rest}, "
            f"blocks of {self.block}{', prefetch' * self.prefetch}"
        )


def typical(dim: Dim) -> int:
    return dim if isinstance(dim, int) else _TYPICAL_SIZE


def plan(kernel: Kernel, problem: Product) -> Plan:
    target, rows = kernel.target, product(problem.rows)
    tile, run = _tile_and_run(kernel, problem)
    if (
        target.microcontroller
    ):  # each pixel is finished in turn, so the result can overlap the input
        return Plan(tile, run, False, 1, False)
    constant, columns = kernel.is_constant(problem.right), typical(problem.columns)
    weight_bytes = typical(problem.terms) * columns * problem.right.dtype.bytes
    # Small weights stay in L2, so rows can stay in L1. Otherwise each block streams them again.
    small = constant and weight_bytes <= target.l2_bytes // 4
    tile_bytes = tile.rows * typical(problem.left.shape[-1]) * problem.left.dtype.bytes
    block = max(1, (target.l1_bytes if small else target.l2_bytes) // 2 // tile_bytes)
    if weight_bytes > target.l2_bytes:  # rows stream from L3 more cheaply than the weights do
        block = max(block, -(-_FEWEST_BLOCK_ROWS // tile.rows))
    if isinstance(rows, int) and isinstance(run, int):
        tiles, threads = rows // run * -(-run // tile.rows), kernel.options.threads
        blocks = -(-tiles // block)
        panels = -(-columns // tile.width)
        if threads > 1 and constant and not problem.stage.outer and (small or panels < 4 * threads):
            blocks = min(tiles, -(-blocks // threads) * threads * (4 if small else 1))
        block = -(-tiles // blocks)
    streams = constant and not small and rows != tile.rows
    return Plan(tile, run, isinstance(run, int), block, streams)


def _tile_and_run(kernel: Kernel, problem: Product) -> tuple[Tile, Dim]:
    """Tiles that stay within a line need only one address, but waste more at each line's end."""
    target, rows = kernel.target, product(problem.rows)
    steps = typical(product(problem.taps) * ceil_div(problem.depth, problem.group))

    def best(run: Dim, scattered: bool) -> tuple[float, Tile, Dim]:
        scattered |= not isinstance(run, int)  # a lower tile then leaves fewer rows to go singly
        size = Extents(typical(run), typical(problem.columns), steps, scattered)
        tile = choose_tile(target, problem.op.result.dtype, size, problem.group)
        addressing = (
            2 * tile.rows * scattered / tile.width * size.columns * -(-size.rows // tile.rows)
        )
        return (tile_cycles(target, tile, size) + addressing) / size.rows, tile, run

    choices = [best(rows, not problem.evenly_spaced)]
    if not (problem.evenly_spaced or problem.padded or target.microcontroller):
        choices += [best(line, False) for line in problem.rows[-1:] if isinstance(line, int)]
    return min(choices, key=lambda choice: choice[0])[1:]
