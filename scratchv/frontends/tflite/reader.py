"""Reads a TFLite flatbuffer into `model.py`'s dataclasses, trusting nothing in it.

The generated accessors follow offsets blindly. Here every read that leaves the file fails, and the
amount of work is tied to the file's size, since offsets may all lead to one long vector.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.sniff import read_model_file
from scratchv.frontends.survey import Signature
from scratchv.frontends.tflite.model import (
    Model,
    Operator,
    Scaling,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
)
from scratchv.ir.dtypes import Array

_IDENTIFIER = b"TFL3"
_SCHEMA_VERSION = 3
_TABLE_COST = 4  # the bytes of the offset that leads to it
_SHARING_ALLOWANCE = 4  # writers may store equal strings and vectors once


def read_model(path: Path) -> Model:
    data = _StrictBytes(read_model_file(path))
    if data[4 : min(8, len(data))] != _IDENTIFIER:
        raise ModelError("this is not a TFLite model: it lacks the identifier TFL3")
    try:
        return _Reader(data).model()
    # What `struct`, `flatbuffers` and NumPy raise for an offset or a length outside the buffer.
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        raise ModelError(
            f"the TFLite file is cut short or damaged: it points outside its {len(data):,} bytes"
        ) from None


@cache
def enum_names(enum: str) -> dict[int, str]:
    """The members of one of the schema's enums, by value."""
    members = vars(getattr(tflite, enum)).items()
    return {value: name for name, value in members if not name.startswith("_")}


class _StrictBytes(bytes):
    """`flatbuffers` reads a string by slicing, which would quietly stop at the end of the file."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.stop is not None and key.stop > len(self):
            raise IndexError(key)
        return super().__getitem__(key)


@cache
def _option_fields(table_name: str) -> dict[str, str]:
    """Each field of an options table, by the schema's name, with the accessor that reads it."""
    members = vars(getattr(tflite, table_name))
    methods = [name for name in members if re.fullmatch(r"(?!Init$)[A-Z]\w*", name)]
    fields = {}
    for name in methods:
        if not re.search(r"^GetRootAs|(BufferHasIdentifier|AsNumpy|Length|IsNone)$", name):
            accessor = f"{name}AsNumpy" if f"{name}AsNumpy" in methods else name
            fields[re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()] = accessor
    return fields


