"""What happens to a tile's sums before and after the multiplying."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from scratchv.ir import Instruction, OpCode, Value
from scratchv.ir.expr import Dim, proves_le
from scratchv.ir.shapes import Index
from scratchv.lowering.kernels.elements import Elements, across, power_of_two_above
from scratchv.lowering.kernels.kinds import ops_after
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.tile import LINE_BYTES, Tile, is_across

# A longer epilogue runs in a loop over the tile's rows, to keep the code small.
_MOST_UNROLLED = 8
_MOST_UNROLLED_INTEGER = 20


class Start(NamedTuple):
    """Sums that start from `bias` end as the elements of `result`, which saves an addition."""

    result: Value
    bias: Value | None


def start_of(stage: Stage, op: Instruction) -> Start:
    """A float sum starts from zero, or each of its terms would be rounded to the bias's size."""
    add, *others = op.result.users
    if op.result.dtype.is_float:
        return Start(op.result, None)
    if not others and add.opcode is OpCode.ADD and add.result.shape == op.result.shape:
        bias = add.operands[1]
        if stage.kernel.is_constant(bias) and bias.shape[-1:] == op.result.shape[-1:] == (
            bias.size,
        ):
            return Start(add.result, bias)
    return Start(op.result, None)


def _in_vectors(stage: Stage, tile: Tile, sums: Sequence[Value]) -> tuple[Tile, list[Value]]:
    """Scalar sums side by side, so that the epilogue takes several columns at once."""
    build = stage.kernel.build
    lanes = min(stage.kernel.target.lanes(sums[0].dtype), power_of_two_above(tile.width))

    def joined(row: int, first: int, count: int) -> Value:
        if count == 1:
            return sums[row * tile.width + min(first, tile.width - 1)]
        halves = [joined(row, start, count // 2) for start in (first, first + count // 2)]
        return build.shuffle(halves, range(count))

    starts = range(0, tile.width, lanes)
    vectors = [joined(row, first, lanes) for row in range(tile.rows) for first in starts]
    return Tile(tile.rows, len(starts), lanes), vectors


def prefetch_shortcuts(
    stage: Stage, anchor: Instruction, tile: Tile, index: Callable[[Dim, Dim], Index]
) -> None:
    """Asks for the tile's part of a large shortcut and result, to arrive while it multiplies."""
    kernel, result = stage.kernel, stage.result
    large = proves_le(kernel.target.l2_bytes // 4, result.size * result.dtype.bytes)
    if stage.outer or not (large and kernel.target.has_caches):
        return
    read = dict.fromkeys(x for op in ops_after(anchor.result, stage.ops) for x in op.operands)
    shortcuts = [kernel.memory_of(x) for x in read if x.shape == result.shape]
    if not any(shortcuts):
        return
    with kernel.build.loop(tile.rows) as row:
        for memory in filter(None, [*shortcuts, stage.memory]):
            first = memory.locate(index(row, 0))
            for column in range(0, tile.width, LINE_BYTES // memory.buffer.dtype.bytes):
                kernel.build.prefetch(memory.buffer, first + column, cache=1)


def finish_tile(
    stage: Stage,
    tile: Tile,
    result: Value,
    sums: Sequence[Value],
    active: Dim,
    index: Callable[[Dim, Dim], Index],
) -> None:
    """Stores the first `active` columns. `index` places a row and column of the tile."""
    kernel, build = stage.kernel, stage.kernel.build
    if is_across(kernel.target, tile.group):
        tile, sums = _in_vectors(stage, tile, sums)

    def write(at: Elements, value: Value, row: Dim, column: Dim) -> None:
        at.given[result] = value
        stage.write(at, index(row, column))

    most = _MOST_UNROLLED if result.dtype.is_float else _MOST_UNROLLED_INTEGER
    if isinstance(active, int) and (stage.instructions <= most or tile.rows == 1):
        for vector in range(tile.vectors):
            wanted = min(tile.lanes, active - vector * tile.lanes)
            at = Elements(kernel, power_of_two_above(wanted), wanted)
            for row in range(tile.rows):
                value = sums[row * tile.vectors + vector]
                if at.lanes < tile.lanes:
                    value = build.shuffle([value], range(at.lanes))
                write(at, value, row, vector * tile.lanes + at.lane)
        return
    spill = build.alloca(result.dtype, tile.rows * tile.width)
    for number, value in enumerate(sums):
        build.store(value, spill, number * tile.lanes)
    for at, column in across(kernel, active, tile.lanes):
        with build.loop(tile.rows) as line:
            write(
                at, build.load(spill, line * tile.width + column - at.lane, at.lanes), line, column
            )
