"""Spelling LLVM's types, constants and instructions."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from scratchv.ir import DataType, Type, Value
from scratchv.ir.dtypes import Array
from scratchv.targets import Target

_FLOATS = {DataType.FLOAT16: "half", DataType.FLOAT32: "float", DataType.FLOAT64: "double"}
_MANGLED = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


class Operand(NamedTuple):
    """An LLVM value. It prints with its type, as an argument does."""

    element: str
    lanes: int  # 0 for a scalar
    text: str

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def mangled(self) -> str:
        """The type as intrinsics' names spell it."""
        return (f"v{self.lanes}" if self.lanes else "") + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def lanes_of(value: Value | Type) -> int:
    lanes = value.shape[0] if value.shape else 0
    assert isinstance(lanes, int)
    return lanes


def quoted(text: str) -> str:
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped)}"'


class Writer:
    """Collects the lines of a module, and the declarations that they need."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.index = f"i{target.pointer_bits}"
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.stack: list[str] = []  # allocas, which belong at the top of their function
        self.suffix = ""  # the debug location that ends each instruction
        self.zero_bytes = 0
        self.shared_addresses: dict[tuple[Value, ...], Operand | None] = {}  # of the open block
        self._count = 0

    def bits(self, dtype: DataType) -> int:
        if dtype is DataType.BOOL:
            return 1
        return self.target.pointer_bits if dtype is DataType.INDEX else dtype.bits

    def element(self, dtype: DataType) -> str:
        return _FLOATS.get(dtype) or f"i{self.bits(dtype)}"

    def stored(self, dtype: DataType) -> str:
        return "i8" if self.bits(dtype) < 8 else self.element(dtype)

    def fresh(self, element: str, lanes: int = 0) -> Operand:
        self._count += 1
        return Operand(element, lanes, f"%v{self._count}")

    def fresh_like(self, value: Value | Type) -> Operand:
        if value.is_buffer:
            return self.fresh("ptr")
        return self.fresh(self.element(value.dtype), lanes_of(value))

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}{self.suffix}")

    def let(self, element: str, lanes: int, instruction: str) -> Operand:
        result = self.fresh(element, lanes)
        self.lines.append(f"  {result.text} = {instruction}{self.suffix}")
        return result

    def alloca(self, type_: str, align: int) -> Operand:
        result = self.fresh("ptr")
        self.stack.append(f"  {result.text} = alloca {type_}, align {align}")
        return result

    def literal(self, array: Array, dtype: DataType) -> Operand:
        element = self.element(dtype)
        items = [self._number(item, dtype) for item in array.reshape(-1)]
        if not array.ndim:
            return Operand(element, 0, items[0])
        return Operand(element, len(items), f"<{', '.join(f'{element} {i}' for i in items)}>")

    def _number(self, number: np.generic, dtype: DataType) -> str:
        if dtype is DataType.FLOAT16:
            return f"0xH{int(number.view(np.uint16)):04X}"
        if dtype is DataType.BFLOAT16:  # LLVM sees only its bits
            return str(number.view(np.int16))
        if dtype.is_float:
            return f"0x{struct.pack('>d', number.item()).hex()}"
        half = 1 << (self.bits(dtype) - 1)
        return str((int(number.item()) + half) % (2 * half) - half)

    def filled(self, like: Operand, number: int | str) -> Operand:
        return self.splat(Operand(like.element, 0, str(number)), like.lanes)

    def splat(self, x: Operand, lanes: int) -> Operand:
        if x.lanes == lanes:
            return x
        if not x.lanes and x.text[0] != "%":
            return Operand(x.element, lanes, f"splat ({x})")
        return self.shuffle(x, None, [0] * lanes)

    def shuffle(self, a: Operand, b: Operand | None, order: list[int]) -> Operand:
        a = self._as_vector(a)
        b = self._as_vector(b) if b else a._replace(text="poison")
        picks = (
            f"<{', '.join(f'i32 {lane}' for lane in order)}>" if any(order) else "zeroinitializer"
        )
        return self.let(
            a.element, len(order), f"shufflevector {a}, {b}, <{len(order)} x i32> {picks}"
        )

    def lane(self, vector: Operand, number: int) -> Operand:
        return self.let(vector.element, 0, f"extractelement {vector}, i32 {number}")

    def _as_vector(self, x: Operand) -> Operand:
        if x.lanes:
            return x
        return self.let(x.element, 1, f"insertelement <1 x {x.element}> poison, {x}, i32 0")

    def binary(self, name: str, a: Operand, b: Operand) -> Operand:
        return self.let(a.element, a.lanes, f"{name} {a}, {b.text}")

    def compare(self, predicate: str, a: Operand, b: Operand) -> Operand:
        a, b = self._fenced(a), self._fenced(b)
        return self.let("i1", a.lanes, f"{predicate} {a}, {b.text}")

    def select(self, condition: Operand, chosen: Operand, other: Operand) -> Operand:
        return self.let(chosen.element, chosen.lanes, f"select {condition}, {chosen}, {other}")

    def convert(self, name: str, x: Operand, element: str, lanes: int | None = None) -> Operand:
        lanes = x.lanes if lanes is None else lanes
        x = self._fenced(x) if name in ("fptosi", "fptoui") else x
        result = self.let(element, lanes, f"{name} {x} to {vector_type(element, lanes)}")
        return self._fenced(result) if name in ("sitofp", "uitofp") else result

    def _fenced(self, x: Operand) -> Operand:
        """Hides where a vector of floats comes from, as LLVM 22 has two bad rules for Helium.

        To bring a broadcast to the right, it turns `gt` into `lt`, which NaN passes. And it can
        abort on a conversion that it has joined with a multiplication by a power of two.
        """
        on_helium = x.lanes and x.element == "float" and self.target.has("mve.fp")
        return self.intrinsic("arithmetic.fence", x) if on_helium else x

    def declare(self, name: str, returns: str, arguments: tuple[Operand, ...]) -> str:
        """Declares an external function, and returns the text that calls it."""
        if name not in self.declarations:
            types = ", ".join(argument.type for argument in arguments)
            self.declarations[name] = f"declare {returns} @{name}({types})"
        return f"call {returns} @{name}({', '.join(map(str, arguments))})"

    def call(self, name: str, like: Operand, *arguments: Operand) -> Operand:
        return self.let(like.element, like.lanes, self.declare(name, like.type, arguments))

    def intrinsic(self, name: str, *arguments: Operand) -> Operand:
        """An intrinsic that is overloaded on, and returns, its first argument's type."""
        return self.call(f"llvm.{name}.{arguments[0].mangled}", arguments[0], *arguments)
