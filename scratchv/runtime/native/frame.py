"""What one native run has to itself: an arena, and the table of the entry's arguments."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from scratchv.backends.llvm.context import RunContext
from scratchv.ir.convention import Role, Slot
from scratchv.ir.dtypes import Array
from scratchv.runtime.native.memory import address_of, allocate
from scratchv.runtime.native.segments import Segments
from scratchv.runtime.native.sizes import Sizes

# Copying this much takes less time than asking Python where an array lies.
_MOST_COPIED_BYTES = 4096

# A port's name, its place in the table of words, and its array's shape and type. A small port also
# has an array in the frame, which the table points at.
_Place = tuple[str, int, tuple[int, ...], np.dtype[Any], Array | None]


class Frame:
    def __init__(self, slots: Sequence[Slot], segments: int = 0) -> None:
        self.slots = [each for each in enumerate(slots, 1) if each[1].role is not Role.GROWING]
        self.context = RunContext(threads=1)
        self.segments = Segments(segments, self.context)
        self.found = np.zeros(0, np.int64)
        self.arena: Array | None = None
        self.arena_used = 0
        self.growing: Sequence[int] = ()
        self.sizes: Sizes | None = None
        self.inputs: list[_Place] = []
        self.outputs: list[_Place] = []
        self.state: list[_Place] = []
        self.next_state: list[_Place] = []
        self._small_blocks: dict[int, tuple[Array, int]] = {}  # by word, with their addresses
        self.words = (ctypes.c_size_t * (1 + len(slots)))(ctypes.addressof(self.context))
        self.table = ctypes.addressof(self.words)
        self.growing_words = [n for n, slot in enumerate(slots, 1) if slot.role is Role.GROWING]

    def resize(self, sizes: Sizes) -> None:
        self.sizes = None  # until all is consistent again
        self.inputs, self.outputs, self.state, self.next_state = [], [], [], []
        for (word, slot), shape in zip(self.slots, sizes.capacities, strict=True):
            if slot.role is Role.INPUT:
                self.inputs.append(self._place(word, slot, shape))
            elif slot.role is Role.OUTPUT:
                self.outputs.append(self._place(word, slot, shape))
            elif slot.role is Role.STATE:
                self.state.append(self._place(word, slot, shape))
            elif slot.role is Role.NEXT_STATE:
                self.next_state.append(self._place(word, slot, shape))
            elif slot.role is Role.SYMBOL:
                self.words[word] = sizes.symbols[slot.name]
            elif slot.role is Role.ARENA:
                self.words[word] = address_of(self._arena_for(shape[0]))
            elif slot.role is Role.FOUND_SIZES:
                self.found = np.zeros(shape, slot.dtype.numpy)
                self.words[word] = address_of(self.found)
        self.sizes = sizes

    def _place(self, word: int, slot: Slot, shape: tuple[int, ...]) -> _Place:
        dtype = slot.dtype.numpy
        if math.prod(shape) * dtype.itemsize > _MOST_COPIED_BYTES:
            return slot.name, word, shape, dtype, None
        if word not in self._small_blocks:
            block = allocate(_MOST_COPIED_BYTES, str(slot))
            self._small_blocks[word] = block, address_of(block)
        block, self.words[word] = self._small_blocks[word]
        return slot.name, word, shape, dtype, ndarray(shape, dtype, block)

    def _arena_for(self, size: int) -> Array:
        self.arena_used = size
        if self.arena is None or self.arena.size < size:
            self.arena = None  # the old one goes first
            self.arena = allocate(size, "the intermediate results of these inputs")
        return self.arena

    def fits(self, outputs: Mapping[str, Array]) -> bool:
        shapes = {name: shape for name, _, shape, *_ in self.outputs}
        return all(array.shape == shapes[name] for name, array in outputs.items())

    def bytes_held(self) -> int:
        return (0 if self.arena is None else self.arena.size) + self.segments.bytes_held()

    def bytes_used(self) -> int:
        """By the last run."""
        return self.arena_used + self.segments.bytes_asked()

    def hand_over(self, places: Sequence[_Place], arrays: Sequence[Array]) -> list[Array]:
        """For arrays of the right shapes and types. Returns those that must outlive the call."""
        held = []
        for (_, word, _, _, own), array in zip(places, arrays, strict=True):
            if own is None:
                held.append(np.require(array, requirements=["C", "A"]))
                self.words[word] = address_of(held[-1])
            else:
                own[...] = array
        return held

    def take(self, inputs: dict[str, Any]) -> bool:
        """Hands the inputs to the code, if they are exactly what the frame is sized for."""
        if self.sizes is None or len(inputs) != len(self.inputs):
            return False
        for name, word, shape, dtype, own in self.inputs:
            array = inputs.get(name)
            if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                return False
            if own is not None:
                own[...] = array
            elif (flags := array.flags).c_contiguous and flags.aligned:
                self.words[word] = address_of(array)
            else:
                return False
        return True
