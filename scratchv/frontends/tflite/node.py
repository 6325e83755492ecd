"""What a converter sees: one operator, its operands as IR values, and the builder."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.common.axes import OpenAxes
from scratchv.frontends.common.data_sizes import components, positive_size
from scratchv.frontends.common.fourier import Complex
from scratchv.frontends.common.noise import Noise
from scratchv.frontends.common.ranks import check_rank_case, rank_case
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.common.sizes import conform
from scratchv.frontends.tflite.constants import quantization_of
from scratchv.frontends.tflite.dequantization import dequantize_weights
from scratchv.frontends.tflite.dynamic import undecided
from scratchv.frontends.tflite.graph import Graph
from scratchv.frontends.tflite.model import ABSENT, OperatorTable, Subgraph, Tensor
from scratchv.frontends.tflite.schema import enum_names
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, free_symbols
from scratchv.ir.interface import Quantization
from scratchv.ir.limits import MAX_RANK
from scratchv.ir.shapes import static_shape
from scratchv.ir.sizes.analysis import value_range
from scratchv.ir.types import Value


class Variable(NamedTuple):
    """Names a piece of state. A resource handle is one of these, and exists only on import."""

    container: str
    name: str

    @staticmethod
    def of_handle(operator: OperatorTable) -> Variable:
        options = operator.options
        return Variable(options.get("container", ""), options.get("shared_name", ""))

    @staticmethod
    def of_tensor(subgraph: Subgraph, index: int) -> Variable:
        return Variable(f"subgraph {subgraph.index}, tensor {index}", subgraph.tensors[index].name)


Operand: TypeAlias = Value | Variable | Complex


class ImporterView(Protocol):
    """The importer, as far as converters need it."""

    build: RegionBuilder
    noise: Noise
    graphs: dict[int, Graph]
    entry: Graph
    ranks: Mapping[str, bool]  # the choices of rank that this variant is for
    state: dict[Variable, Value]  # each variable's value at this point of the program
    is_initializing: bool  # an initialiser decides the shapes that variables then keep

    def inline(self, index: int, arguments: Sequence[Operand]) -> list[Operand]:
        """Builds a subgraph's operators where the builder stands."""


