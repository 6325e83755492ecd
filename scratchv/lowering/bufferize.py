"""Graph level to loop level: tensors get buffers, and fused functions become kernels.

A tensor is written straight to where it is wanted: a model's output, a branch's result, or its
part of a concatenation. A reshape shares its operand's buffer. What is left gets a place in the
arena, at an offset that `memory_plan` fills in.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scratchv.errors import IRError
from scratchv.ir import (
    BasicBlock,
    DataType,
    Function,
    Instruction,
    IRBuilder,
    OpCode,
    Program,
    Value,
)
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, free_symbols, maximum, symbol, total
from scratchv.ir.interface import Interface
from scratchv.ir.interpreter import bind_message
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.shapes import Shape, dense_strides, upper_bound
from scratchv.lowering.kernel_library import KernelLibrary
from scratchv.lowering.kernels.kernel import Argument, Kernel
from scratchv.lowering.memory_plan import Allocation, plan_memory
from scratchv.lowering.shape_checks import requirements
from scratchv.options import Options
from scratchv.passes.registry import register_pass


class _Place(NamedTuple):
    buffer: Value
    strides: Shape | None = None  # None when dense


@register_pass(
    "bufferize", "Schedule each fused function as a kernel, and plan the arena", "program"
)
def bufferize(program: Program, options: Options) -> None:
    lowered = Program(dict(program.attrs))
    _Bufferizer(program, lowered, options).run()
    functions = list(lowered.functions)
    program.remove_functions(program.functions)
    for function in functions:
        program.add_function(function)
    program.attrs = lowered.attrs | {"threads": options.threads}  # scratch is sized for so many


class _Bufferizer:
    def __init__(self, source: Program, program: Program, options: Options) -> None:
        self.source, self.options = source, options
        self.build = IRBuilder(program)
        self.entry = self.build.create_function(source.entry.name)
        self.library = KernelLibrary(program, options)
        self.arena = self.build.input("arena", DataType.UINT8, is_buffer=True)
        self.allocations: list[Allocation] = []
        self.places: dict[Value, _Place] = {}  # where a tensor is, or is going to be
        self.in_concat: set[tuple[Instruction, int]] = set()
        self.bounds: dict[str, Dim] = {}
        self.checked: set[Dim] = set()
        self.arrays: dict[tuple[object, ...], Array] = {}
        self.positions = {op: number for number, op in enumerate(source.entry.walk())}

    def run(self) -> None:
        build, graph, interface = self.build, self.source.entry, Interface.of(self.source)
        for value in graph.parameters:
            self.places[value] = _Place(build.input(value.name, value.dtype, is_buffer=True))
        results = graph.returned
        outputs = [build.input(f"out{n}", x.dtype, is_buffer=True) for n, x in enumerate(results)]
        found = free_symbols(*(size for x in results for size in x.shape))
        found = [name for name in found if name not in interface.symbols]
        sizes = build.input("sizes", DataType.INT64, is_buffer=True) if found else None
        for name in interface.symbols:
            build.name_index(name, build.input(name, DataType.INDEX))
        self._block_into(graph.body, outputs)
        for position, name in enumerate(found):
            assert sizes is not None
            build.store(build.cast(self._symbol(name), DataType.INT64), sizes, position)
        build.ret()
        arena_bytes = plan_memory(build, self.entry, self.allocations, self.options)
        bounds = {name: upper_bound(self.bounds[name], self.bounds) for name in found}
        replace(interface, arena_bytes=arena_bytes, bounds=bounds).attach(build.program)

    def _symbol(self, name: str) -> Value:
        return self.build.index(symbol(name))

    def _block(self, block: BasicBlock) -> tuple[Value, ...]:
        """Lowers a block, and returns the tensors that it hands on."""
        outer = set(self.checked)
        for op in block.instructions[1:-1]:
            self.build.origin = op.origin
            if op.opcode not in _LOWERINGS:
                raise IRError(f"`{op}` must be fused before it is bufferized")
            _LOWERINGS[op.opcode](self, op)
        self.checked = outer
        return block.last.operands

    def _block_into(self, block: BasicBlock, buffers: Sequence[Value]) -> list[Value]:
        for value, buffer in zip(block.last.operands, buffers, strict=True):
            if value.instruction and value.instruction.block is block and not value.constant:
                self.places.setdefault(value, _Place(buffer))
        for value, buffer in zip(self._block(block), buffers, strict=True):
            self._copy(value, self._buffer(value), _Place(buffer))
        return []

    def _allocate(self, dtype: DataType, size: Dim) -> Value:
        view = self.build.emit(OpCode.VIEW, [self.arena, self.build.index(0)], dtype=dtype)
        size = maximum(upper_bound(size, self.bounds), 0)
        self.allocations.append(Allocation(view, size * dtype.bytes))
        return view.result

    def _array(self, key: tuple[object, ...], make: Callable[[], Array]) -> Value:
        if key not in self.arrays:
            self.arrays[key] = np.ascontiguousarray(make())
        return self.build.constant_buffer(self.arrays[key])

    def _buffer(self, tensor: Value) -> Value:
        array = tensor.const_value
        if array is None:
            return self.places[tensor].buffer
        buffer = self._array((id(array),), lambda: array)
        return self.build.view(buffer, 0, tensor.dtype)

    def _scalar(self, tensor: Value) -> Value:
        if tensor.const_value is not None:
            return self.build.constant(tensor.const_value, tensor.dtype)
        return self.build.load(self._buffer(tensor))

    def _destination(self, tensor: Value, strided: bool = False) -> _Place:
        if tensor not in self.places:
            check_tensor_size(tensor.dtype, tensor.shape, self.build.origin or tensor.name)
            wanted = self._wanted_at(tensor, strided and tensor.user_count == 1)
            self.places[tensor] = wanted or _Place(self._allocate(tensor.dtype, tensor.size))
        return self.places[tensor]

    def _wanted_at(self, tensor: Value, strided: bool, depth: int = 0) -> _Place | None:
        """The place of a reader that would otherwise have to copy the tensor."""
        block = tensor.instruction and tensor.instruction.block
        for user in tensor.users if depth < 8 else ():
            if user.block is not block or user.opcode not in (OpCode.RESHAPE, OpCode.CONCAT):
                continue
            # Its sizes must be known, and checked, before anything is written there.
            known = self.bounds.keys() | free_symbols(
                *(n for x in self.source.entry.parameters for n in x.shape)
            )
            if not known >= set(free_symbols(*user.result.shape)):
                continue
            if user.opcode is OpCode.RESHAPE:
                place = self.places.get(user.result) or self._wanted_at(
                    user.result, False, depth + 1
                )
                if place and user.result.size == tensor.size:
                    return place
            elif not any(
                True
                for part in user.operands
                if part.instruction
                for _ in requirements(part.instruction)
            ):
                position = user.operands.index(tensor)
                outer = self._destination(user.result, strided=strided)
                if strided or self._part_strides(user, position, outer) is None:
                    self.in_concat.add((user, position))
                    return self._part(user, position, outer)
        return None

    def _part_strides(self, concat: Instruction, position: int, whole: _Place) -> Shape | None:
        shape = concat.operands[position].shape
        strides = whole.strides or dense_strides(concat.result.shape)
        pairs = zip(shape, strides, dense_strides(shape), strict=True)
        return None if all(size == 1 or a == b for size, a, b in pairs) else strides

    def _part(self, concat: Instruction, position: int, whole: _Place) -> _Place:
        axis = concat.attrs["axis"]
        start = total(part.shape[axis] for part in concat.operands[:position])
        stride = (whole.strides or dense_strides(concat.result.shape))[axis]
        view = self.build.view(whole.buffer, start * stride)
        return _Place(view, self._part_strides(concat, position, whole))

    def _require(self, op: Instruction) -> None:
        build = self.build
        for amount, message in requirements(op):
            if amount not in self.checked:
                self.checked.add(amount)
                outer, build.origin = build.origin, op.origin
                build.check(build.ge(build.index(amount), 0), message)
                build.origin = outer

    def _invoke(
        self,
        kernel: Kernel,
        operands: Sequence[Value],
        output: Value,
        layers: Sequence[str],
        source: Value | None = None,
    ) -> None:
        def argument(wanted: Argument) -> Value:
            tensors = [operands[position] for position in wanted.operands]
            if wanted.prepare:
                prepare, arrays = wanted.prepare, [tensor.const_value for tensor in tensors]
                return self._array((prepare, *map(id, arrays)), lambda: prepare(*arrays))
            if wanted.kind == "operand":
                return source or self._buffer(tensors[0])
            if wanted.kind == "scratch":
                return self._allocate(DataType.UINT8, kernel.scratch_bytes)
            return output if wanted.kind == "output" else self._symbol(wanted.symbol)

        self.build.call(kernel.function, [argument(wanted) for wanted in kernel.arguments], layers)

    def _copy(self, like: Value, source: Value, target: _Place) -> None:
        if source is not target.buffer and like.size != 0:
            kernel = self.library.copier(like, target.strides or dense_strides(like.shape))
            layers = [self.build.origin] if self.build.origin else []
            self._invoke(kernel, [like], target.buffer, layers, source)

    def _call(self, op: Instruction) -> None:
        callee = self.source.function(op.attrs["callee"])
        for inner in callee.body:
            self._require(inner)
        if updated := _updated_operand(op, callee):
            if self._is_last_read_of_carried(updated, op) and op.result not in self.places:
                self.places[op.result] = self.places[updated]
            self._copy(updated, self._buffer(updated), self._destination(op.result))
        place = self._destination(op.result, strided=True)
        if op.result.size != 0:
            strides = place.strides or dense_strides(op.result.shape)
            kernel = self.library.kernel(callee, [x.constant for x in op.operands], strides)
            self._invoke(kernel, op.operands, place.buffer, op.attrs["layers"])

    def _is_last_read_of_carried(self, tensor: Value, op: Instruction) -> bool:
        block = op.block
        if block is None or op.owner is None or tensor.instruction is not block.label:
            return False
        is_body = block is op.owner.regions[-1]
        earlier = (u for u in tensor.users if u is not op)
        return is_body and all(
            user.opcode is OpCode.CALL and self.positions[user] < self.positions[op]
            for user in earlier
        )

    def _reshape(self, op: Instruction) -> None:
        self._require(op)
        source = self._buffer(op.operands[0])
        self._copy(op.result, source, self.places.setdefault(op.result, _Place(source)))

    def _concat(self, op: Instruction) -> None:
        whole = self._destination(op.result, strided=True)
        for position, part in enumerate(op.operands):
            if (op, position) not in self.in_concat:
                self._copy(part, self._buffer(part), self._part(op, position, whole))

    def _check(self, op: Instruction) -> None:
        self.build.check(self._scalar(op.operands[0]), op.attrs["message"])

    def _bind(self, op: Instruction) -> None:
        build, name, bound = self.build, op.attrs["symbol"], op.attrs["bound"]
        size = build.cast(self._scalar(op.operands[0]), DataType.INT64)
        fits = build.and_(
            build.ge(size, 0), build.le(size, build.cast(build.index(bound), DataType.INT64))
        )
        origin, build.origin = build.origin, ""  # the message names it already
        build.check(fits, bind_message(op))
        build.origin = origin
        build.name_index(name, build.cast(size, DataType.INDEX))
        self.bounds[name] = bound

    def _if(self, op: Instruction) -> None:
        buffers = [self._destination(result).buffer for result in op.results]
        then, otherwise = op.regions
        self.build.if_(
            self._scalar(op.operands[0]),
            lambda: self._block_into(then, buffers),
            lambda: self._block_into(otherwise, buffers),
        )

    def _carry(self, op: Instruction) -> list[Value]:
        """Carried tensors live in the results' buffers for the whole loop."""
        count = len(op.results)
        buffers = [self._destination(result).buffer for result in op.results]
        for first, buffer in zip(op.operands[len(op.operands) - count :], buffers, strict=True):
            self._copy(first, self._buffer(first), _Place(buffer))
        for region in op.regions:
            carried = region.parameters[len(region.parameters) - count :]
            self.places.update(zip(carried, map(_Place, buffers), strict=True))
        return buffers

    def _loop_body(self, body: BasicBlock, buffers: Sequence[Value]) -> list[Value]:
        """Carried values are replaced all at once, so one that moves goes through a temporary."""
        tensors = self._block(body)
        sources = [self._buffer(tensor) for tensor in tensors]
        for position, (tensor, source) in enumerate(zip(tensors, sources, strict=True)):
            if source in buffers and source is not buffers[position]:
                sources[position] = self._allocate(tensor.dtype, tensor.size)
                self._copy(tensor, source, _Place(sources[position]))
        for tensor, source, buffer in zip(tensors, sources, buffers, strict=True):
            self._copy(tensor, source, _Place(buffer))
        return []

    def _for(self, op: Instruction) -> None:
        start, stop = map(self._scalar, op.operands[:2])
        buffers, body = self._carry(op), op.regions[0]

        def step(counter: Value) -> list[Value]:
            given = (counter, self.build.index(0))  # a parallel loop's worker is the second
            for parameter, value in zip(
                body.parameters[: 1 + op.attrs["parallel"]], given, strict=False
            ):
                self.places[parameter] = _Place(self._allocate(value.dtype, 1))
                self.build.store(value, self.places[parameter].buffer)
            return self._loop_body(body, buffers)

        self.build.for_(start, stop, [], step)

    def _while(self, op: Instruction) -> None:
        buffers, (test, body) = self._carry(op), op.regions
        self.build.while_(
            [], lambda: self._scalar(self._block(test)[0]), lambda: self._loop_body(body, buffers)
        )


def _updated_operand(call: Instruction, callee: Function) -> Value | None:
    """The tensor that a scatter starts from."""
    scatter = callee.returned[0].produced_by(OpCode.SCATTER)
    return call.operands[callee.parameters.index(scatter.operands[0])] if scatter else None


_LOWERINGS: dict[OpCode, Callable[[_Bufferizer, Instruction], None]] = {
    OpCode.LOAD_CONST: lambda *_: None,  # each reader asks for it in the form that it wants
    OpCode.CALL: _Bufferizer._call,
    OpCode.RESHAPE: _Bufferizer._reshape,
    OpCode.CONCAT: _Bufferizer._concat,
    OpCode.CHECK: _Bufferizer._check,
    OpCode.BIND: _Bufferizer._bind,
    OpCode.IF: _Bufferizer._if,
    OpCode.FOR: _Bufferizer._for,
    OpCode.WHILE: _Bufferizer._while,
}
