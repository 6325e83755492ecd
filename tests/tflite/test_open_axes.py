"""Axes, strides and blocks that are inputs: one program serves every value."""

import itertools
import logging

import numpy as np
import pytest

import scratchv
from tests.tflite.builder import Net
from tests.tflite.oracles import LiteRT, assert_same, compiled, load

F32, I32, I64 = np.float32, np.int32, np.int64
X = np.random.default_rng(0).standard_normal((2, 4, 6), F32)
EACH_AXIS = [0, 1, 2, -1]
PAIRS = [[0, 1], [2, 0], [-2, 2]]


def _mean_of_bytes(net, _, axes):
    x = net.feed((X * 40).astype(np.int8), (0.1, 3))
    return net.op("MEAN", x, axes, out=net.tensor(np.int8, quantization=(0.05, -1)))


def _window(net, x, sizes):
    return net.op("REDUCE_WINDOW", x, 0.5, sizes, sizes, I64([1, 1, 2]), reduce_function=1)


def _blocks(net, x, block):
    spread = net.op("SPACE_TO_BATCH_ND", x, block, [[1, 1]])
    return [spread, net.op("BATCH_TO_SPACE_ND", spread, block, [[0, 1]])]


def _strided(net, x, steps):
    masks = [{"begin_mask": 7, "end_mask": 7}, {"begin_mask": 3, "end_mask": 5}]
    masks += [{"end_mask": 7, "shrink_axis_mask": 1}]
    return [net.op("STRIDED_SLICE", x, [1, -2, 3], [0, 1, 0], steps, **m) for m in masks]


CASES = {
    "sum": (lambda n, x, a: n.op("SUM", x, a), PAIRS),
    "max": (lambda n, x, a: n.op("REDUCE_MAX", x, a, keep_dims=True), [*PAIRS, [1, 1]]),
    "mean": (lambda n, x, a: n.op("MEAN", x, a), EACH_AXIS),
    "mean of bytes": (_mean_of_bytes, PAIRS),
    "argmax": (lambda n, x, a: n.op("ARG_MAX", x, a, out=I32, output_type=2), EACH_AXIS),
    "cumsum": (lambda n, x, a: n.op("CUMSUM", x, a, exclusive=True, reverse=True), EACH_AXIS),
    "expand": (lambda n, x, a: n.op("EXPAND_DIMS", x, a), [*EACH_AXIS, -4]),
    "transpose": (lambda n, x, a: n.op("TRANSPOSE", x, a), [*itertools.permutations(range(3))]),
    "reverse": (lambda n, x, a: n.op("REVERSE_V2", x, a), [[0], [1], [2]]),
    "split": (lambda n, x, a: n.op("SPLIT", a, x, out=[F32] * 2, num_splits=2), EACH_AXIS),
    "split_v": (
        lambda n, x, a: n.op("SPLIT_V", x, [3, -1], a, out=[F32] * 2, num_splits=2),
        [1, 2],
    ),
    "strides": (_strided, [[1, 1, 1], [2, -2, 2], [5, -1, -2]]),
    "blocks": (_blocks, [[1], [2], [3]]),
    "dilate": (lambda n, x, a: n.op("DILATE", x, a, 0.5), [[1, 1, 1], [2, 1, 3]]),
    "window": (_window, I64([[1, 1, 1], [2, 3, 2]])),
}


def _net(make, setting, source=Net.feed):
    net = Net()
    made = make(net, net.feed(X), source(net, setting))
    return net.returns(*(made if isinstance(made, list) else [made]))


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_value(name, tmp_path):
    make, settings = CASES[name]
    program = load(_net(make, settings[0]), tmp_path)
    for setting in settings:
        oracle = _net(make, setting, Net.constant)  # LiteRT takes some of these only as constants
        found = scratchv.interpret(program, _net(make, setting).feeds)
        assert_same(found, LiteRT(oracle).run(oracle.feeds))


def test_a_repeated_axis_gets_the_variant_of_its_rank(tmp_path, caplog):
    def make(net, x, axes):  # the file's shapes are those of one choice of axes
        y = net.op("TRANSPOSE", x, net.feed([2, 0, 1]), out=net.tensor(F32, X.shape))
        return net.op("SUM", y, axes)

    model = compiled(_net(make, PAIRS[0]), tmp_path)
    with caplog.at_level(logging.WARNING, "scratchv"):
        for net in (_net(make, axes) for axes in [*PAIRS, [1, 1], [0, -3], [1, 2]]):
            assert_same(model.run(net.feeds), LiteRT(net).run(net.feeds))
    assert len(caplog.records) == 1
