"""Reductions, scans and order statistics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from scratchv.frontends.pytorch.decompositions.table import (
    aten,
    pytorch_rules,
    replaces,
    replaces_each,
)

_FIRST_NAN = 0x7FF8 << 48  # as the bits of a float64
(_EINSUM,) = pytorch_rules(aten.einsum.default).values()


@replaces(aten._native_batch_norm_legit_functional.default)
def _batch_norm(*args: Any) -> Any:
    """In training mode, the exporter gives it the stored statistics, and not the batch's."""
    x, _, _, stored, _, is_training, momentum, _ = args
    theirs = decomposition_table[aten._native_batch_norm_legit_functional.default]
    *others, running, variance = theirs(*args)
    if is_training:  # its mean is a plain one, which keeps an infinity
        mean = x.mean([0, *range(2, x.ndim)], dtype=torch.promote_types(x.dtype, torch.float32))
        running = (momentum * mean + (1 - momentum) * stored).to(stored.dtype)
    return *others, running, variance


@replaces_each(aten.var_mean.correction, aten.std_mean.correction)
def _spread_and_mean(op: Any, x: Tensor, axes: Any = None, **options: Any) -> Any:
    """PyTorch updates this mean value by value, so an infinity is a NaN unless it comes last."""
    if x.is_complex() or not x.ndim or x.numel() == 0:
        return NotImplemented
    axes, keep = axes or list(range(x.ndim)), options.get("keepdim", False)
    zeros = last = x - x  # or NaNs
    for axis in axes:
        last = last.narrow(axis, -1, 1)
    is_spoilt = (zeros != 0).sum(axes, keep) > (last != 0).sum(axes, keep)
    spread = (aten.var if op is aten.var_mean.correction else aten.std).correction
    return spread(x, axes, **options), torch.where(is_spoilt, torch.nan, x.mean(axes, keep))


