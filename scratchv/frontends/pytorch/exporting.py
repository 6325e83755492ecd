"""One export to ONNX, and the inputs that it holds for."""

from __future__ import annotations

import copy
import importlib.util
import logging
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch.export import Dim, ExportedProgram
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from scratchv.errors import InputError, ScratchVError, UnsupportedError
from scratchv.frontends.pytorch.decompositions import with_corrections
from scratchv.frontends.source import ProtoSource

Call: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]  # positional and keyword arguments
# The axes that may vary, by an argument's place among the call's leaves. An integer has axis 0.
OpenAxes: TypeAlias = Mapping[int, Collection[int]]

_NOISY_LOGS = ("torch.onnx", "torch._subclasses.fake_tensor", "onnx_ir", "onnxscript")
_NOT_THE_USERS = (*torch.__path__, "<")  # its own files, and the code that it generates
_EXPORTING = threading.RLock()  # PyTorch traces with global state


class Export:
    """ONNX keeps none of the conditions that tracing met, such as a branch on a size."""

    def __init__(self, program: ExportedProgram, open_axes: OpenAxes | None = None) -> None:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        specs = program.graph_signature.input_specs
        arguments = [spec.arg for spec in specs if spec.kind is InputKind.USER_INPUT]
        # Other arguments than tensors and varying integers have become constants.
        self.leaves = [getattr(a, "value", nodes[a.name].meta["val"]) for a in arguments]
        self.places = [place for place, a in enumerate(arguments) if not hasattr(a, "value")]
        self.names = [arguments[place].name for place in self.places]
        self.constant_names = list(program.constants)  # tensors that are only attributes
        self._open_axes = open_axes or {}
        with _exporter():
            from scratchv.frontends.pytorch.translations import TRANSLATIONS  # needs onnxscript

            outputs = _output_names(program, self.names)
            converted = torch.onnx.export(
                with_corrections(_on_copies(program)),
                input_names=self.names,
                output_names=outputs,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
            assert converted is not None and converted.exported_program is not None
            _tidy(converted.model, self.names, outputs)
            # The exporter traces again as it decomposes, and may meet conditions of its own.
            stages = program, converted.exported_program
            self._guards = [_guards_of(stage, self.leaves) for stage in stages if self.places]
        signature = converted.exported_program.graph_signature
        if written := {**signature.buffers_to_mutate, **signature.user_inputs_to_mutate}:
            raise UnsupportedError(
                f"the module writes to {', '.join(written.values())}. If it is in training mode, "
                'call eval(). Otherwise use torch.compile(backend="scratchv")'
            )
        self.source = ProtoSource(converted.model_proto)

    @staticmethod
    def of_module(module: torch.nn.Module, call: Call, open_axes: OpenAxes) -> Export:
        leaves, structure = pytree.tree_flatten(call)
        open_axes = {
            place: [axis for axis in axes if _may_vary(leaves[place], axis)]
            for place, axes in open_axes.items()
        }
        with _exporter():
            leaves = [_example(x) if isinstance(x, torch.Tensor) else x for x in leaves]
            specs = [_spec(x, open_axes.get(place, ())) for place, x in enumerate(leaves)]
            shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
            for place, spec in enumerate(specs):
                if spec is Dim.AUTO:
                    leaves[place] = _varying(leaves[place])
                if spec:
                    shapes[leaves[place]] = spec
            args, kwargs = pytree.tree_unflatten(leaves, structure)
            dynamic: Any = shapes if any(specs) else None
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic)
        return Export(program, open_axes)

    def objection(self, leaves: Sequence[Any]) -> str | None:
        """Why the export does not hold for a call with these leaves, if it does not."""
        for place, axes in self._open_axes.items():
            if not all(_may_vary(leaves[place], axis) for axis in axes):
                return "a size that varies is below 2"
        try:
            for guards in self._guards:
                guards(*leaves)
        except AssertionError as error:
            return str(error)
        return None


