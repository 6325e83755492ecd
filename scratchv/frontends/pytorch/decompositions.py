"""Operators that the exporter lacks, or whose translation gives other answers than PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._decomp.decompositions import pw_cast_for_int_to_real
from torch.export import ExportedProgram
from torch.nn import functional

aten = torch.ops.aten
_PADDING_MASK = 1  # the other kinds of mask broadcast as they are


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """What `nn.MultiheadAttention` calls when no gradient is needed."""

    def projected(x: Tensor, part: int) -> Tensor:
        rows = slice(part * width, (part + 1) * width)
        y = functional.linear(x, qkv_weight[rows], qkv_bias[rows])
        return torch.unflatten(y, -1, (heads, width // heads)).transpose(1, 2)

    q, k, v = projected(query, 0), projected(key, 1), projected(value, 2)
    scores = (q * (width // heads) ** -0.5) @ k.transpose(2, 3)
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING_MASK else mask
        scores = scores.masked_fill(hidden.to(torch.bool), -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    scale_1: Tensor,
    shift_1: Tensor,
    scale_2: Tensor,
    shift_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls when no gradient is needed."""

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = functional.linear(y, up_weight, up_bias)
        y = functional.gelu(y) if use_gelu else y.relu()
        return functional.linear(y, down_weight, down_bias)

    for block, scale, shift in ((attend, scale_1, shift_1), (feed_forward, scale_2, shift_2)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


def _scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


def _adaptive_average(x: Tensor, size: list[int]) -> Any:
    """PyTorch's own rule unrolls the windows, so it holds for only a few sizes."""
    if not _has_open_windows(x, size):
        return NotImplemented
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, count in zip((-2, -1), size, strict=True):
        length, windows = x.shape[axis], torch.arange(count)[:, None]
        start, end = windows * length // count, ((windows + 1) * length + count - 1) // count
        places = torch.arange(length)
        picked = torch.where((start <= places) & (places < end), y.mT.unsqueeze(-2), 0)
        y = picked.sum(-1) / (end - start)[:, 0]
    return y.to(x.dtype)


def _has_open_windows(x: Tensor, size: list[int]) -> bool:
    """One window over the whole image is a plain mean."""
    is_whole = all(isinstance(count, int) and count == 1 for count in size)
    return not is_whole and any(isinstance(length, torch.SymInt) for length in x.shape[-2:])


def _scatter_mean(
    x: Tensor, axis: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    """The exporter takes a mean for a plain scatter."""
    if reduce != "mean":
        return NotImplemented
    zeros = torch.zeros_like(x, dtype=torch.int64)
    hits = zeros.scatter_add(axis, index, torch.ones_like(index, dtype=torch.int64))
    total = (x if include_self else x.masked_fill(hits > 0, 0)).scatter_add(axis, index, source)
    count = (hits + include_self).clamp(min=1)
    return total / count if x.is_floating_point() else (total // count).to(x.dtype)


def _divide_and_round(x: Tensor, y: Tensor, *, rounding_mode: str | None) -> Any:
    """The exporter divides integers as float32."""
    if rounding_mode is None or torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return torch.floor_divide(x if rounding_mode == "floor" else x - torch.fmod(x, y), y)


def _log1p(x: Tensor) -> Tensor:
    """The exporter's `log(1 + x)` loses a small `x`. The ratio makes up for the sum's rounding."""
    total = 1 + x
    return torch.where((total == 1) | (x == torch.inf), x, total.log() * (x / (total - 1)))


def _expm1(x: Tensor) -> Tensor:
    """So does its `exp(x) - 1`."""
    half = (x / 2).tanh()
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporter's has the wrong sign on the negative axis."""

    def has_minus(z: Tensor) -> Tensor:
        return (z < 0) | (1 / z < 0)

    angle = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), (y / x).abs()).atan()
    angle = torch.where(has_minus(x), torch.pi - angle, angle)
    return torch.where(has_minus(y), -angle, angle)


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """Tracing again is slow, so only a program that needs it pays."""
    # An operator that works in place becomes its plain form on the way.
    used = {str(node.target).replace("_.", ".") for node in program.graph.nodes}
    table = {op: rule for op, rule in DECOMPOSITIONS.items() if str(op) in used}
    pools = program.graph.find_nodes(op="call_function", target=aten.adaptive_avg_pool2d.default)
    if any(_has_open_windows(pool.args[0].meta["val"], pool.args[1]) for pool in pools):
        table[aten.adaptive_avg_pool2d.default] = _adaptive_average
    return program.run_decompositions(table) if table else program


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._adaptive_avg_pool2d.default: _adaptive_average,
    aten.scatter_reduce.two: _scatter_mean,
    aten.div.Tensor_mode: _divide_and_round,
    aten.log1p.default: pw_cast_for_int_to_real(_log1p),
    aten.expm1.default: pw_cast_for_int_to_real(_expm1),
    aten.atan2.default: pw_cast_for_int_to_real(_atan2),
    # The exporter gives a batch norm in training mode the stored statistics, and not the batch's.
    **get_decompositions([aten._native_batch_norm_legit_functional]),
    # It loses groups of heads, and does not give zeros for a row that is all masked.
    aten.scaled_dot_product_attention.default: _scaled_dot_product,
    **get_decompositions([aten._scaled_dot_product_flash_attention_for_cpu]),
}
