"""The cost model: what each kind of kernel takes, in cycles of one core of the `Target`.

It only has to rank the plans of one kernel. `scratchv tune` shows where it ranks them wrongly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from scratchv.ir import DataType, Instruction, OpCode
from scratchv.ir.expr import Dim
from scratchv.lowering.schedules.tile import Tile, fitting_tiles, holds_totals, is_across
from scratchv.options import Options
from scratchv.targets import Target

# What a symbolic size is taken for: a length, and a side of an image.
_TYPICAL_SIZE = 96
TYPICAL_SIDE = 40

# What current cores do in a cycle, near enough for all of them.
_MULTIPLY_ADDS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_L2_BYTES_PER_CYCLE = 32
_MEMORY_BYTES_PER_CYCLE = 7
_CACHED_BYTES_PER_CYCLE = 18  # of weights that stay in or next to L2 from one run to the next
_MULTIPLY_ADD_LATENCY = 4
_LOOP_INSTRUCTIONS = 4
_EPILOGUE_INSTRUCTIONS = 10
_SPILLED_TOTALS = 1.12
_DECODING_REGISTERS = 4
_MOST_ROWS = 14
_MOST_SCATTERED_ROWS = 8  # each takes a general register for its address


class _Core(NamedTuple):
    """Where `tune` finds cores to differ."""

    load_cycles: float  # what a load takes from the arithmetic
    stall_per_l2_byte: float  # makes a tile high and narrow once its panel leaves L1
    hidden_stores: int  # by the next tile's arithmetic; with few steps, more make a tile too large


_USUAL_CORE = _Core(0.08, 1 / 320, 16)  # as measured on Zen 5
_INTEL_CORE = _Core(0.16, 1 / 1000, 32)  # on Ice Lake, which issues fewer instructions a cycle


def _core(target: Target) -> _Core:
    is_intel = target.has("avx512f") and not target.cpu.startswith("znver")
    return _INTEL_CORE if is_intel else _USUAL_CORE


def typical(dim: Dim) -> int:
    return dim if isinstance(dim, int) else _TYPICAL_SIZE


class Extents(NamedTuple):
    """The sizes of a product."""

    rows: int
    columns: int
    steps: int
    scattered: bool = False  # the rows are not a constant distance apart
    totals: bool = False  # integer sums are added to float totals, block by block


def _step_cycles(target: Target, core: _Core, rows: int, vectors: int) -> float:
    loads = rows + vectors
    if not target.vector_bytes:
        return 2 * rows * vectors + loads + 1
    busiest = max(
        rows * vectors / _MULTIPLY_ADDS_PER_CYCLE,
        loads / _LOADS_PER_CYCLE,
        vectors * target.vector_bytes / _L2_BYTES_PER_CYCLE,
        _MULTIPLY_ADD_LATENCY,
    )
    return busiest + core.load_cycles * loads + 0.3  # units never overlap perfectly


def _tile_instructions(target: Target, tile: Tile, size: Extents) -> float:
    """For a core without caches, whose time goes by the instruction. Last rows go singly."""
    across = is_across(target, tile.group)
    if across or (target.has_fma and tile.group == 1):
        load, multiply = 1, 1
    else:  # `smlad` takes each word in two halves
        load, multiply = (3, 2) if tile.group > 1 else (1, 2)

    def one(rows: int, vectors: int) -> float:
        step = load * (rows + vectors) + multiply * rows * vectors + 1
        results = -(-vectors // target.lanes(DataType.INT32)) if across else vectors
        return size.steps * step + results * (rows * _EPILOGUE_INSTRUCTIONS + 4) + 20

    panels, rest = divmod(-(-size.columns // tile.lanes), tile.vectors)
    whole, singly = divmod(size.rows, tile.rows)
    strips = (panels * one(n, tile.vectors) + bool(rest) * one(n, rest) for n in (tile.rows, 1))
    second_copies = 1 + 0.03 * bool(rest) + 0.02 * bool(singly)
    return second_copies * sum(map(operator.mul, (whole, singly), strips))


def tile_cycles(target: Target, tile: Tile, size: Extents) -> float:
    """The time of a whole product. A last tile that is not full costs as much as a full one."""
    if not target.has_caches:
        return _tile_instructions(target, tile, size)
    panels, rest = divmod(-(-size.columns // tile.lanes), tile.vectors)
    core = _core(target)

    def one(vectors: int) -> float:
        step_bytes, sums = vectors * target.vector_bytes, tile.rows * vectors
        step = _step_cycles(target, core, tile.rows, vectors)
        if size.steps * step_bytes > target.l1_bytes // 2:
            step += step_bytes * core.stall_per_l2_byte
        if size.totals and not holds_totals(target, tile):
            step *= _SPILLED_TOTALS
        late_stores = max(sums - core.hidden_stores, 0) * bool(target.vector_bytes)
        return size.steps * step + sums + 4 * late_stores + 20

    # A narrower last panel is a second copy of the code, so it must earn its compile time.
    strip = panels * one(tile.vectors) + (one(rest) if rest else 0)
    second_copy = 1 + 0.03 * bool(rest)
    return -(-size.rows // tile.rows) * strip * second_copy


def addressing_cycles(tile: Tile, size: Extents) -> float:
    """Scattered rows each work out an address, for every panel."""
    return 2 * tile.rows * size.scattered / tile.width * size.columns * -(-size.rows // tile.rows)


@cache
def ranked_tiles(target: Target, dtype: DataType, size: Extents, group: int = 1) -> list[Tile]:
    most_rows = min(size.rows, _MOST_SCATTERED_ROWS if size.scattered else _MOST_ROWS)
    roomy = replace(target, registers=target.registers - _DECODING_REGISTERS * size.totals)
    tiles = fitting_tiles(roomy, dtype, size.columns, group, most_rows, size.scattered)

    def cycles(tile: Tile) -> float:
        panel_bytes = size.steps * tile.width * dtype.bytes
        leaves_l2 = panel_bytes > target.l2_bytes // 2 and size.rows > tile.rows
        return tile_cycles(target, tile, size) * (1 + leaves_l2 * 0.02 * tile.vectors)

    return sorted(tiles, key=cycles)


def with_stream(options: Options, cycles: float, weight_bytes: float) -> float:
    """Fetching the weights overlaps the arithmetic, though not perfectly."""
    cached = options.constant_bytes <= options.target.l2_bytes
    stream = weight_bytes / (_CACHED_BYTES_PER_CYCLE if cached else _MEMORY_BYTES_PER_CYCLE)
    return max(cycles, stream) + 0.3 * min(cycles, stream)


def winograd_cycles(
    options: Options,
    sides: Sequence[int],
    tile: Tile,
    size: Extents,
    channels: int,
    streamed_bytes: float,
) -> float:
    """A product of `size` for each point of a patch, between the two transforms."""
    target, points = options.target, math.prod(sides)
    vectors = -(-channels // target.lanes(DataType.FLOAT32)) + -(-size.columns // tile.lanes)
    transforms = 4 * size.rows * points * vectors
    products = points * tile_cycles(target, tile, size)
    return with_stream(options, products, streamed_bytes) + transforms


def depthwise_cycles(target: Target, width: int, pixels: int) -> float:
    """Of a line, for each tap and vector of channels. Each run also loads the weights."""
    (whole, rest), run = divmod(width, pixels), pixels + 2.5
    return whole * run + bool(rest) * (rest + 2.5 if target.short_of_ram else run)


def lane_by_lane(op: Instruction) -> bool:
    """Whether a loop-level instruction is a gather, a scatter or a division of integers."""
    if op.opcode in (OpCode.LOAD, OpCode.STORE):
        return bool(op.operands[2 if op.opcode is OpCode.STORE else 1].rank)
    return op.opcode in (OpCode.DIV, OpCode.REM) and op.result.dtype.is_integer


def element_cycles(body: Sequence[Instruction], lanes: int, size: int) -> float:
    """For each of `size` elements, when a loop runs `body` for each vector of them."""
    cycles = len(body) + 2 * lanes * sum(map(lane_by_lane, body))
    return (-(-size // lanes) * cycles + _LOOP_INSTRUCTIONS) / size
