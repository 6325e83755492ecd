"""Pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import statically_known_true

from scratchv.frontends.pytorch.decompositions.table import (
    RULES,
    aten,
    replaces,
    replaces_each,
    use_pytorch_rules,
)

_SMALL_IMAGE = 128  # up to this sum of height and width, PyTorch resizes with another kernel

use_pytorch_rules(aten.conv3d.default)  # the exporter's fails without a bias


@replaces(aten.im2col.default)
def _unfold_one_image(x: Tensor, *args: Any) -> Any:
    return aten.im2col(x[None], *args)[0] if x.ndim == 3 else NotImplemented


@replaces_each(aten.avg_pool2d.default, aten.avg_pool3d.default)
def _average_with_divisor(
    op: Any,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    """The exporter ignores the divisor."""
    if divisor is None:
        return NotImplemented
    y = op(x if x.is_floating_point() else x.double(), kernel, stride, padding, ceil_mode, True)
    rank = 2 if op is aten.avg_pool2d.default else 3
    for axis in range(-rank, 0):
        size, step, pad = (each[axis % len(each)] for each in (kernel, stride or kernel, padding))
        counted = (x.shape[axis] + 2 * pad - torch.arange(y.shape[axis]) * step).clamp(max=size)
        y = (y.movedim(axis, -1) * counted).movedim(-1, axis)
    return y / divisor if x.is_floating_point() else (y.round() / divisor).to(x.dtype)


def _windows(length: int, count: int) -> tuple[Tensor, Tensor]:
    """The starts and ends of an adaptive pool's windows, as columns."""
    windows = torch.arange(count)[:, None]
    return windows * length // count, ((windows + 1) * length + count - 1) // count


def _is_open(sizes: Sequence[int]) -> bool:
    return any(isinstance(size, torch.SymInt) for size in sizes)


@replaces(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_average(x: Tensor, size: list[int]) -> Any:
    """PyTorch's own rule is for two axes. It unrolls the windows, so it holds for few sizes."""
    if len(size) == 2 and not _is_open(x.shape[-2:]):
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, count in enumerate(size, -len(size)):
        (start, end), places = _windows(x.shape[axis], count), torch.arange(x.shape[axis])
        rows = y.movedim(axis, -1).unsqueeze(-2)
        total = torch.where((start <= places) & (places < end), rows, 0).sum(-1)
        y = (total / (end - start)[:, 0]).movedim(-1, axis)
    return y.to(x.dtype)


@replaces(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_maximum(x: Tensor, size: list[int]) -> Any:
    """PyTorch's own rule is for windows of one fixed size."""
    lengths = x.shape[-len(size) :]
    if not _is_open(lengths) and not any(n % k for n, k in zip(lengths, size, strict=True)):
        return NotImplemented
    places = torch.arange(math.prod(lengths)).view(lengths).expand_as(x)
    for axis in range(-1, -len(size) - 1, -1):  # in this order, the first of equals wins
        start, end = _windows(x.shape[axis], size[axis])
        window = torch.minimum(start + torch.arange(x.shape[axis] // size[axis] + 2), end - 1)
        x, best = x.movedim(axis, -1)[..., window].max(-1)
        places = places.movedim(axis, -1).gather(-1, start[:, 0] + best)
        x, places = x.movedim(-1, axis), places.movedim(-1, axis)
    return x, places


def _is_fractional(scales: Sequence[float | None]) -> bool:
    return any(scale is not None and scale % 1 for scale in scales)


@replaces_each(aten.upsample_linear1d.default, aten.upsample_bilinear2d.default)
@replaces_each(aten.upsample_trilinear3d.default, aten.upsample_bicubic2d.default)
def _resize_by_scale(op: Any, x: Tensor, size: list[int], corners: bool, *scales: Any) -> Any:
    """The exporter takes the ratio of the sizes for the scale, though they are rounded. And
    ONNX's scales are float32."""
    if x.dtype is not torch.float64 and (corners or not _is_fractional(scales)):
        return NotImplemented
    if op is not aten.upsample_bicubic2d.default:  # the others copy an axis that keeps its size
        axes = zip(scales, size, x.shape[2:], strict=False)
        scales = tuple(None if count == length else scale for scale, count, length in axes)
    return decomposition_table[op](x, size, corners, *scales)


@replaces(aten.upsample_nearest1d.default, aten.upsample_nearest2d.default)
@replaces(aten.upsample_nearest3d.default)
def _resize_to_nearest(x: Tensor, size: list[int], *scales: float | None) -> Any:
    """Which pixel is the nearest hangs on rounding, unless the scale is a power of two."""
    axes = list(zip_longest(x.shape[2:], size, scales))
    if all(_is_doubling(*axis) for axis in axes):
        return NotImplemented
    for axis, (length, count, scale) in enumerate(axes, 2):
        if _is_fractional([scale]) and len(size) == 2 and sum(size) <= _SMALL_IMAGE:
            scale = None if count == length or count == 2 * length else scale
        step = torch.scalar_tensor(1 / scale) if scale else torch.scalar_tensor(length) / count
        x = x.index_select(axis, (torch.arange(count) * step).long().clamp(max=length - 1))
    return x


def _is_doubling(length: int, count: int, scale: float | None) -> bool:
    factors = (factor for factor in (1, 2, 4, 8, 16) if scale in (None, factor))
    return any(statically_known_true(count == factor * length) for factor in factors)


@replaces_each(
    aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec
)
@replaces_each(aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
@replaces_each(aten.upsample_bicubic2d.vec)
def _resize(op: Any, x: Tensor, size: list[int] | None, *args: Any) -> Any:
    """Leads to the rules above, where the exporter would go round them."""
    *corners, scales = args
    if size is None:
        axes = zip(x.shape[2:], scales, strict=True)
        size = [math.floor(n * scale) if scale % 1 else n * int(scale) for n, scale in axes]
    return RULES[op.overloadpacket.default](x, size, *corners, *(scales or ()))


@replaces_each(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def _antialias(op: Any, x: Tensor, size: list[int], corners: bool, *scales: Any) -> Any:
    """As above. With aligned corners too, PyTorch centres its filter otherwise than ONNX."""
    if x.dtype is not torch.float64 and not corners and not _is_fractional(scales):
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, count, scale in zip((-2, -1), size, (*scales, None, None), strict=False):
        length = x.shape[axis]
        if count == length:
            y = y.mT
            continue
        step = 1 / scale if scale else length / count
        if corners:
            step = (length - 1) / (count - 1) if count > 1 else 0
        centres = (torch.arange(count, dtype=y.dtype) + 0.5) * step
        offsets = torch.arange(length, dtype=y.dtype)[:, None] + 0.5 - centres
        distance = offsets.abs() / torch.sym_max(step, 1.0)  # type: ignore[no-untyped-call]
        is_cubic = op is aten._upsample_bicubic2d_aa.default
        weights = _cubic(distance) if is_cubic else (1 - distance).relu()
        y = y.mT @ (weights / weights.sum(0))
    return y.to(x.dtype)


def _cubic(distance: Tensor) -> Tensor:
    """Keys' filter, with a = -0.5."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    return torch.where(distance < 1, near, -0.5 * (distance - 1) * (2 - distance).relu() ** 2)
