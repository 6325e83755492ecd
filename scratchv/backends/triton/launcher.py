"""The entry function as Python: it allocates tensors, launches kernels and steers control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from scratchv.backends.triton.kernels import Launch, TritonLibrary
from scratchv.backends.triton.source import (
    Names,
    PythonLine,
    comment,
    format_dim,
    format_tuple,
    indented,
)
from scratchv.backends.triton.terms import held, held_as
from scratchv.errors import UnsupportedError
from scratchv.ir import BasicBlock, Instruction, OpCode, Program, Value
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Atom, Dim, symbol_name
from scratchv.ir.interface import Interface
from scratchv.ir.ops.compute import bind_message
from scratchv.ir.ops.holding import OUTSIDE_BUFFER
from scratchv.ir.origins import Origins, layers_of, located
from scratchv.ir.shapes import Shape
from scratchv.lowering.buffers.shape_checks import requirements
from scratchv.options import Options

# Offsets are 32 bits wide, and the last block may reach past a tensor's end.
MAX_ELEMENTS = 2**31 - 2**16
_DEEPEST_LOOPS = 20  # that Python compiles
_TOO_LARGE = f"a tensor of more than {MAX_ELEMENTS:,} elements"


class Launcher:
    """Writes `forward`. What has no kernel is noted in `refused`, so that all can be reported."""

    def __init__(self, program: Program, options: Options, taken: Sequence[str]) -> None:
        self.program, self.interface = program, Interface.of(program)
        self.lines: list[PythonLine] = []
        self.constants: dict[str, Array] = {}
        self.refused: dict[str, list[str]] = {}  # the layers, for each reason
        self._names = Names([*taken, "forward", "device", "weights", "MAX_ELEMENTS", "TOO_LARGE"])
        self._constant_names = Names()
        bound = [op.attrs["symbol"] for op in program.walk() if op.opcode is OpCode.BIND]
        self._sizes = {name: self._names.new(name) for name in [*self.interface.symbols, *bound]}
        self.library = TritonLibrary(self._sizes, self._names, options)
        self._variables: dict[Value, str] = {}
        self._weights: dict[tuple[object, ...], str] = {}
        self._checked: set[str] = set()
        self._origins: Origins = ()
        self.state = [self._add_constant("state", array) for array in self.interface.state]
        self._entry()

    def _write(self, text: str) -> None:
        self.lines.append(PythonLine(text, self._origins))

    @contextmanager
    def _suite(self, heading: str) -> Iterator[None]:
        self._write(heading)
        outer, self.lines, checked = self.lines, [], set(self._checked)
        yield
        self.lines, self._checked = [*outer, *indented(self.lines or [PythonLine("pass")])], checked

    def _dim(self, dim: Dim) -> str:
        return format_dim(dim, self._atom)

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            return self._sizes[atom.text]
        first, second = map(self._dim, atom.arguments)
        if atom.kind in ("min", "max"):
            return f"{atom.kind}({first}, {second})"
        if isinstance(atom.arguments[1], int):
            return f"(({first}) {atom.kind} {second})"
        return f"(({first}) {atom.kind} ({second}) if {second} else 0)"

    def _shape(self, shape: Shape) -> str:
        return format_tuple(map(self._dim, shape))

    def _define(self, value: Value) -> str:
        self._variables[value] = self._names.new(value.name)
        return self._variables[value]

    def _add_constant(self, wish: str, array: Array) -> str:
        name = self._constant_names.new(wish)
        self.constants[name] = held(np.asarray(array, order="C"))
        return name

    def _tensor(self, value: Value, order: tuple[int, ...] | None = None) -> str:
        array = value.const_value
        if array is None:
            return self._variables[value]
        if (key := (id(array), order)) not in self._weights:
            self._weights[key] = self._add_constant(
                value.name, np.transpose(array, order) if order else array
            )
        return f'weights["{self._weights[key]}"]'

    def _item(self, value: Value) -> str:
        array = value.const_value
        return f"device.item({self._tensor(value)})" if array is None else repr(array.item())

    def _assign(self, targets: Sequence[str], values: Sequence[Value]) -> None:
        if targets:
            self._write(f"{', '.join(targets)} = {', '.join(map(self._tensor, values))}")

    def _entry(self) -> None:
        entry = self.program.entry
        parameters = ", ".join(["device", "weights", *map(self._define, entry.parameters)])
        self._write(f"MAX_ELEMENTS = {MAX_ELEMENTS:_}  # offsets are 32 bits wide")
        self._write(f'TOO_LARGE = "the triton target cannot address {_TOO_LARGE}"')
        self.lines += [PythonLine(""), PythonLine("")]
        with self._suite(f"def forward({parameters}):"):
            self._write('"""Takes the inputs and the state; returns the outputs and the next."""')
            deciders = {
                name: f"{self._variables[x]}.size_along({axis})"
                for x in reversed(entry.parameters)
                for axis, size in enumerate(x.shape)
                if (name := symbol_name(size))
            }
            for name, size in sorted(deciders.items()):
                self._write(f"{self._sizes[name]} = {size}")
            for port, x in zip(self.interface.inputs, entry.parameters, strict=False):
                wanted = f'{port.name!a}, {self._shape(x.shape)}, "{held_as(x.dtype).numpy}"'
                self._write(f"{self._variables[x]}.expect({wanted})")
            for x in entry.parameters:
                self._limit(x)
            self._write(f"return {format_tuple(map(self._tensor, self._block(entry.body)))}")

    def _block(self, block: BasicBlock) -> tuple[Value, ...]:
        """Returns what the block hands on. Memory goes back to the device after its last use."""
        ops = block.instructions[1:]
        last_use = {x: op for op in ops for x in (*op.operands, *op.captures())}
        for op in ops[:-1]:
            if op.opcode is OpCode.LOAD_CONST:
                continue
            self._origins = op.origins
            for layer in layers_of(op):
                self.lines.append(PythonLine(comment(layer), (layer,)))
            _WRITERS[op.opcode](self, op)
            dead = [
                self._variables[x]
                for x in dict.fromkeys((*op.operands, *op.captures()))
                if last_use[x] is op and not x.constant and _is_result_in(x, block)
            ]
            self._origins = ()
            if dead:
                self._write(f"del {', '.join(dead)}")
        return block.last.operands

    def _refuse(self, reason: str, origin: str) -> None:
        self.refused.setdefault(reason, []).append(origin)

    def _check_once(self, condition: str, message: str) -> None:
        if condition not in self._checked:
            self._checked.add(condition)
            self._write(f"device.check({condition}, {message})")

    def _limit(self, value: Value) -> None:
        if not isinstance(value.size, int):
            self._check_once(f"{self._dim(value.size)} <= MAX_ELEMENTS", "TOO_LARGE")
        elif value.size > MAX_ELEMENTS:
            self._refuse(_TOO_LARGE, value.instruction.origin if value.instruction else "")

    def _require(self, op: Instruction) -> None:
        for amount, message in requirements(op):
            self._check_once(f"{self._dim(amount)} >= 0", ascii(located(op.origin, message)))
        for value in op.results:
            self._limit(value)

    def _allocate(self, value: Value) -> None:
        shape = self._shape(value.shape)
        self._write(
            f'{self._define(value)} = device.empty({shape}, "{held_as(value.dtype).numpy}")'
        )

    def _launch(self, launch: Launch, operands: Sequence[Value], result: Value) -> None:
        arguments = [*map(self._tensor, operands, launch.orders), self._variables[result]]
        arguments += [self._sizes[name] for name in launch.symbols]
        programs = self._dim(launch.programs)
        self._write(f"device.launch({launch.kernel.name}, {programs}, {', '.join(arguments)})")

    def _call(self, op: Instruction) -> None:
        function = self.program.function(op.attrs["callee"])
        for inner in function.body:
            self._require(inner)
        self._allocate(op.result)
        missing = [
            (why, inner.origin) for inner in function.walk() if (why := _lacks_kernel(inner))
        ]
        try:
            if not missing and op.result.size != 0:
                if scatter := function.returned[0].produced_by(OpCode.SCATTER):
                    updated = op.operands[function.parameters.index(scatter.operands[0])]
                    self._launch(self.library.for_copy(updated, scatter), [updated], op.result)
                self._launch(self.library.for_function(function, op), op.operands, op.result)
        except UnsupportedError as error:
            missing = [(str(error), layer) for layer in op.attrs["layers"] or [""]]
        for reason, origin in missing:
            self._refuse(reason, origin)

    def _reshape(self, op: Instruction) -> None:
        self._require(op)
        view = f"{self._tensor(op.operands[0])}.reshape({self._shape(op.result.shape)})"
        self._write(f"{self._define(op.result)} = {view}")

    def _concat(self, op: Instruction) -> None:
        self._require(op)
        self._allocate(op.result)
        axis = op.attrs["axis"]
        start: Dim = 0
        for part in op.operands:
            if part.size != 0:
                self._launch(self.library.for_copy(part, op, axis, start), [part], op.result)
            start += part.shape[axis]

    def _hold(self, op: Instruction) -> None:
        """A buffer is a vector."""
        (x, *earlier), start = op.operands, op.attrs["start"]
        shape = self._shape((start + x.size,))
        if not earlier:
            self._write(f"{self._define(op.result)} = {self._tensor(x)}.reshape({shape})")
            return
        self._require_held(op, earlier[0], 0, start)
        self._write(
            f'{self._define(op.result)} = device.empty({shape}, "{held_as(x.dtype).numpy}")'
        )
        for part, count, place in ((earlier[0], start, 0), (x, x.size, start)):
            if count != 0:
                self._launch(self.library.for_run(op, 0, count, place), [part], op.result)

    def _held(self, op: Instruction) -> None:
        (buffer,), start, count = op.operands, op.attrs["start"], op.result.size
        self._require_held(op, buffer, start, count)
        if start == 0 or count == 0:
            self._reshape(op)
        else:  # kernels take every pointer to be aligned
            self._require(op)
            self._allocate(op.result)
            self._launch(self.library.for_run(op, start, count, 0), [buffer], op.result)

    def _require_held(self, op: Instruction, buffer: Value, start: Dim, count: Dim) -> None:
        inside = (
            f"0 <= {self._dim(start)} <= {self._tensor(buffer)}.shape[0] - ({self._dim(count)})"
        )
        self._write(f"device.check({inside}, {located(op.origin, OUTSIDE_BUFFER)!a})")
        self._check_once(f"{self._dim(start + count)} <= MAX_ELEMENTS", "TOO_LARGE")

    def _check(self, op: Instruction) -> None:
        message = located(op.origin, op.attrs["message"])
        self._write(f"device.check({self._item(op.operands[0])}, {message!a})")

    def _bind(self, op: Instruction) -> None:
        name, bound = self._sizes[op.attrs["symbol"]], self._dim(op.attrs["bound"])
        self._write(f"{name} = {self._item(op.operands[0]) if op.operands else bound}")
        self._write(f"device.check(0 <= {name} <= {bound}, {bind_message(op)!a})")

    def _if(self, op: Instruction) -> None:
        results = list(map(self._define, op.results))
        headings = f"if {self._item(op.operands[0])}:", "else:"
        for heading, region in zip(headings, op.regions, strict=True):
            with self._suite(heading):
                self._assign(results, self._block(region))

    def _carry(self, op: Instruction) -> list[str]:
        """The carried tensors live in the results' variables for the whole loop."""
        if _loops_around(op) == _DEEPEST_LOOPS:
            self._refuse(f"loops nested more than {_DEEPEST_LOOPS} deep", op.origin)
        results = list(map(self._define, op.results))
        self._assign(results, op.operands[len(op.operands) - len(results) :])
        for region in op.regions:
            self._variables.update(zip(region.parameters[::-1], results[::-1], strict=False))
        return results

    def _for(self, op: Instruction) -> None:
        results, body, turn = self._carry(op), op.regions[0], self._names.new("turn")
        with self._suite(f"for {turn} in range({', '.join(map(self._item, op.operands[:2]))}):"):
            counters = body.parameters[: len(body.parameters) - len(results)]
            for counter, number in zip(counters, (turn, 0), strict=False):  # the second: a worker
                array = f'np.array({number}, "{counter.dtype.numpy}")'
                self._write(f"{self._define(counter)} = device.upload({array})")
            self._assign(results, self._block(body))

    def _while(self, op: Instruction) -> None:
        results, (test, body) = self._carry(op), op.regions
        with self._suite("while True:"):
            with self._suite(f"if not {self._item(self._block(test)[0])}:"):
                self._write("break")
            self._assign(results, self._block(body))


def _loops_around(op: Instruction) -> int:
    owner = op.owner
    return 0 if owner is None else _loops_around(owner) + (owner.opcode is not OpCode.IF)


def _is_result_in(value: Value, block: BasicBlock) -> bool:
    source = value.instruction
    return source is not None and source.block is block and source is not block.label


def _lacks_kernel(op: Instruction) -> str | None:
    if op.opcode in (OpCode.REM, OpCode.MOD) and op.result.dtype.is_float:
        return f"{op.opcode} of floats"  # the GPU's is not exact
    return None


_WRITERS: dict[OpCode, Callable[[Launcher, Instruction], None]] = {
    OpCode.CALL: Launcher._call,
    OpCode.RESHAPE: Launcher._reshape,
    OpCode.CONCAT: Launcher._concat,
    OpCode.CHECK: Launcher._check,
    OpCode.BIND: Launcher._bind,
    OpCode.HOLD: Launcher._hold,
    OpCode.HELD: Launcher._held,
    OpCode.IF: Launcher._if,
    OpCode.FOR: Launcher._for,
    OpCode.WHILE: Launcher._while,
}
