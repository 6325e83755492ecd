"""Ops whose elements depend on each other, lowered straight to loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scratchv.ir import DataType, Instruction, OpCode, Value
from scratchv.ir.expr import Dim, minimum, product
from scratchv.ir.ops.reduction import COMBINERS
from scratchv.ir.shapes import delinearize
from scratchv.lowering.kernels.elements import Elements, across
from scratchv.lowering.kernels.stage import Stage


def _scatter(stage: Stage, op: Instruction) -> None:
    """The caller has put the tensor to update in the result's memory."""
    kernel, build, (x, indices, updates) = stage.kernel, stage.kernel.build, op.operands
    kernel.memories[op.result], tail = stage.memory, x.shape[1:]
    with build.loop(indices.size) as number:
        row = build.cast(Elements(kernel).read(indices, (number,)), DataType.INT64)
        with build.when(build.and_(build.ge(row, 0), build.lt(row, x.shape[0]))):
            target = build.as_dim(row, 0, x.shape[0] - 1)
            for at, position in across(kernel, product(tail), stage.lanes):
                inner = delinearize(position, tail)
                value = at.read(updates, (number, *inner))
                if combiner := COMBINERS.get(op.attrs["combine"]):
                    value = build.op(combiner.opcode, at.read(op.result, (target, *inner)), value)
                at.store(value, stage.memory, (target, *inner))


def _cumulate(stage: Stage, op: Instruction) -> None:
    kernel, build, x, axis = stage.kernel, stage.kernel.build, op.operands[0], op.attrs["axis"]
    combiner, tail = COMBINERS[op.attrs["kind"]], x.shape[axis + 1 :]

    def scan(at: Elements, leading: Sequence[Dim], inner: Sequence[Dim]) -> None:
        def step(position: Dim, so_far: Value) -> list[Value]:
            index = (*leading, position, *inner)
            so_far = build.op(combiner.opcode, so_far, at.read(x, index))
            at.store(so_far, stage.memory, index)
            return [so_far]

        start = at.widen(build.constant(combiner.identity(x.dtype), x.dtype))
        build.repeat(x.shape[axis], [start], step)

    with kernel.spread(x.shape[:axis], stage.cycles(x.size)) as leading:
        for at, position in across(kernel, product(tail), stage.lanes):
            scan(at, leading, delinearize(position, tail))


def _argsort(stage: Stage, op: Instruction) -> None:
    """A bottom-up merge sort of positions, which is stable."""
    kernel, build, x = stage.kernel, stage.kernel.build, op.operands[0]
    length = x.shape[-1]

    def precedes(a: Value, b: Value) -> Value:
        a, b = (b, a) if op.attrs["descending"] else (a, b)
        if not x.dtype.is_float:
            return build.lt(a, b)
        return build.and_(build.eq(a, a), build.not_(build.ge(a, b)))

    with kernel.spread(x.shape[:-1], 40 * x.size) as leading:
        order, merged = (kernel.scratch(DataType.INDEX, length) for _ in range(2))
        with build.loop(length) as position:
            build.store(build.index(position), order, position)

        def key(position: Value) -> Value:
            return Elements(kernel).read(x, (*leading, build.as_dim(position, 0, length - 1)))

        def merge_runs(run: Value, source: Value, target: Value) -> list[Value]:
            width = build.as_dim(run, 1)
            with build.loop((length + 2 * width - 1) // (2 * width)) as pair:
                start = pair * 2 * width
                middle, stop = (minimum(start + n * width, length) for n in (1, 2))

                def take(slot: Value, left: Value, right: Value) -> list[Value]:
                    a, b = (build.load(source, build.min(i, stop - 1)) for i in (left, right))
                    overtakes = build.and_(build.lt(right, stop), precedes(key(b), key(a)))
                    from_right = build.or_(build.ge(left, middle), overtakes)
                    build.store(build.select(from_right, b, a), target, slot)
                    step = build.cast(from_right, DataType.INDEX)
                    return [build.add(left, build.sub(1, step)), build.add(right, step)]

                build.for_(start, stop, [build.index(start), build.index(middle)], take)
            return [build.mul(run, 2), target, source]

        _, order, _ = build.while_(
            [build.index(1), order, merged], lambda run, *_: build.lt(run, length), merge_runs
        )
        with build.loop(length) as position:
            found = build.cast(build.load(order, position), DataType.INT64)
            Elements(kernel).store(found, stage.memory, (*leading, position))


SCHEDULES: dict[OpCode, Callable[[Stage, Instruction], None]] = {
    OpCode.SCATTER: _scatter,
    OpCode.CUMULATE: _cumulate,
    OpCode.ARGSORT: _argsort,
}
