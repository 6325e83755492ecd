"""Schedules: the loops that compute a stage, one file for each kind of stage."""

from __future__ import annotations

from scratchv.ir import OpCode
from scratchv.lowering.anchors import is_anchor, is_depthwise
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules import contraction, depthwise, pointwise, rows, serial, winograd


def emit_stage(stage: Stage) -> None:
    """Builds the stage with the schedule that suits it."""
    if stage.result.size == 0:
        return
    last = stage.ops[-1] if stage.ops else None
    anchor = next((op for op in stage.ops if is_anchor(op)), None)
    main = anchor or last
    stage.kernel.build.origin = main.origin if main else ""
    if last and last.opcode in serial.SCHEDULES:
        serial.SCHEDULES[last.opcode](stage, last)
    elif anchor is None or anchor.operands[1].size == 0:
        (rows.emit if rows.suits(stage) else pointwise.emit)(stage)
    elif is_depthwise(anchor):
        depthwise.emit(stage, anchor)
    elif anchor.opcode is OpCode.CONV and (plan := winograd.plan(stage, anchor)):
        winograd.emit(stage, anchor, plan)
    else:
        contraction.emit(stage, anchor)
