"""Element types, and the data of stored tensors, in the model's file or beside it."""

from __future__ import annotations

import math
import os
import stat
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from onnx import SparseTensorProto, TensorProto

from scratchv.errors import ModelError, UnsupportedError
from scratchv.ir.dtypes import Array, DataType, unpack_nibbles
from scratchv.ir.limits import check_tensor_size
from scratchv.support.mapping import read_bytes
from scratchv.support.steady_files import watch

_TYPES: dict[int, DataType] = {
    TensorProto.BOOL: DataType.BOOL,
    TensorProto.INT4: DataType.INT4,
    TensorProto.INT8: DataType.INT8,
    TensorProto.INT16: DataType.INT16,
    TensorProto.INT32: DataType.INT32,
    TensorProto.INT64: DataType.INT64,
    TensorProto.UINT4: DataType.UINT4,
    TensorProto.UINT8: DataType.UINT8,
    TensorProto.UINT16: DataType.UINT16,
    TensorProto.UINT32: DataType.UINT32,
    TensorProto.UINT64: DataType.UINT64,
    TensorProto.FLOAT16: DataType.FLOAT16,
    TensorProto.BFLOAT16: DataType.BFLOAT16,
    TensorProto.FLOAT: DataType.FLOAT32,
    TensorProto.DOUBLE: DataType.FLOAT64,
}
TYPE_CODES = {dtype: code for code, dtype in _TYPES.items()}

# Where a tensor without `raw_data` keeps its elements. Other types use `int32_data`.
_FIELDS: dict[DataType, tuple[str, type]] = {
    DataType.FLOAT32: ("float_data", np.float32),
    DataType.FLOAT64: ("double_data", np.float64),
    DataType.INT64: ("int64_data", np.int64),
    DataType.UINT32: ("uint64_data", np.uint64),
    DataType.UINT64: ("uint64_data", np.uint64),
}


def element_type(code: int, what: str = "a tensor") -> DataType:
    if code in _TYPES:
        return _TYPES[code]
    if not code or code not in TensorProto.DataType.values():
        raise ModelError(f"{what} has no valid element type (its code is {code})")
    name = TensorProto.DataType.Name(code).lower()
    raise UnsupportedError(f"{what} has the element type {name}, which is not supported")


class Span(NamedTuple):
    """Some bytes of the model's file."""

    offset: int
    size: int


class TensorReader:
    """Reads tensors without needless copies. `path` is the model's, if it came from a file."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.external_files: dict[str, None] = {}

    def read(self, tensor: TensorProto, span: Span | None = None) -> Array:
        """`span` stands for a `raw_data` that was left in the file."""
        what = f'the tensor "{tensor.name}"' if tensor.name else "the tensor"
        dtype = element_type(tensor.data_type, what)
        shape = _checked_shape(tuple(tensor.dims), dtype, what)
        count = math.prod(shape)
        if dtype.bits > 4:
            return self._elements(tensor, span, dtype, count, what).reshape(shape)
        pairs = self._elements(tensor, span, DataType.UINT8, (count + 1) // 2, what)
        return unpack_nibbles(pairs, dtype, count).reshape(shape)

    def read_sparse(self, tensor: SparseTensorProto) -> Array:
        what = f'the sparse tensor "{tensor.values.name}"'
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        shape = _checked_shape(tuple(tensor.dims), DataType.from_numpy(values.dtype), what)
        dense = np.zeros(shape, values.dtype)
        try:
            places = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, shape)
            dense[places] = values
        except (IndexError, TypeError, ValueError) as error:
            raise ModelError(f"{what} has indices that do not fit it: {error}") from None
        return dense

    def _elements(
        self, tensor: TensorProto, span: Span | None, dtype: DataType, count: int, what: str
    ) -> Array:
        may_be_packed = dtype is DataType.UINT8
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, count * dtype.bytes, may_be_packed, what)
        elif span is not None:
            raw = self._internal(span, may_be_packed, what)
        elif tensor.HasField("raw_data"):
            raw = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            raw = _listed(tensor, dtype).view(np.uint8)
        if raw.size != count * dtype.bytes:
            raise ModelError(
                f"{what} holds {raw.size:,} bytes, but its shape {list(tensor.dims)} "
                f"needs {count * dtype.bytes:,}"
            )
        elements: Array = raw != 0 if dtype is DataType.BOOL else raw.view(dtype.numpy)
        return elements

    def _internal(self, span: Span, may_be_packed: bool, what: str) -> Array:
        assert self._path is not None
        try:
            return read_bytes(self._path, *span, may_be_packed)
        except OSError as error:
            raise ModelError(f"{what} cannot be read: {error.strerror}") from None

    def _external(self, tensor: TensorProto, size: int, may_be_packed: bool, what: str) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        where = f'{what} is stored in "{location}"'
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            raise ModelError(f"{where}, at an offset or length that is no number") from None
        if offset < 0 or length != size:
            raise ModelError(f"{where} as {length:,} bytes at {offset:,}, but it needs {size:,}")
        try:
            path = self._confined(location, where)
            watch(path)
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ModelError(f"{where}, which is not a file")
            if offset + size > status.st_size:
                raise ModelError(
                    f"{where}, which is cut off: it has {status.st_size:,} bytes, "
                    f"and needs {offset + size:,}"
                )
            self.external_files[location] = None
            return read_bytes(path, offset, size, may_be_packed)
        except FileNotFoundError:
            raise ModelError(f"{where}, which is missing. Put it beside the model") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise ModelError(f"{where}, which cannot be read: {error}") from None

    def _confined(self, location: str, where: str) -> Path:
        if self._path is None:
            raise ModelError(f"{where}. Pass the model's path, or load its external data first")
        folder = self._path.parent.resolve()
        written = Path(os.path.normpath(folder / location))
        # A download cache makes the model and its data links into one other folder.
        homes = (folder, self._path.resolve().parent)
        if (
            PureWindowsPath(location).anchor
            or not written.is_relative_to(folder)
            or not any(map(written.resolve().is_relative_to, homes))
        ):
            raise ModelError(f"{where}, which is outside the model's folder")
        return written


def _checked_shape(shape: tuple[int, ...], dtype: DataType, what: str) -> tuple[int, ...]:
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has a negative size in its shape {list(shape)}")
    check_tensor_size(dtype, shape, what)
    return shape


def _listed(tensor: TensorProto, dtype: DataType) -> Array:
    field, listed_type = _FIELDS.get(dtype, ("int32_data", np.int32))
    listed: Array = np.array(getattr(tensor, field), listed_type)
    return listed.astype(np.uint16 if dtype.is_half else dtype.numpy)  # halves as bits
