"""Importing past each operator that cannot be imported, to find them all in one go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from scratchv.errors import ScratchVError, UnsupportedError
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.frontends.survey import Findings, Refusal
from scratchv.frontends.tflite import ports
from scratchv.frontends.tflite.cutting import advice
from scratchv.frontends.tflite.graph import build_graphs
from scratchv.frontends.tflite.importer import Importer
from scratchv.frontends.tflite.inventory import blockers_of
from scratchv.frontends.tflite.model import ABSENT, Model, OperatorTable, Subgraph, Tensor
from scratchv.frontends.tflite.node import Operand, Variable
from scratchv.frontends.tflite.registry import converter_for
from scratchv.ir.expr import symbol

_MISSING = Variable("", "a result that could not be imported")


def refusal(model: Model, shapes: Mapping[str, Sequence[int]], first: UnsupportedError) -> Refusal:
    """All that blocks a model whose import stopped at `first`."""
    trial = _Trial(model)
    with suppress(ScratchVError):
        trial.program(ports.input_ports(model.entry, shapes, {}), {})
    listed = blockers_of(graph.subgraph for graph in trial.graphs.values())
    return Refusal.of(first, listed, trial.findings, advice(trial.entry, trial.blocked))


class _Trial(Importer):
    """A failed operator's results become inputs, of the types that the file declares."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, build_graphs(model), {})
        self.findings = Findings()
        self.blocked = {op for op in self.entry.order if self._is_refused(self.entry.subgraph, op)}

    def _is_refused(self, subgraph: Subgraph, operator: OperatorTable) -> bool:
        try:
            converter_for(subgraph, operator)
        except UnsupportedError:
            return True
        callees = (self.graphs[index].subgraph for index in operator.callees)
        return any(self._is_refused(callee, op) for callee in callees for op in callee.operators)

    def _convert(
        self, subgraph: Subgraph, operator: OperatorTable, found: dict[int, Operand]
    ) -> list[Operand]:
        if subgraph is not self.entry.subgraph:
            return super()._convert(subgraph, operator, found)
        operands = [found.get(index) for index in operator.inputs if index != ABSENT]
        try:
            if operator not in self.blocked and not any(x is _MISSING for x in operands):
                return super()._convert(subgraph, operator, found)
        except UnsupportedError as error:
            if not isinstance(error, NeedsSpecialization):
                self.findings.add(operator.kind, subgraph.label(operator), error)
                self.blocked.add(operator)
        except ScratchVError:
            pass  # a stand-in may be to blame
        return [self._stand_in(index, subgraph.tensors[index]) for index in operator.outputs]

    def _stand_in(self, index: int, tensor: Tensor) -> Operand:
        sizes = enumerate(tensor.signature)
        shape = [size if size >= 0 else symbol(f"tensor{index}_dim{axis}") for axis, size in sizes]
        try:
            return self.build.input(f"%{tensor.name}", tensor.dtype, shape)
        except ScratchVError:
            return _MISSING
