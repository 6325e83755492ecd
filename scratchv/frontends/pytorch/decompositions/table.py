"""The rules by operator. One that returns `NotImplemented` leaves that call to the exporter."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch
from torch._decomp import decomposition_table
from torch._export.utils import _get_decomp_for_cia

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)

aten = torch.ops.aten
RULES: dict[Any, Rule] = {}


def replaces(*operators: Any) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def replaces_each(*operators: Any) -> Callable[[R], R]:
    """For a rule that takes the operator first."""

    def register(rule: R) -> R:
        RULES.update({operator: partial(rule, operator) for operator in operators})
        return rule

    return register


def pytorch_rules(*operators: Any) -> dict[Any, Rule]:
    """PyTorch's own definitions. The exporter prefers its translation, where it has one."""
    return {op: decomposition_table.get(op) or _get_decomp_for_cia(op) for op in operators}


def use_pytorch_rules(*operators: Any) -> None:
    RULES.update(pytorch_rules(*operators))
