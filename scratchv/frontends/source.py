"""Whatever a user hands over as a model, behind one interface.

A compiled model keeps its source, to import it again for other input values or another CPU. A
source therefore holds on to what it was given at first, whatever the caller does with that later.
"""

from __future__ import annotations

import copy
import importlib
import io
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import xxhash

from scratchv import ir
from scratchv.errors import InputError, ModelError, ScratchVError
from scratchv.frontends.fixed_shapes import Shapes, check_shapes, fix_shapes
from scratchv.frontends.operator_graph import OperatorGraph
from scratchv.frontends.relaxation import Relaxation
from scratchv.frontends.selection import WHOLE, Selection
from scratchv.frontends.sniff import (
    SUFFIXES,
    Format,
    format_of,
    format_of_bytes,
    is_c_source,
    read_model_file,
)
from scratchv.frontends.survey import Survey
from scratchv.ir import Program
from scratchv.ir.building.clone import clone_program
from scratchv.ir.dtypes import Array
from scratchv.support.input_files import note_read
from scratchv.support.steady_files import stamp_of, steady_files

if TYPE_CHECKING:
    import onnx

ModelLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Program | Source"
    " | onnx.ModelProto"
)
Values: TypeAlias = Mapping[str, Array]
Record: TypeAlias = dict[str, Any]

_KEPT_IN_MEMORY_BYTES = 32 << 20
_CHUNK = 512 << 10


class Source(ABC):
    name = "the model"
    format: Format
    relaxation = Relaxation()
    selection = WHOLE
    layouts: Mapping[str, str] = {}

    @staticmethod
    def of(model: ModelLike) -> Source:
        if isinstance(model, Source):
            return model
        if isinstance(model, Program):
            return ProgramSource(model)
        if isinstance(model, str) and " = " in model and not os.path.exists(model):
            raise InputError(
                "a string is taken for a path, and no file has this one. Read IR text with "
                "`scratchv.ir.parse`, and save a DSL program as a .dsl file"
            )
        if isinstance(model, str | os.PathLike):
            return FileSource(Path(model))
        if "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
            return ProtoSource(copy.deepcopy(model))
        if isinstance(model, bytes | bytearray | memoryview):
            return _of_bytes(bytes(model))
        if hasattr(model, "read"):
            return _of_open_file(model)
        raise InputError(
            "a model must be a path, bytes, an open file, a Program or an onnx.ModelProto; "
            f"got {type(model).__name__}"
        )

    @staticmethod
    def from_record(record: Record) -> Source:
        if record["kind"] == "program":
            return ProgramSource(ir.IRSerializer().from_bytes(record["content"]))
        if record["kind"] == "onnx":
            import onnx

            whole: Source = ProtoSource(onnx.ModelProto.FromString(record["content"]))
        else:
            whole = FileSource(Path(record["folder"], record["file"]), record)
        return whole.selecting(Selection(*record.get("selection", ())))

    @abstractmethod
    def record(self) -> Record:
        """The whole source in built-in types, as pickled models store it."""

    @abstractmethod
    def import_model(self, shapes: Shapes | None = None, values: Values | None = None) -> Program:
        """A program that the caller owns. `values` are inputs to treat as constants."""

    @abstractmethod
    def digest(self) -> bytes:
        """Stands for the content, apart from external weight files."""

    def relaxed(self, relaxation: Relaxation) -> Source:
        """The same model, to be read less strictly."""
        twin = copy.copy(self)
        twin.relaxation = relaxation
        return twin

    def selecting(self, selection: Selection) -> Source:
        if selection == WHOLE:
            return self
        if selection.signature is not None and self.format is not Format.TFLITE:
            raise InputError(f"{self.name} is {self.format.value}; only TFLite has signatures")
        if self.format not in (Format.ONNX, Format.TFLITE):
            raise InputError(f"{self.name} is {self.format.value}; only ONNX and TFLite can be cut")
        twin = copy.copy(self)
        twin.selection = selection
        return twin

    def survey(self) -> Survey | None:
        """What an ONNX or TFLite file declares, even if it cannot be imported."""
        return None

    def operator_graph(self) -> OperatorGraph:
        raise InputError(
            f"{self.name} is {self.format.value}, and only ONNX and TFLite have operators of their "
            "own. For its IR, use `scratchv.load`, then `predecessors` and `successors`"
        )

    def stored_shapes(self) -> Shapes:
        """A TFLite file keeps a static shape beside each dynamic one."""
        return {}

    def external_digests(self) -> dict[str, bytes]:
        """A digest for each external file that an import has read."""
        return {}

    def adopt_external(self, digests: Mapping[str, bytes]) -> bool:
        """Whether the external files are those of an earlier import, which then stands for one."""
        return not digests


