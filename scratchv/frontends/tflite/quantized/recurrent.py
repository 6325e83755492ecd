"""Integer recurrent layers."""

from __future__ import annotations

from scratchv.frontends.tflite.node import Node
from scratchv.frontends.tflite.operators.recurrent import remember, sum_filters
from scratchv.frontends.tflite.quantized.contraction import product
from scratchv.frontends.tflite.quantized.fixed_point import Multiplier
from scratchv.frontends.tflite.quantized.rescale import centered, offset, single, to_output
from scratchv.frontends.tflite.registry import converts_quantized
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value


@converts_quantized("SVDF", note="The integer kernel ignores its fused activation")
def svdf(node: Node) -> Value:
    build, dtype, memory = node.build, node.tensor(4).dtype, node.quantization(4)
    sums = product(node, node.input(0, rank=2), build.transpose(node.input(1, 2), (1, 0)), None)
    to_memory = single(node.quantization(0).scale * node.quantization(1).scale) / memory.scale
    features = build.clip(
        Multiplier.of(single(to_memory)).apply(build, sums), dtype.lowest, dtype.highest
    )
    memories = remember(node, build.cast(offset(build, features, memory.zero_point), dtype))
    memories = offset(build, build.cast(memories, DataType.INT32), -memory.zero_point)
    y = sum_filters(node, build.mul(memories, centered(node, 2)))
    y = build.add(y, node.input(3, rank=1)) if node.has(3) else y
    factor = single(memory.scale * node.quantization(2).scale) / node.output_quantization.scale
    return to_output(node, y, single(factor), activation="NONE")
