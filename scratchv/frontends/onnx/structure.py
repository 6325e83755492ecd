"""A graph's wiring: which nodes it holds, and an order in which they can run."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.onnx.protos import AttributeProto, GraphProto, NodeProto
from scratchv.ir.limits import MAX_NESTING


def node_name(node: NodeProto) -> str:
    """A node without a name goes by its first output's."""
    return node.name or next(filter(None, node.output), "")


def describe(node: NodeProto) -> str:
    return f'node "{node_name(node)}" ({node.op_type})'


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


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
    """A node's inputs, and the outer tensors that its subgraphs capture."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = given_names(graph).union(*(inner.output for inner in graph.node))
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in (*read, *(o.name for o in graph.output)) if name not in local]
    return names


def in_order(nodes: Sequence[NodeProto], given: set[str]) -> list[NodeProto]:
    """The nodes with each after those that feed it, and otherwise as they are listed."""
    producers = _producers(nodes, given)
    feeders = [{producers[n] for n in names_read(node) if n in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for number, sources in enumerate(feeders):
        for source in sources:
            readers[source].append(number)
    ready = [number for number, sources in enumerate(feeders) if not sources]
    order = []
    while ready:
        number = heapq.heappop(ready)
        order.append(nodes[number])
        for reader in readers[number]:
            feeders[reader].remove(number)
            if not feeders[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle: {_describe_cycle(nodes, feeders)}")
    return order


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


def _describe_cycle(nodes: Sequence[NodeProto], waiting_on: Sequence[set[int]]) -> str:
    number = next(number for number, sources in enumerate(waiting_on) if sources)
    visited: dict[int, int] = {}
    while number not in visited:
        visited[number] = len(visited)
        number = min(waiting_on[number])
    cycle = [describe(nodes[n]) for n in reversed([*list(visited)[visited[number] :], number])]
    return " feeds ".join(cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]])
