"""Several stages that take turns, so that what passes between them stays in cache."""

from __future__ import annotations

import math
from dataclasses import replace

from scratchv.ir import Value
from scratchv.ir.expr import Dim, ceil_div, clamp, maximum, minimum, product, total
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import Index, dense_strides
from scratchv.lowering import schedules
from scratchv.lowering.anchors import POOLS, is_anchor, terms_per_element
from scratchv.lowering.kernels.elements import power_of_two_above
from scratchv.lowering.kernels.kernel import Memory
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules import contraction

_BAND_ROWS = 48  # a multiple of the usual tile heights


def emit(whole: Stage) -> None:
    """The function's `stages` attribute gives each stage's op count and `row_rank`."""
    attrs, stages, start = whole.kernel.source.attrs, [], 0
    for count, row_rank in attrs["stages"]:
        ops = whole.ops[start : start + count]
        rank = None if row_rank < 0 else row_rank
        stages.append(replace(whole, result=ops[-1].result, ops=ops, row_rank=rank))
        start += count
    work = total(op.result.size * (terms_per_element(op) + 1) for op in whole.ops)
    if attrs["bands"] == "rows":
        _emit_rows(stages, work // (2 * whole.lanes))
    else:
        _emit_batches(stages, work // (2 * whole.lanes))


def _emit_batches(stages: list[Stage], cycles: Dim) -> None:
    """Attention: one head at a time, and if its scores are many, one band of queries at a time."""
    kernel, (*batch, queries, keys) = stages[0].kernel, stages[0].result.shape
    rows = _band_rows(queries, keys, kernel.target.l2_bytes // 4 // stages[0].result.dtype.bytes)

    def band(number: Dim) -> tuple[Dim, Dim]:
        if not isinstance(queries, int):
            return number * rows, minimum(rows, queries - number * rows)
        return kernel.run_start(number, rows, queries), rows

    with kernel.spread(batch, cycles) as outer:
        if rows != queries:
            for stage in (stages[0], stages[-1]):
                matmul = next(filter(is_anchor, stage.ops))
                contraction.pack_ahead(replace(stage, outer=outer, band=band(0)), matmul)
        with kernel.build.loop(1 if rows == queries else ceil_div(queries, rows)) as number:
            span = (0, queries) if rows == queries else band(number)
            for stage in stages[:-1]:
                buffer = kernel.scratch(stage.result.dtype, rows * keys)
                memory = Memory(buffer, (*[0] * len(batch), keys, 1), origin=span[0] * keys)
                _emit_band(replace(stage, memory=memory, band=span), outer)
            _emit_band(replace(stages[-1], band=span), outer)


def _band_rows(queries: Dim, keys: Dim, most_scores: int) -> Dim:
    if not isinstance(queries, int):
        return _BAND_ROWS
    most = max(most_scores // max(keys, 1), _BAND_ROWS) if isinstance(keys, int) else _BAND_ROWS
    bands = max(1, math.ceil(queries / most))
    return min(queries, 12 * math.ceil(queries / bands / 12))


def _emit_band(stage: Stage, outer: Index) -> None:
    schedules.emit_stage(replace(stage, outer=outer))
    stage.kernel.memories[stage.result] = stage.memory


def _emit_rows(stages: list[Stage], cycles: Dim) -> None:
    """Convolutions: for each row of the result, every stage adds the rows that the next lacks."""
    kernel, build = stages[0].kernel, stages[0].kernel.build
    windows = [
        Window.of(next(op for op in s.ops if is_anchor(op) or op.opcode in POOLS)) for s in stages
    ]

    def span(row: Dim, position: int) -> tuple[Dim, Dim]:
        """The rows of a stage's result that one row of the last stage's depends on."""
        first, last = row, row
        for window in windows[:position:-1]:
            first = first * window.strides[0] - window.before[0]
            last = last * window.strides[0] - window.before[0]
            last += (window.kernel[0] - 1) * window.dilations[0]
        return first, last + 1

    images, height = stages[-1].result.shape[:2]
    with kernel.share(images * height, cycles, per_thread=2) as (start, stop):
        for position, stage in enumerate(stages[:-1]):
            first, end = span(0, position)
            rows = end - first
            assert isinstance(rows, int)
            ring, line = power_of_two_above(rows), stage.result.shape[2:]
            buffer: Value = kernel.scratch(stage.result.dtype, ring * product(line))
            memory = Memory(buffer, (0, product(line), *dense_strides(line)), ring)
            stages[position] = replace(stage, memory=memory)
        with build.loop(stop, start) as number:
            image = kernel.within(number // height if images != 1 else 0, images)
            row = kernel.within(number % height if images != 1 else number, height)
            fresh = build.or_(
                build.eq(build.index(number), build.index(start)), build.eq(build.index(row), 0)
            )
            for position, stage in enumerate(stages[:-1]):
                (first, end), size = span(row, position), stage.result.shape[1]
                missing = maximum(first, span(row - 1, position)[1])
                first = build.as_dim(build.select(fresh, build.index(first), build.index(missing)))
                with build.loop(clamp(end, 0, size), maximum(first, 0)) as own:
                    _emit_band(stage, (image, kernel.within(own, size)))
            _emit_band(stages[-1], (image, row))
