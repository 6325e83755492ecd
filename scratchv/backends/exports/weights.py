"""A model's constants as one block of bytes, inside the object or in a file beside it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from scratchv.ir.dtypes import Array

FILE_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 18
_MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's
_NUMPY = SimpleNamespace(add=np.add, mul=np.multiply, xor=np.bitwise_xor, shr=np.right_shift)


def checksum_term(ops: Any, word: Any, position: Any) -> Any:
    """What a u64 adds to the checksum. `ops` does the arithmetic: a builder, or NumPy.

    Each step can be undone, so any change to one word changes the sum. Zeros add nothing.
    """
    for mixer in _MIXERS:
        word = ops.mul(ops.xor(word, ops.shr(word, 32)), mixer)
    return ops.mul(word, ops.add(ops.mul(position, 2), 1))


class Weights:
    """Equal arrays share a place."""

    def __init__(self, alignment: int, start: int = 0) -> None:
        self.alignment = alignment
        self._start = self.end = start
        self._placed: dict[bytes, tuple[int, Array]] = {}
        self._seen: dict[int, tuple[int, Array]] = {}  # holds each array, so its id stays its own

    def __bool__(self) -> bool:
        return bool(self._placed)

    def place(self, array: Array) -> int:
        if id(array) not in self._seen:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            key = xxhash.xxh3_128_digest(data.data) + bytes([array.itemsize])
            if key not in self._placed:
                offset = self.end + -self.end % max(self.alignment, array.itemsize)
                self._placed[key], self.end = (offset, data), offset + data.size
            self._seen[id(array)] = self._placed[key][0], array
        return self._seen[id(array)][0]

    def pieces(self) -> Iterator[bytes | memoryview]:
        """The block in order, without a copy of it."""
        end = self._start
        for offset, data in self._placed.values():
            yield from (bytes(offset - end), data.data)
            end = offset + data.size

    def write_to(self, block: memoryview) -> None:
        for offset, data in self._placed.values():
            block[offset : offset + data.size] = data.data

    def digest(self) -> bytes:
        places = (key + offset.to_bytes(8, "little") for key, (offset, _) in self._placed.items())
        return xxhash.xxh3_128_digest(b"".join(places))


class WeightFile(Weights):
    """The block between two copies of a seal, which the object knows.

    The second shows up a download that reserved the whole length, and then stopped.
    """

    def __init__(self) -> None:
        super().__init__(FILE_ALIGNMENT, start=FILE_ALIGNMENT)

    @cached_property
    def seal(self) -> bytes:
        """Ask only once every array has its place."""
        return b"ScratchV weights" + self.digest()

    @cached_property
    def checksum(self) -> int:
        """Of the words between the seals. Compiled code works it out too, so it is no library's."""
        total = 0
        for offset, data in self._placed.values():
            for start in range(0, data.size, _CHUNK_BYTES):
                chunk = data[start : start + _CHUNK_BYTES]
                words = np.pad(chunk, (0, -chunk.size % 8)).view("<u8")
                positions = np.arange(words.size, dtype=np.uint64) + (offset + start) // 8
                total += int(checksum_term(_NUMPY, words, positions).sum())
        return total % (1 << 64)

    @property
    def size(self) -> int:
        return self.end + -self.end % FILE_ALIGNMENT + len(self.seal)

    def pieces(self) -> Iterator[bytes | memoryview]:
        yield self.seal.ljust(FILE_ALIGNMENT, b"\0")
        yield from super().pieces()
        yield bytes(-self.end % FILE_ALIGNMENT) + self.seal
