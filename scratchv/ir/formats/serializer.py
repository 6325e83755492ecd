"""Programs as JSON and as binary. `docs/ir.md` gives both layouts.

The binary form is the JSON document with its arrays moved behind it, raw and aligned.
"""

from __future__ import annotations

import base64
import json
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from scratchv.errors import IRError
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Dim, Expr
from scratchv.ir.formats import MAGIC
from scratchv.ir.formats.literals import from_raw_bytes, only_element, raw_bytes
from scratchv.ir.formats.migrations import VERSION, migrate, migrate_attrs
from scratchv.ir.formats.reading import check_version, resume_numbering
from scratchv.ir.formats.scanner import DTYPES, MAX_BRACKETS, Scanner, Symbols
from scratchv.ir.limits import MAX_NESTING
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Value
from scratchv.support.collector import paused_collector

T = TypeVar("T")

FORMAT = "scratchv"

_HEADER = struct.Struct("<8sQQQ")  # the magic, the version, the document's bytes, the file's bytes
_ALIGNMENT = 64
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer"}


class IRSerializer:
    """Reading checks the form only; `verify` checks the program."""

    __module__ = "scratchv.ir"  # so that a pickled program holds only the public name

    def to_dict(self, program: Program) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, with no NaN or infinity in it."""
        return _Encoder(lambda data: {"base64": base64.b64encode(data).decode()}).program(program)

    def from_dict(self, document: dict[str, Any]) -> Program:
        return _Decoder("JSON", None).program(document)

    def to_json(self, program: Program) -> str:
        return json.dumps(self.to_dict(program), separators=(",", ":"), allow_nan=False)

    def from_json(self, text: str | bytes) -> Program:
        return self.from_dict(_load_json(text))

    def to_bytes(self, program: Program) -> bytes:
        chunks: list[bytes | memoryview] = []
        size = 0

        def store(data: memoryview) -> dict[str, Any]:
            nonlocal size
            padding = bytes(-size % _ALIGNMENT)
            chunks.extend((padding, data))
            size += len(padding) + len(data)
            return {"offset": size - len(data), "bytes": len(data)}

        document = json.dumps(_Encoder(store).program(program), separators=(",", ":")).encode()
        document += b" " * (-(_HEADER.size + len(document)) % _ALIGNMENT)
        header = _HEADER.pack(MAGIC, VERSION, len(document), _HEADER.size + len(document) + size)
        return b"".join([header, document, *chunks])

    def from_bytes(self, data: bytes | bytearray | memoryview) -> Program:
        """The program's arrays are read-only views of `data`, which must not change afterwards."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise IRError(f"expected bytes, not {type(data).__name__}")
        view = memoryview(data).cast("B").toreadonly()
        if view[: len(MAGIC)] != MAGIC:
            raise IRError("this is not ScratchV's binary format: its first bytes are wrong")
        if len(view) < _HEADER.size:
            raise IRError("the binary is cut short within its header")
        _, version, document_bytes, file_bytes = _HEADER.unpack_from(view)
        check_version("binary", version)
        if len(view) != file_bytes:
            problem = "is cut short" if len(view) < file_bytes else "has extra bytes"
            raise IRError(f"the binary {problem}: it has {len(view)} bytes, not {file_bytes}")
        end = _HEADER.size + document_bytes
        return _Decoder("binary", view[end:]).program(_load_json(bytes(view[_HEADER.size : end])))


def for_pickle(program: Program) -> tuple[Any, ...]:
    return IRSerializer().from_bytes, (IRSerializer().to_bytes(program),)


def _load_json(text: str | bytes) -> Any:
    try:
        with paused_collector():
            return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise IRError("the JSON nests too deeply") from None
    except (ValueError, TypeError) as error:
        raise IRError(f"this is not valid JSON: {error}") from None


def _without_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