def _element(items: Sequence[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise ModelError(f"{what} {index}, but there are only {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = _SHARING_ALLOWANCE * len(data)
        self._buffers: list[Array | None] = []
        self._kinds: list[tuple[str, bool]] = []

    def model(self) -> Model:
        root = tflite.Model.GetRootAs(self._data)
        if root.Version() != _SCHEMA_VERSION:
            raise UnsupportedError(
                f"the file has schema version {root.Version()}, not {_SCHEMA_VERSION}"
            )
        self._buffers = [self._buffer(table) for table in self._tables(root, "Buffers")]
        self._kinds = [self._kind(table) for table in self._tables(root, "OperatorCodes")]
        tables = enumerate(self._tables(root, "Subgraphs"))
        subgraphs = tuple(self._subgraph(index, table) for index, table in tables)
        if not subgraphs:
            raise ModelError("the model has no subgraph")
        signatures = (self._signature(t, subgraphs) for t in self._tables(root, "SignatureDefs"))
        return Model(root.Version(), subgraphs, tuple(signatures))

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ModelError("the TFLite file is damaged: it lists more than its size can hold")

    def _tables(self, parent: Any, field: str) -> Iterator[Any]:
        count = getattr(parent, f"{field}Length")()
        self._spend(count * _TABLE_COST)
        return map(getattr(parent, field), range(count))

    def _array(self, found: Any) -> Array:
        """The accessors give 0 for a vector that is absent."""
        array = found if isinstance(found, np.ndarray) else np.zeros(0, np.int32)
        self._spend(array.size)
        return array

    def _ints(self, found: Any) -> tuple[int, ...]:
        return tuple(self._array(found).tolist())

    def _text(self, found: bytes | None) -> str:
        self._spend(len(found or b""))
        return (found or b"").decode(errors="replace")

    def _buffer(self, table: Any) -> Array | None:
        data = table.DataAsNumpy()
        if table.Offset() > 1:  # large models keep their weights after the flatbuffer
            data = np.frombuffer(self._data, np.uint8, table.Size(), table.Offset())
        return data if isinstance(data, np.ndarray) and data.size else None

    def _kind(self, table: Any) -> tuple[str, bool]:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return self._text(table.CustomCode()), True
        return enum_names("BuiltinOperator").get(code, f"builtin {code}"), False

    def _subgraph(self, index: int, table: Any) -> Subgraph:
        tensors = enumerate(self._tables(table, "Tensors"))
        operators = enumerate(self._tables(table, "Operators"))
        return Subgraph(
            index,
            self._text(table.Name()),
            tuple(self._tensor(*numbered) for numbered in tensors),
            self._ints(table.InputsAsNumpy()),
            self._ints(table.OutputsAsNumpy()),
            tuple(self._operator(*numbered) for numbered in operators),
        )

    def _tensor(self, index: int, table: Any) -> Tensor:
        name = self._text(table.Name()) or f"tensor{index}"
        shape = self._ints(table.ShapeAsNumpy())
        signature = self._ints(table.ShapeSignatureAsNumpy())
        data = None
        if table.Buffer():  # buffer 0 is empty by convention
            data = _element(self._buffers, table.Buffer(), f'the tensor "{name}" uses buffer')
        return Tensor(
            name,
            enum_names("TensorType").get(table.Type(), f"number {table.Type()}"),
            shape,
            signature if len(signature) == len(shape) else shape,
            data,
            self._scaling(table.Quantization()),
            self._sparsity(table.Sparsity()),
            table.IsVariable(),
        )

    def _scaling(self, table: Any) -> Scaling | None:
        scales = self._array(table and table.ScaleAsNumpy())
        if not any(scales.tolist()):  # some writers store a scale of 0 to mean none
            return None
        zero_points = self._array(table.ZeroPointAsNumpy())
        if zero_points.size <= 1:
            zero_points = np.full(scales.size, zero_points.sum())
        return Scaling(scales, zero_points, table.QuantizedDimension())

    def _sparsity(self, table: Any) -> Sparsity | None:
        if table is None:
            return None
        levels = tuple(
            SparseLevel(
                level.DenseSize(),
                self._index_vector(level.ArraySegmentsType(), level.ArraySegments()),
                self._index_vector(level.ArrayIndicesType(), level.ArrayIndices()),
            )
            for level in self._tables(table, "DimMetadata")
        )
        order, blocked = table.TraversalOrderAsNumpy(), table.BlockMapAsNumpy()
        return Sparsity(self._ints(order), self._ints(blocked), levels)

    def _union(self, enum: str, tag: int, found: Any) -> Any:
        """The table that a union holds, or None if it is absent or newer than our schema."""
        if not tag or found is None or tag not in enum_names(enum):
            return None
        table = getattr(tflite, enum_names(enum)[tag])()
        table.Init(found.Bytes, found.Pos)
        return table

    def _index_vector(self, tag: int, found: Any) -> Array | None:
        table = self._union("SparseIndexVector", tag, found)
        return self._array(table.ValuesAsNumpy()).astype(np.int64) if table else None

    def _operator(self, position: int, table: Any) -> Operator:
        what = f"operator {position} has the operator code"
        kind, is_custom = _element(self._kinds, table.OpcodeIndex(), what)
        options = self._union(
            "BuiltinOptions", table.BuiltinOptionsType(), table.BuiltinOptions()
        ) or self._union("BuiltinOptions2", table.BuiltinOptions2Type(), table.BuiltinOptions2())
        return Operator(
            position,
            kind,
            is_custom,
            self._ints(table.InputsAsNumpy()),
            self._ints(table.OutputsAsNumpy()),
            self._ints(table.IntermediatesAsNumpy()),
            self._options(options) if options else {},
        )

    def _options(self, table: Any) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for name, accessor in _option_fields(type(table).__name__).items():
            value = getattr(table, accessor)()
            if accessor.endswith("AsNumpy"):
                value = self._ints(value)
            options[name] = self._text(value) if isinstance(value, bytes | None) else value
        return options

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        name = self._text(table.SignatureKey())
        what = f'the signature "{name}" uses'
        tensors = _element(subgraphs, table.SubgraphIndex(), f"{what} subgraph").tensors

        def aliases(field: str) -> dict[str, str]:
            return {
                self._text(alias.Name()): _element(
                    tensors, alias.TensorIndex(), f"{what} tensor"
                ).name
                for alias in self._tables(table, field)
            }

        return Signature(name, aliases("Inputs"), aliases("Outputs"))
