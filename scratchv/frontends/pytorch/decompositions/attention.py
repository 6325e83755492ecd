"""Attention, and the fused layers that PyTorch calls when no gradient is needed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from scratchv.frontends.pytorch.decompositions.table import aten, replaces, use_pytorch_rules

_PADDING_MASK = 1  # the other kinds of mask broadcast as they are


@replaces(aten._native_multi_head_attention.default)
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


@replaces(aten._transformer_encoder_layer_fwd.default)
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


@replaces(aten.scaled_dot_product_attention.default)
def _scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The exporter loses groups of heads, and does not give zeros for a row that is all masked."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


use_pytorch_rules(aten._scaled_dot_product_flash_attention_for_cpu.default)
