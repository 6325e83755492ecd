"""Running a model on inputs that its usual reading does not cover."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

from scratchv.errors import InputError, ScratchVError
from scratchv.frontends.fixed_shapes import Shapes
from scratchv.frontends.relaxation import Relaxation
from scratchv.frontends.sniff import Format
from scratchv.frontends.source import Source
from scratchv.frontends.specialize import fixed_shapes_may_help, other_rank_case
from scratchv.frontends.survey import Survey
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import TOO_SMALL, Port, named_arrays, wrong_shape
from scratchv.runtime.executable import Executable, Offered, Wrapper

Builder: TypeAlias = Callable[[Source, Shapes | None], Executable]

_KEPT_VARIANTS = 16


def lenient(usual: Executable, build: Builder, source: Source, shapes: Shapes | None) -> Executable:
    is_graph = source.format in (Format.ONNX, Format.TFLITE)
    return LenientExecutable(usual, build, source, shapes or {}) if is_graph else usual


def _signature(inputs: Mapping[str, Any]) -> Hashable:
    arrays = inputs.items() if isinstance(inputs, Mapping) else ()
    return tuple((name, getattr(array, "shape", None)) for name, array in arrays)


class LenientExecutable(Wrapper):
    """Tries the usual code first, and compiles the model again only for a run that it refuses.

    That is a run that feeds an input with a default, that gives two sizes to axes of one name,
    whose shapes make a `Reshape` compute a 0 or a -1, or whose data gives a tensor an unusual rank.
    """

    def __init__(self, usual: Executable, build: Builder, source: Source, shapes: Shapes) -> None:
        super().__init__(usual, usual.interface)
        self._build, self._source, self._fixed = build, source, shapes
        self._parted = Relaxation()  # only grows, so that varying sizes soon stop compiling
        self._variants: OrderedDict[Hashable, Executable] = OrderedDict()
        # The last variant that ran, and on what. A refusal takes longer than a small model's run.
        self._last: tuple[Hashable, Executable] | None = None

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        if (last := self._last) and last[0] == _signature(inputs):
            with suppress(InputError):
                return self.usual.run_as(last[1], inputs, offered)
        try:
            return self.usual.run(inputs, offered)
        except InputError as error:
            refusal = error
        variant, outputs = self._run_otherwise(inputs, refusal)
        self._last = _signature(inputs), variant
        return outputs

    def variant_for(self, inputs: Mapping[str, Any]) -> Executable:
        """Only a run shows whether the usual code serves these inputs."""
        try:
            variant = self.usual.variant_for(inputs)
            sizes_may_fail = variant.interface.symbols and self._source.format is Format.ONNX
            if sizes_may_fail or any(map(other_rank_case, variant.messages)):
                variant.run(inputs)
            else:
                variant.interface.accept(inputs)
            return variant
        except InputError as error:
            refusal = error
        return self._run_otherwise(inputs, refusal)[0].variant_for(inputs)

    def _run_otherwise(
        self, inputs: Mapping[str, Any], refusal: InputError
    ) -> tuple[Executable, dict[str, Array]]:
        if self._source.format is Format.TFLITE and not other_rank_case(refusal):
            raise refusal  # its format leaves nothing else open
        if self._declared is None or not isinstance(inputs, Mapping):
            raise refusal
        required = [port.name for port in self.interface.inputs]
        ports = [
            port
            for port in (*self._declared.inputs, *self._declared.optional_inputs)
            if port.name in required or port.name in inputs
        ]
        arrays = named_arrays(ports, inputs)
        shapes = {name: array.shape for name, array in arrays.items()}
        for port in ports:
            self._check_shape(port, shapes[port.name])
        fed = tuple(port.name for port in ports if port.name not in required)
        relaxation = self._relaxation(fed, ports, shapes)
        fixed, tried = self._fixed, {(Relaxation(), False)}
        while True:
            if (relaxation, fixed is shapes) in tried:
                if case := other_rank_case(refusal):
                    ranks = tuple(sorted((dict(relaxation.ranks) | dict([case])).items()))
                    relaxation = replace(relaxation, ranks=ranks)
                elif fixed_shapes_may_help(refusal):
                    relaxation, fixed = Relaxation(fed, ranks=relaxation.ranks), shapes
            if (relaxation, fixed is shapes) in tried:
                raise refusal
            tried.add((relaxation, fixed is shapes))
            try:
                variant = self._variant(relaxation, fixed, refusal)
            except ScratchVError as error:
                if fixed is not shapes and not relaxation.ranks:
                    raise
                raise (refusal if TOO_SMALL in str(refusal) else InputError(str(error))) from None
            try:
                return variant, self.usual.run_as(variant, arrays)
            except InputError as error:
                refusal = error

    @cached_property
    def _declared(self) -> Survey | None:
        with suppress(ScratchVError):  # a large file may have gone
            return self._source.survey()
        return None

    def _check_shape(self, port: Port, shape: tuple[int, ...]) -> None:
        """Spares a compilation that could not help. A port with no axes may have any rank."""
        port = replace(port, shape=self._fixed.get(port.name, port.shape or shape))
        pairs = zip(port.shape, shape, strict=False)
        if len(port.shape) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise wrong_shape(port, shape)

    def _relaxation(self, fed: tuple[str, ...], ports: list[Port], shapes: Shapes) -> Relaxation:
        if Relaxation().parting(ports, shapes) == Relaxation():
            return Relaxation(fed)
        with self._lock:
            self._parted = self._parted.parting(ports, shapes)
            return replace(self._parted, fed=fed)

    def _variant(self, relaxation: Relaxation, shapes: Shapes, why: InputError) -> Executable:
        key = (relaxation, *shapes.items())
        with self._lock:
            if key not in self._variants:
                level = (
                    logging.WARNING
                    if relaxation.ranks or shapes is not self._fixed
                    else logging.INFO
                )
                logging.getLogger("scratchv").log(
                    level, "compiling %s again: %s", self._source.name, why
                )
                self._variants[key] = self._build(self._source.relaxed(relaxation), shapes or None)
                if len(self._variants) > _KEPT_VARIANTS:
                    self._variants.popitem(last=False)
            self._variants.move_to_end(key)
            return self._variants[key]
