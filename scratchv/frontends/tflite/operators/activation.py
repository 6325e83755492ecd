"""Functions of one tensor, alone or fused into another operator."""

from __future__ import annotations

import math
from collections.abc import Callable

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.sizes import broadcastable
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.builder import IRBuilder
from scratchv.ir.types import Value

# The activations that only clip.
ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def fused_activation(node: Node) -> str:
    return node.choice("fused_activation_function", "ActivationFunctionType")


def activate(node: Node, x: Value) -> Value:
    """Applies the fused activation of an operator whose kernel can only clip."""
    activation = fused_activation(node)
    if activation not in ACTIVATION_RANGES:
        raise UnsupportedError(f"the fused activation {activation} is not supported here")
    return _clip(node.build, x, activation)


def activate_cell(node: Node, x: Value) -> Value:
    """As `activate`, for recurrent operators, which also have tanh."""
    return node.build.tanh(x) if fused_activation(node) == "TANH" else activate(node, x)


def _clip(build: IRBuilder, x: Value, activation: str) -> Value:
    low, high = ACTIVATION_RANGES[activation]
    if low > -math.inf:
        x = build.relu(x) if low == 0 else build.max(x, low)
    return build.min(x, high) if high < math.inf else x


def _elu(node: Node, build: IRBuilder, x: Value) -> Value:
    return build.select(build.lt(x, 0), build.sub(build.exp(x), 1), x)


def _leaky_relu(node: Node, build: IRBuilder, x: Value) -> Value:
    return build.select(build.gt(x, 0), x, build.mul(x, node.option("alpha")))


def _hard_swish(node: Node, build: IRBuilder, x: Value) -> Value:
    return build.mul(x, build.mul(build.clip(build.add(x, 3), 0, 6), 1 / 6))


def _sign(node: Node, build: IRBuilder, x: Value) -> Value:
    return build.sub(build.cast(build.gt(x, 0), x.dtype), build.cast(build.lt(x, 0), x.dtype))


# These take the builder apart from the node, because integer tables are sampled from them too.
FUNCTIONS: dict[str, Callable[[Node, IRBuilder, Value], Value]] = {
    "ABS": lambda _, build, x: build.abs(x),
    "CEIL": lambda _, build, x: build.neg(build.floor(build.neg(x))),
    "COS": lambda _, build, x: build.cos(x),
    "ELU": _elu,
    "EXP": lambda _, build, x: build.exp(x),
    "FLOOR": lambda _, build, x: build.floor(x),
    "GELU": lambda node, build, x: build.gelu(x, bool(node.option("approximate"))),
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOG": lambda _, build, x: build.log(x),
    "LOGICAL_NOT": lambda _, build, x: build.not_(x),
    "LOGISTIC": lambda _, build, x: build.sigmoid(x),
    "NEG": lambda _, build, x: build.neg(x),
    "ROUND": lambda _, build, x: build.round(x),
    "RSQRT": lambda _, build, x: build.div(1, build.sqrt(x)),
    "SIGN": _sign,
    "SIN": lambda _, build, x: build.sin(x),
    "SQRT": lambda _, build, x: build.sqrt(x),
    "SQUARE": lambda _, build, x: build.mul(x, x),
    "TANH": lambda _, build, x: build.tanh(x),
}


@converts(*FUNCTIONS)
def function(node: Node) -> Value:
    return FUNCTIONS[node.kind](node, node.build, node.input(0))


@converts("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def relu(node: Node) -> Value:
    return _clip(node.build, node.input(0), node.kind)


@converts("PRELU")
def prelu(node: Node) -> Value:
    build = node.build
    x, slope = broadcastable(build, node.input(0), node.real(1))
    return build.select(build.ge(x, 0), x, build.mul(x, slope))
