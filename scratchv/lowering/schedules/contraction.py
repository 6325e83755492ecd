"""The schedule for matmul and convolution.

    for each batch, block of rows and panel of columns:    # shared among threads
        for each tile of rows in the block:                # the panel stays in cache
            for each tap and k: sums += left * right       # in registers
            apply the epilogue and store

A convolution reads its input in place. Where a tap falls in the padding, that row of the tile
reads a constant pixel of zeros instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scratchv.ir import Instruction, Value
from scratchv.ir.expr import Dim, ceil_div, minimum, product
from scratchv.ir.ops import OPS
from scratchv.ir.shapes import Index, delinearize, linearize
from scratchv.lowering.kernels.elements import Elements, across, power_of_two_above
from scratchv.lowering.kernels.kernel import Kernel
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.product import Product, pack_panels
from scratchv.lowering.schedules.tile import (
    TYPICAL_ROWS,
    Tile,
    accumulate,
    choose_tile,
    zero_sums,
)

_TYPICAL_SIZE = 128
_LINE_BYTES = 64
# A longer epilogue runs in a loop over the tile's rows, to keep the code small.
_MOST_UNROLLED_EPILOGUE = 8


@dataclass(frozen=True)
class Schedule:
    """A last tile that would overrun a static row count shifts back, and recomputes some rows.
    With a dynamic count, the rows that are left go one at a time."""

    tile: Tile
    block_tiles: int  # tiles of rows that one panel serves before the next
    prefetch: bool  # fetch the next panel from memory while this one is in use

    def __str__(self) -> str:
        return f"tile {self.tile}, blocks of {self.block_tiles}{', prefetch' * self.prefetch}"


def _typical(dim: Dim, otherwise: int = _TYPICAL_SIZE) -> int:
    return dim if isinstance(dim, int) else otherwise


def plan(kernel: Kernel, problem: Product) -> Schedule:
    target, dtype = kernel.target, problem.op.result.dtype
    rows = _typical(product(problem.rows), TYPICAL_ROWS)
    columns, terms = _typical(problem.columns), _typical(problem.terms)
    scattered = problem.padded or (len(problem.rows) > 1 and not _is_flat(problem))
    tile = choose_tile(target, dtype, rows, columns, terms, scattered)
    weight_bytes = terms * columns * problem.right.dtype.bytes
    tile_bytes = tile.rows * _typical(problem.depth) * problem.left.dtype.bytes
    constant = kernel.is_constant(problem.right)
    # Small weights stay in L2, so rows can stay in L1. Otherwise each block streams them again.
    small = constant and weight_bytes <= target.l2_bytes // 4
    most = max(1, (target.l1_bytes // 2 if small else target.l2_bytes // 2) // tile_bytes)
    tiles = ceil_div(product(problem.rows), tile.rows)
    if isinstance(tiles, int):
        blocks = -(-tiles // most)
        if columns <= tile.width * kernel.options.threads and not problem.outer:
            blocks = max(
                blocks, min(tiles, kernel.options.threads * 4) if kernel.options.threads > 1 else 1
            )
        most = -(-tiles // blocks)
    streams = constant and not small and tiles != 1 and not target.microcontroller
    return Schedule(tile, most, streams)


def _is_flat(problem: Product) -> bool:
    """Whether consecutive rows lie a constant step apart in the left operand."""
    return problem.left.shape[:-1] == problem.op.result.shape[:-1] and product(problem.taps) == 1


def emit(stage: Stage, op: Instruction) -> None:
    problem = Product.of(op, stage.outer)
    schedule = plan(stage.kernel, problem)
    stage.kernel.describe(str(schedule))
    _Generator(stage, problem, schedule).run()


def locate(kernel: Kernel, tensor: Value, index: Index) -> tuple[Value, Dim]:
    """The buffer and offset of an element of a tensor in memory, or of a view of one."""
    while (memory := kernel.memory_of(tensor)) is None:
        view = tensor.instruction
        source = view and OPS[view.opcode].source
        assert view and source, "fusion gives a contraction only views of memory"
        tensor, index = view.operands[0], source(view, index)
    return memory.buffer, memory.locate(index)


class _Generator:
    def __init__(self, stage: Stage, problem: Product, schedule: Schedule) -> None:
        self.stage, self.problem, self.schedule = stage, problem, schedule
        self.kernel, self.build = stage.kernel, stage.kernel.build
        self.dtype = problem.op.result.dtype
        self.row_count = product(problem.rows)
        self.panels = ceil_div(problem.columns, schedule.tile.width)
        self.panel_size = problem.terms * schedule.tile.width
        self.packed: Value | None = None
        if self.kernel.is_constant(problem.right):
            self.packed = self.kernel.prepared(
                "packed",
                problem.right.dtype,
                [problem.right],
                lambda right: pack_panels(problem.arrange(right), schedule.tile.width),
            )

    def run(self) -> None:
        problem, build, tile = self.problem, self.build, self.schedule.tile
        blocks = ceil_div(self.row_count, tile.rows * self.schedule.block_tiles)
        work = product(problem.batch) * self.row_count * problem.columns
        cycles = work * problem.terms // (2 * tile.lanes) + self.stage.cycles(work)
        whole = problem.columns // tile.width
        rest = problem.columns - whole * tile.width
        with self.kernel.spread([*problem.batch, blocks, self.panels], cycles) as index:
            batch, block, panel = index[:-2], index[-2], index[-1]
            if not isinstance(rest, int):
                active = minimum(problem.columns - panel * tile.width, tile.width)
                self._panel(batch, block, panel, active)
            elif rest == 0 or whole == 0:
                self._panel(batch, block, panel, rest or tile.width)
            else:
                with build.when(build.lt(panel, whole)):
                    self._panel(batch, block, self.kernel.within(panel, whole), tile.width)
                with build.when(build.eq(panel, whole)):
                    self._panel(batch, block, whole, rest)

    def _panel(self, batch: Index, block: Dim, panel: Dim, active: Dim) -> None:
        """`active` is how many of the panel's columns exist."""
        build, tile, count = self.build, self.schedule.tile, self.row_count
        if isinstance(active, int):
            tile = tile._replace(vectors=-(-active // tile.lanes))
        weights = self._weights(batch, panel, active)
        static = isinstance(count, int)
        tiles = ceil_div(count, tile.rows) if static else count // tile.rows
        first = block * self.schedule.block_tiles
        with build.loop(minimum(self.schedule.block_tiles, tiles - first)) as number:
            start = (first + number) * tile.rows
            start = minimum(start, count - tile.rows) if static else start
            start = build.as_dim(build.index(start), 0, count - tile.rows)
            fetch = self._prefetcher(batch, panel, number)
            sums = self._multiply(tile, batch, start, weights, fetch)
            self._finish(tile, sums, batch, start, panel, active)
        if not static and tile.rows > 1:
            stop = minimum(count, (first + self.schedule.block_tiles) * tile.rows)
            with build.loop(stop, tiles * tile.rows) as row:
                single, row = tile._replace(rows=1), self.kernel.within(row, count)
                sums = self._multiply(single, batch, row, weights, None)
                self._finish(single, sums, batch, row, panel, active)

    def _weights(self, batch: Index, panel: Dim, active: Dim) -> Value:
        """The panel as `[*taps, depth, width]`: packed at compile time, or else packed now."""
        problem, build, tile = self.problem, self.build, self.schedule.tile
        if self.packed:
            return build.view(self.packed, self._panel_start(batch, panel))
        scratch = self.kernel.scratch(problem.right.dtype, self.panel_size)
        vectors = -(-active // tile.lanes) if isinstance(active, int) else tile.vectors
        with self.kernel.spread([*problem.taps, problem.depth]) as (*tap, k):
            step = linearize((*tap, k), (*problem.taps, problem.depth)) * tile.width
            for start in range(0, vectors * tile.lanes, tile.lanes):
                at = Elements(self.kernel, tile.lanes)
                index = problem.right_index(
                    batch, tuple(tap), k, panel * tile.width + start + at.lane
                )
                # Columns past the end would be thrown away, but garbage can be slow to multiply.
                value = at.read_or(problem.right, index, 0)
                build.store(at.widen(value), scratch, step + start)
        return scratch

    def _panel_start(self, batch: Index, panel: Dim) -> Dim:
        return (self.problem.matrix(batch) * self.panels + panel) * self.panel_size

    def _prefetcher(self, batch: Index, panel: Dim, number: Dim) -> Callable[[Dim], None] | None:
        """Each tile of the block fetches its share of the next panel, a little at every step."""
        packed, schedule = self.packed, self.schedule
        if packed is None or not schedule.prefetch:
            return None
        sharers = min(
            schedule.block_tiles, _typical(ceil_div(self.row_count, schedule.tile.rows), 8)
        )
        stride, line = -(-schedule.tile.width // sharers), _LINE_BYTES // packed.dtype.bytes
        start = self._panel_start(batch, (panel + 1) % self.panels)
        ahead = self.build.view(packed, start + number % sharers * self.problem.terms * stride)

        def fetch(step: Dim) -> None:
            for offset in range(0, stride, line):
                self.build.prefetch(ahead, step * stride + offset)

        return fetch

    def _multiply(
        self,
        tile: Tile,
        batch: Index,
        start: Dim,
        weights: Value,
        fetch: Callable[[Dim], None] | None,
    ) -> Sequence[Value]:
        problem, build = self.problem, self.build
        rows = [delinearize(start + row, problem.rows) for row in range(tile.rows)]

        def over_taps(tap: Index, *sums: Value) -> Sequence[Value]:
            if len(tap) < len(problem.taps):
                count = problem.taps[len(tap)]
                return build.repeat(count, sums, lambda t, *s: over_taps((*tap, t), *s))
            readers = [self._row_reader(batch, row, tap) for row in rows]

            def right(k: Dim) -> list[Value]:
                step = linearize((*tap, k), (*problem.taps, problem.depth))
                if fetch:
                    fetch(step)
                first = step * self.schedule.tile.width
                starts = range(0, tile.width, tile.lanes)
                loaded = [build.load(weights, first + offset, tile.lanes) for offset in starts]
                return [build.cast(vector, self.dtype) for vector in loaded]

            def left(row: int, k: Dim) -> Value:
                value = build.cast(readers[row](k), self.dtype)
                return build.sub(value, problem.zero_point) if problem.zero_point else value

            return accumulate(build, tile, sums, problem.depth, left, right)

        return over_taps((), *zero_sums(build, tile, self.dtype))

    def _row_reader(self, batch: Index, row: Index, tap: Index) -> Callable[[Dim], Value]:
        problem, build, left = self.problem, self.build, self.problem.left
        first = problem.left_index(batch, row, tap, 0)
        inside = problem.padded and build.all_of(build.in_range(first[1:-1], left.shape[1:-1]))
        if not inside:
            return lambda k: build.load(
                *locate(self.kernel, left, problem.left_index(batch, row, tap, k))
            )
        pixel = build.select(inside, build.view(*locate(self.kernel, left, first)), self._padding())
        return lambda k: build.load(pixel, k)

    def _padding(self) -> Value:
        problem = self.problem
        return self.build.remember(
            ("padding", problem.op),
            lambda: self.build.constant_buffer(
                np.full(_typical(problem.depth), problem.zero_point, problem.left.dtype.numpy)
            ),
        )

    def _finish(
        self, tile: Tile, sums: Sequence[Value], batch: Index, start: Dim, panel: Dim, active: Dim
    ) -> None:
        kernel, build, problem = self.kernel, self.build, self.problem

        def write(at: Elements, value: Value, row: Dim, column: Dim) -> None:
            at.given[problem.op.result] = value
            position = delinearize(start + row, problem.rows)
            column += panel * self.schedule.tile.width
            self.stage.write(at, problem.result_index(batch, position, column))

        light = self.stage.instructions <= _MOST_UNROLLED_EPILOGUE or tile.rows == 1
        if light and isinstance(active, int):
            for vector in range(tile.vectors):
                wanted = min(tile.lanes, active - vector * tile.lanes)
                at = Elements(kernel, power_of_two_above(wanted), wanted)
                for row in range(tile.rows):
                    value = sums[row * tile.vectors + vector]
                    if at.lanes < tile.lanes:
                        value = build.shuffle([value], range(at.lanes))
                    write(at, value, row, vector * tile.lanes + at.lane)
            return
        spill = build.alloca(self.dtype, tile.rows * tile.width)
        for number, value in enumerate(sums):
            build.store(value, spill, number * tile.lanes)
        with build.loop(tile.rows) as line:
            for at, column in across(kernel, active, tile.lanes):
                write(
                    at,
                    build.load(spill, line * tile.width + column - at.lane, at.lanes),
                    line,
                    column,
                )
