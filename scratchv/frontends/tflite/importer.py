"""Builds the program: the interface, then each operator in order through the registry."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

import numpy as np

from scratchv.errors import InternalError, IRError, ModelError, ScratchVError
from scratchv.frontends.common.fourier import Complex
from scratchv.frontends.common.noise import Noise
from scratchv.frontends.common.ranks import RankDepends, Results, import_both_ranks
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.frontends.tflite import ports, state
from scratchv.frontends.tflite.constants import decode
from scratchv.frontends.tflite.dynamic import settle, undecided
from scratchv.frontends.tflite.graph import Graph
from scratchv.frontends.tflite.model import ABSENT, Model, OperatorTable, Subgraph, Tensor
from scratchv.frontends.tflite.node import Node, Operand, Variable
from scratchv.frontends.tflite.registry import converter_for
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Interface, Port
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Program, Value

_REARRANGING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE")


def build_program(
    model: Model,
    graphs: dict[int, Graph],
    shapes: Mapping[str, Sequence[int]],
    values: Mapping[str, Array],
    ranks: Mapping[str, bool],
) -> Program:
    importer, main = Importer(model, graphs, ranks), model.entry
    inputs = ports.input_ports(main, shapes, values)
    try:
        return importer.program(inputs, values)
    except NeedsSpecialization as need:
        need.inputs, need.outputs = tuple(inputs), tuple(ports.output_ports(main))
        raise


class Importer:
    """Builds twice: the initialisers as a program that runs here, and then the model itself."""

    def __init__(self, model: Model, graphs: dict[int, Graph], ranks: Mapping[str, bool]) -> None:
        self.ranks = ranks
        self.graphs = graphs
        self.entry = self.graphs[model.entry_index]
        self.build = RegionBuilder()
        self.noise = Noise(self.build)
        self.state: dict[Variable, Value] = {}
        self.is_initializing = True
        self._named: set[Value] = set()

    def program(self, inputs: Sequence[Port], values: Mapping[str, Array]) -> Program:
        first_state = state.initial_values(self)
        self.is_initializing = False
        self.build = build = RegionBuilder()
        self.noise = Noise(build)
        build.create_function()
        declared = tuple(ports.output_ports(self.entry.subgraph))
        interface = Interface(tuple(inputs), declared, tuple(first_state.values()))
        interface.attach(build.program)  # errors name the inputs
        arguments = [build.input(f"%{port.name}", port.dtype, port.shape) for port in inputs]
        self.state = state.declare(build, first_state)
        self._named = {*arguments, *self.state.values()}
        for position, port in enumerate(inputs):
            if port.name in values:
                arguments[position] = build.constant(values[port.name], port.dtype)
        # The ports have already refused an output that is a resource or complex.
        returned = self.inline(self.entry.subgraph.index, arguments)
        results = [value for value in returned if isinstance(value, Value)]
        self.noise.finish(interface, [*results, *self.state.values()])
        _finish(build.program)
        return build.program

    def inline(self, index: int, arguments: Sequence[Operand]) -> list[Operand]:
        graph = self.graphs[index]
        subgraph = graph.subgraph
        if len(arguments) != len(subgraph.inputs):
            raise ModelError(
                f"{subgraph} takes {len(subgraph.inputs)} inputs, not {len(arguments)}"
            )
        found = dict(zip(subgraph.inputs, arguments, strict=True))
        for tensor_index, argument in found.items():
            _check_type(subgraph.tensors[tensor_index], argument)
        pending, step = deque(graph.order), partial(self._step, subgraph, found)
        while pending:
            try:
                step(operator := pending.popleft(), None, None)
                continue
            except RankDepends as depends:
                choice = depends
            joined = (
                None
                if graph.uses_state
                else import_both_ranks(
                    self.build,
                    choice,
                    operator,
                    pending,
                    subgraph.outputs,
                    attrgetter("inputs"),
                    step,
                )
            )
            if joined is None:
                with self._importing(subgraph.origin(operator)):
                    raise undecided(self.build, choice.condition, "its result's rank")
            found.update(joined)
        return [self._operand(subgraph, tensor_index, found) for tensor_index in subgraph.outputs]

    def _step(
        self,
        subgraph: Subgraph,
        found: dict[int, Operand],
        operator: OperatorTable,
        own: dict[int, Operand] | None,
        results: Results | None,
    ) -> None:
        """A side of a branch keeps its constants to itself."""
        visible = found if own is None else found | own
        with self._importing(subgraph.origin(operator)):
            made = results() if results else self._convert(subgraph, operator, visible)
        (found if own is None else own).update(zip(operator.outputs, made, strict=True))

    @contextmanager
    def _importing(self, origin: str) -> Iterator[None]:
        """Gives the origin to each instruction built, and to any error."""
        outer, self.build.origin = self.build.origin, origin
        try:
            with np.errstate(all="ignore"):
                yield
        except IRError as error:  # the builder found that the operands do not fit together
            raise ModelError(f"{origin}: {error}") from None
        except ScratchVError as error:
            error.args = (f"{origin}: {error}",)
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InternalError(f"{origin}: ScratchV failed to import it: {error!r}") from error
        finally:
            self.build.origin = outer

    def _operand(self, subgraph: Subgraph, index: int, found: dict[int, Operand]) -> Operand:
        tensor = subgraph.tensors[index]
        if index in found:
            return found[index]
        if tensor.is_variable:
            return self.state[Variable.of_tensor(subgraph, index)]
        found[index] = self._name(self.build.constant(decode(tensor)), tensor)
        return found[index]

    def _convert(
        self, subgraph: Subgraph, operator: OperatorTable, found: dict[int, Operand]
    ) -> list[Operand]:
        operands = [
            None if index == ABSENT else self._operand(subgraph, index, found)
            for index in operator.inputs
        ]
        node = Node(self, subgraph, operator, operands)
        if operator.kind in _REARRANGING and any(isinstance(x, Complex) for x in operands):
            results = self._convert_parts(subgraph, operator, operands)
        else:
            made = converter_for(subgraph, operator)(node)
            results = [made] if isinstance(made, Operand) else list(made)
        if len(results) != len(node.outputs):
            raise ModelError(f"it gives {len(results)} results, but lists {len(node.outputs)}")
        for position, (tensor, result) in enumerate(zip(node.outputs, results, strict=True)):
            _check_type(tensor, result)
            if isinstance(result, Value):
                check_tensor_size(result.dtype, result.shape, f"the tensor {tensor}")
                results[position] = self._name(
                    self.build.shortened(settle(self.build, result, tensor)), tensor
                )
        return results

    def _convert_parts(
        self, subgraph: Subgraph, operator: OperatorTable, operands: Sequence[Operand | None]
    ) -> list[Operand]:
        """Rearranges a complex tensor by rearranging each of its parts."""

        def convert(part: int) -> Value:
            parts = [x[part] if isinstance(x, Complex) else x for x in operands]
            result = converter_for(subgraph, operator)(Node(self, subgraph, operator, parts))
            assert isinstance(result, Value)
            return result

        return [Complex(convert(0), convert(1))]

    def _name(self, value: Value, tensor: Tensor) -> Value:
        """A value that several tensors share keeps its first name."""
        if value not in self._named:
            self._named.add(value)
            value.name = f"%{tensor.name}"
        return value


def _check_type(tensor: Tensor, operand: Operand) -> None:
    if isinstance(operand, Value):
        fits, found = operand.dtype is tensor.dtype, operand.dtype.name
    else:
        found = "RESOURCE" if isinstance(operand, Variable) else "COMPLEX64"
        fits = tensor.type_name == found
    if not fits:
        raise ModelError(f"the tensor {tensor} is declared {tensor.type_name}, but gets {found}")


def _finish(program: Program) -> None:
    """Checks sizes, and erases the steps of each weight's rearrangement that folding left."""
    for instruction in program.walk():
        for result in instruction.results:
            check_tensor_size(result.dtype, result.shape, f"{instruction.origin}: a tensor")
        is_constant = instruction.opcode in (OpCode.LOAD_CONST, OpCode.DIM)
        if is_constant and not instruction.result.user_count:
            instruction.erase()