class Node:
    def __init__(
        self,
        context: ImporterView,
        subgraph: Subgraph,
        operator: OperatorTable,
        operands: Sequence[Operand | None],
    ) -> None:
        self.context = context
        self.build = context.build
        self.subgraph = subgraph
        self.operator = operator
        self.kind = operator.kind
        self._operands = operands

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise ModelError(message)

    def support(self, condition: object, message: str) -> None:
        if not condition:
            raise UnsupportedError(message)

    def option(self, name: str, default: Any = 0) -> Any:
        """An operator with no options table gets zeros, as in LiteRT."""
        return self.operator.options.get(name, default)

    def choice(self, name: str, enum: str) -> str:
        """An option that is a member of one of the schema's enums."""
        members = enum_names(enum)
        if self.option(name) not in members:
            raise UnsupportedError(f"its {name} is {self.option(name)}, which is not known")
        return members[self.option(name)]

    def has(self, position: int) -> bool:
        return position < len(self._operands) and self.operator.inputs[position] != ABSENT

    @property
    def positions(self) -> range:
        return range(len(self._operands))

    def tensor(self, position: int) -> Tensor:
        self.require(self.has(position), f"its input {position} is missing")
        return self.subgraph.tensors[self.operator.inputs[position]]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.subgraph.tensors[index] for index in self.operator.outputs]

    @property
    def output(self) -> Tensor:
        self.require(self.operator.outputs, "it has no output")
        return self.outputs[0]

    def operand(self, position: int) -> Operand:
        self.tensor(position)
        operand = self._operands[position]
        assert operand is not None
        return operand

    def operands(self) -> list[Operand]:
        return [self.operand(position) for position in self.positions]

    def inputs(self) -> list[Value]:
        """Every input. There must be one at least."""
        return [self.input(position) for position in self.positions or [0]]

    def input(self, position: int, rank: int | None = None) -> Value:
        value, tensor = self.operand(position), self.tensor(position)
        if not isinstance(value, Value):
            raise UnsupportedError(f"its input {tensor} cannot be of type {tensor.type_name}")
        if rank is not None and value.rank != rank:
            raise ModelError(f"its input {tensor} is {value.type}, but must have rank {rank}")
        return value

    def real(self, position: int, rank: int | None = None) -> Value:
        """A float operator's weights as floats, however they are stored."""
        x, tensor, build = self.input(position, rank), self.tensor(position), self.build
        if tensor.is_quantized:
            return dequantize_weights(build, x, tensor)
        self.require(
            x.dtype.is_float or not self.output.is_float,
            f"its input {tensor} is {x.type}, and has no scale to make floats of it",
        )
        widens = x.dtype.is_half and self.output.dtype is DataType.FLOAT32
        return build.cast(x, DataType.FLOAT32) if widens else x

    def scalar(self, position: int) -> Value:
        return self.build.reshape(self.input(position), ())

    def integers(self, position: int) -> Value:
        value = self.input(position)
        message = f"its input {self.tensor(position)} is {value.type}, not of integers"
        self.require(value.dtype.is_integer, message)
        return value

    def _sized(self, position: int, count: int | None) -> Value:
        value, tensor = self.input(position), self.tensor(position)
        if count is not None and value.size != count:
            raise ModelError(f"its input {tensor} is {value.type}, but must have {count} elements")
        return value

    def _undecided(self, position: int) -> UnsupportedError:
        return undecided(self.build, self.input(position), f"its input {self.tensor(position)}")

    def positive_sizes(self, position: int, role: str, count: int | None = None) -> list[Dim]:
        self.integers(position)
        self._sized(position, count)
        sizes = [positive_size(self.build, scalar, role) for scalar in self.scalars(position)]
        self.build.varying_sizes.update(free_symbols(*sizes))
        return sizes

    def dims(self, position: int, count: int | None = None) -> list[Dim]:
        """Sizes, which may be symbolic, or come from data."""
        self.integers(position)
        if (elements := known(self._sized(position, count))) is not None:
            return list(elements.ravel().tolist())
        return [self.build.size(scalar) for scalar in self.scalars(position)]

    def dims_with_rest(
        self, position: int, count: int | None, rest: Callable[[list[Value]], Value]
    ) -> list[Dim]:
        """As `dims`, where a -1 from data stands for `rest(elements)`. A constant one stays."""
        build = self.build
        if known(self._sized(position, count)) is not None:
            return self.dims(position, count)
        self.integers(position)
        scalars = [build.cast(scalar, DataType.INT64) for scalar in self.scalars(position)]
        return [
            build.size(
                scalar
                if build.ratios(scalar) or value_range(scalar).low >= 0
                else build.select(build.eq(scalar, -1), rest(scalars), scalar)
            )
            for scalar in scalars
        ]

    def scalars(self, position: int) -> list[Value]:
        """The elements of a list that has one for each axis, or a few."""
        if math.prod(shape := self.fixed_shape(position)) > 2 * MAX_RANK:
            raise self._undecided(position)
        return components(self.build, self.build.reshape(self.input(position), shape))

    def fixed_shape(self, position: int) -> tuple[int, ...]:
        """An input's shape, where symbols would leave a rank undecided."""
        shape = self.input(position).shape
        fixed = static_shape(shape)
        if fixed is None:
            what = f"the shape of {self.tensor(position)}"
            raise undecided(self.build, self.build.constant(list(shape)), what)
        return fixed

    def axis(self, axis: int, rank: int) -> int:
        self.require(-rank <= axis < rank, f"the axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, position: int, rank: int, count: int | None = None) -> list[int] | OpenAxes:
        self.integers(position)
        given = self._sized(position, count)
        if given.size == 0:
            return []
        if given.const_value is None:
            return OpenAxes(self.build, given, rank)
        return [self.axis(axis, rank) for axis in given.const_value.ravel().tolist()]

    def assume(self, condition: Value, subject: str) -> bool:
        """Whether this program is for runs where the condition holds, which decides a rank."""
        case = rank_case(self.build, subject, str(self.subgraph))
        holds = self.context.ranks.get(case, True)
        check_rank_case(self.build, case, condition, holds, subject)
        return holds

    def quantization(self, position: int) -> Quantization:
        return _nonzero_scale(self.tensor(position))

    @property
    def output_quantization(self) -> Quantization:
        return _nonzero_scale(self.output)

    def _variable(self, position: int) -> Variable:
        """The state behind a resource handle or a variable tensor."""
        variable, tensor = self.operand(position), self.tensor(position)
        if not isinstance(variable, Variable):
            self.require(tensor.is_variable, f"its input {tensor} must be a variable")
            variable = Variable.of_tensor(self.subgraph, self.operator.inputs[position])
        self.support(variable in self.context.state, f"nothing gives {tensor} a first value")
        return variable

    def read_state(self, position: int) -> Value:
        return self.context.state[self._variable(position)]

    def write_state(self, position: int, value: Value) -> None:
        old = self.read_state(position)
        message = f"the variable {self.tensor(position)} is {old.type}, but gets {value.type}"
        self.require(value.dtype is old.dtype, message)
        if not self.context.is_initializing:
            value = conform(self.build, value, old.shape, f"what {self.tensor(position)} gets")
        self.context.state[self._variable(position)] = value


def _nonzero_scale(tensor: Tensor) -> Quantization:
    quantization = quantization_of(tensor)
    if quantization.scale < np.finfo(np.float32).tiny:
        raise ModelError(f"the tensor {tensor} has the scale {quantization.scale}")
    return quantization
