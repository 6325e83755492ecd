"""Operators that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from scratchv.frontends.pytorch.decompositions.table import (
    aten,
    replaces,
    replaces_each,
    use_pytorch_rules,
)

_SUM, _MEAN, _MAXIMUM = range(3)  # of a bag

# The exporter's ends at 0 for a negative start.
use_pytorch_rules(aten.narrow.default)
# Its loops over a list have no types. `hstack` and its kin come to these.
use_pytorch_rules(aten.atleast_1d.Sequence, aten.atleast_2d.Sequence, aten.atleast_3d.Sequence)


def _same_shape(x: Tensor, y: Tensor) -> bool:
    return x.ndim == y.ndim and statically_known_true(sym_eq(x.shape, y.shape))


@replaces(aten.copy.default)
def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    """The exporter's does not broadcast."""
    return NotImplemented if _same_shape(x, source) else source.to(x.dtype).expand_as(x).clone()


@replaces(aten.squeeze.dim)
def _squeeze(x: Tensor, axis: int) -> Any:
    return aten.alias(x) if x.ndim and x.shape[axis] != 1 else NotImplemented


@replaces(aten.squeeze.dims)
def _squeeze_several(x: Tensor, axes: list[int]) -> Any:
    dropped = {axis % x.ndim for axis in axes if x.ndim and x.shape[axis] == 1}
    return x.view([size for axis, size in enumerate(x.shape) if axis not in dropped])


replaces(aten.take.default)(lambda x, places: aten.index(x.flatten(), [places]))


@replaces(aten.chunk.default)
def _chunk(x: Tensor, count: int, axis: int = 0) -> Any:
    length = x.shape[axis]
    if not isinstance(length, torch.SymInt):
        return NotImplemented
    size = (length + count - 1) // count
    return _split(x, size, axis)


@replaces(aten.split.Tensor)
def _split(x: Tensor, size: int, axis: int = 0) -> Any:
    """The exporter cannot tell the number of parts from an open size."""
    length = x.shape[axis]
    if not isinstance(length + size, torch.SymInt):
        return NotImplemented
    parts = [aten.slice(x, axis, 0, size)]
    while (start := len(parts) * size) < length:
        parts.append(aten.slice(x, axis, start, start + size))
    return parts


@replaces(aten.roll.default)
def _roll_by_size(x: Tensor, shifts: list[int], axes: Sequence[int] = ()) -> Any:
    if not axes or not any(isinstance(shift, torch.SymInt) for shift in shifts):
        return NotImplemented
    for shift, axis in zip(shifts, axes, strict=True):
        x = x.index_select(axis, (torch.arange(x.shape[axis]) - shift) % x.shape[axis])
    return x


