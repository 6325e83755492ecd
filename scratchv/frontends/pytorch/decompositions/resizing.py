"""`interpolate`, with the cells and weights of PyTorch's CPU kernels.

ONNX's `Resize` reads other cells at an edge, and a NaN or an infinity spreads even by a weight of
0. Sizes are compared as tensors here, so that one export serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from scratchv.frontends.pytorch.constants import from_digits, spelled
from scratchv.frontends.pytorch.decompositions.arithmetic import fused_multiply_add
from scratchv.frontends.pytorch.decompositions.table import Rule, aten, replaces_everywhere

T = TypeVar("T")

_SMALL_IMAGE = 128  # up to this sum of height and width, PyTorch finds the nearest otherwise
_WEIGHT_BITS, _MOST_FRACTION_BITS = 15, 22  # of the fixed-point weights for uint8


class _Filter(NamedTuple):
    radius: int
    weigh: Callable[[Tensor], Tensor]  # by a distance of at most the radius

    def about(self, fraction: Tensor) -> Iterator[tuple[int, Tensor]]:
        """The cells about a coordinate, as offsets from its floor, and their weights."""
        if self is LINEAR:  # by way of its distance, a tiny fraction would weigh nothing
            yield from enumerate((1 - fraction, fraction))
        else:
            for offset in range(1 - self.radius, self.radius + 1):
                yield offset, self.weigh((fraction - offset).abs())


def _cubic(a: float, d: Tensor) -> Tensor:
    return torch.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


LINEAR = _Filter(1, lambda distance: 1 - distance)
CUBIC = _Filter(2, partial(_cubic, -0.75))
_SMOOTH_CUBIC = _Filter(2, partial(_cubic, -0.5))
_LANCZOS = _Filter(3, lambda distance: distance.sinc() * (distance / 3).sinc())


class _Axis(NamedTuple):
    number: int
    length: int  # in the input
    size: int  # in the output
    scale: float | None
    corners: bool
    dtype: torch.dtype  # of its coordinates

    def step(self) -> Tensor:
        """The input's cells for each of the output's."""
        number = partial(torch.scalar_tensor, dtype=self.dtype)
        if self.corners:
            gaps = number(self.size - 1)
            return torch.where(gaps > 0, number(self.length - 1) / gaps, 0)
        return number(1 / self.scale) if self.scale else number(self.length) / number(self.size)

    def centres(self, shift: float = 0) -> Tensor:
        return fused_multiply_add(self.step(), torch.arange(self.size).to(self.dtype) + 0.5, shift)

    def starts(self) -> Tensor:
        return torch.arange(self.size).to(self.dtype) * self.step()

    def grows_by(self, factor: int) -> Tensor:
        return _integer(self.size - factor * self.length) == 0

    def clamp(self, cells: Tensor) -> Tensor:
        return torch.minimum(cells.clamp(min=0), _integer(self.length - 1))


def _integer(size: int) -> Tensor:
    return torch.scalar_tensor(size, dtype=torch.int64)


def _axes(x: Tensor, size: Sequence[int], corners: bool, scales: Sequence[Any]) -> list[_Axis]:
    dtype = torch.float64 if x.dtype is torch.float64 else torch.float32
    each = enumerate(zip_longest(x.shape[2:], size, scales), 2)
    return [_Axis(axis, old, new, scale, corners, dtype) for axis, (old, new, scale) in each]


def _tabulated(table_of: Callable[..., T], axis: _Axis, *sizes: int) -> T:
    """For fixed sizes it is worked out now, as tracing and exporting each step would be slow."""
    if not all(isinstance(size, int) for size in (axis.length, axis.size, *sizes)):
        return table_of(axis, *sizes)
    with _disable_current_modes():
        tensors, structure = pytree.tree_flatten(table_of(axis, *sizes))
        spellings = [spelled(tensor) for tensor in tensors]
    traced: T = pytree.tree_unflatten([from_digits(*each) for each in spellings], structure)
    return traced


def _nearest_cells(is_exact: bool, axis: _Axis, *sizes: int) -> Tensor:
    """Which pixel is the nearest hangs on rounding."""
    is_small = _integer(sum(sizes)) <= (_SMALL_IMAGE if len(sizes) == 2 else 0)
    small, places = axis._replace(dtype=torch.float32), torch.arange(axis.size)
    if is_exact:
        cells = torch.where(is_small, small.centres(), axis.centres(-0.5).clamp(min=0) + 0.5)
    else:
        cells = torch.where(axis.grows_by(2), places // 2, small.starts())
        cells = torch.where(axis.grows_by(1), places, cells)
        cells = torch.where(is_small, cells, axis.starts())
    return axis.clamp(cells.float().long())


def _nearest(x: Tensor, size: list[int], *scales: float | None, is_exact: bool = False) -> Tensor:
    for axis in _axes(x, size, False, scales):
        x = x.index_select(axis.number, _tabulated(partial(_nearest_cells, is_exact), axis, *size))
    return x


def _taps(filter_: _Filter, axis: _Axis) -> list[tuple[Tensor, Tensor]]:
    """The cells about each coordinate, and their weights. Beyond an edge, its cell repeats."""
    where = axis.starts() if axis.corners else axis.centres(-0.5)
    if filter_ is LINEAR:  # it blends each cell with itself, if the axis keeps its size
        where = torch.where(axis.grows_by(1), torch.arange(axis.size), where.clamp(min=0))
    base = torch.minimum(where.float().floor().long(), _integer(axis.length - 1))
    taps = []
    for offset, weight in filter_.about((where - base).clamp(0, 1)):
        cells = axis.clamp(base + offset)
        if filter_ is LINEAR and offset:
            cells = torch.where(axis.grows_by(1), base, cells)
        taps.append((cells, weight))
    return taps


def _interpolate(filter_: _Filter, x: Tensor, size: list[int], corners: bool, *scales: Any) -> Any:
    if x.dtype is torch.uint8:
        return _by_windows(partial(_plain_windows, filter_), x, size, corners, scales)
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis in reversed(_axes(x, size, corners, scales)):
        later = [1] * (x.ndim - 1 - axis.number)
        taps = _tabulated(partial(_taps, filter_), axis)
        terms = [y.index_select(axis.number, at) * by.view(-1, *later) for at, by in taps]
        y = reduce(torch.add, terms)
    return y.to(x.dtype)


class _Windows(NamedTuple):
    """Each has a row for each tap, and a column for each cell of the output."""

    cells: Tensor
    weights: Tensor
    is_read: Tensor
    heaviest: Tensor  # a scalar


def _plain_windows(filter_: _Filter, axis: _Axis) -> _Windows:
    """The weights of an edge's repeats are added up, before they are rounded."""
    repeating, weights = map(torch.stack, zip(*_taps(filter_, axis), strict=True))
    cells = repeating[0] + torch.arange(2 * filter_.radius)[:, None]
    sums = torch.where(repeating[:, None] == cells, weights[:, None], 0).cumsum(0)
    return _Windows(cells, sums[-1], cells <= repeating[-1], sums.max())


