"""The `onnx.backend.base` interface."""

import numpy as np
import pytest
from onnx import helper

import scratchv
from scratchv import onnx_backend
from tests.onnx.support import f32, parse

MODEL = parse("(float[2] x) => (float[2] y, float[2] z) { y = Neg(x)  z = Relu(x) }")


@pytest.mark.parametrize("inputs", [f32(1, -2), [f32(1, -2)], {"x": f32(1, -2)}])
def test_outputs_answer_to_position_and_name(inputs):
    outputs = onnx_backend.prepare(MODEL, threads=1).run(inputs)
    np.testing.assert_array_equal(outputs, [[-1, 2], [1, 0]])
    assert outputs["z"] is outputs[1]


def test_run_node_follows_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert (onnx_backend.run_node(node, [x])[0] == 0.5).all()
    assert (onnx_backend.run_node(node, [x], opset_version=11)[0] == 0.25).all()


def test_what_it_cannot_run():
    assert onnx_backend.is_compatible(MODEL)
    assert not onnx_backend.is_compatible(parse("(float x) => (float y) { y = local.Odd(x) }"))
    with pytest.raises(scratchv.ScratchVError, match="CUDA"):
        onnx_backend.prepare(MODEL, "CUDA")
    with pytest.raises(scratchv.ScratchVError, match="2 inputs were given, for: x"):
        onnx_backend.run_model(MODEL, [f32(1, 2), f32(1, 2)])
