"""The plan of a Winograd convolution, and whether one is worth it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, Self

from scratchv.ir import DataType, Instruction, OpCode
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import static_shape
from scratchv.lowering.anchors import dot_product_for
from scratchv.lowering.kernels.kinds import epilogue_obstacle
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules import winograd
from scratchv.lowering.schedules.cost import (
    TYPICAL_SIDE,
    Extents,
    ranked_tiles,
    tile_cycles,
    winograd_cycles,
    with_stream,
)
from scratchv.lowering.schedules.plan import require_among
from scratchv.lowering.schedules.stage_plan import StagePlan
from scratchv.lowering.schedules.tile import Tile, check_tile, shaped_tile
from scratchv.options import Options
from scratchv.targets import Target

_F32 = DataType.FLOAT32
# By kernel size, the outputs that one transform may give. Beyond 6 points, float32 is too rough.
_OUTPUTS = {1: (1,), 3: (2, 4), 5: (2,)}
_FEWEST_MULTIPLY_ADDS = 1 << 21
_MOST_BFLOAT16_POINTS = 4
_MOST_BLOCK = 1024
_TILES_TO_TRY = 4


@dataclass(frozen=True)
class Winograd(StagePlan):
    """A 1-D convolution counts as a 2-D one of height 1."""

    kind: ClassVar[str] = "winograd"

    outputs: tuple[int, ...]  # a patch's height and width
    rows: int
    vectors: int
    block: int  # tiles of patches that are transformed at once

    @classmethod
    def obstacle(cls, stage: Stage) -> str | None:
        op = stage.anchor
        if op is None:
            return "it has no channels-last convolution"
        if why := _obstacle(op, stage.kernel.options):
            return why
        if not stage.kernel.is_constant(op.operands[1]):
            return "its weights are not constant"
        return "it is a stage of a chain" if stage.outer else epilogue_obstacle(op, stage.ops)

    @classmethod
    def _ranked(cls, stage: Stage) -> list[tuple[float, Self]]:
        """The best plan for each size of patch."""
        op, target = _convolution(stage), stage.kernel.target
        forms = product(*(_OUTPUTS[taps] for taps in _kernel(op)))
        found = [cls._blocked(stage, each, _tiles(op, each, target)[0]) for each in forms]
        return sorted(found, key=lambda choice: choice[0])

    @classmethod
    def _blocked(cls, stage: Stage, outputs: tuple[int, ...], tile: Tile) -> tuple[float, Self]:
        op, target = _convolution(stage), stage.kernel.target
        size = _patch_products(op, outputs)
        sides = [m + r - 1 for m, r in zip(outputs, _kernel(op), strict=True)]
        points = math.prod(sides)
        channels, size = size.steps, size._replace(steps=size.steps // tile.group)
        tiles, weight_bytes = -(-size.rows // tile.rows), 4 * points * size.columns * size.steps
        # Weights that cannot stay in L2 are read again for each block, so blocks must be large.
        resident = weight_bytes <= target.l2_bytes // 2
        room = target.l2_bytes // 4 if resident else target.l2_bytes * 3 // 4
        if weight_bytes <= 2 * target.l1_bytes:  # so few that the patches matter more
            room = target.l1_bytes
        fitting = room // (4 * points * tile.rows * (size.steps + tile.width))
        blocks = -(-tiles // max(fitting, 1 if resident else -(-16 // tile.rows)))
        streamed = weight_bytes * (1 if resident else 1 + (blocks - 1) / 3)  # again, from L3
        plan = cls(outputs, tile.rows, tile.vectors, min(-(-tiles // blocks), _MOST_BLOCK))
        return winograd_cycles(stage.kernel.options, sides, tile, size, channels, streamed), plan

    @classmethod
    def candidates(cls, stage: Stage) -> Iterator[Self]:
        first, *others = (plan for _, plan in cls._ranked(stage))
        yield from (first, *others)
        size = _patch_products(_convolution(stage), first.outputs)
        tiles = -(-size.rows // first.rows)
        for block in {min(2 * first.block, tiles, _MOST_BLOCK), max(first.block // 2, 1)}:
            if block != first.block:
                yield replace(first, block=block)
        for tile in _tiles(_convolution(stage), first.outputs, stage.kernel.target)[
            1 : 1 + _TILES_TO_TRY
        ]:
            yield cls._blocked(stage, first.outputs, tile)[1]

    @classmethod
    def preferred(cls, stage: Stage) -> Self | None:
        op = _convolution(stage)
        if not _is_large(op):
            return None
        cycles, plan = cls._ranked(stage)[0]
        return plan if cycles < 0.9 * _direct_cycles(op, stage.kernel.options) else None

    def check(self, stage: Stage) -> None:
        op = _convolution(stage)
        legal = list(product(*(_OUTPUTS[taps] for taps in _kernel(op))))
        require_among("outputs", self.outputs, legal, "float32 has no such transform")
        require_among("block", self.block, range(1, _MOST_BLOCK + 1), "it counts tiles")
        check_tile(stage.kernel.target, _F32, _direct(op).columns, self._tile(stage))

    def _tile(self, stage: Stage) -> Tile:
        op, target = _convolution(stage), stage.kernel.target
        group = _group(op, self.outputs, target)
        return shaped_tile(target, _F32, _direct(op).columns, group, self.rows, self.vectors)

    def emit(self, stage: Stage) -> None:
        op = _convolution(stage)
        form = winograd.Form(self.outputs, _kernel(op), self._tile(stage), self.block * self.rows)
        winograd.emit(stage, op, form)


def may_take_winograd(op: Instruction, options: Options) -> bool:
    """For the passes that run before plans are made, and must leave the choice open."""
    return not _obstacle(op, options) and _is_large(op)


def _obstacle(op: Instruction, options: Options) -> str | None:
    if op.opcode is not OpCode.CONV or op.result.dtype is not _F32 or op.attrs["groups"] != 1:
        return "it has no float32 convolution of one group"
    if op.operands[1].dtype.bits == 4:
        return "its weights of 4 bits would become float32"
    if not options.winograd:
        return "Winograd's algorithm is turned off"
    if not (options.target.vector_bytes and options.target.vector_floats):
        return "the target has no vectors"
    if options.target.short_of_ram:
        return "the target has no memory to spare for transformed patches and weights"
    window = Window.of(op)
    if len(window.kernel) > 2 or {*window.strides, *window.dilations} != {1}:
        return "it has more than two axes, a stride or a dilation"
    if not _OUTPUTS.keys() >= set(window.kernel) or max(_kernel(op)) == 1:
        return "its kernel does not have 3 or 5 taps an axis"
    return "its sums have no terms" if op.operands[1].size == 0 else None


def _is_large(op: Instruction) -> bool:
    """Small layers keep the direct algorithm's precision, and a symbolic size may well be small."""
    size = _direct(op)
    fewest = _FEWEST_MULTIPLY_ADDS * (1 if static_shape(op.result.shape[1:]) else 4)
    channels = size.steps // math.prod(_kernel(op))
    return channels >= 8 and size.rows * size.columns * size.steps >= fewest