def _wide_windows(filter_: _Filter, axis: _Axis) -> _Windows:
    """Against aliasing, the filter widens as the image shrinks. It stops at an edge."""
    stretch, centres = axis.step().clamp(min=1), axis.centres()
    reach = stretch * filter_.radius
    first, end = (((centres + side).double() + 0.5).long() for side in (-reach, reach))
    cells = first.clamp(min=0) + torch.arange(_most_taps(axis, 2 * filter_.radius))[:, None]
    is_read = cells < torch.minimum(end, _integer(axis.length))
    distances = ((cells - centres + 0.5) * stretch.reciprocal()).abs()
    weights = torch.where(is_read & (distances < filter_.radius), filter_.weigh(distances), 0)
    total = weights.sum(0)
    weights = torch.where(total == 0, weights, weights / total)
    return _Windows(cells, weights, is_read, weights.max())


def _most_taps(axis: _Axis, width: int) -> Any:
    """With one to spare, for rounding."""
    if axis.corners:
        taps = width * axis.length // torch.sym_max(axis.size - 1, 1) + 1  # type: ignore[no-untyped-call]
    elif axis.scale:
        taps = math.ceil(width / axis.scale)
    else:
        taps = (width * axis.length + axis.size - 1) // axis.size
    return torch.sym_max(taps, width) + 1  # type: ignore[no-untyped-call]


