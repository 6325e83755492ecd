"""Element types."""

from __future__ import annotations

from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from scratchv.errors import UnsupportedError

Array: TypeAlias = npt.NDArray[Any]

# For each type whose name is not NumPy's kind and a width: its arrays' type, kind and width.
_IRREGULAR = {
    "bool": ("bool", "b", 8),
    "index": ("int64", "i", 64),
    "i4": ("int4", "i", 4),
    "u4": ("uint4", "u", 4),
    "bf16": ("bfloat16", "f", 16),
}
_OF_ML_DTYPES = {_IRREGULAR[text][0]: text for text in ("i4", "u4", "bf16")}


class DataType(Enum):
    """An element type. Its value is its name in IR text.

    `bytes` is an element's size in an array, and `bits` its size in a stored constant.
    """

    BOOL = "bool"
    INT4 = "i4"
    INT8 = "i8"
    INT16 = "i16"
    INT32 = "i32"
    INT64 = "i64"
    UINT4 = "u4"
    UINT8 = "u8"
    UINT16 = "u16"
    UINT32 = "u32"
    UINT64 = "u64"
    FLOAT16 = "f16"
    BFLOAT16 = "bf16"
    FLOAT32 = "f32"
    FLOAT64 = "f64"
    INDEX = "index"  # signed, and as wide as the target's pointers

    # Enum's own hash runs in Python, and types key many hot tables.
    __hash__ = object.__hash__

    def __init__(self, text: str) -> None:
        regular = text not in _IRREGULAR and (
            f"{text[0]}{int(text[1:]) // 8}",
            text[0],
            int(text[1:]),
        )
        self._code, kind, bits = regular or _IRREGULAR[text]
        self.kind: str = kind  # as NumPy's, which calls the types of ml_dtypes all "V"
        self.bytes: int = -(-bits // 8)
        self.bits: int = bits
        self.is_float: bool = kind == "f"
        self.is_signed: bool = kind == "i"
        self.is_integer: bool = kind in "iu"
        self.is_half: bool = self.is_float and bits == 16

    def __str__(self) -> str:
        return str(self.value)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self._code not in _OF_ML_DTYPES:
            return np.dtype(self._code)
        import ml_dtypes  # a start from the cache seldom needs it

        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self._code))
        return found

    @property
    def dtype(self) -> np.dtype[Any]:
        """Lets NumPy take a `DataType` wherever it takes a dtype."""
        return self.numpy

    @property
    def computes_in(self) -> DataType:
        """The type itself, unless it is only for storage."""
        return _COMPUTES_IN.get(self, self)

    @property
    def precision(self) -> int:
        """A float's significant bits, with the one that is not stored."""
        return 8 if self is DataType.BFLOAT16 else int(np.finfo(self.numpy).nmant) + 1

    @property
    def lowest(self) -> float:
        """The value that never wins a maximum."""
        if self.is_integer:
            return -(1 << (self.bits - 1)) if self.is_signed else 0
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> float:
        """The value that never wins a minimum."""
        if self.is_integer:
            return (1 << (self.bits - self.is_signed)) - 1
        return np.inf if self.is_float else True

    @staticmethod
    def from_numpy(dtype: npt.DTypeLike) -> DataType:
        found = _FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="))
        if found is None and (text := _OF_ML_DTYPES.get(np.dtype(dtype).name)):
            return DataType(text)
        if found is None:
            raise UnsupportedError(f"the element type {np.dtype(dtype)} is not supported")
        return found


_COMPUTES_IN = {
    DataType.INT4: DataType.INT8,
    DataType.UINT4: DataType.UINT8,
    DataType.FLOAT16: DataType.FLOAT32,
    DataType.BFLOAT16: DataType.FLOAT32,
}
_FROM_NUMPY = {
    dtype.numpy: dtype
    for dtype in DataType
    if dtype is not DataType.INDEX and dtype.value not in _OF_ML_DTYPES.values()
}


def array_type(name: str) -> np.dtype[Any]:
    """By NumPy's name for it, which NumPy itself knows only once `ml_dtypes` is imported."""
    return DataType(_OF_ML_DTYPES[name]).numpy if name in _OF_ML_DTYPES else np.dtype(name)


def widened(array: Array) -> Array:
    """The same numbers, in the type that they compute in."""
    if array.dtype not in _FROM_NUMPY and array.dtype.name not in _OF_ML_DTYPES:
        return array
    dtype = _FROM_NUMPY.get(array.dtype) or DataType.from_numpy(array.dtype)
    return array.astype(dtype.computes_in.numpy, copy=False)


def pack_nibbles(array: Array) -> Array:
    """4-bit elements in row-major order, two to a byte, the first in its low half."""
    nibbles = np.ravel(array).view(np.uint8)
    pairs: Array = nibbles[::2] & 15
    pairs[: nibbles.size // 2] |= nibbles[1::2] << 4
    return pairs


def unpack_nibbles(pairs: Array, dtype: DataType, count: int) -> Array:
    """The first `count` elements of what `pack_nibbles` gives."""
    return np.stack([pairs & 15, pairs >> 4], axis=1).reshape(-1)[:count].view(dtype.numpy)