@replaces_each(aten.softmax.int, aten.log_softmax.int)
def _cast_before_softmax(op: Any, x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Any:
    """The exporter casts the result."""
    return NotImplemented if dtype in (None, x.dtype) else op(x.to(dtype), axis)


@replaces_each(aten.sum.default, aten.sum.dim_IntList, aten.cumsum.default, aten.prod.dim_int)
def _cast_before_reducing(op: Any, x: Tensor, *args: Any, dtype: torch.dtype | None = None) -> Any:
    dtype = dtype or (x.dtype if x.is_floating_point() or x.is_complex() else torch.int64)
    return NotImplemented if dtype == x.dtype else op(x.to(dtype), *args, dtype=dtype)


@replaces(aten.einsum.default)
def _integer_einsum(equation: str, operands: list[Tensor], **options: Any) -> Any:
    """Where PyTorch only sums, it widens integers."""
    if operands[0].is_floating_point() or operands[0].is_complex():
        return NotImplemented
    return _EINSUM(equation, operands, **options)


@replaces_each(aten.argmax.default, aten.argmin.default)
def _keep_all_axes(op: Any, x: Tensor, axis: int | None = None, keep: bool = False) -> Any:
    return op(x).reshape([1] * x.ndim) if keep and axis is None else NotImplemented


@replaces(aten.linalg_vector_norm.default)
def _norm(x: Tensor, order: float = 2, axes: Any = None, keep: bool = False, **dtype: Any) -> Any:
    if axes is not None or not keep or not x.ndim:
        return NotImplemented
    return aten.linalg_vector_norm(x, order, list(range(x.ndim)), keep, **dtype)


@replaces_each(aten.amax.default, aten.amin.default, aten.mean.dim)
def _over_all_axes(op: Any, x: Tensor, axes: Any = None, *args: Any, **dtype: Any) -> Any:
    if not axes and x.ndim:
        return op(x, list(range(x.ndim)), *args, **dtype)
    return _cast_before_reducing(op, x, axes, *args, **dtype) if dtype else NotImplemented


@replaces(aten.any.dims, aten.all.dims)
def _over_no_axes(x: Tensor, axes: list[int] | None = None, keep: bool = False) -> Any:
    """Only for these does an empty list not stand for all axes."""
    if axes is None or axes:
        return NotImplemented
    return (x != 0).to(x.dtype if x.dtype is torch.uint8 else torch.bool)


@replaces(aten.multinomial.default)
def _draw_without_replacement(x: Tensor, count: int, replacement: bool = False, **_: Any) -> Any:
    """ONNX always replaces. The first to finish a race of exponential times are such a draw."""
    if replacement:
        return NotImplemented
    times = -(1 - torch.rand_like(x, dtype=torch.float32)).log()
    return torch.where(x > 0, times / x, torch.inf).topk(count, largest=False).indices


def _scan(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Each step doubles the span, so one export serves the lengths up to a power of two."""
    if not x.ndim:
        return x.clone()
    x, span = x.movedim(axis, -1), 1
    places = torch.arange(x.shape[-1])
    while span < x.shape[-1]:
        earlier = x.index_select(-1, (places - span).clamp(min=0))
        x, span = torch.where(places < span, x, combine(earlier, x)), 2 * span
    return x.movedim(-1, axis)


@replaces(aten.logcumsumexp.default)
def _log_cumulative_sum(x: Tensor, axis: int) -> Tensor:
    """The exporter subtracts the whole row's maximum, and the sums before it underflow."""
    return _scan(x, axis, torch.logaddexp)


@replaces(aten.cumprod.default)
def _cumulative_product(x: Tensor, axis: int, *, dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    wide = torch.float64 if dtype.is_floating_point else dtype
    return _scan(x.to(dtype).to(wide), axis, torch.mul).to(dtype)


@replaces(aten.cummax.default)
def _running_maximum(x: Tensor, axis: int, pick: Any = torch.maximum) -> tuple[Tensor, Tensor]:
    values = _scan(x, axis, pick)
    places = torch.ones_like(x, dtype=torch.int64).cumsum(axis) - 1
    return values, _scan(torch.where((x == values) | (x != x), places, 0), axis, torch.maximum)


replaces(aten.cummin.default)(lambda x, axis: _running_maximum(x, axis, torch.minimum))


@replaces(aten.sort.stable)
def _stable_sort(x: Tensor, *, stable: bool, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's only sort is stable."""
    return aten.sort.default(x, dim, descending)


@replaces(aten.kthvalue.default)
def _kth_value(x: Tensor, k: int, axis: int = -1, keep: bool = False) -> Any:
    return _ranked(x, x.new_full((), k - 1, dtype=torch.int64), axis, keep)


@replaces(aten.median.dim)
def _median(x: Tensor, axis: int, keep: bool = False) -> Any:
    """The lower middle value, or the first NaN. Those sort last."""
    numbers, length = (x == x).sum(axis, keepdim=True), x.shape[axis] if x.ndim else 1
    return _ranked(x, torch.where(numbers < length, numbers, (numbers - 1) // 2), axis, keep)


@replaces(aten.nanmedian.dim)
def _median_of_numbers(x: Tensor, axis: int, keep: bool = False) -> Any:
    return _ranked(x, ((x == x).sum(axis, keepdim=True) - 1).clamp(min=0) // 2, axis, keep)


replaces(aten.median.default)(lambda x: _median(x.flatten(), 0)[0])
replaces(aten.nanmedian.default)(lambda x: _median_of_numbers(x.flatten(), 0)[0])


def _ranked(x: Tensor, rank: Tensor, axis: int, keep: bool) -> tuple[Tensor, ...]:
    """The values of a rank along an axis, and their places."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(rank)
    rank = rank.expand_as(x.narrow(axis, 0, 1))
    found = (part.gather(axis, rank) for part in x.sort(dim=axis, stable=True))
    return tuple(part if keep else part.squeeze(axis) for part in found)


@replaces_each(aten._unique.default, aten._unique2.default, aten.unique_dim.default)
def _unique_floats(op: Any, x: Tensor, *args: Any, **options: Any) -> Any:
    """ONNX merges NaNs. So this works on integers in the floats' order, with one for each NaN."""
    if not x.is_floating_point():
        return NotImplemented
    bits = x.double().abs().view(torch.int64)
    nans = _FIRST_NAN + torch.arange(x.numel()).view(x.shape)
    keys, *others = op(torch.where(x != x, nans, torch.where(x < 0, -bits, bits)), *args, **options)
    values = keys.abs().view(torch.float64)
    return torch.where(keys < 0, -values, values).to(x.dtype), *others


@replaces(aten._cdist_forward.default)
def _distances(x: Tensor, y: Tensor, order: float, _: int | None) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), order, -1)


@replaces(aten.searchsorted.Tensor)
def _search(
    ordered: Tensor,
    x: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """PyTorch's own bisection, which decides the answer if the sequence holds a NaN."""
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    wanted, length = x if ordered.ndim > 1 else x.flatten(), ordered.shape[-1]
    start = torch.zeros_like(wanted, dtype=torch.int64)
    end, span = start + length, 1
    while span <= length:
        middle = (start + end).div(2, rounding_mode="trunc")
        found = ordered.gather(-1, torch.minimum(middle, end - 1).clamp(min=0))
        follows = (found > wanted if right or side == "right" else found >= wanted) | (start == end)
        start, end = torch.where(follows, start, middle + 1), torch.where(follows, middle, end)
        span *= 2
    return start.view(x.shape).to(torch.int32 if out_int32 else torch.int64)


@replaces(aten.searchsorted.Scalar)
def _search_number(ordered: Tensor, x: Any, **options: Any) -> Tensor:
    return _search(ordered, torch.scalar_tensor(x, dtype=torch.result_type(ordered, x)), **options)


replaces(aten.bucketize.Tensor)(lambda x, ordered, **options: _search(ordered, x, **options))
replaces(aten.bucketize.Scalar)(lambda x, ordered, **options: _search_number(ordered, x, **options))
