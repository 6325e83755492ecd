"""Keeping the error of a float sum independent of its length.

One serial sum rounds each term to the precision of the total so far, and at 2**24 equal terms a
float32 stops growing at all. So a long loop is cut into blocks that each start afresh. What adding
a block to the total rounds away starts the next block, as in Kahan's summation:

    for block in blocks:
        for turn in block:
            part += term
        total, part = carry_over(total, part)
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from scratchv.ir import Function, Instruction, IRBuilder, OpCode, Program, Value
from scratchv.ir.expr import interval
from scratchv.ir.sizes.analysis import value_range
from scratchv.ir.sums import Sums, running_sums
from scratchv.passes.registry import register_pass

SUM_BLOCK = 64
# A tile of products keeps the multipliers busy, so it would feel a carry that came as often.
PRODUCT_BLOCK = 2048
# So few blocks add under 1% to the roundings of one, which is not worth carrying over.
_BLOCKS_ADDED_PLAINLY = PRODUCT_BLOCK // 128


def carry_over(build: IRBuilder, total: Value, part: Value) -> tuple[Value, Value]:
    """`total + part`, and what that rounded away. An infinity or a NaN leaves nothing over."""
    rounded = build.add(total, part)
    rest = build.sub(part, build.sub(rounded, total))
    return rounded, build.select(build.lt(build.abs(rounded), math.inf), rest, 0)


@register_pass("split-sums", "Cut the long float sums of kernels into blocks", "program")
def split_sums(program: Program) -> None:
    """The entry's own loops are the model's, and add in the order that it gives."""
    for function in program.functions[1:]:
        _split_in(function)


def _split_in(function: Function) -> None:
    whole: dict[Instruction, Sums] = defaultdict(dict)
    multiplying: set[Instruction] = set()
    cuts = []
    for loop in reversed([op for op in function.walk() if op.opcode is OpCode.FOR]):
        if not (sums := running_sums(loop, whole.__getitem__)):
            continue
        carried = loop.regions[0].parameters[1:]
        if any(
            user.opcode is OpCode.FMA or user in multiplying for user in carried[min(sums)].users
        ):
            multiplying.add(loop)
        terms = PRODUCT_BLOCK if loop in multiplying or len(sums) > 1 else SUM_BLOCK
        turns, count = max(terms // max(sums.values()), 1), _most_turns(loop)
        if count <= turns:
            whole[loop] = {position: max(int(count), 1) * each for position, each in sums.items()}
        else:
            blocks = count if count == math.inf else math.ceil(count / turns)
            carries = terms < PRODUCT_BLOCK or blocks > _BLOCKS_ADDED_PLAINLY
            # With a carry, the sum that the loop is handed is rounded only once.
            whole[loop] = dict.fromkeys(sums, 1 if carries else int(blocks))
            even = turns if count == math.inf else math.ceil(count / blocks)
            cuts.append((loop, list(sums), even, carries))
    for cut in cuts:
        _split(*cut)


def _most_turns(loop: Instruction) -> float:
    start, stop = map(value_range, loop.operands[:2])
    count = (stop - start).ceiling
    return math.inf if count is None else interval(count)[1]


def _split(loop: Instruction, sums: Sequence[int], turns: int, carries: bool) -> None:
    assert loop.next is not None
    build, body = IRBuilder(fold=True).before(loop.next), loop.regions[0]
    build.origins = loop.origins
    (start, stop, *initial), readers = loop.operands, [result.uses for result in loop.results]
    count, zero = build.max(build.sub(stop, start), 0), build.constant(0, start.dtype)

    def block(number: Value, *carried: Value) -> list[Value]:
        outer, parts = list(carried[: len(initial)]), carried[len(initial) :] or zeros
        inner = dict(enumerate(outer)) | dict(zip(sums, parts, strict=True))
        done = build.mul(number, turns)
        first, length = build.add(start, done), build.min(build.sub(count, done), turns)
        loop.set_operands([zero, length, *inner.values()])
        build.block.insert(loop)
        assert body.label.next is not None
        body.parameters[0].replace_uses(
            IRBuilder().before(body.label.next).add(first, body.parameters[0])
        )
        results, rests = list(loop.results), []
        for position in sums:
            if carries:
                results[position], rest = carry_over(build, outer[position], results[position])
                rests.append(rest)
            else:
                results[position] = build.add(outer[position], results[position])
        return [*results, *rests]

    zeros = [build.broadcast(build.constant(0, initial[p].dtype), initial[p].shape) for p in sums]
    blocks = build.op(
        OpCode.DIV,
        build.add(count, turns - 1),
        build.constant(turns, start.dtype),
        nonnegative=True,
    )
    totals = build.for_(zero, blocks, [*initial, *(zeros if carries else ())], block)
    for uses, total in zip(readers, totals, strict=False):
        for user, place in uses:
            user.set_operands([*user.operands[:place], total, *user.operands[place + 1 :]])
