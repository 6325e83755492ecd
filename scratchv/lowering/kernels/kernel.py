"""One loop-level function under construction: its arguments, its scratch memory, its threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from scratchv.ir import DataType, Function, Instruction, OpCode, Program, Value
from scratchv.ir.dtypes import Array, pack_nibbles
from scratchv.ir.expr import Dim, ceil_div, clamp, maximum, minimum, product, round_up
from scratchv.ir.ops import OPS
from scratchv.ir.shapes import Index, Shape, delinearize, dense_strides, dot, with_axis
from scratchv.lowering.kernels.builder import KernelBuilder
from scratchv.lowering.kernels.flushing import ignores_flushing
from scratchv.options import Options
from scratchv.targets import Target, without_vectors

ALIGNMENT = 64
# Below this many cycles, handing a task to another core costs more than it saves.
_TASK_CYCLES = 6000
# More tasks than threads lets a core that is held up lose its share to the others.
_TASKS_PER_THREAD = 4
_FPU_REGISTERS = 32


@dataclass(frozen=True)
class Panels:
    """Where packing has put each element of a `[depth, columns]` matrix."""

    shape: Shape
    width: int
    group: int  # the terms of one column that lie together
    panel_size: Dim
    in_halves: bool = False  # a group's bytes hold its first half low, and its second half high

    @property
    def size(self) -> Dim:
        return ceil_div(self.shape[1], self.width) * self.panel_size

    def locate(self, index: Index) -> Dim:
        (k, column), width, group = index, self.width, self.group
        member = k % (group // 2) * 2 + k // (group // 2) % 2 if self.in_halves else k % group
        inside = (k // group * width + column % width) * group + member
        return column // width * self.panel_size + inside


@dataclass(frozen=True)
class Memory:
    """Where a tensor's elements are. With `ring`, only that many rows of axis 1 exist at once."""

    buffer: Value
    strides: Shape
    ring: int = 0
    origin: Dim = 0  # the offset that the buffer begins at, when it holds only a band
    nibbles: bool = False  # the buffer is of bytes that hold two 4-bit elements each
    panels: Panels | None = None  # in place of the strides

    def extent(self, tensor: Value) -> Dim:
        return self.panels.size if self.panels else tensor.size

    def locate(self, index: Index) -> Dim:
        if self.panels:
            return self.panels.locate(index)
        index = with_axis(index, 1, index[1] % self.ring) if self.ring else index
        return dot(index, self.strides) - self.origin


@dataclass(frozen=True)
class Argument:
    """What a caller passes for one parameter of a kernel."""

    kind: Literal["operand", "prepared", "output", "scratch", "symbol"]
    operands: tuple[int, ...] = ()  # positions in the graph-level call
    prepare: Callable[..., Array] | None = None  # from those operands' constant arrays
    symbol: str = ""
    panels: Panels | None = None  # set if what `prepare` gives is its operand's elements, moved


def _target_for(source: Function, target: Target) -> Target:
    """A kernel with floats in it is scalar where the vectors cannot hold them, or would change
    its result. Its sums then lie in the FPU's registers, if there is one."""
    values = (value for op in source.walk() for value in op.results)
    if not any(value.dtype.is_float for value in values):
        return target
    if not (target.vector_floats or (target.flushing_floats and ignores_flushing(source))):
        target = without_vectors(target)
    sums = (op.result for op in source.walk() if op.opcode in (OpCode.CONV, OpCode.MATMUL))
    if (
        target.has_fma
        and not target.vector_bytes
        and any(x.dtype is DataType.FLOAT32 for x in sums)
    ):
        return replace(target, registers=_FPU_REGISTERS)
    return target