def _antialias(filter_: _Filter, x: Tensor, size: list[int], corners: bool, *scales: Any) -> Tensor:
    return _by_windows(partial(_wide_windows, filter_), x, size, corners, scales)


def _by_windows(
    windows_of: Callable[[_Axis], _Windows], x: Tensor, size: list[int], corners: bool, scales: Any
) -> Tensor:
    """Bytes are rounded after each axis, so their order is PyTorch's. Rows first is faster."""
    is_bytes = x.dtype is torch.uint8
    y = x.double() if is_bytes else x.to(torch.promote_types(x.dtype, torch.float32))
    axes = _axes(y, size, corners, scales)
    for axis in reversed(axes) if is_bytes else axes:
        if statically_known_true(axis.size == axis.length):
            continue
        cells, weights, is_read = _tabulated(partial(_final, windows_of, is_bytes), axis)
        shape = *cells.shape, *[1] * (x.ndim - 1 - axis.number)
        terms = aten.unflatten(
            y.index_select(axis.number, cells.flatten()), axis.number, cells.shape
        )
        y = torch.where(is_read.view(shape), terms * weights.view(shape), 0).sum(axis.number)
        y = (y + 0.5).floor().clamp(0, 255) if is_bytes else y
    return y.to(x.dtype, copy=True)


def _final(windows_of: Callable[[_Axis], _Windows], is_bytes: bool, axis: _Axis) -> list[Tensor]:
    """An axis that keeps its size is copied."""
    cells, weights, is_read, heaviest = windows_of(axis)
    weights = _in_fixed_point(weights, heaviest) if is_bytes else weights
    is_kept, is_first = axis.grows_by(1), torch.arange(cells.shape[0])[:, None] == 0
    cells = axis.clamp(torch.where(is_kept, torch.arange(axis.size), cells))
    return [cells, torch.where(is_kept, 1, weights), torch.where(is_kept, is_first, is_read)]


def _in_fixed_point(weights: Tensor, heaviest: Tensor) -> Tensor:
    """With as many bits of fraction as leave the heaviest an int16. Sums of these are exact."""
    units = (2 ** torch.arange(_MOST_FRACTION_BITS + 1)).double()
    unit = torch.where(heaviest * units + 0.5 < 2**_WEIGHT_BITS, units, 1).max()
    return (weights * unit + weights.sign() / 2).trunc() / unit


def _by_sizes(rule: Rule, x: Tensor, *args: Any) -> Any:
    """A view that follows may count on the memory format."""
    return rule(x, *args).contiguous(memory_format=suggest_memory_format(x))


def _by_factors(rule: Rule, x: Tensor, size: list[int] | None, *args: Any) -> Any:
    *corners, scales = args
    if size is None:
        axes = zip(x.shape[2:], scales, strict=True)
        size = [math.floor(n * scale) if scale % 1 else n * int(scale) for n, scale in axes]
    return _by_sizes(rule, x, size, *corners, *(scales or ()))


_nearest_exact = partial(_nearest, is_exact=True)
_RULES: dict[Any, Rule] = {
    aten.upsample_nearest1d: _nearest,
    aten.upsample_nearest2d: _nearest,
    aten.upsample_nearest3d: _nearest,
    aten._upsample_nearest_exact1d: _nearest_exact,
    aten._upsample_nearest_exact2d: _nearest_exact,
    aten._upsample_nearest_exact3d: _nearest_exact,
    aten.upsample_linear1d: partial(_interpolate, LINEAR),
    aten.upsample_bilinear2d: partial(_interpolate, LINEAR),
    aten.upsample_trilinear3d: partial(_interpolate, LINEAR),
    aten.upsample_bicubic2d: partial(_interpolate, CUBIC),
    aten._upsample_bilinear2d_aa: partial(_antialias, LINEAR),
    aten._upsample_bicubic2d_aa: partial(_antialias, _SMOOTH_CUBIC),
    aten._upsample_lanczos2d_aa: partial(_antialias, _LANCZOS),
}
for _op, _rule in _RULES.items():
    replaces_everywhere(_op.default)(partial(_by_sizes, _rule))
    replaces_everywhere(_op.vec)(partial(_by_factors, _rule))
