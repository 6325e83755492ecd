"""The reference meaning of a program at any level. A debugger: compiled models never use it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from scratchv.errors import InputError, IRError, UnsupportedError
from scratchv.ir.building.folding import converted, evaluate, evaluate_unrounded
from scratchv.ir.checks.levels import level_of
from scratchv.ir.convention import Role, Slot, entry_slots
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Expr, free_symbols, substitute
from scratchv.ir.interface import Interface, concrete_shape
from scratchv.ir.limits import MAX_NESTING, MAX_TENSOR_BYTES, check_tensor_size
from scratchv.ir.memory_model import Pointer
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops import OPS
from scratchv.ir.ops.compute import bind_message
from scratchv.ir.ops.holding import OUTSIDE_BUFFER
from scratchv.ir.origins import located
from scratchv.ir.sums import running_sums
from scratchv.ir.types import BasicBlock, Function, Instruction, Level, Program, Value

Frame = dict[Value, Any]
Observer = Callable[[Instruction, Sequence[Any]], None]


def _as_declared(results: list[Any], values: Sequence[Value]) -> list[Any]:
    """Rounds the 16-bit floats that were carried as float32."""
    if not any(value.dtype.is_half and not value.is_buffer for value in values):
        return results
    return [converted(array, value.dtype) for array, value in zip(results, values, strict=True)]


def _part(op: Instruction, buffer: Array, start: int, count: int) -> Array:
    if not 0 <= start <= start + count <= buffer.size:
        raise InputError(located(op.origin, OUTSIDE_BUFFER))
    return buffer[start : start + count]


class Interpreter:
    """Runs a program, keeping its state between runs. `observer` sees each result."""

    def __init__(self, program: Program, observer: Observer | None = None) -> None:
        self.program = program
        self.interface = Interface.of(program)
        self.state = list(self.interface.state)
        self._observer = observer
        self._carries_float32 = level_of(program) is Level.GRAPH
        self._sizes: dict[str, int] = {}
        self._segments: dict[int, Pointer] = {}
        self._call_depth = 0
        self._in_compute = False

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        arrays, self._sizes = self.interface.accept(inputs)
        self._call_depth, self._in_compute = 0, False
        if not self.program.functions:
            return {}
        if self.interface.arena_bytes is None:
            results = self._call(self.program.entry, [*arrays, *self.state])
            results = _as_declared(results, self.program.entry.returned)
        else:
            results = self._run_lowered([*arrays, *self.state])
        owned = [np.array(result, order="C") for result in results]
        ports = self.interface.outputs
        self.state = owned[len(ports) :]
        return {port.name: array for port, array in zip(ports, owned, strict=False)}

    def _run_lowered(self, arrays: list[Array]) -> list[Array]:
        def argument(slot: Slot) -> Any:
            if slot.role is Role.SYMBOL:
                return np.array(self._sizes[slot.name])
            if slot.role.is_given:
                array = arrays[slot.number]
                return Pointer.to(array, DataType.from_numpy(array.dtype), writable=False)
            capacity = slot.sized(self._sizes)
            check_tensor_size(slot.dtype, capacity, str(slot))
            return Pointer.allocate(math.prod(capacity), slot.dtype)

        def written(*roles: Role) -> Iterator[Array]:
            for slot, pointer in arguments.items():
                if slot.role in roles:
                    shape = concrete_shape(slot.shape, self._sizes, str(slot))
                    if slot.role is Role.OUTPUT and slot.name in self.interface.reserved:
                        pointer = self._segments[self.interface.reserved[slot.name]]
                    yield pointer.memory.view(slot.dtype.numpy)[: math.prod(shape)].reshape(shape)

        arguments = {slot: argument(slot) for slot in entry_slots(self.interface)}
        self._call(self.program.entry, list(arguments.values()))
        for found in written(Role.FOUND_SIZES):
            self._sizes.update(zip(self.interface.bounds, found.tolist(), strict=True))
        return list(written(Role.OUTPUT, Role.NEXT_STATE))

    def _call(self, function: Function, arguments: Sequence[Any]) -> list[Any]:
        if not function.basic_blocks:
            return []
        self._call_depth += 1
        if self._call_depth > 2 * MAX_NESTING + 1:
            raise IRError(f"calls nest more than {2 * MAX_NESTING} deep at @{function.name}")
        frame: Frame = {}
        block = function.body
        values = self._block(block, arguments, frame)
        while block.last.targets:
            if block.last.opcode is OpCode.BR_IF:
                block, values = block.last.targets[0 if values[0] else 1], []
            else:
                block = block.last.targets[0]
            values = self._block(block, values, frame)
        self._call_depth -= 1
        return values

    def _block(self, block: BasicBlock, arguments: Sequence[Any], frame: Frame) -> list[Any]:
        """Runs a block, and returns its terminator's operands."""
        frame.update(zip(block.parameters, arguments, strict=True))
        instruction = block.label.next
        while instruction is not None:
            operands = [frame[operand] for operand in instruction.operands]
            if OPS[instruction.opcode].terminator:
                return operands
            results = _HANDLERS.get(instruction.opcode, Interpreter._evaluate)(
                self, instruction, operands, frame
            )
            frame.update(zip(instruction.results, results, strict=True))
            if self._observer and not self._in_compute:
                self._observer(instruction, _as_declared(results, instruction.results))
            instruction = instruction.next
        return []

    def _resolve(self, attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(self._resolve, attr))
        if isinstance(attr, Expr) and isinstance(attr := substitute(attr, self._sizes), Expr):
            raise IRError(f"nothing decides the symbol {', '.join(free_symbols(attr))}")
        return attr

    def _shape(self, op: Instruction) -> tuple[int, ...]:
        what = op.origin or op.result.name
        shape = concrete_shape(op.result.shape, self._sizes, what)
        check_tensor_size(op.result.dtype, shape, what)
        return shape

    def _evaluate(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        if op.result.is_buffer:  # only `select` gets here
            return [operands[1] if operands[0] else operands[2]]
        self._shape(op)
        attrs = {name: self._resolve(value) for name, value in op.attrs.items()}
        try:
            if self._carries_float32:
                definition, dtype = OPS[op.opcode], op.result.dtype
                return [evaluate_unrounded(definition, op.operands, operands, attrs, dtype)]
            return [evaluate(OPS[op.opcode], operands, attrs, op.result.dtype)]
        except (ValueError, InputError) as error:  # symbolic sizes that turned out not to fit
            raise InputError(located(op.origin, str(error))) from None
        except (MemoryError, OverflowError):
            raise UnsupportedError(
                located(op.origin, f"`{op}` is too large to interpret")
            ) from None

    def _constant(self, op: Instruction, *_: Any) -> list[Any]:
        array = op.attrs["value"]
        return [Pointer.to(array, op.result.dtype, writable=False) if op.attrs["buffer"] else array]

    def _compute(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        """Each scalar in the region is an array over the whole index space."""
        shape = self._shape(op)
        if 0 in shape:
            return [np.empty(shape, op.result.dtype.numpy)]
        self._in_compute = True
        (result,) = self._block(op.regions[0], [*np.indices(shape, sparse=True), *operands], {})
        self._in_compute = False
        return [np.broadcast_to(result, shape)]

    def _for(self, op: Instruction, operands: list[Any], frame: Frame) -> list[Any]:
        start, stop, *carried = operands
        worker = [np.array(0)] if op.attrs["parallel"] else []
        # A lambda's sums are carried in float64. Each turn starts from zero, and gives its terms.
        sums = running_sums(op) if self._in_compute else {}
        zeros = {p: np.zeros((), op.results[p].dtype.computes_in) for p in sums}
        for number in range(int(start.min()), int(stop.max())):
            counter = np.array(number, start.dtype)
            given = [zeros.get(position, value) for position, value in enumerate(carried)]
            after = self._block(op.regions[0], [counter, *worker, *given], frame)
            for position in sums:
                with np.errstate(all="ignore"):
                    after[position] = np.add(carried[position], after[position], dtype=np.float64)
            if start.ndim or stop.ndim:  # in a `compute`, each element has its own range
                active = (start <= counter) & (counter < stop)
                after = [np.where(active, *pair) for pair in zip(after, carried, strict=True)]
            carried = after
        for position in sums:
            total = np.asarray(carried[position])
            carried[position] = converted(total, op.results[position].dtype.computes_in)
        return carried

    def _if(self, op: Instruction, operands: list[Any], frame: Frame) -> list[Any]:
        return self._block(op.regions[0 if operands[0] else 1], [], frame)

    def _while(self, op: Instruction, carried: list[Any], frame: Frame) -> list[Any]:
        while self._block(op.regions[0], carried, frame)[0]:
            carried = self._block(op.regions[1], carried, frame)
        return carried

    def _call_op(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        return self._call(self.program.function(op.attrs["callee"]), operands)

    def _launch(self, op: Instruction, operands: list[Any], frame: Frame) -> list[Any]:
        for task in range(int(operands[0])):
            self._call_op(op, [np.array(task), np.array(0), *operands[1:]], frame)
        return []

    def _check(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        if not operands[0]:
            raise InputError(located(op.origin, op.attrs["message"]))
        return []

    def _bind(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        bound = self._resolve(op.attrs["bound"])
        size = self._sizes[op.attrs["symbol"]] = int(operands[0]) if operands else bound
        if not 0 <= size <= bound:
            raise InputError(bind_message(op))
        return []

    def _reserve(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        (size, kept), number = map(int, operands), op.attrs["segment"]
        if not 0 <= size <= MAX_TENSOR_BYTES:
            raise InputError(located(op.origin, f"there is not enough memory for {size:,} bytes"))
        if (old := self._segments.get(number)) is None or old.memory.size < size:
            new = self._segments[number] = Pointer.allocate(max(size, 2 * kept), DataType.UINT8)
            if old is not None:  # spoilt, so that reading it shows
                new.memory[:kept], old.memory[:] = old.memory[:kept], 0xFF
        return [self._segments[number].view(0, op.attrs["dtype"])]

    def _hold(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        """At the graph level, a buffer is a vector."""
        x, *earlier = operands
        kept = [_part(op, buffer, 0, self._resolve(op.attrs["start"])) for buffer in earlier]
        return [np.concatenate([*kept, np.ravel(x)])]

    def _held(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        shape, start = self._shape(op), self._resolve(op.attrs["start"])
        return [_part(op, operands[0], start, math.prod(shape)).reshape(shape)]

    def _load(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        buffer, index, *mask = operands
        return [buffer.load(np.asarray(index + op.attrs["offset"]), op.result.shape, *mask)]

    def _store(self, op: Instruction, operands: list[Any], _: Frame) -> list[Any]:
        value, buffer, index, *mask = operands
        buffer.store(value, np.asarray(index + op.attrs["offset"]), *mask)
        return []


_HANDLERS: dict[OpCode, Callable[[Interpreter, Instruction, list[Any], Frame], list[Any]]] = {
    OpCode.LOAD_CONST: Interpreter._constant,
    OpCode.COMPUTE: Interpreter._compute,
    OpCode.FOR: Interpreter._for,
    OpCode.IF: Interpreter._if,
    OpCode.WHILE: Interpreter._while,
    OpCode.CALL: Interpreter._call_op,
    OpCode.LAUNCH: Interpreter._launch,
    OpCode.CHECK: Interpreter._check,
    OpCode.BIND: Interpreter._bind,
    OpCode.RESERVE: Interpreter._reserve,
    OpCode.HOLD: Interpreter._hold,
    OpCode.HELD: Interpreter._held,
    OpCode.LOAD: Interpreter._load,
    OpCode.STORE: Interpreter._store,
    OpCode.ALLOCA: lambda _, op, *__: [Pointer.allocate(op.attrs["size"], op.attrs["dtype"])],
    OpCode.VIEW: lambda _, op, args, __: [args[0].view(int(args[1]), op.attrs["dtype"])],
    OpCode.PREFETCH: lambda *_: [],
}