class ProgramSource(Source):
    format = Format.IR

    def __init__(self, program: Program) -> None:
        ir.verify(program)
        self._program = clone_program(program)

    def record(self) -> Record:
        return {"kind": "program", "content": ir.IRSerializer().to_bytes(self._program)}

    def __setstate__(self, state: bytes) -> None:
        """Only pickles of version 1 come this way."""
        self._program = ir.IRSerializer().from_bytes(state)

    def import_model(self, shapes: Shapes | None = None, values: Values | None = None) -> Program:
        return fix_shapes(clone_program(self._program), shapes)

    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.record()["content"])


class ProtoSource(Source):
    format = Format.ONNX

    def __init__(self, proto: onnx.ModelProto) -> None:
        """Takes `proto` for its own."""
        self._proto = proto

    def record(self) -> Record:
        return {
            "kind": "onnx",
            "content": self._proto.SerializeToString(),
            "selection": tuple(self.selection),
        }

    def import_model(self, shapes: Shapes | None = None, values: Values | None = None) -> Program:
        return check_shapes(_import(self, self._proto, shapes, values), shapes)

    def survey(self) -> Survey | None:
        survey: Survey = _frontend(self.format).survey(self._proto, self.selection)
        return survey

    def operator_graph(self) -> OperatorGraph:
        graph: OperatorGraph = _frontend(self.format).operator_graph(self._proto, self.selection)
        return graph

    def digest(self) -> bytes:
        return _message_digest(self._proto) + repr(self.selection).encode()


class FileSource(Source):
    """A small file stays in memory. A large one is read again when it is needed."""

    def __init__(
        self, path: Path, record: Record | None = None, assumed: Format | None = None
    ) -> None:
        """With a `record`, the file need not exist."""
        self._given, self._path = path, path.absolute()
        self._digests: dict[str, bytes]  # by place in the model's folder
        self._contents: dict[str, bytes] = {}
        if record is None:
            note_read(path)
            self.format, self.name = format_of(path, assumed), str(path)
            if is_c_source(path):  # no file is at this path, so readers get a temporary one
                self._path /= "model.tflite"
                self._contents = {self._path.name: (content := read_model_file(path))}
                self._digests = {self._path.name: xxhash.xxh3_128_digest(content)}
            else:
                self._digests = {path.name: _file_digest(path)}
                self._keep_if_small()
        else:
            self.format, self.name = Format[record["format"]], record["name"]
            self._digests, self._contents = record["digests"], record["contents"]

    def record(self) -> Record:
        return {
            "kind": "file",
            "format": self.format.name,
            "name": self.name,
            "folder": str(self._path.parent),
            "file": self._path.name,
            "digests": self._digests,
            "selection": tuple(self.selection),
            "contents": self._contents or self._read_all(),  # another machine has other files
        }

    def import_model(self, shapes: Shapes | None = None, values: Values | None = None) -> Program:
        with self.on_disk() as path:
            if self.format is Format.IR:
                from scratchv.ir.formats.files import read_program

                return fix_shapes(read_program(path), shapes)
            program = _import(self, path, shapes, values)
            if unseen := set(program.attrs.pop("external_files", ())) - set(self._digests):
                self._add_external({place: _file_digest(path.parent / place) for place in unseen})
            return check_shapes(program, shapes)

    def survey(self) -> Survey | None:
        if self.format not in (Format.ONNX, Format.TFLITE):
            return None
        with self.on_disk() as path:
            survey: Survey = _frontend(self.format).survey(path, self.selection)
        return survey

    def operator_graph(self) -> OperatorGraph:
        if self.format not in (Format.ONNX, Format.TFLITE):
            return super().operator_graph()
        with self.on_disk() as path:
            graph: OperatorGraph = _frontend(self.format).operator_graph(path, self.selection)
        return graph

    def stored_shapes(self) -> Shapes:
        if self.format is not Format.TFLITE:
            return {}
        with self.on_disk() as path:
            return dict(_frontend(self.format).stored_shapes(path, self.selection))

    def digest(self) -> bytes:
        return (
            self._digests[self._path.name]
            + f"{self._path.suffix.lower()} {self.selection}".encode()
        )

    def external_digests(self) -> dict[str, bytes]:
        return {place: d for place, d in self._digests.items() if place != self._path.name}

    def adopt_external(self, digests: Mapping[str, bytes]) -> bool:
        if self.external_digests():
            return self.external_digests() == digests
        if not _all_match(self._path.parent, digests):
            return False
        if digests:
            self._add_external(digests)
        return True

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path with the model as it first was. Errors from the block get the file's name."""
        stand_in, folder = None, self._path.parent
        stamps = {folder / place: stamp_of(folder / place) for place in self._digests}
        try:
            if _all_match(folder, self._digests):
                with steady_files(stamps):
                    yield self._given if self._given.absolute() == self._path else self._path
            elif self._contents:
                with tempfile.TemporaryDirectory() as copies:
                    for place, content in self._contents.items():
                        Path(copies, place).parent.mkdir(parents=True, exist_ok=True)
                        Path(copies, place).write_bytes(content)
                    yield (stand_in := Path(copies, self._path.name))
            else:
                raise ModelError("the model is needed again, but its files have changed or gone")
        except ScratchVError as error:
            if stand_in:
                error.args = (str(error).replace(str(stand_in), self.name),)
            if not str(error).startswith((self.name, str(self._path))):
                error.args = (f"{self.name}: {error}",)
            raise

    def _add_external(self, digests: Mapping[str, bytes]) -> None:
        for place in digests:
            note_read(self._given.parent / place)
        self._digests = self._digests | dict(digests)
        self._keep_if_small()

    def _keep_if_small(self) -> None:
        with suppress(OSError):
            size = sum((self._path.parent / place).stat().st_size for place in self._digests)
            self._contents = self._read_all() if size <= _KEPT_IN_MEMORY_BYTES else {}

    def _read_all(self) -> dict[str, bytes]:
        """Nothing, unless every file is as it was and lies inside the model's folder."""
        if any(Path(place).is_absolute() or ".." in Path(place).parts for place in self._digests):
            return {}
        try:
            contents = {place: (self._path.parent / place).read_bytes() for place in self._digests}
        except OSError:
            return {}
        found = {place: xxhash.xxh3_128_digest(content) for place, content in contents.items()}
        return contents if found == self._digests else {}


