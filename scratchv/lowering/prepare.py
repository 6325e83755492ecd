"""Last changes to the graph that suit the target's contraction kernels."""

from __future__ import annotations

from scratchv.ir import Function, Instruction, IRBuilder, OpCode, Value
from scratchv.ir.expr import proves_le
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import inverse_order
from scratchv.lowering.anchors import is_anchor, is_depthwise
from scratchv.options import Options
from scratchv.passes.patterns import apply_patterns, pattern
from scratchv.passes.registry import register_pass

_FEW_CHANNELS = 4


@pattern(OpCode.CONV)
def pad_few_channels(op: Instruction, build: IRBuilder) -> Value | None:
    """With few channels, testing each tap against the edges costs more than a padded copy."""
    window, (x, weight, *_) = Window.of(op), op.operands
    if not is_anchor(op) or is_depthwise(op) or not window.is_padded:
        return None
    if not proves_le(x.shape[-1], _FEW_CHANNELS):
        return None
    order = tuple(range(x.rank))
    if transpose := x.produced_by(OpCode.TRANSPOSE):  # the tile reads any layout in place
        x, order = transpose.operands[0], transpose.attrs["order"]
    amounts = (
        [(0, *side, 0)[a] for a in inverse_order(order)] for side in (window.before, window.after)
    )
    padded = build.pad(x, next(amounts), next(amounts), op.attrs["zero_point"])
    return build.op(OpCode.CONV, build.transpose(padded, order), weight, **op.attrs | {"pads": ()})


@register_pass("prepare-contractions", "Give contractions the operands that their kernels want")
def prepare_contractions(function: Function, options: Options) -> None:
    if not options.target.microcontroller:
        apply_patterns(function, [pad_few_channels])
