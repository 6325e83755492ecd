"""The functions that refuse the wrong weights, or buffers that a run cannot use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scratchv.backends.exports.shapes import first_failure
from scratchv.backends.exports.steps import Misuse
from scratchv.backends.exports.weights import FILE_ALIGNMENT, WeightFile, checksum_term
from scratchv.ir import DataType, Function, IRBuilder, Value

_U64 = DataType.UINT64


class GivenBuffer(NamedTuple):
    alignment: int
    is_written: bool
    bytes_at: int  # the position of its size in `shapes`


def checking_weights(file: WeightFile) -> Function:
    """`(weights, address, bytes)`. It reads nothing that may not be there."""
    build = IRBuilder()
    function = build.create_function("export.check_weights")
    weights = build.input("weights", _U64, is_buffer=True)
    address, size = (build.input(name, _U64) for name in ("address", "bytes"))
    seal = np.frombuffer(file.seal, "<u8").tolist()

    def is_sealed(start: int, readable: Value) -> Value:
        sealed = readable
        for position, word in enumerate(seal, start // 8):
            found = build.load(weights, position, mask=readable)
            sealed = build.and_(sealed, build.eq(found, word))
        return sealed

    given, aligned = build.ne(address, 0), _is_aligned(build, address, FILE_ALIGNMENT)
    has_seal = build.ge(size, len(file.seal))
    is_ours = is_sealed(0, build.and_(build.and_(given, aligned), has_seal))
    is_whole = is_sealed(file.size - len(file.seal), build.and_(is_ours, build.eq(size, file.size)))
    tests = [
        (given, Misuse.WRONG_WEIGHTS),
        (aligned, Misuse.MISALIGNED),
        (has_seal, Misuse.TRUNCATED_WEIGHTS),
        (is_ours, Misuse.WRONG_WEIGHTS),
        (is_whole, Misuse.TRUNCATED_WEIGHTS),
    ]
    build.ret(first_failure(build, tests))
    return function


def checking_contents(file: WeightFile) -> Function:
    """`(weights)`, which have passed `checking_weights`. It reads all between the seals."""
    build = IRBuilder()
    function = build.create_function("export.check_contents")
    weights, seal = build.input("weights", _U64, is_buffer=True), len(file.seal)

    def add_word(position: Value, total: Value) -> list[Value]:
        word = build.load(weights, position)
        return [build.add(total, checksum_term(build, word, build.cast(position, _U64)))]

    (total,) = build.for_(seal // 8, (file.size - seal) // 8, [build.constant(0, _U64)], add_word)
    build.ret(first_failure(build, [(build.eq(total, file.checksum), Misuse.DAMAGED_WEIGHTS)]))
    return function


def checking_buffers(buffers: Sequence[GivenBuffer]) -> Function:
    """`(shapes, arena's bytes, each buffer's address)`. The arena is the first buffer."""
    build = IRBuilder()
    function = build.create_function("export.check_buffers")
    shapes, arena_bytes = build.input("shapes", _U64, is_buffer=True), build.input("bytes", _U64)
    addresses = [build.input(f"address{n}", _U64) for n in range(len(buffers))]
    has_room = build.ge(arena_bytes, build.load(shapes, buffers[0].bytes_at))
    tests = [(build.and_(build.ne(addresses[0], 0), has_room), Misuse.SMALL_ARENA)]
    starts, ends = (build.alloca(_U64, len(buffers)) for _ in range(2))
    written_first = sorted(zip(buffers, addresses, strict=True), key=lambda b: not b[0].is_written)
    for position, (buffer, address) in enumerate(written_first):
        size = build.load(shapes, buffer.bytes_at)
        usable = build.or_(build.eq(size, 0), _is_aligned(build, address, buffer.alignment))
        tests.append((usable, Misuse.MISALIGNED))
        build.store(address, starts, position)
        build.store(build.add(address, size), ends, position)

    def against_later_ones(one: Value, apart: Value) -> Sequence[Value]:
        def against(other: Value, apart: Value) -> list[Value]:
            start = build.max(build.load(starts, one), build.load(starts, other))
            end = build.min(build.load(ends, one), build.load(ends, other))
            return [build.and_(apart, build.ge(start, end))]

        return build.for_(build.add(one, 1), len(buffers), [apart], against)

    written = sum(buffer.is_written for buffer in buffers)
    (apart,) = build.for_(0, written, [build.constant(True, DataType.BOOL)], against_later_ones)
    build.ret(first_failure(build, [*tests, (apart, Misuse.OVERLAP)]))
    return function


def _is_aligned(build: IRBuilder, address: Value, alignment: int) -> Value:
    return build.eq(build.and_(address, alignment - 1), 0)
