"""Fourier transforms, and the mel filter bank."""

from __future__ import annotations

import numpy as np

from scratchv.errors import ModelError
from scratchv.frontends.common import fourier
from scratchv.frontends.common.axes import for_axis
from scratchv.frontends.common.data_sizes import positive_size
from scratchv.frontends.common.indexing import pad_or_crop, pick
from scratchv.frontends.common.sizes import (
    along,
    iota,
    move_axis,
    require_le,
    size_value,
    stack,
)
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.frontends.onnx.tensors import element_type
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.types import Value

_F64 = DataType.FLOAT64


def _transform(node: Node, x: Value, length: Dim, outputs: Dim, inverse: bool = False) -> Value:
    """`[..., outputs, 2]` from `[..., inputs, 1 or 2]`."""
    build, (count,) = node.build, node.fixed_sizes(x.shape[-1:], "the last axis's size")
    if count not in (1, 2):
        raise ModelError(f"the last axis must hold 1 or 2 parts of a number, not {count}")
    require_le(build, 1, length, f"a transform cannot have the length {length}")
    y = fourier.transform(
        build, [pick(build, x, -1, part) for part in range(count)], length, inverse
    )
    real, imaginary = y.map(lambda part: build.narrow(part, -1, 0, outputs))
    if count == 1 and not inverse and not (isinstance(length, int) and length.bit_count() == 1):
        # The first and middle bins are real. PyTorch exports `atan2` with a test for `> 0`, which
        # gives an exact 0 the phase -pi, and vocoders then make noise. At these lengths ONNX
        # Runtime's rounding error hides that, and one far smaller does as much here.
        is_real = build.eq(
            build.rem(build.mul(iota(build, outputs), 2), size_value(build, length)), 0
        )
        trace = build.mul(build.abs(real), float(np.finfo(real.dtype.numpy).eps) ** 2)
        imaginary = build.select(is_real, trace, imaginary)
    return stack(build, [real, imaginary], x.rank - 1)


@operator("DFT", widen=True)
def dft(
    node: Node, x: Value, length: Value | None = None, axis: Value | None = None
) -> list[Value]:
    default = node.integer("axis", 1) if node.opset < 20 else -2
    axes = node.axes_in(node.scalar(axis or size_value(node.build, default)), x.rank)
    count = node.dims(node.scalar(length), "the length")[0] if length else None
    return for_axis(axes, lambda axis: [_dft(node, x, count, axis)])


def _dft(node: Node, x: Value, count: Dim | None, axis: int) -> Value:
    build, inverse, onesided = node.build, node.flag("inverse"), node.flag("onesided")
    if axis == x.rank - 1 or x.rank < 2:
        raise ModelError("the last axis holds the parts of a number, and cannot be transformed")
    x = move_axis(build, x, axis, -2)
    size, to_real = x.shape[-2], inverse and onesided
    if count is None:
        count = 2 * size - 2 if to_real else size
    half = count // 2 + 1
    extra = (half if to_real else count) - size
    x = pad_or_crop(build, x, [0] * x.rank, [*[0] * (x.rank - 2), extra, 0])
    if to_real:  # each bin but the first and the middle one stands for its mirror image too
        alone = build.eq(build.rem(build.mul(iota(build, half), 2), size_value(build, count)), 0)
        x = build.select(along(build, alone, 0, 2), x, build.add(x, x))
    y = _transform(node, x, count, half if onesided and not inverse else count, inverse)
    if inverse:
        y = build.div(
            build.narrow(y, -1, 0, 1 if to_real else 2), size_value(build, count, x.dtype)
        )
    return move_axis(build, y, -2, axis)


@operator("STFT", widen=True)
def stft(
    node: Node, signal: Value, step: Value, window: Value | None = None, length: Value | None = None
) -> Value:
    build = node.build
    signal = build.reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    (_, samples, _), hop = signal.shape, positive_size(build, node.scalar(step), "the step")
    (size,) = window.shape if window else node.dims(length, "the length") if length else [samples]
    if window and length:
        build.check(
            build.eq(build.cast(node.scalar(length), DataType.INT64), size_value(build, size)),
            "the window is not as long as a frame",
        )
    require_le(build, size, samples, "the signal is shorter than a frame")
    starts = build.mul(iota(build, (samples - size) // hop + 1), size_value(build, hop))
    frames = build.gather(signal, build.add(along(build, starts, 0, 2), iota(build, size)), 1)
    if window is not None:
        frames = build.mul(frames, along(build, window, 0, 2))
    return _transform(node, frames, size, size // 2 + 1 if node.flag("onesided", True) else size)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    node: Node, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value
) -> Value:
    build = node.build
    count = build.size(build.cast(node.scalar(bands), DataType.INT64))
    rows = build.size(build.cast(node.scalar(length), DataType.INT64)) // 2 + 1
    check_tensor_size(_F64, [rows, count], "the result")
    size, hertz, *limits = (
        build.cast(node.scalar(x), _F64) for x in (length, rate, lowest, highest)
    )
    low, high = (build.log(build.add(build.div(limit, 700), 1)) for limit in limits)
    step = build.div(build.sub(high, low), size_value(build, count + 2, _F64))
    mels = build.add(build.mul(iota(build, count + 2, _F64), step), low)
    frequencies = build.mul(build.sub(build.exp(mels), 1), 700)
    edges = build.floor(build.div(build.mul(build.add(size, 1), frequencies), hertz))
    left, centre, right = (build.narrow(edges, 0, first, count) for first in range(3))
    bins = along(build, iota(build, rows, _F64), 0, 2)
    rising = build.div(build.sub(bins, left), build.max(build.sub(centre, left), 1))
    falling = build.div(build.sub(right, bins), build.max(build.sub(right, centre), 1))
    slopes = build.max(build.select(build.lt(bins, centre), rising, falling), 0)
    weights = build.select(build.eq(bins, centre), 1, slopes)
    return build.cast(weights, element_type(node.integer("output_datatype", 1), "the result"))
