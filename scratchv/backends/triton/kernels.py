"""A Triton kernel for each fused function. Equal functions share one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scratchv.backends.triton import contraction, schedules
from scratchv.backends.triton.blocks import BlockBuilder
from scratchv.backends.triton.elements import Elements, Pointer
from scratchv.backends.triton.source import Line, Names, comment, indented
from scratchv.ir import DataType, Function, Instruction, OpCode, Value
from scratchv.ir.expr import Dim
from scratchv.ir.shapes import Index, with_axis
from scratchv.lowering.anchors import is_anchor
from scratchv.options import Options


@dataclass
class Kernel:
    name: str
    schedule: str
    parameters: dict[str, DataType | None]  # a pointer's element type, or None for a size
    body: list[Line]
    layers: tuple[str, ...]  # of the first function that it computes
    functions: list[str] = field(default_factory=list)

    def lines(self) -> list[Line]:
        body, last = [], ""
        for text, origin in self.body:
            if origin and origin != last:
                margin = text[: len(text) - len(text.lstrip())]
                body.append(Line(margin + comment(origin), origin))
                last = origin
            body.append(Line(text, origin))
        heading = f"def {self.name}({', '.join(self.parameters)}):"
        return [Line("@triton.jit"), Line(heading), *indented(body)]


class Launch(NamedTuple):
    """A kernel takes its operands, then its result, then the value of each symbol."""

    kernel: Kernel
    programs: Dim
    orders: tuple[tuple[int, ...] | None, ...]  # how each operand must be transposed beforehand
    symbols: tuple[str, ...]


class KernelLibrary:
    def __init__(self, sizes: Mapping[str, str], names: Names, options: Options) -> None:
        self.helpers: dict[str, list[Line]] = {}
        self.kernels: dict[tuple[object, ...], Kernel] = {}
        self._sizes, self._names, self._options = sizes, names, options

    def for_function(self, function: Function, call: Instruction) -> Launch:
        (result,), ops = function.returned, function.body.instructions[1:-1]
        at, output = self._start(function.parameters, result)
        anchor = next((op for op in ops if is_anchor(op)), None)
        at.build.origin = (anchor or ops[-1]).origin
        if anchor and (weight := anchor.operands[1]) in at.pointers:
            given = call.operands[function.parameters.index(weight)]
            at.pointers[weight].order = contraction.weight_order(anchor) if given.constant else None

        def write(index: Index) -> None:
            value = at.read(result, index)
            at.build.origin = ops[-1].origin
            at.store(value, output, index)

        row_rank = function.attrs.get("row_rank")
        if ops[-1].opcode is OpCode.CUMULATE:
            schedule, programs = "scan", schedules.scan(at, ops[-1], output)
        elif ops[-1].opcode is OpCode.SCATTER:
            schedule, programs = "scatter", schedules.scatter(at, ops[-1], output)
        elif anchor and contraction.uses_dot(anchor):
            schedule, programs = "tiles", contraction.tiles(at, anchor, write, self._options.tf32)
        elif schedules.has_rows(ops, row_rank):
            schedule, programs = "rows", schedules.rows(at, result.shape, write, ops, row_rank)
        else:
            schedule, programs = "pointwise", schedules.pointwise(at, result.shape, write)
        return self._finish(function.name, schedule, at, output, programs, call.attrs["layers"])

    def for_copy(self, part: Value, whole: Instruction, axis: int = 0, start: Dim = 0) -> Launch:
        """Copies a tensor into the result of `whole`, from `start` along `axis`."""
        at, output = self._start([part], whole.result)
        at.build.origin = whole.origin

        def write(index: Index) -> None:
            at.store(at.read(part, index), output, with_axis(index, axis, index[axis] + start))

        programs = schedules.pointwise(at, part.shape, write)
        return self._finish("copy", "pointwise", at, output, programs, [whole.origin])

    def _start(self, operands: Sequence[Value], result: Value) -> tuple[Elements, Pointer]:
        build = BlockBuilder(self._sizes, self.helpers)
        pointers = {
            x: Pointer(build.names.new(f"x{number}_ptr"), x.dtype, x.shape)
            for number, x in enumerate(operands)
        }
        output = Pointer(build.names.new("out_ptr"), result.dtype, result.shape)
        return Elements(build, pointers), output

    def _finish(
        self,
        name: str,
        schedule: str,
        at: Elements,
        output: Pointer,
        programs: Dim,
        layers: Sequence[str],
    ) -> Launch:
        body, symbols = at.build.root.lines, tuple(sorted(at.build.sizes_used))
        parameters: dict[str, DataType | None] = {
            pointer.name: pointer.dtype for pointer in (*at.pointers.values(), output)
        }
        parameters |= dict.fromkeys(self._sizes[symbol] for symbol in symbols)
        key = (*parameters.items(), *(line.text for line in body))
        if key not in self.kernels:
            self.kernels[key] = Kernel(
                self._names.new(name), schedule, parameters, body, (*layers,)
            )
        self.kernels[key].functions.append(name)
        orders = tuple(pointer.order for pointer in at.pointers.values())
        return Launch(self.kernels[key], programs, orders, symbols)
