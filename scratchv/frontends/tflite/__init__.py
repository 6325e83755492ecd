"""The TFLite frontend: a `.tflite` file in, a graph-level program out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from scratchv.errors import UnsupportedError
from scratchv.frontends.operator_graph import OperatorGraph
from scratchv.frontends.relaxation import Relaxation
from scratchv.frontends.selection import WHOLE, Selection
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.frontends.survey import Survey
from scratchv.frontends.tflite import operators, quantized  # noqa: F401  (they fill the registry)
from scratchv.frontends.tflite.cutting import cut
from scratchv.frontends.tflite.describe import describe_model
from scratchv.frontends.tflite.graph import build_graphs
from scratchv.frontends.tflite.importer import build_program
from scratchv.frontends.tflite.inventory import blockers_of, survey_model
from scratchv.frontends.tflite.model import Model
from scratchv.frontends.tflite.ports import stored_input_shapes
from scratchv.frontends.tflite.reader import read_model
from scratchv.frontends.tflite.signatures import entered_by
from scratchv.frontends.tflite.trial import refusal
from scratchv.ir.dtypes import Array
from scratchv.ir.types import Program

__all__ = ["import_model", "operator_graph", "stored_shapes", "survey"]


def import_model(
    source: Path,
    shapes: Mapping[str, Sequence[int]] | None = None,
    values: Mapping[str, Array] | None = None,
    relaxation: Relaxation | None = None,
    selection: Selection = WHOLE,
) -> Program:
    """`shapes` fixes inputs' sizes. The inputs named in `values` are taken to be those arrays."""
    model = read_part(source, selection)
    graphs = build_graphs(model)
    try:
        if blockers_of(graph.subgraph for graph in graphs.values()):
            raise UnsupportedError
        ranks = dict(relaxation.ranks if relaxation else ())
        return build_program(model, graphs, shapes or {}, values or {}, ranks)
    except NeedsSpecialization:
        raise
    except UnsupportedError as error:
        raise refusal(model, shapes or {}, error) from None


def survey(source: Path, selection: Selection = WHOLE) -> Survey:
    """Describes the model, even one that cannot be imported."""
    return survey_model(read_part(source, selection))


def operator_graph(source: Path, selection: Selection = WHOLE) -> OperatorGraph:
    return describe_model(read_part(source, selection))


def stored_shapes(source: Path, selection: Selection = WHOLE) -> dict[str, tuple[int, ...]]:
    """The input shapes that the file stores beside a dynamic batch. Microcontrollers use these."""
    return stored_input_shapes(read_part(source, selection).entry)


def read_part(source: Path, selection: Selection) -> Model:
    model = entered_by(read_model(source), selection.signature)
    return cut(model, selection) if selection.cuts else model