class Kernel:
    """The lowering of one fused function. Parameters are added as the schedule asks for them.

    Layers that differ only in their weights share a kernel, so a schedule never sees a weight's
    values: it says how to rearrange them, with `prepared`.
    """

    def __init__(
        self, program: Program, source: Function, constant: Sequence[bool], options: Options
    ) -> None:
        self.source = source
        self.options, self.target = options, _target_for(source, options.target)
        self.arguments: list[Argument] = []
        # If not 0: the result's pixels are written once each, in order, this many at a time.
        self.sweep = 0
        # Or else: how many bytes before an argument the result may start, and overlap it.
        self.leads: dict[Argument, int] = {}
        self.packed_ahead: dict[Instruction, Value] = {}  # a matmul's right operand, as panels
        self.memories: dict[Value, Memory] = {}
        self.borrowed: dict[Value, Argument] = {}  # constants to read as another kernel packs them
        self.between_stages: set[Value] = set()  # each gets its memory once a stage has written it
        self.build = KernelBuilder(program, self.target, self._symbol)
        name = source.name
        while program.has_function(name):
            name += "_"
        self.function = self.build.create_function(name)
        self.build.new_block()
        self._positions = {value: number for number, value in enumerate(source.parameters)}
        self._constant = constant
        self._scratch: Value | None = None
        self._scratch_used: Dim = 0
        self._scratch_peak: Dim = 0  # of what has been given back
        self._worker: Dim | None = None
        for op in source.body:
            if op.opcode is OpCode.LOAD_CONST and op.result.size != 1:
                table = self.build.constant_buffer(np.ascontiguousarray(op.attrs["value"]))
                self.memories[op.result] = Memory(table, dense_strides(op.result.shape))

    def _parameter(self, name: str, dtype: DataType, argument: Argument) -> Value:
        self.arguments.append(argument)
        return self.build.input(name, dtype, is_buffer=argument.kind != "symbol")

    def _symbol(self, name: str) -> Value:
        return self._parameter(name, DataType.INDEX, Argument("symbol", symbol=name))

    def output(self, strides: Shape) -> Memory:
        dtype = self.source.returned[0].dtype
        return Memory(self._parameter("out", dtype, Argument("output")), strides)

    def memory_of(self, tensor: Value) -> Memory | None:
        """None for a tensor that the kernel computes where it is read."""
        if tensor not in self.memories and tensor in self._positions:
            nibbles, panels = tensor.dtype.bits == 4 and self.is_constant(tensor), None
            if lent := self.borrowed.get(tensor):
                assert lent.prepare is not None
                stored, panels = DataType.UINT8 if nibbles else tensor.dtype, lent.panels
                buffer = self.prepared(tensor.name, stored, [tensor], lent.prepare)
            elif nibbles:
                buffer = self.prepared(tensor.name, DataType.UINT8, [tensor], pack_nibbles)
            else:
                argument = Argument("operand", (self._positions[tensor],))
                buffer = self._parameter(tensor.name, tensor.dtype, argument)
            self.memories[tensor] = Memory(
                buffer, dense_strides(tensor.shape), nibbles=nibbles, panels=panels
            )
        return self.memories.get(tensor)

    def is_stored(self, tensor: Value) -> bool:
        return any(tensor in kept for kept in (self._positions, self.memories, self.between_stages))

    def locate(self, tensor: Value, index: Index) -> tuple[Value, Dim]:
        """The buffer and offset of an element of a stored tensor, or of a view of one."""
        while (memory := self.memory_of(tensor)) is None:
            view = tensor.instruction
            source = view and OPS[view.opcode].source
            assert view and source, "fusion gives a contraction only views of memory"
            tensor, index = view.operands[0], source(view, index)
        return memory.buffer, memory.locate(index)

    def is_constant(self, tensor: Value) -> bool:
        return tensor in self._positions and self._constant[self._positions[tensor]]

    def prepared(
        self,
        name: str,
        dtype: DataType,
        tensors: Sequence[Value],
        prepare: Callable[..., Array],
        panels: Panels | None = None,
    ) -> Value:
        """A buffer of `prepare(*arrays)`, worked out at compile time from constant operands."""
        positions = tuple(self._positions[tensor] for tensor in tensors)
        return self._parameter(name, dtype, Argument("prepared", positions, prepare, panels=panels))

    def scratch(self, dtype: DataType, size: Dim) -> Value:
        """Memory for the length of the call. Asked for inside a task, it is that task's own."""
        if self._scratch is None:
            self._scratch = self._parameter("scratch", DataType.UINT8, Argument("scratch"))
        alignment = ALIGNMENT if self.target.has_caches else 4
        start, length = self._scratch_used, round_up(maximum(size, 0) * dtype.bytes, alignment)
        self._scratch_used += length * (1 if self._worker is None else self.options.threads)
        return self.build.view(self._scratch, start + length * (self._worker or 0), dtype)

    @property
    def scratch_bytes(self) -> Dim:
        peak, used = self._scratch_peak, self._scratch_used
        return used if peak == 0 else maximum(peak, used)

    @contextmanager
    def borrowing_scratch(self) -> Iterator[None]:
        """What is asked for inside is free again afterwards."""
        before = self._scratch_used
        yield
        self._scratch_peak, self._scratch_used = self.scratch_bytes, before

    def task_count(self, count: Dim, cycles: Dim, per_thread: int = _TASKS_PER_THREAD) -> Dim:
        threads = self.options.threads
        if threads == 1 or self._worker is not None:
            return 1
        tasks = clamp(minimum(cycles // _TASK_CYCLES, count), 1, threads * per_thread)
        return tasks - tasks % threads if isinstance(tasks, int) and tasks > threads else tasks

    @contextmanager
    def share(
        self, count: Dim, cycles: Dim, per_thread: int = _TASKS_PER_THREAD
    ) -> Iterator[tuple[Dim, Dim]]:
        """Divides `range(count)` among tasks if `cycles` of work are worth it: start and stop."""
        tasks = self.task_count(count, cycles, per_thread)
        if tasks == 1:
            yield 0, count
            return
        with self.build.parallel(tasks) as (task, self._worker):
            yield task * count // tasks, (task + 1) * count // tasks
        self._worker = None

    @contextmanager
    def spread(self, extents: Sequence[Dim], cycles: Dim = 0) -> Iterator[Index]:
        """Loops over a box of indices, on several threads if `cycles` of work are worth it."""
        build, count = self.build, product(extents)
        with ExitStack() as loops:
            if self.task_count(count, cycles) == 1:
                yield tuple(loops.enter_context(build.loop(extent)) for extent in extents)
            else:
                start, stop = loops.enter_context(self.share(count, cycles))
                flat = loops.enter_context(build.loop(stop, start))
                index = delinearize(self.within(flat, count), extents)
                yield tuple(map(self.within, index, extents))

    def within(self, position: Dim, size: Dim) -> Dim:
        """`position` as a plain symbol that is known to lie in `range(size)`."""
        return self.build.as_dim(self.build.index(position), 0, size - 1)

    def run_start(self, number: Dim, length: Dim, extent: Dim, shift_back: bool = True) -> Dim:
        """Where a run of `length` begins. A last one that would overrun `extent` shifts back."""
        start, last = number * length, extent - length
        return self.within(minimum(start, last) if shift_back else start, last + 1)
