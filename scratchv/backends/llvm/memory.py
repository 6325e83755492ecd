"""Buffers, loads and stores, and the ops that work across a vector's lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from scratchv.backends.llvm.dot_product import dot_add
from scratchv.backends.llvm.writer import Operand, Writer, lanes_of
from scratchv.ir import BasicBlock, DataType, Instruction, OpCode, Value
from scratchv.targets import Target

ZEROS = "@sv.zeros"
_ACCESSES = (OpCode.LOAD, OpCode.STORE, OpCode.PREFETCH)


def _advance(out: Writer, pointer: Operand, dtype: DataType, steps: Operand) -> Operand:
    if steps.text == "0":
        return pointer
    lanes = pointer.lanes or steps.lanes
    return out.let("ptr", lanes, f"getelementptr {out.stored(dtype)}, {pointer}, {steps}")


def _place(op: Instruction) -> tuple[Value, ...]:
    """The buffer and the index of an access."""
    return op.operands[1:3] if op.opcode is OpCode.STORE else op.operands[:2]


def shared_addresses(block: BasicBlock, target: Target) -> dict[tuple[Value, ...], Operand | None]:
    """The places that several of the block's accesses differ from only by a constant.

    LLVM's loop strength reduction weighs every pair of a loop's addresses, for a third of its whole
    time. x86 folds any constant into an access, so there it need see only what they share.
    """
    if target.family != "x86_64":
        return {}
    counts = Counter(_place(op) for op in block if op.opcode in _ACCESSES)
    return {
        (buffer, index): None
        for (buffer, index), count in counts.items()
        if count > 1 and not (index.constant or index.shape)
    }


def _address(
    out: Writer, op: Instruction, dtype: DataType, buffer: Operand, index: Operand
) -> Operand:
    offset = Operand(out.index, 0, str(op.attrs["offset"]))
    if index.lanes:
        return _advance(out, _advance(out, buffer, dtype, offset), dtype, index)
    place, shared = _place(op), out.shared_addresses
    if (base := shared.get(place)) is None:
        base = _advance(out, buffer, dtype, index)
        if place in shared:
            base = shared[place] = out.let("ptr", 0, f"freeze {base}")
    return _advance(out, base, dtype, offset)


def _goes_lane_by_lane(out: Writer) -> bool:
    """On x86, gather and scatter instructions are slower than one access for each lane."""
    return out.target.family == "x86_64"


def _lane_addresses(
    out: Writer, op: Instruction, buffer: Operand, pointers: Operand
) -> Iterator[Operand]:
    """Constant positions become offsets in the instructions, with nothing to extract."""
    memory, positions, *mask = op.operands[op.opcode is OpCode.STORE :]
    known = None if mask else positions.const_value
    for lane in range(pointers.lanes):
        if known is None:
            yield out.lane(pointers, lane)
        else:
            yield _address(
                out, op, memory.dtype, buffer, out.literal(known[lane, ...], positions.dtype)
            )


def _alignment(out: Writer, dtype: DataType) -> int:
    return max(1, out.bits(dtype) // 8)


def _leading_lanes(out: Writer, mask: Value) -> int | None:
    """How many lanes a constant mask keeps, where a shorter access is the cheaper way."""
    known = mask.const_value
    if known is None or out.target.has_masks or not known.any():
        return None
    count = int(np.count_nonzero(known))
    return count if known[:count].all() else None


def _opaque(out: Writer, mask: Operand) -> Operand:
    """Without AVX-512, LLVM 22 can load for real a part whose mask it knows to be false."""
    if out.target.family != "x86_64" or out.target.has("avx512f"):
        return mask
    flags = out.convert("sext", mask, "i8")
    slot = out.alloca(flags.type, 16)
    out.do(f"store volatile {flags}, {slot}, align 16")
    flags = out.let("i8", mask.lanes, f"load volatile {flags.type}, {slot}, align 16")
    return out.compare("icmp slt", flags, out.filled(flags, 0))


def _load(
    out: Writer, op: Instruction, buffer: Operand, index: Operand, mask: Operand | None = None
) -> Operand:
    dtype, lanes = op.result.dtype, lanes_of(op.result)
    zero = Operand(out.stored(dtype), lanes, "zeroinitializer")
    pointer, align = _address(out, op, dtype, buffer, index), _alignment(out, dtype)

    def plain(like: Operand, address: Operand) -> Operand:
        return out.let(like.element, like.lanes, f"load {like.type}, {address}, align {align}")

    def masked(kind: str, active: Operand) -> Operand:
        name = f"llvm.masked.{kind}.{zero.mangled}.{pointer.mangled}"
        return out.call(name, zero, pointer, Operand("i32", 0, str(align)), active, zero)

    if pointer.lanes and mask is not None and _goes_lane_by_lane(out):
        out.zero_bytes = max(out.zero_bytes, align)
        pointer = out.select(mask, pointer, out.splat(Operand("ptr", 0, ZEROS), lanes))
    if pointer.lanes and _goes_lane_by_lane(out):
        result = zero
        for lane, address in enumerate(_lane_addresses(out, op, buffer, pointer)):
            item = plain(zero._replace(lanes=0), address)
            result = out.let(item.element, lanes, f"insertelement {result}, {item}, i32 {lane}")
    elif pointer.lanes:
        result = masked("gather", out.splat(mask or Operand("i1", 0, "true"), lanes))
    elif mask is None:
        result = plain(zero, pointer)
    elif not mask.lanes:  # no branch: read from a block of zeros instead
        out.zero_bytes = max(out.zero_bytes, max(lanes, 1) * align)
        result = plain(zero, out.select(mask, pointer, Operand("ptr", 0, ZEROS)))
    elif count := _leading_lanes(out, op.operands[2]):
        order = [min(lane, count) for lane in range(lanes)]
        result = out.shuffle(
            plain(zero._replace(lanes=count), pointer), zero._replace(lanes=count), order
        )
    else:
        result = masked("load", _opaque(out, mask))
    if dtype is DataType.BOOL:
        return out.compare("icmp ne", result, zero)
    return out.convert("trunc", result, "i4") if dtype.bits == 4 else result


def _store(
    out: Writer,
    op: Instruction,
    value: Operand,
    buffer: Operand,
    index: Operand,
    mask: Operand | None = None,
) -> None:
    dtype = op.operands[0].dtype
    pointer, align = _address(out, op, dtype, buffer, index), _alignment(out, dtype)
    if out.bits(dtype) < 8:
        value = out.convert("zext", value, "i8")

    def masked(kind: str, active: Operand) -> None:
        name = f"llvm.masked.{kind}.{value.mangled}.{pointer.mangled}"
        out.do(out.declare(name, "void", (value, pointer, Operand("i32", 0, str(align)), active)))

    if pointer.lanes and mask is not None and _goes_lane_by_lane(out):
        pointer = out.select(
            mask, pointer, out.splat(out.alloca(value.element, align), value.lanes)
        )
    if pointer.lanes and _goes_lane_by_lane(out):
        for lane, address in enumerate(_lane_addresses(out, op, buffer, pointer)):
            out.do(f"store {out.lane(value, lane)}, {address}, align {align}")
        return None
    if pointer.lanes:
        return masked("scatter", out.splat(mask or Operand("i1", 0, "true"), value.lanes))
    if mask is not None and not mask.lanes:
        pointer = out.select(mask, pointer, out.alloca(value.type, align))
    elif mask is not None:
        count = _leading_lanes(out, op.operands[3])
        if count is None:
            return masked("store", _opaque(out, mask))
        value = out.shuffle(value, None, list(range(count)))
    if not out.target.vector_bytes and value.lanes * out.bits(dtype) == 32 and dtype.is_integer:
        value = out.convert("bitcast", value, "i32", 0)  # or LLVM may store it lane by lane
    return out.do(f"store {value}, {pointer}, align {align}")


def _alloca(out: Writer, op: Instruction) -> Operand:
    type_ = f"[{op.attrs['size']} x {out.stored(op.result.dtype)}]"
    return out.alloca(type_, max(out.target.vector_bytes, 8))


def _prefetch(out: Writer, op: Instruction, buffer: Operand, index: Operand) -> None:
    pointer = _address(out, op, op.operands[0].dtype, buffer, index)
    read, locality, data = (Operand("i32", 0, str(n)) for n in (0, 4 - op.attrs["cache"], 1))
    out.do(out.declare("llvm.prefetch.p0", "void", (pointer, read, locality, data)))


def _shuffle(out: Writer, op: Instruction, a: Operand, b: Operand | None = None) -> Operand:
    picked = out.shuffle(a, b, list(op.attrs["order"]))
    return picked if op.result.shape else out.lane(picked, 0)


MEMORY: dict[OpCode, Callable[..., Operand | None]] = {
    OpCode.ALLOCA: _alloca,
    OpCode.VIEW: lambda out, op, buffer, start: _advance(out, buffer, op.operands[0].dtype, start),
    OpCode.LOAD: _load,
    OpCode.STORE: _store,
    OpCode.PREFETCH: _prefetch,
    OpCode.SHUFFLE: _shuffle,
    OpCode.DOT_ADD: dot_add,
}
