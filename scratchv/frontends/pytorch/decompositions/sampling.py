"""`grid_sample`, as PyTorch's CPU kernels have it: one for images, and one for volumes.

ONNX pads each cell that it reads, where they pad the coordinate. That shows in how far a NaN or an
infinity spreads, and in what one in the grid gives.
"""

from __future__ import annotations

import itertools
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from scratchv.frontends.pytorch.decompositions.arithmetic import fused_multiply_add
from scratchv.frontends.pytorch.decompositions.resizing import CUBIC, LINEAR
from scratchv.frontends.pytorch.decompositions.table import aten, replaces

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    """Along one axis, for each point."""

    offset: Tensor
    is_inside: Tensor
    weight: Tensor


class _Axis(NamedTuple):
    size: Tensor
    stride: int
    padding: int
    corners: bool
    of_volume: bool

    def coordinates(self, position: Tensor) -> Tensor:
        if self.corners:
            return (position + 1) * ((self.size - 1) / 2)
        if self.of_volume:
            return ((position + 1) * self.size - 1) / 2
        return fused_multiply_add(position + 1, self.size / 2, -0.5)

    def padded(self, where: Tensor) -> Tensor:
        if self.padding == _ZEROS:
            return where
        if self.padding == _REFLECTION:
            margin = 0 if self.corners else 0.5
            period, away = 2 * (self.size - 1 + 2 * margin), (where + margin).abs()
            rest = away.fmod(period) if self.of_volume else away - (away / period).trunc() * period
            where = torch.minimum(rest, period - rest) - margin
        inside = torch.minimum(where.clamp(min=0), self.size - 1)
        return torch.where(where != where, self.size - 1 if self.of_volume else 0, inside)

    def tap(self, cell: Tensor, weight: Tensor) -> _Tap:
        is_inside = (cell >= 0) & (cell < self.size)
        return _Tap(torch.where(is_inside, cell, 0).long() * self.stride, is_inside, weight)

    def taps(self, position: Tensor, mode: int) -> list[_Tap]:
        where = self.coordinates(position)
        where = where if mode == _BICUBIC else self.padded(where)
        if mode == _NEAREST:
            return [self.tap(where.round(), torch.ones_like(where))]
        base, filter_ = where.floor(), CUBIC if mode == _BICUBIC else LINEAR
        return [
            self.tap(self.padded(base + offset) if mode == _BICUBIC else base + offset, weight)
            for offset, weight in filter_.about(where - base)
        ]


@replaces(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def _sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    dtype, of_volume = torch.promote_types(x.dtype, torch.float32), x.ndim == 5
    pixels, points = x.to(dtype).movedim(1, -1).flatten(0, -2), grid.to(dtype).flatten(1, -2)
    taps, stride = [], 1
    for position, size in zip(points.unbind(-1), reversed(x.shape[2:]), strict=True):
        axis = _Axis(torch.scalar_tensor(size, dtype=dtype), stride, padding, corners, of_volume)
        taps.append(axis.taps(position, mode))
        stride = stride * size
    starts = torch.arange(x.shape[0])[:, None] * stride

    def term(corner: tuple[_Tap, ...]) -> Tensor:
        offsets, insides, weights = zip(*corner, strict=True)
        is_inside, weight = reduce(torch.logical_and, insides), reduce(torch.mul, weights)
        values = aten.embedding(pixels, reduce(torch.add, offsets, starts))
        is_inside, weight = is_inside[..., None], weight[..., None]
        if of_volume:  # a weight of NaN spoils only an image's padding
            return torch.where(is_inside, values * weight, 0)
        return torch.where(is_inside, values, 0).mul(weight)

    total = reduce(torch.add, map(term, itertools.product(*taps)))
    return total.view(*grid.shape[:-1], x.shape[1]).movedim(-1, 1).contiguous().to(x.dtype)
