"""The rules by operator. One that returns `NotImplemented` leaves that call to the exporter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._export.utils import _get_decomp_for_cia

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)

aten = torch.ops.aten
RULES: dict[Any, Rule] = {}
_TRACER_RULES: dict[Any, Rule] = {}
_TRACER_KEYS = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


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


def replaces_everywhere(operator: Any) -> Callable[[R], R]:
    """For an operator that PyTorch's tracer decomposes on its own. The rule takes every call."""

    def register(rule: R) -> R:
        RULES[operator] = _TRACER_RULES[operator] = rule
        return rule

    return register


@contextmanager
def corrected_tracer() -> Iterator[None]:
    """Puts those rules in place of the tracer's. Eager mode uses neither."""
    with ExitStack() as restore:
        for operator, rule in _TRACER_RULES.items():
            kernels = operator.py_kernels
            restore.callback(operator._dispatch_cache.clear)
            restore.callback(kernels.update, dict(kernels))
            kernels.update(dict.fromkeys(kernels.keys() & _TRACER_KEYS, rule))
            operator._dispatch_cache.clear()
        yield


def pytorch_rules(*operators: Any) -> dict[Any, Rule]:
    """PyTorch's own definitions. The exporter prefers its translation, where it has one."""
    return {op: decomposition_table.get(op) or _get_decomp_for_cia(op) for op in operators}


def use_pytorch_rules(*operators: Any) -> None:
    RULES.update(pytorch_rules(*operators))
