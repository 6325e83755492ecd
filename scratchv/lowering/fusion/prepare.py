"""Last changes to the graph, which give the target's kernels what they want."""

from __future__ import annotations

import numpy as np

from scratchv.ir import DataType, Function, Instruction, IRBuilder, OpCode, Value
from scratchv.ir.expr import product, proves_le
from scratchv.ir.ops import OPS
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import inverse_order, static_shape
from scratchv.lowering.anchors import dot_product_for, is_anchor, is_depthwise
from scratchv.lowering.blockwise import blockwise
from scratchv.lowering.fusion.bfloat16 import round_products
from scratchv.lowering.fusion.narrowing import narrow_constants
from scratchv.lowering.fusion.requantize import requantize_by_constants
from scratchv.lowering.fusion.rounding import rounding_rules
from scratchv.lowering.fusion.tying import tie_tables
from scratchv.lowering.math.storage import converts_float16
from scratchv.lowering.schedules.winograd_plan import may_take_winograd
from scratchv.options import Options
from scratchv.passes.canonicalize import RULES
from scratchv.passes.patterns import apply_patterns, pattern
from scratchv.passes.quantization.zero_points import less_zero_point
from scratchv.passes.registry import register_pass
from scratchv.targets import Target

# Below this many multiply-add instructions for each tap of a pixel, testing the tap against the
# image's edges costs more than a padded copy.
_SHORT_TAP = 24
_SHORT_ROW = 31
_SMALL_BYTES = 64  # no more than a kernel's code


def _thin_product_as_sum(op: Instruction, build: IRBuilder, target: Target) -> Value | None:
    """With one column, or one row and nothing packed ahead, there is no tile to fill."""
    a, b = op.operands
    if not op.result.dtype.is_float or (b.shape[-1] != 1 and (a.shape[-2] != 1 or b.constant)):
        return None
    if blockwise(op, target):
        return None
    if product(b.shape[:-2]) == 1 and product(a.shape[:-1]) != 1 and b.shape[-1] != 1:
        return None  # the batches are rows
    b = build.cast(b, a.dtype)

    def swapped(x: Value) -> Value:
        return build.transpose(x, [*range(x.rank - 2), -1, -2])

    transpose = b.produced_by(OpCode.TRANSPOSE)
    if b.shape[-1] == 1 or (transpose and transpose.attrs["order"][-2] == b.rank - 1):
        sums = build.reduce(build.mul(a, swapped(b)), "sum", [-1], keepdims=True)
        return build.reshape(sums, op.result.shape)
    return build.reduce(build.mul(swapped(a), b), "sum", [-2], keepdims=True)


@pattern(OpCode.MATMUL)
def flatten_as_stored(op: Instruction, build: IRBuilder) -> Value | None:
    """A dense layer on a channels-first image takes it channels-last, with its weights reordered.
    It rounds differently, as reordered sums do."""
    x, weight = op.operands
    flatten, array = x.produced_by(OpCode.RESHAPE), weight.const_value
    transpose = flatten and flatten.operands[0].produced_by(OpCode.TRANSPOSE)
    if not transpose or array is None or weight.rank != 2 or weight.user_count > 1:
        return None
    (first, *others), sizes = transpose.attrs["order"], static_shape(transpose.result.shape[1:])
    if first != 0 or sizes is None or product(sizes) != x.shape[-1]:
        return None
    rows = np.arange(len(array)).reshape(sizes).transpose(np.argsort(others)).ravel()
    stored = build.reshape(transpose.operands[0], x.shape)
    return build.op(OpCode.MATMUL, stored, build.constant(array[rows], weight.dtype), **op.attrs)


@pattern(OpCode.SLICE)
def sort_only_the_top(op: Instruction, build: IRBuilder) -> Value | None:
    """The first positions of a sort need no order among the others."""
    (x,), keep = op.operands, op.result.shape[-1:]
    sort = x.produced_by(OpCode.ARGSORT)
    if sort is None or x.user_count > 1 or sort.attrs["keep"] != -1 or not proves_le(0, *keep):
        return None
    if op.attrs["starts"][-1] != 0 or op.attrs["steps"][-1] != 1:
        return None
    top = build.op(OpCode.ARGSORT, *sort.operands, **sort.attrs | {"keep": keep[0]})
    return build.slice(top, op.attrs["starts"], op.result.shape, op.attrs["steps"])


@pattern(OpCode.REDUCE)
def reduce_rows_first(op: Instruction, build: IRBuilder) -> Value | None:
    """Over axes such as [0, 2, 3], long rows go first, and then need no gathers. It rounds
    differently, as reordered sums do."""
    (x,), kind, axes = op.operands, op.attrs["kind"], op.attrs["axes"]
    last_kept = max(
        (a for a, size in enumerate(x.shape) if a not in axes and size != 1), default=-1
    )
    outer = [axis for axis in axes if axis < last_kept and x.shape[axis] != 1]
    if not outer or proves_le(product(x.shape[last_kept + 1 :]), _SHORT_ROW):
        return None
    rows = build.reduce(x, kind, range(last_kept + 1, x.rank), keepdims=True)
    return build.reshape(build.reduce(rows, kind, outer, keepdims=True), op.result.shape)


