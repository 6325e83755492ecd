"""Making a carried tensor that only grows into a buffer with spare capacity.

    %present = concat %past, %new            %updated = scatter %buffer, %rows, %new
                                      ──▶    %present = slice %updated

The entry takes the buffer and returns it updated. Both are one slot of the calling convention, so
the scatter writes only the new rows, and readers of the slice follow the buffer's strides.

An `append` may write over old rows. It first copies those to a journal, from which the runtime puts
them back if the run fails.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from scratchv.ir import DataType, Instruction, IRBuilder, OpCode, Program, Value
from scratchv.ir.carrying import carried_pairs
from scratchv.ir.expr import Dim, free_symbols, minimum, product, symbol, symbol_name
from scratchv.ir.interface import Growing, Interface, Port
from scratchv.ir.shapes import Shape, linearize, with_axis
from scratchv.options import Options
from scratchv.passes.dce import eliminate_dead_code
from scratchv.passes.facts import is_corner
from scratchv.passes.registry import register_pass

_I64 = DataType.INT64


class _Append(NamedTuple):
    op: Instruction  # a `concat` or an `append`
    stored: DataType  # the narrowest type on the way round


@register_pass("grow-in-place", "Append to carried tensors where they lie", "program")
def grow_in_place(program: Program, options: Options) -> None:
    interface, entry = Interface.of(program), program.entry
    if not options.carry or interface.growing:
        return
    pairs = carried_pairs(interface, options.carry)
    eliminate_dead_code(entry)
    inputs = dict(zip(interface.inputs, entry.parameters, strict=False))
    outputs = {port: place for place, port in enumerate(interface.outputs)}
    rooms: dict[object, Port] = {}
    growing: list[Growing] = []
    buffers: list[Value] = []
    updated: list[Value] = []
    for present, past in pairs:
        append = _find_append(entry.returned[outputs[present]], inputs[past])
        if append is None or not set(interface.symbols).issuperset(free_symbols(*present.shape)):
            continue
        del inputs[past], outputs[present]
        axis = append.op.attrs["axis"]
        if (alike := (past.shape, present.shape, axis)) not in rooms:
            capacity = symbol(f"capacity__{len(rooms)}")
            room = rooms[alike] = Port(past.name, DataType.UINT8, (0, capacity, *past.shape))
            inputs[room] = entry.body.add_parameter(Value("%room", room.dtype, room.shape))
        room = rooms[alike]
        shape = with_axis(present.shape, axis, room.shape[1])
        overwrites = product(_overwritten(append.op)) if append.op.opcode is OpCode.APPEND else 0
        growing.append(Growing(past, present, axis, room.name, append.stored, shape, overwrites))
        own = [entry.body.add_parameter(Value(f"%{past.name}", *b)) for b in growing[-1].buffers]
        buffers += own
        journal = _keep_journal(append.op, *own) if len(own) > 1 else ()
        updated += [_write_in_place(append.op, own[0]), *journal]
    results, state = entry.returned, entry.parameters[len(interface.inputs) :]
    kept = [results[place] for place in outputs.values()]
    entry.body.last.set_operands([*kept, *updated, *results[len(interface.outputs) :]])
    eliminate_dead_code(entry)  # what read the inputs that are gone
    entry.body.label.results = (*inputs.values(), *buffers, *state[: len(interface.state)])
    grown = replace(interface, inputs=tuple(inputs), outputs=tuple(outputs), growing=tuple(growing))
    grown.attach(program)


def _find_append(present: Value, past: Value) -> _Append | None:
    """The op by which `present` is `past` and more, give or take the width of their floats."""
    writing = _steps_back(present)
    op = writing[-1].instruction
    if op is None or op.opcode not in (OpCode.CONCAT, OpCode.APPEND) or len(op.operands) < 2:
        return None
    reading, axis = _steps_back(op.operands[0]), op.attrs["axis"]
    if reading[-1] is not past or any(len(x.uses) != 1 for x in reading):
        return None
    if not symbol_name(past.shape[axis]) or op.operands[0].shape[axis] != past.shape[axis]:
        return None
    if writing[-1].shape != present.shape:
        return None
    types = {x.dtype for x in (*writing, *reading)}
    stored = min(types, key=lambda dtype: dtype.bits)
    if sum(dtype.bits == stored.bits for dtype in types) > 1:
        return None
    # In place, this very run reads the new part as it is stored: the model must allow that.
    lazily = any(cast.attrs["lazy"] for x in writing if (cast := x.produced_by(OpCode.CAST)))
    if op.result.dtype is not stored and not (lazily and present.dtype is stored):
        return None
    return _Append(op, stored)


def _steps_back(x: Value) -> list[Value]:
    """Through casts of floats, and the slices by which a front end gives a size another name."""
    steps = [x]
    while op := steps[-1].instruction:
        converts = op.opcode is OpCode.CAST and op.operands[0].dtype.is_float and x.dtype.is_float
        if not (converts or is_corner(op)):
            break
        x = op.operands[0]
        steps.append(x)
    return steps


def _as_rows(build: IRBuilder, x: Value, axis: int) -> Value:
    return build.reshape(x, (product(x.shape[: axis + 1]), product(x.shape[axis + 1 :])))


def _rows(build: IRBuilder, op: Instruction, leading: Shape, capacity: Dim, end: Dim) -> Value:
    """The buffer's row for each of the op's new ones. For an `append`, it is -1 from `end` on."""
    axis = op.attrs["axis"]

    def row(*index: Dim) -> Value:
        first = linearize(index[:axis], leading[:axis]) * capacity
        if op.opcode is OpCode.CONCAT:
            return build.cast(build.index(first + op.operands[0].shape[axis] + index[axis]), _I64)
        start = build.cast(build.element(op.operands[2], index[:1]), _I64)
        position = build.add(start, index[axis])
        inside = build.and_(build.ge(position, 0), build.lt(position, end))
        return build.select(inside, build.add(position, first), -1)

    return build.reshape(build.compute(leading, row), (product(leading),))


def _overwritten(append: Instruction) -> Shape:
    """The leading axes of the new part, or none of it while there is nothing to write over."""
    (old, new, _), axis = append.operands, append.attrs["axis"]
    return (*new.shape[:axis], new.shape[axis] * minimum(old.shape[axis], 1))


def _keep_journal(op: Instruction, buffer: Value, saved: Value, places: Value) -> list[Value]:
    """The journal's two buffers, updated. A run that only adds rows writes to neither."""
    build, axis = IRBuilder().before(op), op.attrs["axis"]
    rows = _rows(build, op, _overwritten(op), buffer.shape[axis], op.operands[0].shape[axis])
    numbers = build.compute(rows.shape, lambda number: build.cast(build.index(number), _I64))
    entries = build.select(build.ge(rows, 0), numbers, -1)
    old = build.gather(_as_rows(build, buffer, axis), rows)
    return [build.scatter(saved, entries, old), build.scatter(places, entries, rows)]


def _write_in_place(op: Instruction, buffer: Value) -> Value:
    """Replaces the op with a slice of the updated buffer, and returns that buffer."""
    build, axis = IRBuilder().before(op), op.attrs["axis"]
    is_concat = op.opcode is OpCode.CONCAT
    new = build.concat(op.operands[1:], axis) if is_concat else op.operands[1]
    if buffer.dtype.is_half:  # rounds what is still carried as float32
        new = build.cast(build.cast(new, DataType.FLOAT32), buffer.dtype)
    rows = _rows(build, op, new.shape[: axis + 1], buffer.shape[axis], op.result.shape[axis])
    added = _as_rows(build, build.cast(new, buffer.dtype), axis)
    written = build.scatter(_as_rows(build, buffer, axis), rows, added)
    updated = build.reshape(written, buffer.shape)
    filled = build.narrow(updated, axis, 0, op.result.shape[axis])
    op.replace_with(build.cast(filled, op.result.dtype))
    return updated
