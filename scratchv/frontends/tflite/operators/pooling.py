"""Pools over height and width. Padding counts towards no average."""

from __future__ import annotations

from typing import Any

from scratchv.frontends.common.windows import window_counts
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import activate
from scratchv.frontends.tflite.operators.convolution import steps, window_pads
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.types import Value

_MOST_TAPS = 1 << 20


def _window(node: Node, x: Value) -> tuple[list[int], dict[str, Any]]:
    kernel = [node.option("filter_height"), node.option("filter_width")]
    node.require(min(kernel) >= 1, f"its window is {kernel}")
    node.support(kernel[0] * kernel[1] <= _MOST_TAPS, f"its window {kernel} is too large")
    strides = steps(node, "stride_{}", 2)
    pads = window_pads(node, x.shape[1:3], kernel, strides, (1, 1))
    return kernel, {"strides": strides, "pads": pads, "channels_last": True}


def window_maxima(node: Node, x: Value) -> Value:
    kernel, attrs = _window(node, x)
    return node.build.maxpool(x, kernel, **attrs)


def window_sums(node: Node, x: Value) -> tuple[Value, Value]:
    """The sum of each window, and the number of cells in it."""
    kernel, attrs = _window(node, x)
    counts = window_counts(node.build, x.shape[1:3], kernel, x.dtype, **attrs)
    return node.build.sumpool(x, kernel, **attrs), counts


@converts("MAX_POOL_2D")
def max_pool(node: Node) -> Value:
    return activate(node, window_maxima(node, node.input(0, rank=4)))


@converts("AVERAGE_POOL_2D")
def average_pool(node: Node) -> Value:
    return activate(node, node.build.div(*window_sums(node, node.input(0, rank=4))))


@converts("L2_POOL_2D")
def l2_pool(node: Node) -> Value:
    build, x = node.build, node.input(0, rank=4)
    return activate(node, build.sqrt(build.div(*window_sums(node, build.mul(x, x)))))
