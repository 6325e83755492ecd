"""Schedules: the loops that compute a stage, one file for each kind of stage."""

from __future__ import annotations

from scratchv.lowering.anchors import is_anchor, is_depthwise
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules import (
    contraction,
    depthwise,
    pointwise,
    rows,
    serial,
    winograd,
    winograd_plan,
)


def emit_stage(stage: Stage) -> None:
    """Builds the stage with the schedule that suits it."""
    if stage.result.size == 0:
        return
    kernel = stage.kernel
    last = stage.ops[-1] if stage.ops else None
    anchor = next((op for op in stage.ops if is_anchor(op)), None)
    main = anchor or last
    kernel.build.origin = main.origin if main else ""
    if last and last.opcode in serial.SCHEDULES:
        serial.SCHEDULES[last.opcode](stage, last)
    elif anchor is None or anchor.operands[1].size == 0:
        (rows.emit if rows.suits(stage) else pointwise.emit)(stage)
    elif is_depthwise(anchor):
        depthwise.emit(stage, anchor)
    elif (
        not stage.outer
        and (plan := winograd_plan.plan(anchor, kernel.options))
        and kernel.is_constant(anchor.operands[1])
    ):
        winograd.emit(stage, anchor, plan)
    else:
        contraction.emit(stage, anchor)
