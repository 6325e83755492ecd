"""Every operator on floats, integers and booleans, against LiteRT's reference kernels."""

import numpy as np
import pytest

import scratchv
from tests.tflite.builder import Net
from tests.tflite.float_cases import CASES, Inputs
from tests.tflite.oracles import LiteRT, assert_same, compiled, load


@pytest.mark.parametrize("kind", sorted(CASES))
def test_operator_matches_litert(kind, tmp_path):
    net = Net()
    net.returns(*CASES[kind](Inputs(net)))
    # The reference kernel of this one leaves the last channel out of each window.
    is_sound = kind != "LOCAL_RESPONSE_NORMALIZATION"
    kernels = "BUILTIN_REF" if is_sound else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    expected = LiteRT(net, kernels).run(net.feeds)
    assert_same(scratchv.interpret(load(net, tmp_path), net.feeds), expected)
    assert_same(compiled(net, tmp_path).run(net.feeds), expected)


def _random_subscript(rng, shape):
    """A NumPy subscript, with the operands and masks that mean the same."""
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    sizes = list(shape)
    subscript, rows = [], []
    while sizes and len(rows) < 4 and rng.random() < 0.9:
        bit, choice = 1 << len(rows), rng.random()
        begin, end = rng.integers(-7, 8, 2).tolist()
        step = int(rng.choice([1, 1, 2, 3, -1, -2]))
        if choice < 0.15:
            masks["new_axis"] |= bit
            subscript.append(None)
        elif choice < 0.3:
            size = sizes.pop(0)
            begin, step = int(rng.integers(-size, size)), 1
            masks["shrink_axis"] |= bit
            subscript.append(begin)
        elif choice < 0.45 and not masks["ellipsis"]:
            masks["ellipsis"] |= bit
            subscript.append(...)
            sizes = [min(sizes)] * (len(sizes) - 1)
        else:
            sizes.pop(0)
            no_begin, no_end = rng.random(2) < 0.3
            masks["begin"] |= bit * int(no_begin)
            masks["end"] |= bit * int(no_end)
            subscript.append(slice(None if no_begin else begin, None if no_end else end, step))
        rows.append((begin, end, step))
    operands = np.array(rows, np.int32).reshape(-1, 3).T
    return tuple(subscript), operands, {f"{name}_mask": mask for name, mask in masks.items()}


@pytest.mark.parametrize("positions", ["constant", "given at run time"])
def test_strided_slice_is_numpy_subscripting_for_every_mask(positions, tmp_path):
    rng, net, expected = np.random.default_rng(5), Net(), []
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    x = net.feed(array, shape=(-1, 5, -1))
    for _ in range(60):
        subscript, (begins, ends, steps), masks = _random_subscript(rng, array.shape)
        limits = (begins, ends) if positions == "constant" else map(net.feed, (begins, ends))
        net.returns(net.op("STRIDED_SLICE", x, *limits, steps, **masks))
        expected.append(array[subscript])
    got = scratchv.interpret(load(net, tmp_path), net.feeds)
    assert_same(got, dict(zip(got, expected, strict=True)))


@pytest.mark.parametrize("type_name", ["INT8", "UINT8", "INT4"])
def test_quantised_weights_beside_float_activations_are_dequantised(type_name, tmp_path):
    net, steps = Net(), np.arange(-8, 7, dtype=np.int8).reshape(3, 5)
    scales = np.float32([0.5, 0.25, 2])
    nibbles = np.append(steps, 0).astype(np.uint8) & 15
    stored = nibbles[0::2] | nibbles[1::2] << 4 if type_name == "INT4" else steps
    weights = net.store(net.tensor(type_name, steps.shape, (scales, 0)), stored)
    net.returns(net.op("FULLY_CONNECTED", Inputs(net).floats(2, 5), weights, None))
    (x,) = net.feeds.values()
    np.testing.assert_allclose(compiled(net, tmp_path)(x), x @ steps.T * scales, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("kind", "operand", "message"),
    [("GATHER", [1, 4], "out of range"), ("GATHER", [-1], "out of range"), ("DIV", [0], "zero")],
)
def test_a_bad_index_or_divisor_fails_the_run(kind, operand, message, tmp_path):
    net = Net()
    net.returns(net.op(kind, net.feed([5, 6, 7, 8]), net.feed(operand)))
    with pytest.raises(scratchv.ScratchVError, match=rf"\({kind}\).*{message}"):
        compiled(net, tmp_path).run(net.feeds)
