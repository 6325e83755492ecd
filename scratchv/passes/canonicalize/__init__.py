"""Canonical form: small rules, one file a family, that leave one way to say each thing."""

from scratchv.ir import Function
from scratchv.passes import fold
from scratchv.passes.canonicalize import algebra, casts, joins, views
from scratchv.passes.patterns import apply_patterns
from scratchv.passes.registry import register_pass

__all__ = ["RULES"]

# The first rule that matches wins, so the others never see an op that folds.
RULES = (*fold.RULES, *algebra.RULES, *casts.RULES, *views.RULES, *joins.RULES)


@register_pass("canonicalize", "Fold constants and apply the simplifying rules until none fires")
def canonicalize(function: Function, *, max_iterations: int = 100) -> None:
    apply_patterns(function, RULES, max_iterations)
