"""A graph's wiring: which nodes it holds, and an order in which they can run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from onnx import AttributeProto, GraphProto, NodeProto

from scratchv.errors import ModelError, UnsupportedError
from scratchv.ir.limits import MAX_NESTING
from scratchv.support.ordering import describe_cycle, in_dependency_order


def node_name(node: NodeProto) -> str:
    """A node without a name goes by its first output's."""
    return node.name or next(filter(None, node.output), "")


def describe(node: NodeProto) -> str:
    return f'node "{node_name(node)}" ({node.op_type})'


def subgraphs(node: NodeProto) -> list[GraphProto]:
    if not (attributes := node.attribute):  # starting a loop over a protobuf list is slow
        return []
    return [attribute.g for attribute in attributes if attribute.type == AttributeProto.GRAPH]


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs and functions nest deeper than the limit, {MAX_NESTING}")


def all_nodes(nodes: Iterable[NodeProto], depth: int = 0) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    check_nesting(depth)
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node, depth + 1)


def given_names(graph: GraphProto) -> set[str]:
    """The tensors that a graph has before any node runs."""
    return {port.name for port in graph.input} | stored_names(graph)


def stored_names(graph: GraphProto) -> set[str]:
    counts = Counter(tensor.name for tensor in graph.initializer)
    counts.update(tensor.values.name for tensor in graph.sparse_initializer)
    for name, count in counts.items():
        if count > 1:
            raise ModelError(f'the tensor "{name}" has two producers: both are initializers')
    return set(counts)


def names_read(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *captured_names(node)]


def captured_names(node: NodeProto) -> list[str]:
    """The outer tensors that a node's subgraphs read."""
    names: list[str] = []
    for graph in subgraphs(node):
        local = given_names(graph).union(*(inner.output for inner in graph.node))
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(o.name for o in graph.output)) if name not in local]
    return names


def in_order(nodes: Sequence[NodeProto], given: set[str]) -> list[NodeProto]:
    """The nodes with each after those that feed it, and otherwise as they are listed."""
    producers = _producers(nodes, given)

    def feeders(number: int) -> Iterator[int]:
        return (producers[name] for name in names_read(nodes[number]) if name in producers)

    def refuse(cycle: list[int]) -> ModelError:
        steps = describe_cycle(describe(nodes[number]) for number in cycle)
        return ModelError(f"the graph has a cycle: {steps}")

    return [nodes[number] for number in in_dependency_order(range(len(nodes)), feeders, refuse)]


def _producers(nodes: Sequence[NodeProto], given: set[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                first = (
                    "an input or initializer" if name in given else describe(nodes[producers[name]])
                )
                raise ModelError(
                    f'the tensor "{name}" has two producers: {first} and {describe(node)}'
                )
            producers[name] = number
    return producers
