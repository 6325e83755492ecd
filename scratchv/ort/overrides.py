"""A model with the weights and sizes that a session's options put in place of its own.

The result is an ordinary model in memory, so the disk cache's key covers what was put in.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from scratchv.errors import InputError
from scratchv.frontends.onnx.reading import SHAPE_BYTES, parse_model
from scratchv.frontends.onnx.tensors import TensorReader, element_type
from scratchv.frontends.source import FileSource, ProtoSource
from scratchv.ort.metadata import element_name
from scratchv.ort.options import SessionOptions
from scratchv.ort.values import OrtValue, array_at, array_of

_GRAPH, _TENSOR, _EXTERNAL = AttributeProto.GRAPH, AttributeProto.TENSOR, TensorProto.EXTERNAL


class Stored(NamedTuple):
    """A tensor in a model. ONNX Runtime takes a Constant node for an initializer too."""

    name: str  # empty if options cannot name it
    tensor: TensorProto
    is_dense: bool = True

    @property
    def location(self) -> str | None:
        """Its external file, less the prefix that ONNX Runtime drops."""
        if self.tensor.data_location != _EXTERNAL:
            return None
        return _file_key(_external_entries(self.tensor).get("location", ""))


class Overrides(NamedTuple):
    weights: dict[int, TensorProto]  # by place among `stored_tensors`
    sizes: dict[tuple[int, int], int]  # by an input's place, and its axis


def stored_tensors(model: ModelProto) -> list[Stored]:
    local = (each for function in model.functions for each in _in_nodes(function.node))
    return [*_in_graph(model.graph), *(each._replace(name="") for each in local)]


def _in_graph(graph: GraphProto) -> Iterator[Stored]:
    yield from (Stored(tensor.name, tensor) for tensor in graph.initializer)
    for sparse in graph.sparse_initializer:
        yield from (Stored(sparse.values.name, sparse.values, False), Stored("", sparse.indices))
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[Stored]:
    for node in nodes:
        name = node.output[0] if node.op_type == "Constant" and node.output else ""
        for attribute in node.attribute[:]:  # a list is far quicker to go through
            if (kind := attribute.type) == _GRAPH:
                yield from _in_graph(attribute.g)
            elif kind == _TENSOR or name:
                yield Stored(name, attribute.t, kind == _TENSOR)


def our_overrides(options: SessionOptions, outline: ModelProto) -> Overrides:
    sizes = dict(_sizes(options, outline.graph))
    # As in ONNX Runtime, `add_initializer` wins, and may name weights of other models.
    given = options._external_initializers | options._initializers
    stored = stored_tensors(outline) if given or options._files else []
    external = {each.name for each in stored if each.location is not None}
    if unknown := [name for name in options._external_initializers if name not in external]:
        raise InputError(f'the options give "{unknown[0]}", which is no external initializer')
    files = {_file_key(name): content for name, content in options._files.items()}
    weights = {}
    for place, each in enumerate(stored):
        if each.name and each.name in given:
            weights[place] = tensor_of(given[each.name])
        elif files and each.location is not None:
            weights[place] = _from_file(each.tensor, each.location, files)
    return Overrides(weights, sizes)


def _sizes(options: SessionOptions, graph: GraphProto) -> Iterator[tuple[tuple[int, int], int]]:
    defaults = {tensor.name for tensor in graph.initializer}
    for place, info in enumerate(graph.input):
        for axis, dim in enumerate(
            () if info.name in defaults else info.type.tensor_type.shape.dim
        ):
            asked = (
                options._sizes_by_name.get(dim.dim_param),
                options._sizes_by_denotation.get(dim.denotation.lower()),
            )
            if sizes := {size for size in asked if size is not None}:
                if len(sizes := sizes | ({dim.dim_value} if dim.dim_value > 0 else set())) > 1:
                    raise InputError(
                        f'with the options\' free dimensions, axis {axis} of "{info.name}" would '
                        f"be both {min(sizes)} and {max(sizes)}"
                    )
                yield (place, axis), sizes.pop()


def tensor_of(value: Any) -> TensorProto:
    """From an `OrtValue`, ours or ONNX Runtime's."""
    dtype, shape = element_type(value.element_type(), "an initializer"), value.shape()
    if dtype.bits > 4 or isinstance(value, OrtValue):
        return numpy_helper.from_array(array_of(value))
    pairs = array_at(value.data_ptr(), [(math.prod(shape) + 1) // 2], np.uint8)
    return TensorProto(data_type=value.element_type(), dims=shape, raw_data=pairs.tobytes())


def _from_file(tensor: TensorProto, location: str, files: dict[str, memoryview]) -> TensorProto:
    where = f'the tensor "{tensor.name}" is stored in "{location}"'
    if location not in files:
        raise InputError(f"{where}, which is not among the options' files in memory")
    size = (math.prod(tensor.dims) * element_type(tensor.data_type).bits + 7) // 8
    offset = _external_entries(tensor).get("offset", "0")
    if not offset.isdecimal() or int(offset) + size > len(files[location]):
        raise InputError(
            f"{where} as {size:,} bytes at {offset}, but the options give "
            f"{len(files[location]):,} bytes for that file"
        )
    content = files[location][int(offset) :][:size].tobytes()
    return TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content)


def _external_entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _file_key(name: str) -> str:
    return re.sub(r"^\.[/\\]+", "", name)


def overridden(
    source: FileSource | ProtoSource, outline: ModelProto, overrides: Overrides, folder: str | None
) -> FileSource | ProtoSource:
    """Edits `outline` to match. A `folder` has the external files, in place of the model's own."""
    if not any(overrides) and not folder:
        return source
    small = ((p, w) for p, w in overrides.weights.items() if len(w.raw_data) <= SHAPE_BYTES)
    _edit(outline, small, overrides.sizes)
    if isinstance(source, ProtoSource):
        model, path = parse_model(source.record()["content"]), None
    else:
        with source.on_disk() as path:
            model = parse_model(path.read_bytes())
    _edit(model, overrides.weights.items(), overrides.sizes)
    reader = TensorReader(Path(folder, path.name if path else "model") if folder else path)
    for each in stored_tensors(model):
        if each.location is not None:
            each.tensor.CopyFrom(
                numpy_helper.from_array(reader.read(each.tensor), each.tensor.name)
            )
    return ProtoSource(model)


def _edit(
    model: ModelProto, weights: Iterable[tuple[int, TensorProto]], sizes: dict[tuple[int, int], int]
) -> None:
    for (place, axis), size in sizes.items():
        model.graph.input[place].type.tensor_type.shape.dim[axis].dim_value = size
    stored = stored_tensors(model)
    for place, weight in weights:
        name, tensor, is_dense = stored[place]
        if not is_dense:
            raise InputError(f'the options replace "{name}", which is not stored as a dense tensor')
        if _type_of(weight) != _type_of(tensor):
            raise InputError(
                f'the options give "{name}" as {_type_of(weight)}, '
                f"but the model has {_type_of(tensor)}"
            )
        weight.name = tensor.name
        tensor.CopyFrom(weight)


def _type_of(tensor: TensorProto) -> str:
    element_type(tensor.data_type, f'the tensor "{tensor.name}"')
    return f"{element_name(tensor.data_type)}{list(tensor.dims)}"
