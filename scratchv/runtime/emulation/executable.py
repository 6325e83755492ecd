"""A model that runs under emulation, from a dirty arena with a guard on either side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scratchv.backends.arena_layout import ArenaSpan
from scratchv.backends.llvm.object_file import ObjectFile
from scratchv.errors import InputError, InternalError
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import concrete_shape
from scratchv.runtime.artifact import KernelCall
from scratchv.runtime.emulation.boards import Board
from scratchv.runtime.emulation.firmware import Counts, Firmware
from scratchv.runtime.executable import Executable, Offered

_GUARD_BYTES = 1024


class EmulatedExecutable(Executable):
    def __init__(self, board: Board, model: ObjectFile, kernels: Sequence[KernelCall] = ()) -> None:
        """`kernels` are those of an object that was built for profiling."""
        super().__init__(model.interface)
        self.board, self.model, self.kernels = board, model, kernels
        self.messages = model.messages
        layout = model.layout
        # Aligned as the header asks, and no better.
        self._start = _GUARD_BYTES + layout.alignment
        self._size = self._start + layout.size + _GUARD_BYTES
        places = [self._start + span.offset for span in (*layout.inputs, *layout.outputs)]
        self._firmware = Firmware(board, model, self._size, [self._start, *places], len(kernels))

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        return self.measure(inputs)[0]

    def measure(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Array], Counts]:
        arrays, _ = self.interface.accept(inputs)
        layout = self.model.layout
        before = np.random.default_rng(0).integers(0, 256, self._size, np.uint8)
        with self._lock:
            spans = (*layout.inputs, *layout.state)
            for span, array in zip(spans, (*arrays, *self.state), strict=True):
                self._bytes(before, span)[:] = np.frombuffer(array.tobytes(), np.uint8)
            status, after, counts = self._firmware.run(before)
            for guard in (slice(self._start), slice(self._start + layout.size, None)):
                if not np.array_equal(before[guard], after[guard]):
                    raise InternalError("the compiled code wrote outside the arena")
            if status:
                raise InputError(self.model.messages[status - 1])
            self.state = tuple(
                self._bytes(after, span).copy().view(old.dtype).reshape(old.shape)
                for span, old in zip(layout.state, self.state, strict=True)
            )
        outputs = {}
        for port, span in zip(self.interface.outputs, layout.outputs, strict=True):
            elements = self._bytes(after, span).copy().view(port.dtype.numpy)
            outputs[port.name] = elements.reshape(concrete_shape(port.shape, {}, port.name))
        return outputs, counts

    def _bytes(self, memory: Array, span: ArenaSpan) -> Array:
        return memory[self._start + span.offset : self._start + span.end]
