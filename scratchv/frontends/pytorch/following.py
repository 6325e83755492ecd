"""Compiled code that keeps up with a module's weights, and with its callers' shapes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from scratchv.errors import InputError
from scratchv.frontends.pytorch.exporting import Call, Export
from scratchv.frontends.pytorch.tensors import NO_GRADIENTS, as_array, as_tensor, require_dense_cpu
from scratchv.frontends.pytorch.weights import fingerprint
from scratchv.frontends.source import ProtoSource, Source
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Port, named_arrays, wrong_shape

_KEPT_VARIANTS = 8
_SETTINGS = frozenset({bool, int, float, str})  # attributes that tracing takes for constants
_NEED_ONNX = "need an ONNX model: pass what torch.onnx.export returns"


class Compiled(Protocol):
    @property
    def inputs(self) -> tuple[Port, ...]: ...

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]: ...


C = TypeVar("C", bound=Compiled)


def follow(
    source: Any, example_inputs: Any, build: Callable[[Source], C], has_layouts: bool
) -> Follower[C]:
    if has_layouts and not isinstance(source, torch.onnx.ONNXProgram):
        raise InputError(f"layouts {_NEED_ONNX}")
    if isinstance(source, torch.nn.Module):
        # What `torch.compile` returns is a module too, around the real one.
        module = getattr(source, "_orig_mod", source)
        return _ModuleFollower(module, _call_of(example_inputs), build)
    if example_inputs is not None:
        raise InputError(f"an {type(source).__name__} has its inputs, and takes no example_inputs")
    if isinstance(source, ExportedProgram):
        return _ProgramFollower(source, build)
    return Follower(build(ProtoSource(source.model_proto)))


def _call_of(example_inputs: Any) -> Call:
    if example_inputs is None:
        raise InputError("a torch.nn.Module needs example_inputs, such as (x,)")
    given = pytree.tree_map_only(np.ndarray, lambda x: as_tensor(x.copy()), example_inputs)
    pytree.tree_map_only(torch.Tensor, require_dense_cpu, given)
    if isinstance(given, Mapping):
        return (), dict(given)
    return tuple(given) if isinstance(given, tuple | list) else (given,), {}


class Follower(Generic[C]):
    """Answers tensors with tensors. An `ONNXProgram` needs no more, as it cannot change."""

    def __init__(self, compiled: C) -> None:
        self.latest = compiled

    def up_to_date(self) -> C:
        """Code for the last call's shapes, and today's weights."""
        return self.latest

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None) -> dict[str, Any]:
        given = inputs.values() if isinstance(inputs, Mapping) else ()
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise InputError(NO_GRADIENTS)
        if tensors:
            inputs = {name: as_array(value) for name, value in inputs.items()}
        buffers = {k: as_array(v) for k, v in out.items()} if isinstance(out, Mapping) else out
        outputs: dict[str, Any] = self._for_inputs(inputs).run(inputs, buffers)
        if tensors:
            outputs = {name: as_tensor(array) for name, array in outputs.items()}
        return {**outputs, **(out or {})}

    def _for_inputs(self, inputs: Mapping[str, Any]) -> C:
        return self.latest


class _ProgramFollower(Follower[C]):
    """An `ExportedProgram` shares its weights with its module, and has settled its shapes."""

    def __init__(self, program: ExportedProgram, build: Callable[[Source], C]) -> None:
        self._program, self._build, self._lock = program, build, threading.Lock()
        self._weights: list[Hashable] | None = None
        self.up_to_date()

    def up_to_date(self) -> C:
        with self._lock:
            stored = (*self._program.state_dict.values(), *self._program.constants.values())
            weights = [fingerprint(x) for x in stored if isinstance(x, torch.Tensor)]
            if weights != self._weights:
                self._export = Export(self._program)
                self.latest, self._weights = _compile(self._export, self._build), weights
            return self.latest

    def _for_inputs(self, inputs: Mapping[str, Any]) -> C:
        compiled = self.up_to_date()
        if objection := self._export.objection(_leaves(self._export, compiled.inputs, inputs)):
            raise InputError(f"the program was not exported for these inputs. {objection}")
        return compiled


class _ModuleFollower(Follower[C]):
    """Starts with the examples' shapes. An axis that is seen to vary is left open from then on."""

    def __init__(self, module: torch.nn.Module, call: Call, build: Callable[[Source], C]) -> None:
        self._module, self._build, self._lock = module, build, threading.Lock()
        self._leaves, self._structure = pytree.tree_flatten(call)
        self._example_shapes = [getattr(leaf, "shape", ()) for leaf in self._leaves]
        self._open_axes: dict[int, set[int]] = {}
        self._attributes: dict[str, None] = {}
        self._variants: deque[tuple[Export, C]] = deque(maxlen=_KEPT_VARIANTS)
        self._weights: list[Hashable] | None = None
        self.up_to_date()

    def up_to_date(self) -> C:
        return self._select(self._leaves)

    def _for_inputs(self, inputs: Mapping[str, Any]) -> C:
        return self._select(_leaves(self._export, self.latest.inputs, inputs))

    def _select(self, leaves: list[Any]) -> C:
        with self._lock:
            if self._stamp() != self._weights:
                self._variants.clear()
            fitting = (pair for pair in self._variants if not pair[0].objection(leaves))
            self._export, self.latest = next(fitting, None) or self._add_variant(leaves)
            self._leaves = leaves
            return self.latest

    def _add_variant(self, leaves: list[Any]) -> tuple[Export, C]:
        open_axes = {}
        for place, (leaf, first) in enumerate(zip(leaves, self._example_shapes, strict=True)):
            changed = {axis for axis, size in enumerate(first) if leaf.shape[axis] != size}
            open_axes[place] = changed.union(self._open_axes.get(place, ()))
        call = pytree.tree_unflatten(leaves, self._structure)
        export = Export.of_module(self._module, call, open_axes)
        self._variants.append((export, _compile(export, self._build)))
        self._open_axes = open_axes
        self._attributes.update(dict.fromkeys(export.constant_names))
        self._weights = self._stamp()
        return self._variants[-1]

    def _stamp(self) -> list[Hashable]:
        found = (_attribute(self._module, path) for path in self._attributes)
        plain = [fingerprint(x) for x in found if isinstance(x, torch.Tensor)]
        return _state_of(self._module, plain)


