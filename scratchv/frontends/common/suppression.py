"""Non-maximum suppression: choosing the best boxes, each of which rules out its neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from scratchv.frontends.common.indexing import pick, true_positions
from scratchv.frontends.common.sizes import along, filled, iota, size_value, stack
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, minimum
from scratchv.ir.types import Value

_I64 = DataType.INT64
_BLOCK = 64  # boxes whose candidates are counted together


def coordinates(build: IRBuilder, boxes: Value) -> list[Value]:
    return [pick(build, boxes, -1, position) for position in range(4)]


def edges_of_corners(build: IRBuilder, boxes: Value) -> list[Value]:
    """The two low edges and then the two high ones, from either pair of opposite corners."""
    a, b, c, d = coordinates(build, boxes)
    return [build.min(a, c), build.min(b, d), build.max(a, c), build.max(b, d)]


def overlap(build: IRBuilder, first: Sequence[Value], second: Sequence[Value]) -> Value:
    """Intersection over union, which is 0 for a box with no area."""

    def area(edges: Sequence[Value]) -> Value:
        return build.mul(*(build.relu(build.sub(edges[2 + i], edges[i])) for i in (0, 1)))

    lows, highs = map(build.max, first[:2], second[:2]), map(build.min, first[2:], second[2:])
    shared = area([*lows, *highs])
    union = build.sub(build.add(area(first), area(second)), shared)
    return build.select(build.gt(shared, 0), build.div(shared, union), 0)


def suppress(
    build: IRBuilder,
    edges: Sequence[Value],
    scores: Value,
    wanted: Value,
    most: Dim,
    is_candidate: Callable[[Value], Value],
    is_too_close: Callable[[Value], Value],
) -> Value:
    """The boxes that are kept, as positions in the flattened `scores`: class by class, best first.

    `scores` is `[batch, classes, boxes]`, and each of the four `edges` is `[batch, boxes]`. A class
    keeps at most `wanted`, which `most` bounds. Ties go to the lower position.

    Only the candidates are sorted, and each is compared only with what its class has kept. A block
    of boxes with no candidate is read just once.
    """
    batch, classes, count = scores.shape
    if 0 in (*scores.shape, most):
        return filled(build, [0], 0, _I64)
    zero, most = size_value(build, 0), minimum(most, count)
    wanted = build.clip(wanted, zero, size_value(build, most))
    rows = build.reshape(scores, (batch * classes, count))
    width = min(count, _BLOCK) if isinstance(count, int) else _BLOCK
    in_blocks = _count_in_blocks(build, rows, is_candidate, width)
    tallies = build.cast(build.reduce(in_blocks, "sum", [1]), _I64)
    room = build.bind(build.reduce(build.min(tallies, wanted), "sum"), rows.shape[0] * most, "room")
    table = build.reshape(stack(build, edges, 2), (batch * count, 4))

    def one_class(row: Value, total: Value, found: Value) -> Sequence[Value]:
        tally, first_score = build.gather(tallies, row), build.mul(row, size_value(build, count))
        blocks = true_positions(build, build.gt(build.gather(in_blocks, row), 0))
        firsts = build.mul(blocks, width)
        numbers = build.add(along(build, firsts, 0, 2), iota(build, width))
        own = build.gather(build.reshape(scores, [scores.size]), build.add(first_score, numbers))
        is_real = build.and_(build.eq(own, own), build.lt(numbers, size_value(build, count)))
        ranked = build.select(build.and_(is_candidate(own), is_real), own, -math.inf)
        candidates = build.bind(tally, count, "candidates")
        best = build.argsort(build.reshape(ranked, [ranked.size]), descending=True)
        best = build.narrow(best, 0, 0, candidates)
        order = build.add(build.gather(firsts, build.div(best, width)), build.rem(best, width))
        first_box = build.mul(build.div(row, size_value(build, classes)), size_value(build, count))
        places = minimum(most, candidates)

        def goes_on(tried: Value, kept: Value, *_: Value) -> Value:
            return build.and_(build.lt(tried, tally), build.lt(kept, wanted))

        def try_next(tried: Value, kept: Value, boxes: Value, found: Value) -> list[Value]:
            number = build.gather(order, tried)
            box = build.gather(table, build.add(first_box, number))
            rivals = build.narrow(boxes, 0, 0, build.bind(kept, places, "kept"))
            shares = overlap(build, coordinates(build, rivals), coordinates(build, box))
            stays = build.not_(build.reduce(is_too_close(shares), "max"))
            return [  # the next candidate overwrites one that does not stay
                build.add(tried, 1),
                build.add(kept, build.cast(stays, _I64)),
                _put(build, boxes, kept, box),
                _put(build, found, build.add(total, kept), build.add(first_score, number)),
            ]

        start = [zero, zero, filled(build, (places, 4), 0, table.dtype), found]
        _, kept, _, found = build.while_(start, goes_on, try_next)
        return [build.add(total, kept), found]

    start = [zero, filled(build, [room], 0, _I64)]
    total, found = build.for_(zero, size_value(build, batch * classes), start, one_class)
    return build.narrow(found, 0, 0, build.bind(total, rows.shape[0] * most, "found"))


def _count_in_blocks(
    build: IRBuilder, rows: Value, is_candidate: Callable[[Value], Value], width: int
) -> Value:
    """A last block holds what is left over. Apart, it spares the others a test for the end."""
    classes, count = rows.shape
    whole = count // width

    def counted(start: Dim, blocks: Dim, size: Dim) -> Value:
        scores = build.reshape(build.narrow(rows, 1, start, blocks * size), (classes, blocks, size))
        return build.reduce(build.cast(is_candidate(scores), DataType.INT32), "sum", [2])

    rest = [] if count % width == 0 else [counted(whole * width, 1, count % width)]
    return build.concat([counted(0, whole, width), *rest], 1)


def _put(build: IRBuilder, rows: Value, position: Value, row: Value) -> Value:
    return build.scatter(rows, build.reshape(position, [1]), build.reshape(row, (1, *row.shape)))
