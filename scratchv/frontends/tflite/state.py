"""Finds a model's state and its first values: variable tensors and resource variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.tflite.constants import check_shape, quantization_of
from scratchv.frontends.tflite.model import ABSENT, Subgraph, Tensor
from scratchv.frontends.tflite.node import ImporterView, Variable
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.types import Value


def initial_values(context: ImporterView) -> dict[Variable, Array]:
    """Zeros, and then whatever the `CALL_ONCE` subgraphs assign, worked out here and now."""
    blank: dict[Variable, Array] = {}
    for graph in context.graphs.values():
        for variable, tensor in _declarations(graph.subgraph, graph is context.entry):
            blank.setdefault(variable, _zeros(tensor))
    initializers = [
        index
        for operator in context.entry.order
        if operator.kind == "CALL_ONCE"
        for index in operator.callees
    ]
    if not initializers:
        return blank
    from scratchv.ir.interpreter import Interpreter  # which few models need

    context.build = build = RegionBuilder()
    context.state = {variable: build.constant(array) for variable, array in blank.items()}
    for index in dict.fromkeys(initializers):
        context.inline(index, [])
    build.ret(*context.state.values())
    return dict(zip(context.state, Interpreter(build.program).run({}).values(), strict=True))


def declare(build: RegionBuilder, initial: Mapping[Variable, Array]) -> dict[Variable, Value]:
    """Adds a parameter for each variable."""
    return {
        variable: build.input(f"%{variable.name}", DataType.from_numpy(array.dtype), array.shape)
        for variable, array in initial.items()
    }


def _declarations(subgraph: Subgraph, is_entry: bool) -> Iterator[tuple[Variable, Tensor]]:
    """Each variable that the subgraph names, with a tensor that shows its type."""
    used = {index for operator in subgraph.operators for index in operator.inputs}
    for index in sorted(used.union(subgraph.outputs) - {ABSENT}):
        if subgraph.tensors[index].is_variable:
            yield Variable.of_tensor(subgraph, index), subgraph.tensors[index]
    handles = {
        index: Variable.of_handle(operator)
        for operator in subgraph.operators
        if operator.kind == "VAR_HANDLE"
        for index in operator.outputs
    }
    for operator in subgraph.operators:
        if operator.kind == "CALL_ONCE" and not is_entry:
            raise UnsupportedError(f"{subgraph.origin(operator)} is in a branch or a loop")
        if operator.kind in ("ASSIGN_VARIABLE", "READ_VARIABLE"):
            match (*operator.inputs, *operator.outputs):
                case (handle, contents) if handle in handles and contents != ABSENT:
                    yield handles[handle], subgraph.tensors[contents]


def _zeros(tensor: Tensor) -> Array:
    check_shape(tensor)
    is_offset = tensor.is_quantized and tensor.dtype is DataType.INT8
    zero = quantization_of(tensor).zero_point if is_offset else 0
    return np.broadcast_to(np.array(zero, tensor.dtype.numpy), tensor.shape)
