"""Integer recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scratchv.frontends.common.indexing import split
from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators import recurrent
from scratchv.frontends.tflite.operators.activation import fused_activation
from scratchv.frontends.tflite.operators.recurrent import GATES, LSTM_INPUTS
from scratchv.frontends.tflite.quantized import sigmoid16
from scratchv.frontends.tflite.quantized.contraction import (
    integer_bias,
    integer_weights,
    product,
    rescale_wide,
    wide_sums,
)
from scratchv.frontends.tflite.quantized.fixed_point import Multiplier
from scratchv.frontends.tflite.quantized.rescale import centered, offset, single, to_output
from scratchv.frontends.tflite.registry import converts_quantized
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_I16, _I32 = DataType.INT16, DataType.INT32
_HIDDEN, _CELL = LSTM_INPUTS.state, LSTM_INPUTS.state + 1
_GATE_SCALE = 2.0**-15


def _saturate(build: IRBuilder, x: Value, dtype: DataType, factor: float = 1.0) -> Value:
    """`x * factor`, still as i32, within the range of `dtype`."""
    return build.clip(Multiplier.of(factor).apply(build, x), dtype.lowest, dtype.highest)


def _as_int16(build: IRBuilder, x: Value) -> Value:
    """Saturated, and by way of the narrow type, which is where fusion likes to store a tensor."""
    return build.cast(build.cast(_saturate(build, x, _I16), _I16), _I32)


def _dense(node: Node, x: Value, source: int, weights: int, bias: Value | None = None) -> Value:
    """The i32 sums of a layer whose input has the zero point of the tensor at `source`."""
    matrix = node.build.transpose(integer_weights(node, weights, rank=2), (1, 0))
    steps = node.build.dequantize(x, 1, node.quantization(source).zero_point)
    return product(node.build, steps, matrix, bias)


@converts_quantized("SVDF", note="Integers get no activation, as in TensorFlow Lite Micro")
def svdf(node: Node) -> Value:
    build, dtype, memory = node.build, node.tensor(4).dtype, node.quantization(4)
    sums = _dense(node, node.input(0, rank=2), 0, 1)
    factor = single(node.quantization(0).scale * node.quantization(1).scale) / memory.scale
    features = offset(build, _saturate(build, sums, dtype, single(factor)), memory.zero_point)
    memories = recurrent.remember(node, build.cast(features, dtype))
    memories = offset(build, build.cast(memories, _I32), -memory.zero_point)
    y, bias = (
        recurrent.sum_filters(node, build.mul(memories, centered(node, 2))),
        integer_bias(node, 3),
    )
    factor = single(memory.scale * node.quantization(2).scale) / node.output_quantization.scale
    return to_output(node, build.add(y, bias) if bias else y, single(factor), activation="NONE")


@converts_quantized(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    note="In integers: four gates, tanh, and no optional part",
    int16=True,
)
def lstm(node: Node) -> Value:
    build, inputs = node.build, LSTM_INPUTS
    optional = (*map(inputs.peephole, GATES), inputs.projection, *node.positions[_CELL + 1 :])
    node.support(
        node.has(inputs.weights) and not any(at and node.has(at) for at in optional),
        "in integers, coupled gates, peepholes, projection and layer norm are not supported",
    )
    node.support(fused_activation(node) == "TANH", "in integers, its activation must be tanh")
    node.require(node.tensor(_CELL).dtype is _I16, "its cell state must be int16")

    def project(x: Value) -> Value:
        shares = [_gate_share(node, x, 0, inputs.input_weights(g), inputs.bias(g)) for g in GATES]
        return build.concat([build.cast(share, _I16) for share in shares], -1)

    cell = recurrent.Cell(project, lambda *step: _lstm_step(node, *step), [_HIDDEN, _CELL])
    return recurrent.scan(node, cell, node.input(0, rank=3), node.option("time_major"))


def _gate_share(node: Node, x: Value, source: int, weights: int, bias: int | None) -> Value:
    """`source`, `weights` and `bias` are positions of inputs."""
    build, scale = node.build, node.quantization(source).scale * node.quantization(weights).scale
    factor = math.ldexp(scale, -sigmoid16.GATE_EXPONENT)
    if x.dtype is not _I16:
        biases = None if bias is None else integer_bias(node, bias)
        return _saturate(build, _dense(node, x, source, weights, biases), _I16, factor)
    node.require(node.quantization(source).zero_point == 0, "in int16, its zero points must be 0")
    matrix = build.transpose(integer_weights(node, weights, rank=2), (1, 0))
    sums = wide_sums(node, x, weights, lambda steps: product(build, steps, matrix, None))
    return _saturate(build, rescale_wide(node, sums, bias, [factor]), _I16)


def _lstm_step(node: Node, shares: Value, state: Sequence[Value]) -> list[Value]:
    build, (hidden, cell), cell_scale = node.build, state, node.quantization(_CELL).scale
    exponent = round(math.log2(cell_scale))
    node.support(-30 <= exponent <= 0, f"its cell state cannot have the scale {cell_scale}")

    def argument(gate: int, share: Value) -> Value:
        own = _gate_share(node, hidden, _HIDDEN, LSTM_INPUTS.recurrent_weights(gate), None)
        return _as_int16(build, build.add(build.cast(share, _I32), own))

    parts = split(build, shares, [cell.shape[1]] * len(GATES), 1)
    admit, forget, candidate, emit = map(argument, GATES, parts)
    kept = build.mul(sigmoid16.sigmoid(build, forget), build.cast(cell, _I32))
    added = build.mul(sigmoid16.sigmoid(build, admit), sigmoid16.tanh(build, candidate))
    cell = build.add(
        _saturate(build, kept, _I16, _GATE_SCALE),
        _saturate(build, added, _I16, _GATE_SCALE**2 / cell_scale),
    )
    if node.option("cell_clip") > 0:
        limit = int(min(node.option("cell_clip") / cell_scale, _I16.highest))
        cell = build.clip(cell, -limit, limit)
    cell = build.cast(_saturate(build, cell, _I16), _I16)
    squashed = sigmoid16.tanh(build, build.cast(cell, _I32), exponent)
    output = build.mul(squashed, sigmoid16.sigmoid(build, emit))
    scale, zero_point = node.quantization(_HIDDEN)
    output = offset(build, Multiplier.of(_GATE_SCALE**2 / scale).apply(build, output), zero_point)
    return [
        build.cast(_saturate(build, output, hidden.dtype), hidden.dtype),
        cell,
    ]
