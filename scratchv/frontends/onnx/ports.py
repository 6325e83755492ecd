"""A model's inputs and outputs as its file declares them, with a symbol for each dynamic size."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scratchv.errors import InputError, ModelError, UnsupportedError
from scratchv.frontends.onnx.protos import GraphProto, ValueInfoProto
from scratchv.frontends.onnx.tensors import element_type
from scratchv.ir.expr import Dim, substitute, symbol, symbol_name
from scratchv.ir.interface import Port
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.shapes import format_shape

# What exporters write for a size that has no name. Two of these need not be equal.
_ANONYMOUS = {"", "?", "*", "-1", "none", "null", "unk", "unknown", "dynamic"}


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller gives. Old files list every initializer as an input too."""
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in stored]


def has_rank(info: ValueInfoProto) -> bool:
    return bool(info.type.tensor_type.HasField("shape"))


class PortReader:
    """Gives equal names equal symbols. A name such as `past + 1` is only a name: exporters write
    formulas that the model does not keep to."""

    def __init__(self) -> None:
        self._named: dict[str, Dim] = {}
        self._taken: set[str] = {"min", "max"}

    def read(self, info: ValueInfoProto, role: str) -> Port:
        what, kind = f'the {role} "{info.name}"', info.type.WhichOneof("value")
        if kind is None:
            raise ModelError(f"{what} has no type")
        if kind != "tensor_type":
            kind = kind.removesuffix("_type").replace("_", " ")
            raise UnsupportedError(f"{what} is of {kind} type; only tensors are supported")
        dtype = element_type(info.type.tensor_type.elem_type, what)
        declared = info.type.tensor_type.shape.dim
        shape: list[Dim] = []
        for axis, dim in enumerate(declared):
            open_batch = dim.dim_value == 0 and axis == 0 and len(declared) > 1
            if dim.HasField("dim_value") and dim.dim_value >= 0 and not open_batch:
                shape.append(dim.dim_value)
            else:
                shape.append(self._symbol(str(dim.dim_param), f"{info.name}_dim{axis}"))
        check_tensor_size(dtype, shape, what)
        return Port(str(info.name), dtype, tuple(shape))

    def _symbol(self, text: str, fallback: str) -> Dim:
        if text.strip().lower() in _ANONYMOUS:
            return self._fresh(fallback)
        if text not in self._named:
            self._named[text] = self._fresh(text)
        return self._named[text]

    def _fresh(self, text: str) -> Dim:
        # Two underscores in a row mark the symbols that the builder makes.
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text.replace("+", " plus ")).strip("_")
        if not stem.isidentifier() or keyword.iskeyword(stem):
            stem = f"n_{stem}".rstrip("_")
        name, number = stem, 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return symbol(name)


def with_shapes(
    ports: Sequence[Port], shapes: Mapping[str, Sequence[int]], rankless: set[str]
) -> list[Port]:
    """The inputs, with the symbols that `shapes` decides replaced in all of them."""
    by_name = {port.name: port for port in ports}
    sizes: dict[str, int] = {}
    deciders: dict[str, str] = {}
    for name, shape in shapes.items():
        if name not in by_name:
            listed = ", ".join(map(str, ports)) or "none"
            raise InputError(f'the model has no input "{name}". Its inputs are: {listed}')
        port, given = by_name[name], tuple(map(int, shape))
        declared = given if name in rankless else port.shape
        pairs = list(zip(declared, given, strict=False))
        if len(declared) != len(given) or any(
            size < 0 or (isinstance(dim, int) and dim != size) for dim, size in pairs
        ):
            raise InputError(
                f'the input "{name}" cannot have the shape {format_shape(given)}: '
                f"the model expects {format_shape(port.shape)}"
            )
        for dim, size in pairs:
            if (key := symbol_name(dim)) and sizes.setdefault(key, size) != size:
                raise InputError(
                    f'the shapes disagree about {key}: "{deciders[key]}" makes it {sizes[key]}, '
                    f'and "{name}" makes it {size}'
                )
            deciders.setdefault(key or "", name)
        check_tensor_size(port.dtype, given, f'the input "{name}"')
        by_name[name] = replace(port, shape=given)
    return [
        replace(port, shape=tuple(substitute(dim, sizes) for dim in port.shape))
        for port in by_name.values()
    ]
