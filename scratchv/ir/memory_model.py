"""Buffers as the interpreter sees them: every access is checked against the allocation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.dtypes import Array, DataType


class Pointer(NamedTuple):
    memory: Array  # the whole allocation, as bytes
    start: int
    dtype: DataType

    @staticmethod
    def to(array: Array, dtype: DataType, writable: bool = True) -> Pointer:
        memory = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        memory.flags.writeable &= writable
        return Pointer(memory, 0, dtype)

    @staticmethod
    def allocate(size: int, dtype: DataType) -> Pointer:
        """Filled with NaN's bits, so that reading before writing shows."""
        return Pointer(np.full(size * dtype.bytes, 0xFF, np.uint8), 0, dtype)

    def view(self, start: int, dtype: DataType) -> Pointer:
        return Pointer(self.memory, self.start + start * self.dtype.bytes, dtype)

    def _bytes(
        self, index: Array, shape: tuple[int, ...], mask: Array | None
    ) -> tuple[Array, Array]:
        """Which lanes are active, and the addresses of their bytes."""
        positions = np.ravel(index if index.ndim or not shape else index + np.arange(shape[0]))
        active = np.broadcast_to(True if mask is None else mask, positions.shape)
        first = self.start + positions[active] * self.dtype.bytes
        if first.size and (first.min() < 0 or first.max() + self.dtype.bytes > self.memory.size):
            raise IRError(f"an access at {positions[active].tolist()} is outside its buffer")
        return active, (first[:, None] + np.arange(self.dtype.bytes)).ravel()

    def load(self, index: Array, shape: tuple[int, ...], mask: Array | None = None) -> Array:
        active, addresses = self._bytes(index, shape, mask)
        result = np.zeros(active.shape, self.dtype.numpy)
        result[active] = self.memory[addresses].view(self.dtype.numpy)
        return result.reshape(shape)

    def store(self, value: Array, index: Array, mask: Array | None = None) -> None:
        if not self.memory.flags.writeable:
            raise IRError("a store goes to a constant or an input")
        active, addresses = self._bytes(index, value.shape, mask)
        self.memory[addresses] = np.ravel(value)[active].view(np.uint8)