def _convolution(stage: Stage) -> Instruction:
    assert stage.anchor is not None
    return stage.anchor


def _kernel(op: Instruction) -> tuple[int, ...]:
    return tuple(size for size in (1, *Window.of(op).kernel)[-2:] if isinstance(size, int))


def _patch_products(op: Instruction, outputs: tuple[int, ...]) -> Extents:
    filters, channels = (size for size in op.operands[1].shape[:2] if isinstance(size, int))
    images = count if isinstance(count := op.result.shape[0], int) else 1
    sides = [n if isinstance(n, int) else TYPICAL_SIDE for n in (1, *op.result.shape[1:-1])[-2:]]
    patches = images * math.prod(-(-n // m) for n, m in zip(sides, outputs, strict=True))
    return Extents(patches, filters, channels)


def _group(op: Instruction, outputs: tuple[int, ...], target: Target) -> int:
    """A product of bfloat16 stays one only in the smallest transform, which adds little error."""
    dot, sides = dot_product_for(op, target), map(sum, zip(outputs, _kernel(op), strict=True))
    smooth = max(sides) - 1 <= _MOST_BFLOAT16_POINTS
    return dot.group if dot and smooth and op.operands[1].shape[1] % dot.group == 0 else 1


def _tiles(op: Instruction, outputs: tuple[int, ...], target: Target) -> list[Tile]:
    size, group = _patch_products(op, outputs), _group(op, outputs, target)
    return ranked_tiles(target, _F32, size._replace(steps=size.steps // group), group)


def _direct(op: Instruction) -> Extents:
    size = _patch_products(op, (1, 1))
    return size._replace(steps=size.steps * math.prod(_kernel(op)), scattered=True)


def _direct_cycles(op: Instruction, options: Options) -> float:
    size, target = _direct(op), options.target
    if dot := dot_product_for(op, target):
        size = size._replace(steps=-(-size.steps // dot.group))
    cycles = tile_cycles(target, ranked_tiles(target, _F32, size)[0], size)
    return with_stream(options, cycles, 4 * size.columns * size.steps)
