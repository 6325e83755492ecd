"""Matrix products."""

from __future__ import annotations

from scratchv.frontends.common.sizes import conform, matmul, move_axis
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import activate
from scratchv.frontends.tflite.operators.convolution import float_bias
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.types import Value


def input_rows(node: Node, x: Value, weights: Value) -> Value:
    """A fully connected layer's input, of any shape, as rows as long as the weights are deep."""
    layout, depth = (
        node.choice("weights_format", "FullyConnectedOptionsWeightsFormat"),
        weights.shape[0],
    )
    node.support(layout == "DEFAULT", f"its weights are in the format {layout}")
    node.require(depth != 0, f"its weights {weights.type} are empty")
    return node.build.reshape(x, (x.size // depth, depth))


def output_rows(node: Node, y: Value) -> Value:
    if not node.option("keep_num_dims"):
        return y
    return node.build.reshape(y, (*node.input(0).shape[:-1], y.shape[-1]))


def matrices(node: Node, a: Value, b: Value) -> tuple[Value, Value]:
    """A batch product's operands, transposed as its options say."""
    node.require(min(a.rank, b.rank) >= 2, f"it takes matrices, not {a.type} and {b.type}")
    return (
        move_axis(node.build, a, -1, -2) if node.option("adj_x") else a,
        move_axis(node.build, b, -1, -2) if node.option("adj_y") else b,
    )


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> Value:
    build, bias = node.build, float_bias(node, 2)
    weights = build.transpose(node.real(1, rank=2), (1, 0))
    y = build.matmul(input_rows(node, node.input(0), weights), weights)
    if bias is not None:
        y = build.add(y, conform(build, bias, y.shape[-1:], "the bias"))
    return output_rows(node, activate(node, y))


@converts("BATCH_MATMUL")
def batch_matmul(node: Node) -> Value:
    return matmul(node.build, *matrices(node, node.real(0), node.real(1)))