def _compile(export: Export, build: Callable[[Source], C]) -> C:
    compiled = build(export.source)
    if [port.name for port in compiled.inputs] != export.names:
        raise InputError(f"options that change a model's inputs {_NEED_ONNX}")
    return compiled


def _leaves(export: Export, ports: Sequence[Port], inputs: Mapping[str, Any]) -> list[Any]:
    """The call that `inputs` stand for. Only its tensors' shapes and types matter."""
    leaves, arrays = list(export.leaves), named_arrays(ports, inputs).values()
    for place, port, array in zip(export.places, ports, arrays, strict=True):
        if array.ndim != len(port.shape):
            raise wrong_shape(port, array.shape)
        if isinstance(traced := leaves[place], torch.Tensor):
            leaves[place] = torch.zeros((), dtype=traced.dtype).expand(array.shape)
        else:
            leaves[place] = array.item()
    return leaves


def _attribute(owner: Any, path: str) -> Any:
    """None for a constant that `forward` makes for itself."""
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def _state_of(module: torch.nn.Module, state: list[Hashable]) -> list[Hashable]:
    """Several times faster than `Module.parameters` and its kin."""
    state += id(type(module)), *[x for x in vars(module).values() if type(x) in _SETTINGS]
    for tensors in (module._parameters, module._buffers):
        state += [fingerprint(tensor) for tensor in tensors.values() if tensor is not None]
    for child in module._modules.values():
        if child is not None:
            _state_of(child, state)
    return state
