"""Small models for the tests of the runtime and the commands."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from scratchv.ir import parse

AFFINE = """
func @main(%x: f32[n,3], %y: f32[n,3]) {
  %product = mul %x, %y
  %result = add %product, 1.0
  return %result
}
"""

RUNNING_SUM = """
attr state=[i32[2](0)]
func @main(%x: i32[2], %ok: bool, %sum: i32[2]) {
  %total = add %sum, %x
  check %ok message="not ok"
  return %total, %total
}
"""


def affine():
    return parse(AFFINE)


def running_sum():
    return parse(RUNNING_SUM)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def onnx_model(graph, **weights):
    """`graph` is in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    for node in model.graph.node:
        node.name = node.name or f"make_{node.output[0]}"
    return model


def dense(width=8, seed=0):
    """`y = relu(x @ w)`, and its `w`."""
    w = floats(width, width, seed=seed)
    ports = f"(float[batch,{width}] x) => (float[batch,{width}] y)"
    return onnx_model(f"dense {ports} {{ h = MatMul(x, w) y = Relu(h) }}", w=w), w


def summing_over_given_axes():
    """Their number decides a rank."""
    return onnx_model(
        """sum (float[2,3,4] x, int64[k] axes) => (float[a,b] y) {
            y = ReduceSum<keepdims=0>(x, axes)
        }"""
    )


def indexing_to_a_given_depth():
    """`x[0]`, `x[0, 0]` and so on: a value decides a rank."""
    return onnx_model(
        """first (float[2,3,4] x, int64[1] depth) => (y) {
            index = ConstantOfShape<value = int64[1] {0}>(depth)
            y = GatherND(x, index)
        }"""
    )


def unsupported():
    nodes = [
        helper.make_node("Warp", ["x"], ["a"], "first_warp", domain="acme"),
        helper.make_node("Blend", ["a"], ["b"], "only_blend", domain="acme"),
        helper.make_node("Warp", ["b"], ["y"], "second_warp", domain="acme"),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("acme", 1)]
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y]), opset_imports=opsets)


def saved(model, folder, name="net.onnx", **options):
    onnx.save(model, folder / name, **options)
    return folder / name


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, strict=True)
