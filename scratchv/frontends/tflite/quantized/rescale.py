"""The two ends of an integer operator: taking the zero point off, and putting a result in range."""

from __future__ import annotations

import numpy as np

from scratchv.errors import UnsupportedError
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.activation import ACTIVATION_RANGES, fused_activation
from scratchv.frontends.tflite.quantized.fixed_point import Multiplier, round_half_away
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value


def offset(build: IRBuilder, x: Value, amount: int) -> Value:
    return build.add(x, amount) if amount else x


def centered(node: Node, position: int) -> Value:
    """An input as i32, less its zero point."""
    wide = node.build.cast(node.input(position), DataType.INT32)
    return offset(node.build, wide, -node.quantization(position).zero_point)


def output_range(node: Node, activation: str | None = None) -> tuple[int, int]:
    """The integers that the output's type and the activation allow. By default, the fused one."""
    activation = activation or fused_activation(node)
    if activation not in ACTIVATION_RANGES:
        raise UnsupportedError(f"the fused activation {activation} has no integer form")
    (scale, zero_point), dtype = node.output_quantization, node.output.dtype
    steps = np.clip(np.array(ACTIVATION_RANGES[activation], np.float32) / scale, -(2**31), 2**31)
    low, high = (zero_point + round_half_away(float(step)) for step in steps)
    return max(low, int(dtype.lowest)), min(high, int(dtype.highest))


def clip_output(node: Node, y: Value) -> Value:
    """Applies the fused activation to values that already have the output's type and scale."""
    low, high = output_range(node)
    y = node.build.max(y, low) if low > y.dtype.lowest else y
    return node.build.min(y, high) if high < y.dtype.highest else y


def to_output(node: Node, y: Value, factor: float = 1.0, activation: str | None = None) -> Value:
    """Scales an i32 by `factor`, then adds the zero point, clips, and narrows."""
    build = node.build
    y = offset(build, Multiplier.of(factor).apply(build, y), node.output_quantization.zero_point)
    return build.cast(build.clip(y, *output_range(node, activation)), node.output.dtype)


def scale_ratio(node: Node, position: int = 0) -> float:
    return node.quantization(position).scale / node.output_quantization.scale


def single(number: float) -> float:
    """Rounds to float32, where TFLite computes a factor in it. That decides the last bit."""
    return float(np.float32(number))
