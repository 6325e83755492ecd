"""Operators that the exporter lacks, or whose translation gives other answers than PyTorch."""

from __future__ import annotations

import copy
import operator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true

from scratchv.frontends.pytorch.decompositions import (  # noqa: F401 (they fill the table)
    arithmetic,
    attention,
    images,
    indexing,
    losses,
    reductions,
    resizing,
    sampling,
)
from scratchv.frontends.pytorch.decompositions.doubles import DOUBLE_RULES
from scratchv.frontends.pytorch.decompositions.table import RULES, Rule, corrected_tracer


def with_corrections(program: ExportedProgram) -> ExportedProgram:
    """Adds our rules to the exporter's, so that they reach the operators that others turn into."""

    def run_decompositions(theirs: dict[Any, Rule]) -> ExportedProgram:
        rules = dict(theirs)
        for ours in RULES, DOUBLE_RULES:
            rules |= {op: _either(rule, rules.get(op)) for op, rule in ours.items()}
        with corrected_tracer():
            decomposed: ExportedProgram = program.run_decompositions(rules)
        for module in decomposed.graph_module.modules():
            if isinstance(module, GraphModule):
                _round_sizes_down(module)
        return decomposed

    corrected = copy.copy(program)
    vars(corrected)["run_decompositions"] = run_decompositions
    return corrected


def _either(first: Rule, second: Rule | None) -> Rule:
    def rule(*args: Any, **kwargs: Any) -> Any:
        result = first(*args, **kwargs)
        return second(*args, **kwargs) if result is NotImplemented and second else result

    return rule


def _round_sizes_down(module: GraphModule) -> None:
    """The exporter's `//` on sizes rounds towards zero, which is wrong for `-(-n // 4)`."""
    for node in module.graph.find_nodes(op="call_function", target=operator.floordiv):
        a, b = torch.fx.node.map_arg(node.args, lambda operand: operand.meta["val"])
        if not (statically_known_true(a >= 0) and statically_known_true(b > 0)):
            with module.graph.inserting_before(node):
                rest = module.graph.call_function(operator.mod, node.args)
                multiple = module.graph.call_function(operator.sub, (node.args[0], rest))
            rest.meta["val"], multiple.meta["val"] = a % b, a - a % b
            node.update_arg(0, multiple)
