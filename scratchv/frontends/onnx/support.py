"""Finding every operator in a model that cannot be imported, before importing any."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from onnx import FunctionProto, ModelProto, NodeProto

from scratchv.errors import ModelError
from scratchv.frontends.onnx.functions import (
    find_schema,
    has_body,
    is_standard,
    opset_versions,
    plain_domain,
)
from scratchv.frontends.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, find_operator
from scratchv.frontends.onnx.structure import (
    all_nodes,
    check_nesting,
    given_names,
    in_order,
    node_name,
    subgraphs,
)
from scratchv.frontends.survey import Blocker
from scratchv.ir.custom import CUSTOM_OPS

MAX_NODES = 1_000_000

FunctionKey: TypeAlias = tuple[str, str, str]


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}


def function_key(node: NodeProto) -> FunctionKey:
    return plain_domain(node.domain), node.op_type, node.overload


def full_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else str(op_type)


def is_custom(domain: str, op_type: str) -> bool:
    """Whether the user's own code defines the operator. It cannot replace a standard one."""
    return op_type in CUSTOM_OPS and not is_standard(domain)


def why_unsupported(domain: str, op_type: str, opset: int | None) -> str | None:
    if is_custom(domain, op_type):
        return None
    if domain == "com.microsoft.nchwc":
        return (
            "ONNX Runtime has put the weights in an order for one CPU, which the file does not "
            "record: use the original model, or save it at the level ORT_ENABLE_EXTENDED"
        )
    name = full_name(domain, op_type)
    if not find_operator(domain, op_type) and not has_body(
        find_schema(domain, op_type, opset or 1)
    ):
        return f"the operator {name} is not supported"
    if opset is None:
        return f'the model imports no opset for the domain "{domain or "ai.onnx"}"'
    if not domain and opset > NEWEST_OPSET:
        return f"opset {opset} is not supported: the newest is {NEWEST_OPSET}"
    if not domain and opset < OLDEST_OPSET:
        then, later = (find_schema("", op_type, version) for version in (opset, OLDEST_OPSET))
        if not then or not later or then.since_version != later.since_version:
            return (
                f"{name} is not supported in opset {opset}: convert the model to opset "
                f"{OLDEST_OPSET} or later with onnx.version_converter"
            )
    return None


class Census:
    """The operators that a model reaches, through subgraphs and its own functions."""

    def __init__(self, model: ModelProto) -> None:
        self.operators: Counter[str] = Counter()
        self._blocked: dict[str, list[str]] = {}
        self._functions = local_functions(model)
        self._inlined_sizes: dict[FunctionKey, int | None] = {}
        self._faults = 0  # how often a blocked node was reached, by any way
        self._faulty: set[FunctionKey] = set()
        self.blocked_outputs: set[str] = set()  # of the main graph's nodes that reach one
        opsets, size = opset_versions(model.opset_import), 0
        for node in model.graph.node:
            faults = self._faults
            size += self._visit([node], opsets, 0)
            self.blocked_outputs.update(filter(None, node.output) if self._faults > faults else ())
        self.is_too_large = size > MAX_NODES
        if self.is_too_large:
            reason = f"with functions inlined, it is over the limit of {MAX_NODES:,} nodes"
            self._blocked[reason] = []

    @property
    def blockers(self) -> tuple[Blocker, ...]:
        return tuple(Blocker(reason, tuple(nodes)) for reason, nodes in self._blocked.items())

    def _visit(self, nodes: Iterable[NodeProto], opsets: Mapping[str, int], depth: int) -> int:
        """Gives the number of nodes once functions are inlined."""
        check_nesting(depth)
        count = 0
        for node in all_nodes(nodes, depth):
            domain, op_type, _ = key = function_key(node)
            count += 1
            for graph in subgraphs(node):  # refuses bad wiring, even in a branch that never runs
                in_order(graph.node, given_names(graph))
            if key in self._functions:
                count += self._visit_function(key, opsets, depth + 1)
                continue
            self.operators[full_name(domain, op_type)] += 1
            if reason := why_unsupported(domain, op_type, opsets.get(domain)):
                self._blocked.setdefault(reason, []).append(node_name(node))
                self._faults += 1
        return count

    def _visit_function(self, key: FunctionKey, opsets: Mapping[str, int], depth: int) -> int:
        if key not in self._inlined_sizes:
            function, self._inlined_sizes[key] = self._functions[key], None
            own = {**opsets, **opset_versions(function.opset_import)}
            faults = self._faults
            self._inlined_sizes[key] = self._visit(function.node, own, depth)
            self._faulty.update([key] * (self._faults > faults))
        self._faults += key in self._faulty
        size = self._inlined_sizes[key]
        if size is None:
            raise ModelError(f'the function "{key[1]}" calls itself, which makes a cycle')
        return size
