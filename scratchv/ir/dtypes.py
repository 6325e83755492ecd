"""Element types."""

from __future__ import annotations

from enum import Enum
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from scratchv.errors import UnsupportedError

Array: TypeAlias = npt.NDArray[Any]


class DataType(Enum):
    """An element type. Its value is its name in IR text."""

    BOOL = "bool"
    INT8 = "i8"
    INT16 = "i16"
    INT32 = "i32"
    INT64 = "i64"
    UINT8 = "u8"
    UINT16 = "u16"
    UINT32 = "u32"
    UINT64 = "u64"
    FLOAT16 = "f16"
    FLOAT32 = "f32"
    FLOAT64 = "f64"
    INDEX = "index"  # signed, and as wide as the target's pointers

    # Enum's own hash runs in Python, and types key many hot tables.
    __hash__ = object.__hash__

    def __init__(self, text: str) -> None:
        code = {"bool": "?", "index": "i8"}.get(text) or f"{text[0]}{int(text[1:]) // 8}"
        self.numpy: np.dtype[Any] = np.dtype(code)
        self.bytes: int = self.numpy.itemsize
        self.bits: int = 8 * self.bytes
        self.is_float: bool = self.numpy.kind == "f"
        self.is_signed: bool = self.numpy.kind == "i"
        self.is_integer: bool = self.numpy.kind in "iu"

    def __str__(self) -> str:
        return str(self.value)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Lets NumPy take a `DataType` wherever it takes a dtype."""
        return self.numpy

    @property
    def lowest(self) -> float:
        """The value that never wins a maximum."""
        if self.is_integer:
            return int(np.iinfo(self.numpy).min)
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> float:
        """The value that never wins a minimum."""
        if self.is_integer:
            return int(np.iinfo(self.numpy).max)
        return np.inf if self.is_float else True

    @staticmethod
    def from_numpy(dtype: npt.DTypeLike) -> DataType:
        found = _FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="))
        if found is None:
            raise UnsupportedError(f"the element type {np.dtype(dtype)} is not supported")
        return found


_FROM_NUMPY = {dtype.numpy: dtype for dtype in DataType if dtype is not DataType.INDEX}
