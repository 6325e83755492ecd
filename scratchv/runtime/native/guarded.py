"""A debugging run that catches compiled code straying outside its buffers.

Every buffer starts dirty and lies between two bands of a known byte, so a stray write is reported
and a stray or uninitialised read of a float gives NaN. Where the system allows, a page that cannot
be touched follows each input and output at once, and even a harmless read there ends the process.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from scratchv.errors import InternalError
from scratchv.ir.convention import Role, Slot
from scratchv.ir.dtypes import Array
from scratchv.runtime.executable import Offered
from scratchv.runtime.native.executable import NativeExecutable
from scratchv.runtime.native.frame import Frame
from scratchv.runtime.native.memory import ALIGNMENT, address_of
from scratchv.runtime.native.segments import Segments
from scratchv.runtime.native.sizes import Sizes

_DIRT = 0xFF
_PAGE = mmap.PAGESIZE


class _GuardedBuffer:
    def __init__(self, slot: Slot, shape: tuple[int, ...]) -> None:
        self.slot, dtype = slot, slot.dtype.numpy
        size, align = math.prod(shape) * dtype.itemsize, ALIGNMENT if slot.role is Role.ARENA else 1
        usable = (size // _PAGE + 2) * _PAGE
        block = np.frombuffer(mmap.mmap(-1, usable + _PAGE), np.uint8)
        block[:] = _DIRT
        if _forbid(address_of(block) + usable):
            block = block[:usable]
        start = (usable - size) // align * align
        self.address = address_of(block) + start
        self.array = block[start : start + size].view(dtype).reshape(shape)
        self._bands = {"before": block[:start], "after": block[start + size :]}

    def check(self) -> None:
        for side, band in self._bands.items():
            if (band != _DIRT).any():
                raise InternalError(f"the compiled code wrote {side} {self.slot}")


def _forbid(page: int) -> bool:
    if sys.platform == "win32":
        return False
    return bool(ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(_PAGE), 0) == 0)


class GuardedExecutable(NativeExecutable):
    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        interface = self.interface
        arrays, symbols = interface.accept(inputs)
        sizes, frame = Sizes.of(self._slots, symbols), Frame(self._slots)
        buffers = []
        for word, (slot, shape) in enumerate(zip(self._slots, sizes.capacities, strict=True), 1):
            if slot.role is Role.SYMBOL:
                frame.words[word] = symbols[slot.name]
            else:
                buffers.append(_GuardedBuffer(slot, shape))
                frame.words[word] = buffers[-1].address
        sources = [buffer for buffer in buffers if buffer.slot.role.is_given]

        def new_segment(size: int) -> Array:
            buffers.append(_GuardedBuffer(self._slots[0], (size,)))
            return buffers[-1].array

        frame.segments = Segments(interface.segments, frame.context, new_segment)

        def written(role: Role) -> list[Array]:
            return [buffer.array.copy() for buffer in buffers if buffer.slot.role is role]

        with self._lock:
            given = [*arrays, *self.state]
            for source in sources:
                source.array[...] = given[source.slot.number]
            status = self._call(frame)
            for buffer in buffers:
                buffer.check()
            for source in sources:
                if source.array.tobytes() != given[source.slot.number].tobytes():
                    raise InternalError(f"the compiled code changed {source.slot}")
            if status:
                raise frame.segments.failure(self.artifact.messages[status - 1])
            self.state = tuple(written(Role.NEXT_STATE))
        names = [port.name for port in interface.outputs]
        found = [int(size) for array in written(Role.FOUND_SIZES) for size in array]
        outputs = dict(zip(names, written(Role.OUTPUT), strict=True))
        return sizes.trim(interface, outputs, found, frame.segments.blocks)
