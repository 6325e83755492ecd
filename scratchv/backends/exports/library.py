"""A cfg-level program as a C library: its functions, what each one does, and its weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from scratchv.backends.arena_layout import ArenaLayout, is_static
from scratchv.backends.exports import guards, shapes
from scratchv.backends.exports.names import c_type, member_names
from scratchv.backends.exports.steps import (
    Argument,
    Call,
    Constant,
    Copy,
    Export,
    Local,
    Member,
    Number,
    Offset,
    Parameter,
    Size,
)
from scratchv.backends.exports.weights import WeightFile, Weights
from scratchv.errors import InputError, UnsupportedError
from scratchv.ir import Function, OpCode, Program
from scratchv.ir.analysis import immediate_dominators
from scratchv.ir.convention import Role, Slot, entry_slots
from scratchv.ir.expr import Dim
from scratchv.ir.interface import Interface
from scratchv.ir.origins import located
from scratchv.lowering.cfg.flatten import flatten
from scratchv.lowering.cfg.legalize import legalize
from scratchv.options import Options
from scratchv.targets import Target

# Code reaches its constants by 32-bit offsets, and the rest of a program needs room too.
MOST_HELD_BYTES = (2 << 30) - (128 << 20)

ARENA = Parameter("void *", "arena")
_ARENA_BYTES = Parameter("size_t", "arena_bytes")
_WEIGHTS = Parameter("const void *", "weights"), Parameter("size_t", "weight_bytes")
_POOL = Parameter("scratchv_parallel_for *", "parallel_for"), Parameter("void *", "pool")


@dataclass(frozen=True)
class Extras:
    """What a library takes from the program that it is linked into."""

    threads: int = 1  # more: a parallel-for
    weight_file: bool = False
    hook: bool = False


class CLibrary:
    def __init__(
        self, program: Program, target: Target, name: str, extras: Extras | None = None
    ) -> None:
        self.program, self.target, self.name = program, target, name
        self.extras = extras = extras or Extras()
        self.interface, self.layout = Interface.of(program), ArenaLayout.of(program, target)
        self.is_static = is_static(self.interface)
        # A program that came lowered has scratch space for the threads that it was planned for.
        self.threads: int = min(extras.threads, program.attrs.get("threads", extras.threads))
        self.context = (_WEIGHTS if extras.weight_file else ()) + _POOL * (extras.threads > 1)

        reached = [op for block in immediate_dominators(program.entry) for op in block]
        checks = (op for op in reached if op.opcode is OpCode.CHECK)
        self.checks = {op: code for code, op in enumerate(checks, 1)}
        self.messages = tuple(located(op.origin, op.attrs["message"]) for op in self.checks)
        calls = (op for op in program.entry.walk() if op.opcode is OpCode.CALL)
        self.kernels = {op: number for number, op in enumerate(calls)}

        self.held = Weights(self.layout.alignment if target.has_caches else 4)
        self.file = WeightFile() if extras.weight_file else None
        self._place_weights()

        self.hook = f"{name}_hook" if extras.hook else ""
        self.symbols = shapes.symbols_in_order(self.interface)
        self.size_names = member_names(self.symbols)
        self.fields = shapes.shape_fields(self.interface, self.layout.size)
        self.helpers: list[Function] = []  # what the exports call, besides the entry
        self.exports = {export.name[len(name) + 1 :]: export for export in self._exports()}

    @property
    def arena_bytes(self) -> Dim:
        return self.layout.size if self.is_static else self.fields[0].values[0]

    def _place_weights(self) -> None:
        home = self.held if self.file is None else self.file
        for op in self.program.walk():
            if op.opcode is OpCode.LOAD_CONST and op.attrs["buffer"]:
                home.place(op.attrs["value"])
        for first in self.interface.state:
            self.held.place(first)
        if home.end >> (self.target.pointer_bits - 1):
            raise UnsupportedError(
                f"{home.end:,} bytes of weights are too many for {self.target.name}"
            )
        if self.held.end > MOST_HELD_BYTES:
            raise InputError(
                f"a linker cannot take {self.held.end:,} bytes of weights. "
                "Put them in a file of their own, with --weight-file"
            )

    def _helper(self, function: Function) -> Function:
        legalize(function, Options(self.target))
        flatten(function)
        self.helpers.append(function)
        return function

    def _exports(self) -> Iterator[Export]:
        name, interface = self.name, self.interface
        parameters = [Parameter(f"const {name}_context *", "context")] if self.context else []
        steps: list[Call | Copy] = []
        if self.file is not None:
            check = self._helper(guards.checking_weights(self.file))
            contents = Call(self._helper(guards.checking_contents(self.file)), _WEIGHTS[:1])
            checks = _check_weights(check, *_WEIGHTS), contents
            yield Export(f"{name}_check_weights", _WEIGHTS, checks)
            steps.append(_check_weights(check, *(Member(member.name) for member in _WEIGHTS)))
        ports = {slot: _port_parameter(slot) for slot in shapes.port_slots(interface)}
        if self.is_static:
            parameters += [ARENA, *ports.values()]
            steps += self._run_in_arena(ports)
        else:
            sizes = (Parameter(f"const {name}_sizes *", "sizes"),) if self.symbols else ()
            told = Parameter(f"{name}_shapes *", "shapes")
            measure = shapes.measuring(self.program, self.target, self.fields, self.checks)
            call = Call(self._helper(measure), (*sizes, told))
            yield Export(f"{name}_measure", (*sizes, told), (call,))
            parameters += [*sizes, ARENA, _ARENA_BYTES, *ports.values()]
            steps += self._run_in_place(measure, sizes, ports)
            if interface.bounds:
                parameters.append(told)
                steps.append(self._report(sizes, told))
        state = list(zip(self.layout.state, self.layout.next_state, interface.state, strict=True))
        steps += [Copy(_at(now.offset), _at(new.offset), now.size) for now, new, _ in state]
        yield Export(f"{name}_run", tuple(parameters), tuple(steps))
        if state:
            copies = (Copy(_at(now.offset), Constant(first), now.size) for now, _, first in state)
            yield Export(f"{name}_reset", (ARENA,), tuple(copies))

    def _run_in_arena(self, ports: dict[Slot, Parameter]) -> Iterator[Call | Copy]:
        """The kernels see only the arena, so the caller's memory may be constant or unaligned."""
        spans = self.layout.spans
        for slot in (slot for slot in ports if slot.role is Role.INPUT):
            yield Copy(_at(spans[slot].offset), ports[slot], spans[slot].size)
        yield Call(self.program.entry, tuple(_at(span.offset) for span in spans.values()))
        for slot in (slot for slot in ports if slot.role is Role.OUTPUT):
            yield Copy(ports[slot], _at(spans[slot].offset), spans[slot].size)

    def _run_in_place(
        self, measure: Function, sizes: tuple[Parameter, ...], ports: dict[Slot, Parameter]
    ) -> Iterator[Call]:
        """The kernels work on the caller's own inputs and outputs."""
        *starts, count = accumulate((len(field.values) for field in self.fields), initial=0)
        position = {field.name: start for field, start in zip(self.fields, starts, strict=True)}
        measured = Local(count)
        yield Call(measure, (*sizes, measured))

        buffers = [guards.GivenBuffer(self.layout.alignment, True, position["arena_bytes"])]
        for slot, port in ports.items():
            is_written = slot.role is Role.OUTPUT
            buffers.append(
                guards.GivenBuffer(slot.dtype.bytes, is_written, position[f"{port.name}_bytes"])
            )
        numbers = map(Number, (_ARENA_BYTES, ARENA, *ports.values()))
        yield Call(self._helper(guards.checking_buffers(buffers)), (measured, *numbers))

        def argument(slot: Slot) -> Argument:
            if slot.role is Role.SYMBOL:
                return Size(sizes[0], self.symbols.index(slot.name))
            return ports.get(slot) or _at(self.layout.spans[slot].offset)

        yield Call(self.program.entry, tuple(map(argument, entry_slots(self.interface))))

    def _report(self, sizes: tuple[Parameter, ...], told: Parameter) -> Call:
        fields = shapes.shape_fields(self.interface, self.layout.size, found=True)
        report = self._helper(shapes.reporting(self.interface, fields))
        return Call(report, (*sizes, _at(self.layout.found_sizes.offset), told))


def _at(offset: int) -> Offset:
    return Offset(ARENA, offset)


def _check_weights(check: Function, weights: Argument, size: Argument) -> Call:
    return Call(check, (weights, Number(weights), Number(size)))


def _port_parameter(slot: Slot) -> Parameter:
    qualifier = "const " if slot.role is Role.INPUT else ""
    return Parameter(f"{qualifier}{c_type(slot.dtype)} *", shapes.port_name(slot))