def _tidy(model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """The exporter's optimiser, less its rewrites: they take `x + 1e-8` for `x`, and more."""
    from onnx_ir.passes import common
    from onnxscript import optimizer

    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    common.OutputFixPass()(model)
    # An input that is also an output has had only one name.
    for values, names in (model.graph.inputs, inputs), (model.graph.outputs, outputs):
        for value, name in zip(values, names, strict=False):
            value.name = name
    common.NameFixPass()(model)


def _guards_of(program: ExportedProgram, leaves: list[Any]) -> Callable[..., None]:
    """PyTorch leaves them out if examples are missing, or a caller's path has certain words."""
    program = copy.copy(program)
    program._example_inputs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    with ThreadPoolExecutor(1) as without_callers:
        module: Any = without_callers.submit(program.module).result()
    guards: Callable[..., None] = module._guards_fn.forward
    return guards


def _on_copies(program: ExportedProgram) -> ExportedProgram:
    """The exporter makes NumPy arrays of weights, which could then never be resized."""

    def copied(tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        clone = tensor.detach().clone()
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(clone, tensor.requires_grad) if is_parameter else clone

    program = copy.copy(program)
    program._state_dict = {name: copied(x) for name, x in program.state_dict.items()}
    program._constants = {name: copied(x) for name, x in program.constants.items()}
    return program


def _output_names(program: ExportedProgram, inputs: Sequence[str]) -> list[str]:
    """The exporter's own come from its last nodes, and differ from one export to the next."""
    structure, results = program.call_spec.out_spec, program.graph_signature.user_outputs
    names: list[str] = []
    for path, result in pytree.tree_leaves_with_path(pytree.tree_unflatten(results, structure)):
        if result is not None:
            steps = re.findall(r"\w+", pytree.keystr(path))
            name = "_".join(steps if steps and not steps[0].isdigit() else ["output", *steps])
            while name in inputs or name in names:
                name += "_"
            names.append(name)
    return names


def _example(tensor: torch.Tensor) -> torch.Tensor:
    """Compiled code gets contiguous arrays, and one tensor given twice would be traced once."""
    return torch.zeros(tensor.shape, dtype=tensor.dtype)


def _may_vary(leaf: Any, axis: int) -> bool:
    """Tracing takes a size that varies to be neither 0 nor 1."""
    return not isinstance(leaf, torch.Tensor) or leaf.shape[axis] > 1


def _spec(leaf: Any, axes: Collection[int]) -> Any:
    if isinstance(leaf, torch.Tensor):
        return dict.fromkeys(axes, Dim.AUTO)
    return Dim.AUTO if axes else None


def _varying(number: int) -> Any:
    return torch.export.dynamic_shapes._IntWrapper(number)


@contextmanager
def _exporter() -> Iterator[None]:
    """Keeps the exporter's notes about itself quiet, and turns its failures into ours."""
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("PyTorch's exporter needs onnxscript: pip install onnxscript")
    levels = {log: log.level for log in map(logging.getLogger, _NOISY_LOGS)}
    with (
        _EXPORTING,
        _disable_current_modes(),  # `torch.compile` watches a graph's first call through one
        register_lstm_while_loop_decomposition(),  # or a sequence's length would be fixed
        register_gru_while_loop_decomposition(),
        torch.inference_mode(False),
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        for log in levels:
            log.setLevel(logging.CRITICAL)
        try:
            yield
        except ScratchVError:
            raise
        except Exception as error:
            raise _refusal(error) from error
        finally:
            for log, level in levels.items():
                log.setLevel(level)


def _refusal(error: BaseException) -> UnsupportedError:
    """Names the operator that could not be translated, or the line that could not be traced."""
    lines = [
        f"`{frame.line}`"
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "forward" and frame.line and not frame.filename.startswith(_NOT_THE_USERS)
    ]
    what = lines[-1] if lines else "this"
    while error.__cause__:
        if node := re.search(r"translating node .*?target=torch\.ops\.([\w.]+)", str(error)):
            what = node[1]
        error = error.__cause__
    summary = str(error).strip().partition("\n")[0]
    return UnsupportedError(
        f"PyTorch cannot export {what} to ONNX: {type(error).__name__}: {summary}"
    )
