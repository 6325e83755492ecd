"""Operators that scale each row, which is the last axis, by something of the whole row."""

from __future__ import annotations

from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import activate
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.expr import product
from scratchv.ir.types import Value

_SMALLEST_NORM = 1e-6


@converts("SOFTMAX")
def softmax(node: Node) -> Value:
    x, beta = node.input(0), node.option("beta")
    return node.build.softmax(x if beta == 1 else node.build.mul(x, beta))


@converts("LOG_SOFTMAX")
def log_softmax(node: Node) -> Value:
    build, x = node.build, node.input(0)
    x = build.sub(x, build.reduce(x, "max", [-1], keepdims=True))
    return build.sub(x, build.log(build.reduce(build.exp(x), "sum", [-1], keepdims=True)))


@converts("L2_NORMALIZATION")
def l2_normalization(node: Node) -> Value:
    build, x = node.build, node.input(0)
    norm = build.sqrt(build.reduce(build.mul(x, x), "sum", [-1], keepdims=True))
    return activate(node, build.div(x, build.max(norm, _SMALLEST_NORM)))


@converts(
    "LOCAL_RESPONSE_NORMALIZATION",
    note="As TensorFlow and LiteRT's default kernel; its reference kernel drops a channel",
)
def local_response_normalization(node: Node) -> Value:
    build, x = node.build, node.input(0, rank=4)
    radius, depth = node.option("radius"), x.shape[3]
    radius = min(radius, depth) if isinstance(depth, int) else radius
    rows = build.reshape(build.mul(x, x), (product(x.shape[:3]), 1, depth))
    sums = build.reshape(build.sumpool(rows, [2 * radius + 1], pads=[radius, radius]), x.shape)
    base = build.add(build.mul(sums, node.option("alpha")), node.option("bias"))
    return build.mul(x, build.pow(base, -node.option("beta")))
