"""Operators on float64 whose translations hold a number as float32."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from scratchv.frontends.pytorch.decompositions.table import Rule, aten, pytorch_rules


def _with_alpha(op: Any) -> Rule:
    return lambda x, y, alpha=1: NotImplemented if alpha == 1 else op(x, _double(y) * alpha)


def _double(x: Any) -> Tensor:
    return x.double() if torch.is_tensor(x) else torch.scalar_tensor(x, dtype=torch.float64)


def _scaled_product(product: Rule) -> Rule:
    def rule(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        scaled: Tensor = product(a, b) * alpha
        return scaled + x * beta if beta else scaled

    return rule


def _batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, _: float, epsilon: float
) -> tuple[Tensor, ...]:
    y = (x.movedim(1, -1) - mean) / (variance + epsilon).sqrt()
    y = y if scale is None else y * scale
    return (y if bias is None else y + bias).movedim(-1, 1), x.new_zeros(0), x.new_zeros(0)


def _instance_norm(
    x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, by_input: bool, *others: Any
) -> Any:
    momentum, epsilon, _ = others
    if not by_input:
        return _batch_norm(x, scale, bias, mean, variance, momentum, epsilon)[0]
    if mean is not None:  # which it updates
        return NotImplemented
    return torch.nn.functional.group_norm(x, x.shape[1], scale, bias, epsilon)


_AS_PYTORCH_DEFINES_THEM = (
    *(aten.leaky_relu, aten.elu, aten.celu, aten.softplus, aten.hardsigmoid, aten.sinc),
    *(aten.addcmul, aten.addcdiv, aten.addr, aten.deg2rad, aten.rad2deg, aten.linspace),
    *(aten.layer_norm, aten.native_layer_norm, aten.group_norm, aten.native_group_norm),
    aten.linalg_vector_norm,
)
_RULES: dict[Any, Rule] = {
    **pytorch_rules(*(op.default for op in _AS_PYTORCH_DEFINES_THEM)),
    **pytorch_rules(aten._native_batch_norm_legit.no_stats),
    aten.instance_norm.default: _instance_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.add.Tensor: _with_alpha(torch.add),
    aten.sub.Tensor: _with_alpha(torch.sub),
    aten.addmm.default: _scaled_product(torch.mm),
    aten.addmv.default: _scaled_product(torch.mv),
    aten.baddbmm.default: _scaled_product(torch.bmm),
    aten.hardtanh.default: lambda x, low=-1, high=1: x.clamp(low, high),
    aten.log2.default: lambda x: x.log() / math.log(2),
    aten.log10.default: lambda x: x.log() / math.log(10),
    aten.pow.Scalar: lambda base, x: _double(base) ** x,
    aten.selu.default: lambda x: aten.elu(x, 1.6732632423543772, 1.0507009873554805),
}


def _on_doubles(rule: Rule) -> Rule:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        types = [kwargs.get("dtype"), *(x.dtype for x in args if torch.is_tensor(x))]
        return rule(*args, **kwargs) if torch.float64 in types else NotImplemented

    return guarded


DOUBLE_RULES = {op: _on_doubles(rule) for op, rule in _RULES.items()}
