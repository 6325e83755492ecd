"""Losses. PyTorch's kernels skip terms that its decompositions multiply by 0."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import apply_loss_reduction

from scratchv.frontends.pytorch.decompositions.table import (
    aten,
    replaces_everywhere,
    use_pytorch_rules,
)

_MEAN = 1

# The exporter ignores `label_smoothing`, and takes no probabilities as targets.
use_pytorch_rules(aten.cross_entropy_loss.default)


@replaces_everywhere(aten.multi_margin_loss.default)
def _margin_loss(
    x: Tensor,
    target: Tensor,
    power: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Any:
    rows, targets = aten.atleast_2d(x), target.reshape(-1, 1)
    gaps = margin - rows.gather(1, targets) + rows
    terms = gaps if power == 1 else gaps * gaps
    terms = terms if weight is None else terms * weight.reshape(-1)[targets]
    counts = (gaps > 0) & (torch.arange(rows.shape[1]) != targets)
    losses = torch.where(counts, terms, 0).sum(1) / rows.shape[1]
    return apply_loss_reduction(losses.view(target.shape), reduction)


@replaces_everywhere(aten.multilabel_margin_loss_forward.default)
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end at its first negative one."""
    rows, labels = aten.atleast_2d(x), aten.atleast_2d(target)
    is_label = (labels < 0).cumsum(1) == 0
    labels = torch.where(is_label, labels, 0)
    is_target = torch.zeros_like(labels).scatter_add(1, labels, is_label.long()) > 0
    gaps = 1 - rows.gather(1, labels)[:, :, None] + rows[:, None]
    counts = (gaps > 0) & is_label[:, :, None] & ~is_target[:, None]
    losses = torch.where(counts, gaps, 0).sum((1, 2)) / rows.shape[1]
    loss = apply_loss_reduction(losses.view(x.shape[:-1]), reduction)
    return loss, is_target.to(x.dtype).view(target.shape)
