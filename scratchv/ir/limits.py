"""Limits, set above real models and checked before anything is allocated."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.errors import UnsupportedError
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.shapes import format_shape

MAX_TENSOR_BYTES = 16 << 30
MAX_RANK = 32
MAX_NESTING = 32
NO_BOUND = 2**31 - 1  # the bound of a size that data decides, when nothing else limits it


def check_tensor_size(dtype: DataType, shape: Sequence[Dim], what: str = "a tensor") -> None:
    """Symbolic and empty dimensions count as 1."""
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"{what} has {len(shape)} dimensions; the limit is {MAX_RANK}")
    size = dtype.bytes
    for dim in shape:
        if isinstance(dim, int) and dim > 1:
            size *= dim
    if size > MAX_TENSOR_BYTES:
        raise UnsupportedError(
            f"{what} of type {dtype}{format_shape(shape)} needs {size >> 30:,} GiB; "
            f"the limit for one tensor is {MAX_TENSOR_BYTES >> 30} GiB"
        )
