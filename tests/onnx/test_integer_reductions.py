"""Reductions of integers whose sums go beyond their type."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.onnx.support import assert_same, compile_once, i64, parse


def model_of(dtype, *kinds):
    nodes = "\n".join(f"{kind} = Reduce{kind}<keepdims = 0>(x, axes)" for kind in kinds)
    return parse(f"({dtype}[n,3] x) => ({', '.join(kinds)}) {{ {nodes} }}", 18, axes=i64(1))


def test_a_result_that_does_not_fit_wraps_as_in_the_reference():
    dtype = "int32"
    kinds, top = ("Sum", "Prod", "L1", "SumSquare"), np.iinfo(dtype).max
    model, feed = model_of(dtype, *kinds), {"x": np.array([[top, top, 5], [-top, -9, 3]], dtype)}
    found = compile_once(model).run(feed)
    assert found["Sum"].tolist() == [3, top - 4]
    wanted = [y.astype(dtype) for y in ReferenceEvaluator(model).run(None, feed)]
    assert_same(found, dict(zip(kinds, wanted, strict=True)))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_result_that_fits_is_the_true_one(dtype):
    low, top = np.iinfo(dtype).min, np.iinfo(dtype).max
    unit = (top + 1) // 16
    rows = [[2 * unit, 3 * unit, 6 * unit], [top, top, top - 1], [top, low, 9], [low, low, low + 1]]
    rows += np.random.default_rng(0).integers(low, top, (20, 3), dtype).tolist()
    found = compile_once(model_of(dtype, "Mean", "L2", "LogSum")).run({"x": np.array(rows, dtype)})
    assert found["Mean"].tolist() == [int(Fraction(sum(row), 3)) for row in rows]
    assert found["L2"][0] == 7 * unit
    assert found["LogSum"][:3].tolist() == [int(math.log(sum(row))) for row in rows[:3]]
