"""Variable tensors and resource variables last from run to run, until a reset."""

from functools import partial

import numpy as np
import pytest

from tests.tflite.builder import RELU, TANH, Net
from tests.tflite.float_cases import Inputs
from tests.tflite.oracles import LiteRT, Micro, assert_same, compiled
from tests.tflite.test_control_flow import branch, counted_loop

F32 = np.float32
BATCH, STEPS, DEPTH, UNITS = 2, 3, 4, 5


def _lstm_weights(n, coupled=False, peepholes=False, width=UNITS):
    def gates(*shape):
        return [None if coupled else n.weights(*shape), *(n.weights(*shape) for _ in range(3))]

    projection = [n.weights(width, UNITS), n.weights(width)] if width != UNITS else [None] * 2
    peeps = gates(UNITS)[:3] if peepholes else [None] * 3
    return [*gates(UNITS, DEPTH), *gates(UNITS, width), *peeps, *gates(UNITS), *projection]


def _state(n, *widths):
    return [n.net.variable(F32, (BATCH, width)) for width in widths]


def _sequence(n, time_major):
    return n.floats(STEPS, BATCH, DEPTH) if time_major else n.floats(BATCH, STEPS, DEPTH)


def lstm(n, time_major=False, normalized=False, **variant):
    norms = [n.weights(UNITS) if normalized else None for _ in range(4)]
    operands = *_lstm_weights(n, **variant), *_state(n, variant.get("width", UNITS), UNITS), *norms
    options = {"activation": TANH, "cell_clip": 1.5, "proj_clip": 0.9, "time_major": time_major}
    return [n.op("UNIDIRECTIONAL_SEQUENCE_LSTM", _sequence(n, time_major), *operands, **options)]


def lstm_step(n):
    operands = *_lstm_weights(n), *_state(n, UNITS, UNITS)
    return [n.op("LSTM", n.floats(BATCH, DEPTH), *operands, activation=TANH)]


def bidirectional_lstm(n):
    operands = *_lstm_weights(n), *_lstm_weights(n), *_state(n, *[UNITS] * 4), *[None] * 9
    options = {"activation": TANH, "time_major": True, "merge_outputs": True}
    return [n.op("BIDIRECTIONAL_SEQUENCE_LSTM", _sequence(n, True), *operands, **options)]


def _rnn_operands(n):
    return n.weights(UNITS, DEPTH), n.weights(UNITS, UNITS), n.weights(UNITS), *_state(n, UNITS)


def rnn_step(n):
    return [n.op("RNN", n.floats(BATCH, DEPTH), *_rnn_operands(n), activation=RELU)]


def rnn(n):
    x = _sequence(n, False)
    return [n.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *_rnn_operands(n), activation=TANH)]


def bidirectional_rnn(n):
    operands = _sequence(n, False), *_rnn_operands(n), *_rnn_operands(n), None, None, None
    options = {"activation": TANH, "time_major": False}
    return n.op("BIDIRECTIONAL_SEQUENCE_RNN", *operands, out=[F32, F32], **options)


def svdf(n):
    weights = n.weights(2 * UNITS, DEPTH), n.weights(2 * UNITS, 3), n.weights(UNITS)
    x, state = n.floats(BATCH, DEPTH), _state(n, 2 * UNITS * 3)
    return [n.op("SVDF", x, *weights, *state, rank=2, activation=RELU)]


def _handle(graph):
    return graph.op("VAR_HANDLE", out="RESOURCE", container="", shared_name="total")


def _accumulate(graph, x):
    """Adds to the variable, and gives what it held before."""
    handle = _handle(graph)
    before = graph.op("READ_VARIABLE", handle, out=graph.tensor(F32, (3,)))
    after = graph.op("ADD", before, x, out=graph.tensor(F32, (3,)))
    graph.op("ASSIGN_VARIABLE", handle, after, out=[])
    return before


def _initialize(n):
    setup = n.net.subgraph()
    setup.op("ASSIGN_VARIABLE", _handle(setup), setup.op("EXP", n.weights(3)), out=[])
    n.op("CALL_ONCE", out=[], init_subgraph_index=setup.index)


def resource(n):
    _initialize(n)
    return [_accumulate(n.net, n.floats(3))]


def resource_in_regions(n):
    _initialize(n)
    (y,) = counted_loop(n.net, 2, [n.floats(3)], lambda body, _, x: [_accumulate(body, x)])
    z = branch(n.net, n.bools(1), y, _accumulate, lambda graph, x: graph.op("NEG", x))
    return [z, n.op("READ_VARIABLE", _handle(n.net), out=n.net.tensor(F32, (3,)))]


MODELS = {
    "lstm": lstm,
    "lstm, coupled gates": partial(lstm, time_major=True, coupled=True, peepholes=True),
    "lstm, projected": partial(lstm, peepholes=True, width=3, normalized=True),
    **{
        model.__name__: model
        for model in (lstm_step, bidirectional_lstm, rnn_step, rnn, bidirectional_rnn, svdf)
    },
    "resource": resource,
    "resource in regions": resource_in_regions,
}


def _check_five_calls_twice(net, folder, oracle, fresh_feeds):
    model = compiled(net, folder)
    for _ in range(2):
        runtime, outputs = oracle(net), []
        for call in range(5):
            outputs.append(model.run(fresh_feeds(call)))
            assert_same(outputs[-1], runtime.run(fresh_feeds(call)))
        name = next(reversed(outputs[0]))
        assert not np.array_equal(model.run(fresh_feeds(0))[name], outputs[0][name])
        model.reset()


@pytest.mark.parametrize("name", MODELS)
def test_five_calls_match_litert_and_again_after_a_reset(name, tmp_path):
    def built(seed):
        net = Net()
        return net.returns(*MODELS[name](Inputs(net, seed)))

    _check_five_calls_twice(built(0), tmp_path, LiteRT, lambda call: built(call).feeds)


def test_an_int8_streaming_buffer_matches_tflite_micro(tmp_path):
    net, scaled = Net(), (0.1, -5)
    setup = net.subgraph()
    zeros = setup.constant(np.full((1, 4), -5, np.int8), scaled)
    setup.op("ASSIGN_VARIABLE", _handle(setup), zeros, out=[])
    net.op("CALL_ONCE", out=[], init_subgraph_index=setup.index)
    handle, x = _handle(net), net.input(np.int8, (1, 2), scaled, name="x")
    past = net.op("READ_VARIABLE", handle, out=net.tensor(np.int8, (1, 4), scaled))
    window = net.op("CONCATENATION", past, x, out=net.tensor(np.int8, (1, 6), scaled), axis=1)
    kept = net.op("SLICE", window, [0, 2], [1, 4], out=net.tensor(np.int8, (1, 4), scaled))
    net.op("ASSIGN_VARIABLE", handle, kept, out=[])
    net.returns(window)
    _check_five_calls_twice(net, tmp_path, Micro, lambda call: {"x": np.int8([[call, -9 * call]])})
