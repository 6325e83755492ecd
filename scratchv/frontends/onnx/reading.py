"""Reading a model's file so that each weight is in memory once.

Protobuf would hold three copies: the file, the parsed message and the `bytes` that it hands out.
So protobuf parses all but the weights, which are read from their places when they are wanted.
"""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto

from scratchv.errors import ModelError
from scratchv.frontends.onnx.tensors import Span
from scratchv.frontends.sniff import Format, format_of

# The field numbers of `ModelProto.graph`, `GraphProto.initializer` and `TensorProto.raw_data`.
_WAY_TO_WEIGHTS = (7, 5, 9)
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
SHAPE_BYTES = 1024


class ModelFile(NamedTuple):
    model: ModelProto
    path: Path | None
    weights: dict[int, Span]  # the `raw_data` taken out of the graph's initializers, by position


def read_model(path: Path) -> ModelFile:
    """Its message has the tensors that could be shapes, and no other weights."""
    format_of(path, Format.ONNX)
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            splitter = _Splitter(file)
            model = ModelProto.FromString(splitter.message(size, _WAY_TO_WEIGHTS))
    except OSError as error:
        raise ModelError(f"{path}: cannot read the file: {error.strerror}") from None
    except DecodeError as error:
        raise _undecodable(f"{path}: the file", size, error) from None
    return ModelFile(_whole(model, f"{path}: the file"), path, splitter.weights)


def parse_model(content: bytes) -> ModelProto:
    try:
        return _whole(ModelProto.FromString(content), "the model's data")
    except DecodeError as error:
        raise _undecodable("the model's data", len(content), error) from None


def outline_of(content: bytes) -> ModelProto:
    splitter = _Splitter(io.BytesIO(content))
    return parse_model(splitter.message(len(content), _WAY_TO_WEIGHTS))


def _undecodable(what: str, size: int, error: DecodeError) -> ModelError:
    cause = "is cut off or damaged, as after an unfinished download, or is not ONNX"
    if "depth" in str(error).lower():
        cause = "nests subgraphs deeper than the limit"
    return ModelError(f"{what} {cause} ({size:,} bytes)")


def _whole(model: ModelProto, what: str) -> ModelProto:
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        lacking = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"{what} holds no {lacking}: it is cut off, or is not ONNX")
    return model


class _Splitter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._initializers = 0
        self.weights: dict[int, Span] = {}

    def message(self, end: int, way: tuple[int, ...]) -> bytes:
        """The message that ends at the offset `end`, less the field that `way` leads to."""
        kept = []
        while self._file.tell() < end:
            key = self._varint()
            number, kind = divmod(key, 8)
            if not number or kind not in (_VARINT, _SIZED, *_FIXED_SIZES):
                raise DecodeError
            if kind == _VARINT:
                kept += [_encoded(key), _encoded(self._varint())]
                continue
            size = self._varint() if kind == _SIZED else _FIXED_SIZES[kind]
            if self._file.tell() + size > end:
                raise DecodeError
            if kind != _SIZED:
                kept += [_encoded(key), self._file.read(size)]
            elif (body := self._field(size, way[1:] if number == way[0] else None)) is not None:
                kept += [_encoded(key), _encoded(len(body)), body]
        if self._file.tell() != end:
            raise DecodeError
        return b"".join(kept)

    def _field(self, size: int, way: tuple[int, ...] | None) -> bytes | None:
        if way is None:
            return self._file.read(size)
        if way:
            self._initializers += len(way) == 1
            return self.message(self._file.tell() + size, way)
        if size <= SHAPE_BYTES:
            return self._file.read(size)
        self.weights[self._initializers - 1] = Span(self._file.tell(), size)
        self._file.seek(size, os.SEEK_CUR)
        return None

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._file.read(1)
            if not byte:
                break
            number |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return number
        raise DecodeError


def _encoded(number: int) -> bytes:
    digits = bytearray()
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])