@register_pass("prepare", "Rewrite ops into the forms that the target's kernels want")
def prepare(function: Function, options: Options) -> None:
    @pattern(OpCode.MATMUL)
    def thin_product_as_sum(op: Instruction, build: IRBuilder) -> Value | None:
        return _thin_product_as_sum(op, build, options.target)

    if options.target.short_of_ram:
        apply_patterns(function, [flatten_as_stored])
    else:
        apply_patterns(function, [reduce_rows_first])
    apply_patterns(function, [sort_only_the_top, *[thin_product_as_sum] * options.fuse])
    build = IRBuilder(fold=True)
    contractions = [op for op in function.walk() if is_anchor(op) and not is_depthwise(op)]
    converted: dict[tuple[Value, DataType], Value] = {}
    round_products(function, options)
    for op in filter(is_anchor, list(function.walk())):
        _widen_slow_weights(build, op, options.target)
    narrow_constants(function, options.target)
    tie_tables(function)
    for op in contractions:
        dot = op.operands[1].constant and dot_product_for(op, options.target)
        if dot and dot.activation is not op.operands[0].dtype:
            _convert_activation(build, op, dot.activation, converted)
        if op.opcode is OpCode.CONV and _has_short_taps(op, options):
            _pad_input(build.before(op), op)
    for (x, _), wanted in converted.items():
        _read_converted(build, x, wanted)
    if any(op.result.dtype.is_integer for op in contractions) or any(
        op.opcode is OpCode.REQUANTIZE for op in function.walk()
    ):
        apply_patterns(function, rounding_rules(options.target))
        apply_patterns(
            function, [requantize_by_constants, *(r for r in RULES if r.name != "absorb_pad")]
        )
    if options.target.short_of_flash:
        for loop in [op for op in function.walk() if op.opcode in (OpCode.FOR, OpCode.WHILE)]:
            loop.set_operands([_as_fill(IRBuilder().before(loop), x) for x in loop.operands])


def _as_fill(build: IRBuilder, x: Value) -> Value:
    """A loop's results start as zeros, which need not be copied from flash."""
    array = x.const_value
    if array is None or array.nbytes <= _SMALL_BYTES:
        return x
    elements = np.ascontiguousarray(array).view(np.uint8).reshape(array.size, -1)
    if (elements != elements[0]).any():
        return x
    return build.broadcast(build.constant(array.flat[0], x.dtype), x.shape)


def _widen_slow_weights(build: IRBuilder, op: Instruction, target: Target) -> None:
    """A float tile converts narrow weights as it loads them, unless that takes the machine long."""
    x, weight = op.operands
    array, stored = weight.const_value, weight.dtype
    if array is None or not x.dtype.is_float or stored is x.dtype or stored.bits == 4:
        return
    if target.short_of_flash:
        return
    has_vectors = target.vector_bytes and target.vector_floats
    if not has_vectors or (stored is DataType.FLOAT16 and not converts_float16(target)):
        assert weight.instruction is not None
        wide = build.before(weight.instruction).constant(array, x.dtype)
        for user in filter(is_anchor, weight.users):  # layers that share weights go on sharing
            if user.operands[0].dtype is x.dtype:
                user.set_operands([user.operands[0], wide])
        if not weight.user_count:
            weight.instruction.erase()


def _offset(source: DataType, to: DataType) -> int:
    return int(to.lowest - source.lowest) if to.bits == source.bits else 0


def _convert(build: IRBuilder, x: Value, to: DataType) -> Value:
    """Between the two 8-bit types, this moves every value by 128."""
    if to.bits != x.dtype.bits:
        return build.cast(x, to)
    return build.bitcast(build.xor(x, -128 if x.dtype.is_signed else 128), to)


def _convert_activation(
    build: IRBuilder, op: Instruction, to: DataType, converted: dict[tuple[Value, DataType], Value]
) -> None:
    """The conversion goes right after the tensor's own op, so that it fuses into that kernel."""
    x, weight = op.operands
    assert x.instruction is not None and x.instruction.next is not None
    if (x, to) not in converted:
        build.before(x.instruction.next).origins = x.instruction.origins or op.origins
        converted[x, to] = _convert(build, x, to)
    op.set_operands([converted[x, to], weight])
    offset = _offset(x.dtype, to)
    if op.opcode is OpCode.CONV:
        op.attrs["zero_point"] += offset
    elif offset:
        assert op.next is not None
        users = op.result.users
        zero = build.before(op.next).constant(offset, DataType.INT32)
        corrected = less_zero_point(build, op.result, op, zero, weight)
        for user in users:
            user.set_operands([corrected if v is op.result else v for v in user.operands])


def _read_converted(build: IRBuilder, x: Value, converted: Value) -> None:
    """Elementwise readers convert back as they go, so that only one form is stored."""
    own = converted.instruction
    if own is None or x.produced_by(OpCode.LABEL):  # an input is stored as it is anyway
        return
    for user in x.users:
        if OPS[user.opcode].elementwise and user is not own and user.result not in own.operands:
            back = _convert(build.before(user), converted, x.dtype)
            user.set_operands([back if v is x else v for v in user.operands])


def _has_short_taps(op: Instruction, options: Options) -> bool:
    target, (filters, depth) = options.target, op.operands[1].shape[:2]
    if target.short_of_ram or not Window.of(op).is_padded or may_take_winograd(op, options):
        return False
    dot = dot_product_for(op, target)
    vectors = -(-filters // op.attrs["groups"] // target.lanes(op.result.dtype))
    work = -(-depth // (dot.group if dot else 1)) * min(vectors, 4)
    return isinstance(work, int) and work <= _SHORT_TAP


def _pad_input(build: IRBuilder, op: Instruction) -> None:
    window, (x, weight) = Window.of(op), op.operands
    order = tuple(range(x.rank))
    if transpose := x.produced_by(OpCode.TRANSPOSE):  # the tile reads any layout in place
        x, order = transpose.operands[0], transpose.attrs["order"]
    before, after = (
        [(0, *side, 0)[axis] for axis in inverse_order(order)]
        for side in (window.before, window.after)
    )
    op.set_operands(
        [build.transpose(build.pad(x, before, after, op.attrs["zero_point"]), order), weight]
    )
    op.attrs["pads"] = ()