def _of_bytes(content: bytes) -> Source:
    format_ = format_of_bytes(content)
    if format_ is Format.IR:
        return ProgramSource(ir.IRSerializer().from_bytes(content))
    if format_ is Format.ONNX:
        from scratchv.frontends.onnx.reading import parse_model

        return ProtoSource(parse_model(content))
    file = "model.tflite"
    record = {
        "format": format_.name,
        "name": Source.name,
        "digests": {file: xxhash.xxh3_128_digest(content)},
        "contents": {file: content},
    }
    return FileSource(Path(os.devnull, file), record)


def _of_open_file(file: Any) -> Source:
    """A plain file stands for its path, which gives its format and leads to external weights."""
    try:
        if isinstance(file, io.BufferedReader | io.FileIO) and isinstance(file.name, str):
            path = Path(file.name)
            is_there = path.is_file() and os.path.samestat(path.stat(), os.fstat(file.fileno()))
            if is_there and path.suffix.lower() in SUFFIXES and file.tell() == 0:
                return FileSource(path)
        if not isinstance(file.read(0), bytes):
            raise InputError('a model\'s file must be open in binary mode ("rb")')
        content = file.read()
    except (OSError, EOFError, ValueError) as error:
        raise ModelError(f"cannot read the model from the open file: {error}") from None
    return _of_bytes(content)


def _frontend(format_: Format) -> Any:
    return importlib.import_module(f"scratchv.frontends.{format_.name.lower()}")


def _import(source: Source, model: object, shapes: Shapes | None, values: Values | None) -> Program:
    is_graph = source.format in (Format.ONNX, Format.TFLITE)
    extras = [source.relaxation, source.selection] if is_graph else []
    program: Program = _frontend(source.format).import_model(model, shapes, values, *extras)
    return program


def _message_digest(message: Any) -> bytes:
    """A message past protobuf's 2 GiB cannot be serialised, and is taken field by field."""
    from google.protobuf.message import EncodeError, Message

    with suppress(EncodeError, ValueError):
        return xxhash.xxh3_128_digest(message.SerializeToString(deterministic=True))
    digest = xxhash.xxh3_128()
    for field, value in message.ListFields():
        single = isinstance(value, Message | bytes | str | int | float)
        for item in [value] if single else value:
            content = _message_digest(item) if isinstance(item, Message) else item
            content = content if isinstance(content, bytes) else repr(content).encode()
            digest.update(f"{field.number} {len(content)} ".encode())
            digest.update(content)
    return digest.digest()


def _file_digest(path: Path) -> bytes:
    digest, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK))
    try:
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(chunk):
                digest.update(chunk[:count])
    except OSError as error:
        raise ModelError(f"{path}: cannot read the file: {error.strerror}") from None
    return digest.digest()


def _all_match(folder: Path, digests: Mapping[str, bytes]) -> bool:
    with suppress(ModelError):
        return all(_file_digest(folder / place) == digest for place, digest in digests.items())
    return False