class _Encoder:
    """A function lists its values once, and its instructions refer to them by position."""

    def __init__(self, store: Callable[[memoryview], dict[str, Any]]) -> None:
        self._store = store
        self._values: dict[Value, int] = {}
        self._blocks: dict[BasicBlock, int] = {}

    def program(self, program: Program) -> dict[str, Any]:
        if not isinstance(program, Program):
            raise IRError(f"expected a Program to serialise, not {type(program).__name__}")
        with paused_collector():
            return {
                "format": FORMAT,
                "version": VERSION,
                "attrs": self._attrs(program.attrs),
                "functions": [self._function(function) for function in program.functions],
            }

    def _function(self, function: Function) -> dict[str, Any]:
        self._values = {}
        self._blocks = {block: place for place, block in enumerate(function.basic_blocks)}
        blocks = [self._block(block, 0) for block in function.basic_blocks]
        return {
            "name": function.name,
            "attrs": self._attrs(function.attrs),
            "values": [{"name": value.name, "type": str(value.type)} for value in self._values],
            "blocks": blocks,
        }

    def _numbers(self, values: Sequence[Value]) -> list[int]:
        return [self._values.setdefault(value, len(self._values)) for value in values]

    def _block(self, block: BasicBlock, depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:
            raise IRError(f"regions nest more than {MAX_NESTING} deep")
        return _without_empty(
            name=block.name,
            parameters=self._numbers(block.parameters),
            instructions=[self._instruction(each, depth) for each in block.instructions[1:]],
        )

    def _instruction(self, instruction: Instruction, depth: int) -> dict[str, Any]:
        if any(target not in self._blocks for target in instruction.targets):
            raise IRError(f"`{instruction}` leads to a block that is not in its function")
        return _without_empty(
            opcode=str(instruction.opcode),
            operands=self._numbers(instruction.operands),
            results=self._numbers(instruction.results),
            attrs=self._attrs(instruction.attrs),
            regions=[self._block(region, depth + 1) for region in instruction.regions],
            targets=[self._blocks[target] for target in instruction.targets],
            origin=instruction.origin,
            other_origins=list(instruction.origins[1:]),
        )

    def _attrs(self, attrs: dict[str, Any], depth: int = 0) -> dict[str, Any]:
        for name in attrs:
            if not isinstance(name, str):
                raise IRError(f"an attribute's name must be a string, not {name!r}")
        return {name: self._attr(value, depth) for name, value in attrs.items()}

    def _attr(self, value: Any, depth: int) -> Any:
        """What JSON has no form for becomes an object with one key, which names its kind."""
        if depth > MAX_BRACKETS:
            raise IRError(f"an attribute nests more than {MAX_BRACKETS} deep")
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": struct.pack(">d", value).hex()}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, tuple | list):
            return [self._attr(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {"dict": self._attrs(value, depth + 1)}
        if isinstance(value, DataType | Expr):
            return {"dtype" if isinstance(value, DataType) else "expr": str(value)}
        if isinstance(value, np.ndarray):
            dtype, filler = DataType.from_numpy(value.dtype), only_element(value)
            stored = self._store(raw_bytes(value if filler is None else filler))
            return {"array": {"dtype": str(dtype), "shape": list(value.shape), **stored}}
        raise IRError(f"an attribute cannot hold a {type(value).__name__}")


def _as(kind: type[T], value: Any, what: str) -> T:
    if type(value) is not kind:
        found = "missing" if value is None else f"{value!r:.40}"
        raise IRError(f"{what} must be {_JSON_NAMES[kind]}, but is {found}")
    return value


def _field(record: dict[str, Any], name: str, kind: type[T]) -> T:
    """An empty field may be left out."""
    return _as(kind, record[name], f"`{name}`") if name in record else kind()


def _pick(items: Sequence[T], number: Any, what: str) -> T:
    if not 0 <= _as(int, number, f"the number of a {what}") < len(items):
        raise IRError(f"there is no {what} number {number}")
    return items[int(number)]


class _Decoder:
    def __init__(self, kind: str, arrays: memoryview | None) -> None:
        self._kind = kind
        self._arrays = arrays
        self._version = VERSION
        self._symbols = Symbols()
        self._opcodes = {str(opcode): opcode for opcode in OpCode}
        self._records: Sequence[Any] = ()
        self._values: dict[int, Value] = {}
        self._blocks: list[BasicBlock] = []

    def program(self, document: Any) -> Program:
        if type(document) is not dict or document.get("format") != FORMAT:
            raise IRError(f'this is not a ScratchV program: it has no "format": "{FORMAT}"')
        self._version = check_version(self._kind, document.get("version"))
        program = Program(self._attrs(_field(document, "attrs", dict)))
        with paused_collector():
            for record in _as(list, document.get("functions"), "`functions`"):
                name = _as(str, _as(dict, record, "a function").get("name"), "a function's name")
                try:
                    self._function(program.add_function(Function(name)), record)
                except IRError as error:
                    raise IRError(f"in @{name}: {error}") from None
        return migrate(program, self._version)

    def _function(self, function: Function, record: dict[str, Any]) -> None:
        function.attrs = self._attrs(_field(record, "attrs", dict))
        self._records, self._values = _field(record, "values", list), {}
        blocks = _field(record, "blocks", list)
        self._blocks = [function.add_block(BasicBlock()) for _ in blocks]
        for block, contents in zip(self._blocks, blocks, strict=True):
            self._fill(block, contents, 0)
        resume_numbering(function)

    def _value(self, number: Any) -> Value:
        """Made on first need, by when any `bind` of the symbols in its type has been read."""
        record = _as(dict, _pick(self._records, number, "value"), "a value")
        if number not in self._values:
            type_ = self._scan(record.get("type"), Scanner.type, "a type")
            self._values[number] = Value(_as(str, record.get("name"), "a value's name"), *type_)
        return self._values[number]

    def _scan(self, text: Any, read: Callable[[Scanner], T], what: str) -> T:
        scanner = Scanner(_as(str, text, what), self._symbols, what)
        found = read(scanner)
        scanner.finish()
        return found

    def _fill(self, block: BasicBlock, record: Any, depth: int) -> BasicBlock:
        if depth > MAX_NESTING:
            raise IRError(f"regions nest more than {MAX_NESTING} deep")
        block.name = _field(_as(dict, record, "a block"), "name", str)
        for number in _field(record, "parameters", list):
            block.add_parameter(self._value(number))
        for instruction in _field(record, "instructions", list):
            block.insert(self._instruction(_as(dict, instruction, "an instruction"), depth))
        return block

    def _instruction(self, record: dict[str, Any], depth: int) -> Instruction:
        name = _as(str, record.get("opcode"), "an opcode")
        if name not in self._opcodes:
            raise IRError(f"there is no opcode `{name}`")
        opcode = self._opcodes[name]
        attrs = migrate_attrs(opcode, self._attrs(_field(record, "attrs", dict)), self._version)
        attrs = OPS[opcode].with_defaults(attrs)
        if opcode is OpCode.BIND and record.get("operands"):
            self._symbols.bind(attrs["symbol"], attrs["bound"])
        others = [_as(str, each, "an origin") for each in _field(record, "other_origins", list)]
        return Instruction(
            opcode,
            [self._value(number) for number in _field(record, "operands", list)],
            [self._value(number) for number in _field(record, "results", list)],
            attrs,
            [self._fill(BasicBlock(), each, depth + 1) for each in _field(record, "regions", list)],
            [_pick(self._blocks, number, "block") for number in _field(record, "targets", list)],
            tuple(filter(None, [_field(record, "origin", str), *others])),
        )

    def _attrs(self, record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
        return {_as(str, k, "an attribute's name"): self._attr(v, depth) for k, v in record.items()}

    def _attr(self, value: Any, depth: int) -> Any:
        if depth > MAX_BRACKETS:
            raise IRError(f"an attribute nests more than {MAX_BRACKETS} deep")
        match value:
            case int() if value.bit_length() > 128:
                raise IRError("an integer is too large")
            case None | int() | float() | str():
                return value
            case list():
                return tuple(self._attr(item, depth + 1) for item in value)
            case {"dict": dict(record)}:
                return self._attrs(record, depth + 1)
            case {"dtype": name}:
                return _dtype(name)
            case {"expr": text}:
                dim: Dim = self._scan(text, Scanner.dim, "an expression")
                return dim
            case {"float": str(digits)}:
                return _float(digits)
            case {"array": dict(record)}:
                return self._array(record)
        raise IRError(f"{value!r:.40} is not an attribute's value")

    def _array(self, record: dict[str, Any]) -> Array:
        shape = tuple(_as(int, size, "a size") for size in _field(record, "shape", list))
        data: bytes | memoryview
        if self._arrays is None:
            try:
                data = base64.b64decode(_field(record, "base64", str), validate=True)
            except ValueError as error:
                raise IRError(f"an array is not in base64: {error}") from None
        else:
            start, size = _field(record, "offset", int), _field(record, "bytes", int)
            if not 0 <= start <= start + size <= len(self._arrays):
                raise IRError("an array lies outside the file")
            data = self._arrays[start : start + size]
        return from_raw_bytes(data, _dtype(record.get("dtype")), shape)


def _dtype(name: Any) -> DataType:
    if _as(str, name, "an element type") not in DTYPES:
        raise IRError(f"there is no type `{name}`")
    return DTYPES[name]


def _float(digits: str) -> float:
    try:
        return float(struct.unpack(">d", bytes.fromhex(digits))[0])
    except (ValueError, struct.error):
        raise IRError(f"{digits!r:.40} is not the 16 hexadecimal digits of a float") from None
