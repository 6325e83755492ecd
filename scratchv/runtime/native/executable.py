"""Running compiled code in this process: one native call an inference.

Small models take a few microseconds, so the usual case (a dict of plain arrays, shaped as last
time) does little more than fill in a frame that an earlier run prepared.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from numpy import empty, ndarray

from scratchv.backends.llvm.interrupts import INTERRUPTED
from scratchv.backends.llvm.jit import Library
from scratchv.errors import InputError
from scratchv.ir import generator
from scratchv.ir.convention import Role, entry_slots
from scratchv.ir.dtypes import Array
from scratchv.runtime.artifact import Artifact
from scratchv.runtime.executable import Executable, Offered
from scratchv.runtime.native.cpython import raise_fetched
from scratchv.runtime.native.frame import Frame
from scratchv.runtime.native.interrupts import (
    alarm_for_this_thread,
    alarm_with,
    interrupt_functions,
)
from scratchv.runtime.native.memory import address_of
from scratchv.runtime.native.sizes import Sizes
from scratchv.runtime.native.threads import POOL, support_functions
from scratchv.runtime.stopping import STOP_CHECK

_REMEMBERED_SIZES = 256
_WORTH_GIVING_BACK = 8 << 20
_MUCH_SMALLER = 4
_PATIENCE = 16  # runs
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # calling it releases the GIL


class NativeExecutable(Executable):
    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact.interface)
        self.artifact = artifact = artifact.aligned()
        self.messages = artifact.messages
        base = address_of(artifact.weights)
        imports = {name: base + offset for name, offset in artifact.offsets.items()}
        if artifact.calls("sv_launch") or artifact.kernels is not None:
            imports |= support_functions()
        self._has_loops = artifact.calls("sv_interrupted")
        if self._has_loops:
            imports |= interrupt_functions()
        self._library = Library(artifact.code, imports, ["sv_run"])
        self._entry = _ENTRY(self._library.addresses["sv_run"])
        stateful = self.state or self.interface.growing
        self._is_plain = artifact.threads == 1 and not stateful and not self._has_loops
        self.growing: Sequence[int] = ()  # the buffers' addresses, which `GrowingExecutable` sets
        self._slots = entry_slots(self.interface)
        self._sized = [slot for slot in self._slots if slot.role is not Role.GROWING]
        self._idle: list[Frame] = []
        self._watches_memory = bool(self.interface.segments)
        self._most_held = self._small_runs = 0
        self._sizes: dict[tuple[Any, ...], Sizes] = {}

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self._slots, self.interface.segments)
        try:
            held: object
            # `held` keeps the arrays alive, whatever another thread does to the caller's dict.
            if type(inputs) is not dict or not frame.take(held := inputs.copy()):
                held = self._prepare(frame, inputs)
                self._watches_memory |= frame.bytes_held() > _WORTH_GIVING_BACK
            outputs = {}
            if offered and (self.interface.bounds or not frame.fits(offered)):
                offered = None
            for name, word, shape, dtype, own in frame.outputs:
                if own is None:
                    array = offered[name] if offered and name in offered else empty(shape, dtype)
                    outputs[name] = array
                    frame.words[word] = address_of(array)
                else:
                    outputs[name] = own  # for now, to keep the order
            status = self._entry(frame.table) if self._is_plain else self._call_with_state(frame)
            del held
            if status:
                raise frame.segments.failure(self.artifact.messages[status - 1])
            for name, _, _, _, own in frame.outputs:
                if own is not None:
                    outputs[name] = own.copy()
            if self.interface.bounds:
                assert frame.sizes is not None
                found, blocks = frame.found.tolist(), frame.segments.blocks
                return frame.sizes.trim(self.interface, outputs, found, blocks)
            return outputs
        except MemoryError as error:
            raise InputError(f"there is not enough memory for these inputs: {error}") from None
        finally:
            self._idle.append(frame)
            if self._watches_memory:
                self._give_back_memory(frame)

    def _give_back_memory(self, frame: Frame) -> None:
        """Drops the frames once runs have long been far smaller than the one that grew them."""
        self._most_held = held = max(self._most_held, frame.bytes_held())
        is_small = held > _WORTH_GIVING_BACK and frame.bytes_used() * _MUCH_SMALLER < held
        self._small_runs = self._small_runs + 1 if is_small else 0
        if self._small_runs >= _PATIENCE:
            self._idle.clear()
            self._most_held = self._small_runs = 0
            self._watches_memory = bool(self.interface.segments)

    def accept(self, inputs: Mapping[str, Any]) -> tuple[list[Array], Sizes]:
        """The inputs as contiguous arrays, and their sizes, which a run then finds ready."""
        accepted, symbols = self.interface.accept(inputs)
        key = tuple([array.shape for array in accepted])
        if (sizes := self._sizes.get(key)) is None:
            if len(self._sizes) >= _REMEMBERED_SIZES:
                self._sizes.clear()
            sizes = self._sizes[key] = Sizes.of(self._sized, symbols)
        return accepted, sizes

    def _prepare(self, frame: Frame, inputs: Mapping[str, Any]) -> object:
        """Sizes the frame for inputs of any kind, and returns the arrays that it points at."""
        ports = self.interface.inputs
        if type(inputs) is dict:
            held = inputs.copy()
            arrays = [held.get(port.name) for port in ports]
            sizes = self._sizes.get(tuple(type(a) is ndarray and a.shape for a in arrays))
            if sizes is not None and sizes is not frame.sizes:
                frame.resize(sizes)
                if frame.take(held):
                    return held
        accepted, sizes = self.accept(inputs)
        if sizes is not frame.sizes:
            frame.resize(sizes)
        return frame.hand_over(frame.inputs, accepted)

    def _call_with_state(self, frame: Frame) -> int:
        if frame.growing is not self.growing:
            for word, address in zip(frame.growing_words, self.growing, strict=True):
                frame.words[word] = address
            frame.growing = self.growing
        if not self.interface.state:
            return self._call(frame)
        if self.interface.generator is not None and len(self.interface.state) == 1:
            return self._call_with_generator(frame)
        with self._lock:
            status, following = self._call_from(self.state, frame)
            if not status:
                self.state = following
            return status

    def _call_with_generator(self, frame: Frame) -> int:
        """Its next state is known beforehand, so runs need not take turns."""
        with self._lock:
            state = self.state
            self.state = following = (state[0] + generator.STEP,)
        status = 1
        try:
            status, _ = self._call_from(state, frame)
            return status
        finally:
            if status:
                with self._lock:
                    self.state = state if self.state is following else self.state

    def _call_from(self, given: Sequence[Array], frame: Frame) -> tuple[int, tuple[Array, ...]]:
        held, following = frame.hand_over(frame.state, given), []
        for _, word, shape, dtype, own in frame.next_state:
            following.append(empty(shape, dtype) if own is None else own)
            if own is None:
                frame.words[word] = address_of(following[-1])
        status = self._call(frame)
        del held
        for number, (*_, own) in enumerate(frame.next_state):
            if own is not None:
                following[number] = own.copy()
        return status, tuple(following)

    def _call(self, frame: Frame) -> int:
        if self._has_loops:
            if (check := STOP_CHECK.get()) is not None:
                with alarm_with(check) as frame.context.alarm:
                    return self._enter(frame)
            frame.context.alarm = alarm_for_this_thread()
        return self._enter(frame)

    def _enter(self, frame: Frame) -> int:
        context, threads = frame.context, self.artifact.threads
        if threads == 1:
            status: int = self._entry(frame.table)
        else:
            status = POOL.call(self._entry, frame.table, context, threads)
        if status == INTERRUPTED:
            raise_fetched(*context.raised)
        return status
