"""What a program takes and gives, and the check of a caller's arrays against it.

A program's `attrs` hold the interface. `inputs` and `outputs` give each port's name and
quantisation; without them, ports take the names of the entry's parameters and results. `state`
holds the first values of the entry's last parameters, which its last results replace on each run.
`generator` says which of those is the random generator's, if any is.
`growing` lists the buffers that the entry takes just before the state, and returns there updated.

Lowering adds the types, which buffers no longer show, and `arena_bytes`. `convention.py` lists
what the entry takes from then on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scratchv.errors import InputError, IRError
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Dim, free_symbols, product, substitute, symbol_name, value_of
from scratchv.ir.generator import seeded
from scratchv.ir.shapes import Shape, format_shape
from scratchv.ir.types import Program, Type, Value
from scratchv.terminal import printable

TOO_SMALL = "the inputs are too small"


class Quantization(NamedTuple):
    """A stored integer `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: DataType
    shape: Shape
    quantization: Quantization | None = None

    def __str__(self) -> str:
        return printable(f"{self.name}: {Type(self.dtype, self.shape)}")


class Growing(NamedTuple):
    """A carried pair of ports that has become one buffer, with spare capacity along `axis`."""

    past: Port
    present: Port
    axis: int
    room: str  # the input of the shape `[0, capacity, *past.shape]`, which only gives those sizes
    dtype: DataType  # of the buffer
    shape: Shape
    overwrites: Dim = 0  # the most of its old rows that a run writes over. A row lies within `axis`

    @property
    def buffers(self) -> list[tuple[DataType, Shape]]:
        """Its own, and then any journal: the rows that a run wrote over, and where they lay."""
        row = product(self.shape[self.axis + 1 :])
        journal = [(self.dtype, (self.overwrites, row)), (DataType.INT64, (self.overwrites,))]
        return [(self.dtype, self.shape), *(journal if self.overwrites != 0 else ())]


@dataclass(frozen=True, eq=False)
class Interface:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[Array, ...] = ()
    arena_bytes: Dim | None = None  # None until the program is lowered
    bounds: Mapping[str, Dim] = field(default_factory=dict)  # output sizes that depend on data
    generator: int | None = None  # its place in the state
    segments: int = 0  # how many the code may `reserve`
    growing: tuple[Growing, ...] = ()

    @property
    def symbols(self) -> list[str]:
        """The symbols that the inputs' shapes decide."""
        return free_symbols(*(dim for port in self.inputs for dim in port.shape))

    @cached_property
    def reserved(self) -> dict[str, int]:
        """In code with segments, the first ones hold the outputs whose sizes depend on data."""
        found = (
            p for p in self.outputs if not self.bounds.keys().isdisjoint(free_symbols(*p.shape))
        )
        return {port.name: number for number, port in enumerate(found)} if self.segments else {}

    @staticmethod
    def of(program: Program) -> Interface:
        if not program.functions:
            return Interface((), ())
        attrs, entry = program.attrs, program.entry
        try:
            state, generator = tuple(attrs.get("state", ())), attrs.get("generator")
            growing = tuple(map(_growing, attrs.get("growing", ())))
            if "arena_bytes" in attrs:
                inputs, outputs = (tuple(map(_port, attrs[k])) for k in ("inputs", "outputs"))
                bounds = dict(attrs.get("bounds", {}))
                lowered = Interface(inputs, outputs, state, attrs["arena_bytes"], bounds, generator)
                return replace(lowered, segments=attrs.get("segments", 0), growing=growing)
            hidden = sum(len(each.buffers) for each in growing) + len(state)
            taken, given = (v[: len(v) - hidden] for v in (entry.parameters, entry.returned))
            inputs, outputs = (
                _ports(taken, attrs.get("inputs")),
                _ports(given, attrs.get("outputs")),
            )
            return Interface(inputs, outputs, state, generator=generator, growing=growing)
        except (KeyError, TypeError, ValueError) as error:
            raise IRError(f"the program's interface does not fit @{entry.name}: {error}") from None

    def attach(self, program: Program) -> None:
        lowered = self.arena_bytes is not None
        program.attrs["inputs"] = tuple(_record(port, lowered) for port in self.inputs)
        program.attrs["outputs"] = tuple(_record(port, lowered) for port in self.outputs)
        if self.state:
            program.attrs["state"] = self.state
        if self.generator is not None:
            program.attrs["generator"] = self.generator
        if self.growing:
            program.attrs["growing"] = tuple(map(_growing_record, self.growing))
        if lowered:
            program.attrs["arena_bytes"] = self.arena_bytes
        if self.segments:
            program.attrs["segments"] = self.segments
        if self.bounds:
            program.attrs["bounds"] = dict(self.bounds)

    def seeded(self, seed: int | None) -> Interface:
        """With another first state for the generator. No seed means a new one each time."""
        if self.generator is None:
            return self
        state = list(self.state)
        state[self.generator] = seeded(state[self.generator], seed)
        return replace(self, state=tuple(state))

    def accept(self, inputs: Mapping[str, Any]) -> tuple[list[Array], dict[str, int]]:
        """The inputs as contiguous arrays in order, and the value of each symbol."""
        arrays = list(named_arrays(self.inputs, inputs).values())
        return arrays, self._solve([array.shape for array in arrays])

    @cached_property
    def _names(self) -> list[list[str | None]]:
        """For each axis of each input, the symbol that it is."""
        return [list(map(symbol_name, port.shape)) for port in self.inputs]

    def _solve(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        deciders: dict[str, str] = {}
        for port, names, shape in zip(self.inputs, self._names, shapes, strict=True):
            for name, size in zip(names, shape, strict=False):
                if name:
                    decider = deciders.setdefault(name, port.name)
                    if sizes.setdefault(name, size) != size:
                        raise InputError(
                            f'the inputs disagree about {name}: "{decider}" makes it '
                            f'{sizes[name]}, and "{port.name}" makes it {size}'
                        )
        for port, names, shape in zip(self.inputs, self._names, shapes, strict=True):
            if len(shape) != len(names):
                raise wrong_shape(port, shape)
            for dim, name, size in zip(port.shape, names, shape, strict=True):
                if not name and _with_sizes(dim, sizes) != size:
                    raise wrong_shape(port, shape)
        return sizes


def wrong_shape(port: Port, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f'the input "{port.name}" has the shape {format_shape(shape)}, '
        f"but the model expects {format_shape(port.shape)}"
    )


def named_arrays(ports: Sequence[Port], inputs: Mapping[str, Any]) -> dict[str, Array]:
    """A contiguous array of the right type for each port, in order. Shapes are not looked at."""
    if not isinstance(inputs, Mapping):
        raise InputError(f"inputs must map names to arrays; got {type(inputs).__name__}")
    names = [port.name for port in ports]
    problems = [f'the model has no input "{name}"' for name in inputs if name not in names]
    problems += [f'the input "{name}" is missing' for name in names if name not in inputs]
    if problems:
        expected = ", ".join(map(str, ports)) or "none"
        raise InputError(f"{'; '.join(problems)}. Its inputs are: {expected}")
    return {port.name: _as_array(port, inputs[port.name]) for port in ports}


def _as_array(port: Port, given: Any) -> Array:
    wanted = port.dtype.numpy
    if type(given) is np.ndarray and given.dtype == wanted and given.flags.carray:
        return given
    if getattr(given, "requires_grad", False):  # PyTorch shows NumPy only a detached tensor
        given = given.detach()
    try:
        array = np.asarray(given)
        # Python's numbers have no width of their own, so they take the port's.
        if not hasattr(given, "dtype") and array.dtype.kind in (
            "biuf" if port.dtype.is_float else "iu"
        ):
            numbers, array = array, array if wanted.kind == "b" else np.array(given, wanted)
            if port.dtype.is_integer and (wrapped := array.astype(object) != numbers).any():
                raise OverflowError(f"{numbers[wrapped][0]} does not fit")
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f'the input "{port.name}" is not an array of {wanted}: {error}') from None
    if wanted.kind == "V" and array.dtype == f"V{wanted.itemsize}":
        array = array.view(wanted)  # NumPy's files keep only the width of a type of ml_dtypes
    if array.dtype != wanted and array.dtype.newbyteorder() != wanted:
        raise InputError(
            f'the input "{port.name}" has the type {array.dtype}, but the model expects {wanted}'
        )
    return np.require(array, wanted, ["C_CONTIGUOUS", "ALIGNED"])


def _port(record: Mapping[str, Any], value: Value | None = None) -> Port:
    scaled = Quantization(record["scale"], record["zero_point"]) if "scale" in record else None
    dtype, shape = (value.dtype, value.shape) if value else (record["dtype"], record["shape"])
    return Port(record["name"], dtype, tuple(shape), scaled)


def _ports(
    values: Sequence[Value], records: Sequence[Mapping[str, Any]] | None
) -> tuple[Port, ...]:
    if records is None:
        names: dict[str, None] = {}
        for value in values:
            name = value.name[1:]
            while name in names:
                name += "_"
            names[name] = None
        records = [{"name": name} for name in names]
    return tuple(_port(record, value) for record, value in zip(records, values, strict=True))


def _record(port: Port, with_type: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"name": port.name}
    if with_type:
        record |= {"dtype": port.dtype, "shape": port.shape}
    if port.quantization:
        record |= {"scale": float(port.quantization.scale)}
        record |= {"zero_point": int(port.quantization.zero_point)}
    return record


def _growing(record: Mapping[str, Any]) -> Growing:
    return Growing(**{**record, "past": _port(record["past"]), "present": _port(record["present"])})


def _growing_record(growing: Growing) -> dict[str, Any]:
    ports = {"past": _record(growing.past, True), "present": _record(growing.present, True)}
    return growing._asdict() | ports


def _with_sizes(dim: Dim, sizes: Mapping[str, int]) -> Dim:
    try:
        return value_of(dim, sizes)
    except KeyError:
        return substitute(dim, sizes)


def concrete_shape(shape: Shape, sizes: Mapping[str, int], what: object) -> tuple[int, ...]:
    result = []
    for dim in shape:
        size = _with_sizes(dim, sizes)
        if not isinstance(size, int):
            raise IRError(f"nothing decides {', '.join(free_symbols(size))} in the shape of {what}")
        if size < 0:
            raise InputError(f"{TOO_SMALL}: {what} would have the size {dim} = {size}")
        result.append(size)
    return tuple(result)
