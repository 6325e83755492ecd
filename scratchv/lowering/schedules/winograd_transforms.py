"""The three transforms of F(m, r), by Toom–Cook from a few finite points and infinity."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from scratchv.ir import IRBuilder, Value
from scratchv.ir.dtypes import Array

# By the transform's size. Points of equal size either side of 1 lose less precision than ±1, ±2.
_POINTS = {1: (), 4: (0.0, 1.0, -1.0), 6: (0.0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))}

Terms = Sequence[tuple[float, Value]]


def _powers(side: int, count: int) -> Array:
    return np.vstack([np.vander(_POINTS[side], count, increasing=True), np.eye(count)[-1]])


@cache
def _input_matrix(side: int) -> tuple[Array, Array]:
    """Bᵀ with each row scaled to end in 1, which saves a multiply, and those scales."""
    inverse = np.linalg.inv(_powers(side, side)).T
    scales = np.array([row[np.abs(row) > 1e-9][-1] for row in inverse])[:, None]
    return (inverse / scales).round(12), scales


def weight_matrix(side: int, kernel: int) -> Array:
    """G."""
    matrix: Array = _powers(side, kernel) * _input_matrix(side)[1]
    return matrix


def _combination(build: IRBuilder, terms: Terms) -> Value:
    (factor, result), *others = sorted(terms, key=lambda term: term[0] != 1)
    result = result if factor == 1 else build.mul(result, factor)
    for factor, value in others:
        if abs(factor) == 1:
            result = (build.add if factor == 1 else build.sub)(result, value)
        else:
            result = build.fma(value, factor, result)
    return result


def transform_inputs(build: IRBuilder, values: Sequence[Value]) -> Sequence[Value]:
    """Bᵀ. The rows for the points p and -p share their even and their odd halves."""
    if len(values) == 1:
        return values

    def part(row: Array, start: int, step: int) -> Terms:
        return [(float(row[i]), values[i]) for i in range(start, len(row), step) if row[i]]

    first, *paired, last = _input_matrix(len(values))[0]
    results = [_combination(build, part(first, 0, 1))]
    for row in paired[::2]:
        even, odd = _combination(build, part(row, 0, 2)), part(row, 1, 2)
        lead = odd[-1][0]
        shared = _combination(build, [(round(factor / lead, 10), x) for factor, x in odd])
        results += [_combination(build, [(1, even), (sign * lead, shared)]) for sign in (1, -1)]
    return [*results, _combination(build, part(last, 0, 1))]


def transform_outputs(build: IRBuilder, values: Sequence[Value], count: int) -> Sequence[Value]:
    """Aᵀ. Even rows need the sum of the values at p and -p, and odd rows their difference."""
    side, results = len(values), []
    if side == 1:
        return values
    for power, row in enumerate(_powers(side, count).T.round(12)):
        merge = build.sub if power % 2 else build.add
        terms = [(float(row[i]), merge(values[i], values[i + 1])) for i in range(1, side - 1, 2)]
        results.append(_combination(build, terms + [(1, values[i]) for i in (0, -1) if row[i]]))
    return results
