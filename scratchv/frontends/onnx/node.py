"""A node as its converter sees it: attributes, subgraphs, and inputs that must be known."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, helper

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.common.axes import OpenAxes
from scratchv.frontends.common.data_sizes import components
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.common.sizes import size_value
from scratchv.frontends.onnx.context import Context
from scratchv.frontends.onnx.sequences import Item, as_tensor
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim
from scratchv.ir.limits import MAX_RANK
from scratchv.ir.shapes import static_shape
from scratchv.ir.types import Value

GraphRunner: TypeAlias = Callable[[GraphProto, Sequence[Item]], list[Item]]
_Given = TypeVar("_Given", bound=Item)

_LONGEST_LIST = 256
_FIELDS: dict[int, str] = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}


@dataclass
class Node:
    """An attribute with no default here is required."""

    proto: NodeProto
    opset: int
    attributes: Mapping[str, AttributeProto]
    context: Context
    run: GraphRunner  # imports a subgraph, which sees this node's scope
    inline: Callable[[Node, list[Value | None]], Sequence[Item | None]]  # the standard's body

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def build(self) -> RegionBuilder:
        return self.context.build

    def run_on_tensors(self, graph: GraphProto, arguments: Sequence[Item]) -> list[Value]:
        return [as_tensor(self.build, result) for result in self.run(graph, arguments)]

    def as_standard(
        self, opset: int, inputs: list[Value | None], **changed: int
    ) -> Sequence[Item | None]:
        """What the standard defines for its own operator of this name."""
        given = {name: helper.make_attribute(name, number) for name, number in changed.items()}
        twin = replace(self, opset=opset, attributes={**self.attributes, **given})
        return self.inline(twin, inputs)

    def has(self, attribute: str) -> bool:
        return attribute in self.attributes

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def _attribute(self, name: str, kind: int, default: Any) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            if default is None:
                raise ModelError(f"the attribute `{name}` is missing")
            return default
        if attribute.type not in (kind, AttributeProto.UNDEFINED):
            wanted = AttributeProto.AttributeType.Name(kind).lower()
            raise ModelError(f"the attribute `{name}` must be of type {wanted}")
        return getattr(attribute, _FIELDS[kind])

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def number(self, name: str, default: float | None = None) -> float:
        """An attribute is a float32, and so is its default, which shows in a float64 model."""
        return float(np.float32(self._attribute(name, AttributeProto.FLOAT, default)))

    def text(self, name: str, default: str | None = None) -> str:
        found = self._attribute(name, AttributeProto.STRING, default)
        return found if isinstance(found, str) else str(found.decode(errors="replace"))

    def choice(self, name: str, *legal: str) -> str:
        """A string attribute, which is the first of `legal` by default."""
        found = self.text(name, legal[0]) or legal[0]
        if found not in legal:
            raise ModelError(f'`{name}` is "{found}", but must be one of {", ".join(legal)}')
        return found

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return list(self._attribute(name, AttributeProto.INTS, default))

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return list(self._attribute(name, AttributeProto.FLOATS, default))

    def texts(self, name: str) -> list[str]:
        return [
            s.decode(errors="replace") for s in self._attribute(name, AttributeProto.STRINGS, ())
        ]

    def tensor(self, name: str) -> Array:
        return self.context.tensors.read(self._attribute(name, AttributeProto.TENSOR, None))

    def graph(self, name: str) -> GraphProto:
        graph: GraphProto = self._attribute(name, AttributeProto.GRAPH, None)
        return graph

    def plain(self, name: str) -> object:
        """An attribute of any simple type, as a Python number, string or tuple."""
        readers: dict[int, Callable[[str], object]] = {
            AttributeProto.INT: self.integer,
            AttributeProto.FLOAT: self.number,
            AttributeProto.STRING: self.text,
            AttributeProto.INTS: self.integers,
            AttributeProto.FLOATS: self.numbers,
            AttributeProto.STRINGS: self.texts,
        }
        found = readers.get(self.attributes[name].type, self.tensor)(name)
        return tuple(found) if isinstance(found, list) else found

    def axis(self, rank: int, default: int | None = None, name: str = "axis") -> int:
        return checked_axis(self.integer(name, default), rank)

    def dims_if_known(self, value: Value) -> list[Dim] | None:
        """The elements of an integer tensor, if the inputs' shapes decide them."""
        if value.dtype.is_float:
            raise ModelError(f"expected integers, not {value.type}")
        fixed = known(value)
        if fixed is not None:
            return list(fixed.reshape(-1).tolist())
        if value.size == 0:
            return []
        found = self.build.ratios(value)
        return None if found is None else [ratio.top for ratio in found]

    def dims(self, value: Value, role: str, limit: Dim | None = None) -> list[Dim]:
        """The elements as sizes. One from data is a new symbol, of at most `limit`."""
        if (dims := self.dims_if_known(value)) is not None:
            return dims
        return [self.build.size(scalar, limit) for scalar in self.scalars(value, role)]

    def scalars(self, value: Value, role: str) -> list[Value]:
        """The elements of a list that has one for each axis, or a few."""
        (count,) = self.fixed_sizes([value.size], f"the length of {role}")
        if count > _LONGEST_LIST:
            raise self.context.undecided(value, f"{role} must be known when compiling")
        return components(self.build, self.build.reshape(value, [count]))

    def fixed_sizes(self, sizes: Sequence[Dim], role: str) -> list[int]:
        if not all(isinstance(size, int) for size in sizes):
            vector = self.build.constant(np.array(sizes, object))
            raise self.context.undecided(vector, f"{role} must be known when compiling")
        return [size for size in sizes if isinstance(size, int)]

    def assume(self, condition: Value, subject: str) -> bool:
        """Whether this program is for runs where the condition holds, which decides a rank."""
        return self.context.assume_rank(condition, subject, True, " ".join(self.proto.output))

    def of_fixed_length(self, axes: Value) -> Value:
        """A list whose length decides a rank. Each length gets a variant, whatever it holds."""
        if isinstance(axes.size, int):
            return axes
        build = self.build
        for count in (*range(1, MAX_RANK + 1), 0):
            if self.assume(build.eq(size_value(build, axes.size), count), f"it has {count} axes"):
                return build.narrow(build.reshape(axes, [axes.size]), 0, 0, count)
        raise UnsupportedError(f"it has more than {MAX_RANK} axes")

    def listed_axes(self, rank: int) -> list[int] | None:
        return checked_axes(self.integers("axes"), rank) if self.has("axes") else None

    def axes(self, given: Value | None, rank: int) -> list[int] | OpenAxes | None:
        """The `axes` input, or the attribute that it replaced in later opsets."""
        return self.listed_axes(rank) if given is None else self.axes_in(given, rank)

    def axes_in(self, given: Value, rank: int) -> list[int] | OpenAxes:
        dims = self.dims_if_known(given)
        if dims is None or (fixed := static_shape(dims)) is None:
            return OpenAxes(self.build, given, rank)
        return checked_axes(fixed, rank)

    def scalar(self, value: Value) -> Value:
        """Exporters often write a scalar as a vector of one element."""
        return self.build.reshape(value, ())


def all_given(values: Sequence[_Given | None]) -> list[_Given]:
    if None in values:
        raise ModelError(f"input {values.index(None)} of its list is missing")
    return [value for value in values if value]


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for a tensor of {rank} dimensions")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    return [checked_axis(axis, rank) for axis in axes]
