"""The `carry` option: feeding some of a run's outputs to the next run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from scratchv.errors import InputError
from scratchv.ir.carrying import Carry, carried_pairs
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, free_symbols, substitute, symbol_name
from scratchv.ir.interface import Port, named_arrays
from scratchv.runtime.executable import Executable, Offered, Wrapper
from scratchv.runtime.lenient import LenientExecutable
from scratchv.runtime.native.growing import GrowingExecutable


class CarryingExecutable(Wrapper):
    """Its state is the model's own, and then, once it has run, the carried tensors."""

    def __init__(self, usual: Executable, carry: Carry) -> None:
        self._pairs = carried_pairs(usual.interface, carry)
        presents = {present.name for present, _ in self._pairs}
        self._pasts = [past.name for _, past in self._pairs]
        inner = usual.usual if isinstance(usual, LenientExecutable) else usual
        self._growing = inner if isinstance(inner, GrowingExecutable) else None
        grown = self._growing.pasts if self._growing else set()
        self._copied = [(a.name, b.name) for a, b in self._pairs if b.name not in grown]
        self._is_held = False  # whether `_growing` has its tensors, and `_carried` only the rest
        self._carried: dict[str, Array] = {}
        inputs = tuple(p for p in usual.interface.inputs if p.name not in self._pasts)
        outputs = tuple(p for p in usual.interface.outputs if p.name not in presents)
        self._names = {port.name for port in inputs}
        # The first carried tensor shows whether a size such as the batch's has changed.
        present, past = self._pairs[0]
        kept = [(n, dim) for n, dim in enumerate(past.shape) if present.shape[n : n + 1] == (dim,)]
        self._ties = [
            (port.name, port.shape.index(dim), own_axis)
            for own_axis, dim in kept
            for port in [port for port in inputs if symbol_name(dim) and dim in port.shape][:1]
        ]
        super().__init__(usual, replace(usual.interface, inputs=inputs, outputs=outputs))

    @property
    def state(self) -> tuple[Array, ...]:
        return (*self.usual.state, *self._all_carried().values())

    @state.setter
    def state(self, state: tuple[Array, ...]) -> None:
        """Copies, as a decoder that is told to go back writes over its cache where it lies."""
        own = len(state) - len(self._pairs)
        if own < len(self.usual.interface.state):
            own = len(state)
        self.usual.state, self._is_held = state[:own], False
        self._carried = {name: x.copy() for name, x in zip(self._pasts, state[own:], strict=False)}

    @property
    def is_stateful(self) -> bool:
        return True

    def reset(self) -> None:
        with self._lock:
            self.usual.reset()
            self._carried, self._is_held = {}, False

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """The state that is put back views the buffers, so they get their old rows back first."""
        with super().undone_on_error():
            if self._growing:
                self._growing.settle()
            try:
                yield
            except BaseException:
                if self._growing:
                    self._growing.undo()
                raise

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        with self._lock:
            if not isinstance(inputs, Mapping) or inputs.keys() != self._names:
                self._check_names(inputs)
            if self._growing:
                try:
                    return self._append(self._growing, inputs, offered)
                except InputError:  # another reading of the model may take them
                    self._carried, self._is_held = self._all_carried(), False
            given = self.with_carried(inputs)
            try:
                outputs = self.usual.run(given, offered)
            except InputError:
                named_arrays(self.interface.inputs, inputs)  # says it without the carried ports
                raise
            self._carried = {past.name: outputs.pop(present.name) for present, past in self._pairs}
            return outputs

    def _append(
        self, growing: GrowingExecutable, inputs: Mapping[str, Any], offered: Offered
    ) -> dict[str, Array]:
        carried = self._carried
        if not self._is_held:
            growing.hold(carried := carried or self._empty_state(inputs))
        outputs = growing.append({**inputs, **{n: carried[n] for _, n in self._copied}}, offered)
        self._carried = {past: outputs.pop(present) for present, past in self._copied}
        self._is_held = True
        return outputs

    def _all_carried(self) -> dict[str, Array]:
        with self._lock:
            if not (self._growing and self._is_held):
                return self._carried
            held = self._growing.presents()
            return {
                past.name: held[present.name] if present.name in held else self._carried[past.name]
                for present, past in self._pairs
            }

    def with_carried(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """All that the model itself takes. A buffer may be narrower than the ports' type."""
        carried = self._all_carried() or self._empty_state(inputs)
        self._check_ties(inputs, carried[self._pasts[0]])
        pasts = (past for _, past in self._pairs)
        return {**inputs, **{p.name: np.asarray(carried[p.name], p.dtype.numpy) for p in pasts}}

    def presents(self) -> dict[str, Array]:
        """The outputs that the last run kept, as copies in their ports' types."""
        carried = self._all_carried()
        return {a.name: np.array(carried[b.name], a.dtype.numpy) for a, b in self._pairs}

    def _check_names(self, inputs: Mapping[str, Any]) -> None:
        """Any other name may be that of an input with a default."""
        if not isinstance(inputs, Mapping) or not self._names <= inputs.keys():
            named_arrays(self.interface.inputs, inputs)
        if carried := [name for name in self._pasts if name in inputs]:
            raise InputError(f'"{carried[0]}" is carried from run to run, and cannot be given')

    def _sizes(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        arrays = named_arrays(self.interface.inputs, {name: inputs[name] for name in self._names})
        return {
            name: size
            for port in self.interface.inputs
            for dim, size in zip(port.shape, arrays[port.name].shape, strict=False)
            if (name := symbol_name(dim))
        }

    def _check_ties(self, inputs: Mapping[str, Any], first: Array) -> None:
        for name, axis, own_axis in self._ties:
            shape, size = getattr(inputs[name], "shape", ()), first.shape[own_axis]
            if len(shape) > axis and shape[axis] != size:
                past = self._pairs[0][1]
                raise InputError(
                    f'"{name}" makes {past.shape[own_axis]} {shape[axis]}, but the carried '
                    f'"{past.name}" has {size}. Call `reset()` to start afresh'
                )

    def _empty_state(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        sizes = self._sizes(inputs)
        batch = next((s[0] for p in self.interface.inputs if (s := np.shape(inputs[p.name]))), 1)
        return {
            past.name: np.zeros(_first_shape(present, past, sizes, batch), past.dtype.numpy)
            for present, past in self._pairs
        }


def _first_shape(present: Port, past: Port, sizes: Mapping[str, int], batch: int) -> list[int]:
    """An axis that changes from run to run starts at 0, and any other at the size that it keeps."""
    axes = list(zip(past.shape, present.shape or past.shape, strict=True))

    def grows(before: Dim, after: Dim) -> bool:
        if isinstance(before, int) or before == after:
            return False
        mentioned = set(free_symbols(after))
        if not mentioned.isdisjoint(free_symbols(before)):
            return (
                symbol_name(before) not in sizes or substitute(after, sizes) != sizes[str(before)]
            )
        return symbol_name(before) not in sizes and not mentioned <= sizes.keys()

    growing = [grows(*axis) for axis in axes]
    shape = []
    for axis, (before, after) in enumerate(axes):
        own, later = substitute(before, sizes), substitute(after, sizes)
        if growing[axis]:
            shape.append(0)
        elif isinstance(own, int):
            shape.append(own)
        elif isinstance(later, int):  # as a head's width, which GenAI's exports leave open
            shape.append(later if any(growing) else 0)
        elif axis == 0 or not any(growing):
            shape.append(batch)
        else:
            raise InputError(f"nothing decides the size {before} of the carried {past}")
    return shape
