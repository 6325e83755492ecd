"""`torch.compile(module, backend="scratchv")`, which PyTorch finds by an entry point."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from scratchv import api
from scratchv.errors import InputError
from scratchv.frontends.pytorch.decompositions.table import corrected_tracer
from scratchv.frontends.pytorch.exporting import Export
from scratchv.frontends.pytorch.splitting import SplitGraph
from scratchv.frontends.pytorch.tensors import NO_GRADIENTS, as_array, as_tensor, require_dense_cpu
from scratchv.frontends.pytorch.weights import fingerprint

_KEPT_VARIANTS = 8
# So many sets of weights are compiled in. After that, those that differ are inputs.
_FROZEN_SETS = 3
_OPTIONS = (
    "threads",
    "target",
    "precision",
    "winograd",
    "fuse",
    "cache",
    "tf32",
    "max_size",
    "seed",
    "trust_versions",
)


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Most `options` go to `scratchv.compile`. A `mode` is Inductor's, and means nothing here."""
    if unknown := sorted(set(options or ()).difference(_OPTIONS)):
        raise InputError(f"there is no option {unknown[0]!r}; there are: {', '.join(_OPTIONS)}")

    def for_inference(functional: GraphModule, _: Sequence[Any]) -> _CompiledGraph:
        traced = TracingContext.get().fw_metadata
        assert traced is not None
        weights = set(traced.static_input_indices).difference(traced.mutated_inp_runtime_indices)
        return _CompiledGraph(SplitGraph(functional), sorted(weights), options or {})

    # AOTAutograd turns writes to inputs into outputs, and finds out whether gradients are needed.
    lower = aot_autograd(inference_compiler=for_inference, fw_compiler=lambda *_: _refuse_gradients)
    with corrected_tracer():
        return lower(graph, example_inputs)


def _refuse_gradients(arguments: list[Any]) -> NoReturn:
    raise InputError(NO_GRADIENTS)


_refuse_gradients._boxed_call = True  # type: ignore[attr-defined]


class _Variant(NamedTuple):
    weights: dict[int, Hashable]  # the fingerprints of the arguments that are compiled in
    positions: list[int]  # of the arguments that the export takes
    export: Export
    model: api.Model


class _CompiledGraph:
    """Compiles at the first call, which brings the real weights.

    PyTorch passes weights as arguments, and uses one graph for all modules of a kind.
    """

    _boxed_call = True  # the arguments come as one list

    def __init__(self, graph: SplitGraph, weights: list[int], options: Mapping[str, Any]) -> None:
        self._graph, self._frozen, self._options = graph, weights, dict(options)
        self._trust_versions = bool(self._options.pop("trust_versions", False))
        self._variants: deque[_Variant] = deque(maxlen=_KEPT_VARIANTS)
        self._patience = _FROZEN_SETS
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Any:
        if not self._graph.has_core:
            return self._graph.tail(*arguments)
        with self._lock:
            _, positions, export, model = self._variant_for(arguments)
        fed = (as_array(arguments[positions[place]]) for place in export.places)
        results = model.run(dict(zip(export.names, fed, strict=True)))
        return self._graph.tail(*arguments, *map(as_tensor, results.values()))

    def _variant_for(self, arguments: list[Any]) -> _Variant:
        weights = {at: fingerprint(arguments[at], self._trust_versions) for at in self._frozen}
        for variant in reversed(self._variants):
            leaves = [arguments[position] for position in variant.positions]
            if variant.weights == weights and not variant.export.objection(leaves):
                return variant
        sets = {tuple(known.items()) for known in (weights, *(v.weights for v in self._variants))}
        if len(sets) > self._patience:
            self._patience = 1
            weights = dict(sorted(set.intersection(*map(set, sets))))
            self._frozen = list(weights)
            self._variants.clear()
        self._variants.append(self._compile(arguments, weights))
        return self._variants[-1]

    def _compile(self, arguments: list[Any], weights: dict[int, Hashable]) -> _Variant:
        for argument in arguments:
            if isinstance(argument, torch.Tensor):
                require_dense_cpu(argument)
        core, positions = self._graph.core({position: arguments[position] for position in weights})
        call = tuple(arguments[position] for position in positions)
        open_axes = dict(enumerate(map(self._graph.open_axes, positions)))
        export = Export.of_module(core, (call, {}), open_axes)
        options = {"threads": torch.get_num_threads(), **self._options}
        return _Variant(weights, positions, export, api.compile(export.source, **options))
