"""A sample of the random graphs, and the fuzzer's own means of finding and isolating a fault."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from scratchv.ir import OpCode
from scratchv.ir.ops import OPS
from tests.fuzz import run
from tests.fuzz.case import Case, check
from tests.fuzz.generate import TARGETS, generate
from tests.fuzz.graph import Graph
from tests.fuzz.moves import control
from tests.fuzz.oracle import Rejected
from tests.fuzz.shrink import shrink


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_matches_onnx_runtime(seed):
    check(generate(seed))


def test_a_seed_always_gives_the_same_graph():
    assert generate(1).model() == generate(1).model() != generate(2).model()


def test_ill_conditioned_operators_are_rejected():
    g = Graph(0)
    rounded = g.op("Tanh", g.constant([0.5, 1.0], np.float32))
    with pytest.raises(Rejected):
        g.op("Floor", rounded)
    nearly_zero = g.op("Sub", rounded, 0.462)
    with pytest.raises(Rejected):
        g.op("Log", nearly_zero)


def test_a_sum_that_overflows_on_a_later_trip_is_rejected():
    g = Graph(0)
    x = g.given([np.full((4, 4), 2**24, np.int32)] * g.runs)
    counter, going = (g.given([np.array(first)] * g.runs) for first in (np.int64(0), True))
    carried = replace(x, name="carried")
    with g.region([carried]) as steps:
        grown = g.op("Add", carried, g.op("ReduceSum", carried, [0]))
        results = [g.op("Identity", going), grown]
    body, captured = control._body(g, steps, [counter, going, carried], results)

    def loop(trips):
        start = g.constant(trips, np.int64), g.constant(True), x
        return g.op("Loop", *start, captured=captured, body=body)

    assert (loop(3).values[0] == 125 * 2**24).all()
    with pytest.raises(Rejected):
        loop(4)


def test_a_wrong_answer_is_found_and_shrunk_to_its_node(monkeypatch):
    g = Graph(0)
    x = g.given([np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)] * g.runs)
    y = g.op("Neg", g.op("Relu", g.op("Transpose", g.op("Tanh", x))))
    case = Case(g.steps, [y], {"target": TARGETS["128"], "threads": 1})

    def fails(candidate):
        try:
            check(candidate)
        except AssertionError:
            return True
        return False

    assert not fails(case)
    leaky = replace(OPS[OpCode.RELU], expand=lambda build, x: build.max(x, build.mul(x, 1e-4)))
    monkeypatch.setitem(OPS, OpCode.RELU, leaky)
    assert fails(case)
    assert [step.node.op_type for step in shrink(case, fails).steps] == ["Relu"]


def test_a_worker_outlives_a_crash():
    worker = run.Worker()
    assert worker.call(os._exit, signal.SIGSEGV).kind == "crash"
    assert worker.call(abs, -1) == 1
    worker.close()
