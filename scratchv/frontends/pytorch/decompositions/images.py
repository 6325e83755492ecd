"""Pools and convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from scratchv.frontends.pytorch.decompositions.table import (
    aten,
    replaces,
    replaces_each,
    use_pytorch_rules,
)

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
    """PyTorch's own rule is for windows of one fixed size, and may pick another NaN."""
    lengths = x.shape[-len(size) :]
    if not _is_open(lengths) and not any(n % k for n, k in zip(lengths, size, strict=True)):
        pool = aten.max_pool2d_with_indices if len(size) == 2 else aten.max_pool3d_with_indices
        return pool(x, [n // k for n, k in zip(lengths, size, strict=True)])
    places = torch.arange(math.prod(lengths)).view(lengths).expand_as(x)
    for axis in range(-1, -len(size) - 1, -1):  # in this order, the first of equals wins
        start, end = _windows(x.shape[axis], size[axis])
        window = torch.minimum(start + torch.arange(x.shape[axis] // size[axis] + 2), end - 1)
        seen = x.movedim(axis, -1)[..., window]
        x, first = seen.max(-1)
        last_nan = torch.where(seen != seen, window, 0).amax(-1)
        best = torch.where(x != x, last_nan, start[:, 0] + first)
        places = places.movedim(axis, -1).gather(-1, best)
        x, places = x.movedim(-1, axis), places.movedim(-1, axis)
    return x, places