def _diagonal_places(x: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    row, column = max(-offset, 0), max(offset, 0)
    length = torch.sym_min(x.shape[-2] - row, x.shape[-1] - column)  # type: ignore[no-untyped-call]
    places = torch.arange(torch.sym_max(length, 0))  # type: ignore[no-untyped-call]
    return places + row, places + column


@replaces(aten.diagonal.default, aten.diagonal_copy.default)
def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    """The exporter multiplies by a mask, so an infinity anywhere in a column spoils it."""
    x = x.movedim((first, second), (-2, -1))
    return aten.index(x, [*[None] * (x.ndim - 2), *_diagonal_places(x, offset)])


@replaces(aten.diagonal_scatter.default)
def _set_diagonal(x: Tensor, y: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Any:
    x = x.movedim((first, second), (-2, -1))
    x = aten.index_put(x, [*[None] * (x.ndim - 2), *_diagonal_places(x, offset)], y.to(x.dtype))
    return x.movedim((-2, -1), (first, second))


@replaces_each(aten.index.Tensor, aten.index_put.default)
def _mixed_indices(op: Any, x: Tensor, indices: list[Tensor | None], *args: Any) -> Any:
    """Beside a mask, the exporter takes any other index for a mask too, or drops it."""
    given = [index for index in indices if index is not None]
    is_plain = len(given) == 1 and (op is aten.index.Tensor or len(indices) == 1)
    if is_plain or all(index.dtype is not torch.bool for index in given):
        return NotImplemented
    places: list[Tensor | None] = []
    for index in indices:
        is_mask = index is not None and index.dtype is torch.bool
        places += aten.nonzero(index).unbind(1) if is_mask else [index]
    return op(x, places, *args)


@replaces(aten.repeat_interleave.Tensor)
def _repeat_places(counts: Tensor, *, output_size: int | None = None) -> Any:
    if output_size is None:
        return NotImplemented
    return (counts.cumsum(0) <= torch.arange(output_size)[:, None]).sum(1).to(counts.dtype)


@replaces(aten.masked_select.default)
def _masked_select(x: Tensor, mask: Tensor) -> Any:
    x, mask = aten.broadcast_tensors([x, mask])
    return x.flatten().index_select(0, mask.flatten().nonzero()[:, 0])


@replaces(aten.nonzero.default)
def _nonzero_scalar(x: Tensor) -> Any:
    """The exporter gives it one coordinate."""
    return NotImplemented if x.ndim else x[None].nonzero()[:, :0]


def _trimmed(source: Tensor, index: Tensor) -> Tensor:
    """PyTorch lets a scatter's source be larger than its index."""
    for axis, size in enumerate(index.shape[: source.ndim]):
        source = aten.slice(source, axis, 0, size)
    return source


@replaces_each(aten.scatter.src, aten.scatter_add.default)
def _scatter(op: Any, x: Tensor, axis: int, index: Tensor, source: Tensor) -> Any:
    trimmed = _trimmed(source, index)
    return NotImplemented if _same_shape(source, trimmed) else op(x, axis, index, trimmed)


@replaces(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    """The exporter takes a mean for a plain scatter, and starts a maximum from a finite number."""
    if not _same_shape(source, trimmed := _trimmed(source, index)):
        return x.scatter_reduce(axis, index, trimmed, reduce, include_self=include_self)
    if reduce in ("amax", "amin") and not include_self:
        return x.scatter(axis, index, source).scatter_reduce(axis, index, source, reduce)
    if reduce != "mean":
        return NotImplemented
    zeros = torch.zeros_like(x, dtype=torch.int64)
    hits = zeros.scatter_add(axis, index, torch.ones_like(index, dtype=torch.int64))
    total = (x if include_self else x.masked_fill(hits > 0, 0)).scatter_add(axis, index, source)
    count = (hits + include_self).clamp(min=1)
    return total / count if x.is_floating_point() else (total // count).to(x.dtype)


@replaces_each(aten.embedding_bag.default, aten.embedding_bag.padding_idx)
@replaces_each(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _bags(
    op: Any,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_gradients: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """A maximum passes over a NaN, unless the bag starts with it."""
    count, length = offsets.shape[0] - has_end, indices.shape[0]
    starts = offsets[:count].long()
    bags = starts.new_zeros(length + 1).index_add(0, starts, torch.ones_like(starts))
    bags = bags.cumsum(0)[:length] - 1
    if padding is not None:  # its rows go to a spare bag
        padding += len(table) if padding < 0 and op is aten.embedding_bag.padding_idx else 0
        bags = torch.where(indices == padding, count, bags)
    rows = table.index_select(0, indices).to(torch.promote_types(table.dtype, torch.float32))
    rows = rows if weights is None else rows * weights[:, None]
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    result = rows.new_zeros(count + 1, table.shape[1])
    if mode == _MAXIMUM:
        places = torch.arange(length)
        firsts = torch.full_like(sizes, length).scatter_reduce(0, bags, places, "amin")
        rows = torch.where((rows != rows) & (firsts[bags] != places)[:, None], -torch.inf, rows)
        spread = bags[:, None].expand_as(rows)
        result = result.scatter_reduce(0, spread, rows, "amax", include_self=False)
    else:
        result = result.index_add(0, bags, rows)
        result = result if mode == _SUM else result / sizes.clamp(min=1)[:, None]
    # The other three results serve only gradients.
    return result[:count].to(table.dtype), *(indices.new_empty(0) for _ in range(3))
