"""Layer norms that take in the addition or the look-ups before them."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.errors import ModelError
from scratchv.frontends.common.indexing import take
from scratchv.frontends.common.means import mean
from scratchv.frontends.common.sizes import conform, filled, fit, iota
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.ops.normalization import moments
from scratchv.frontends.onnx.ops.ort.qlinear import dequantized
from scratchv.frontends.onnx.registry import MICROSOFT, operator
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

_FUSED_EPSILON = 1e-12


def _normalized(
    node: Node, x: Value, axes: Sequence[int], epsilon: float, centred: bool
) -> tuple[Value, Value, Value]:
    """The result before its gain, the mean that came off, and the inverse deviation."""
    build = node.build
    if centred:
        centre, x, power = moments(build, x, axes)
    else:
        power = mean(build, build.mul(x, x), axes)
        centre = build.broadcast(build.constant(0, x.dtype), power.shape)
    inverse = build.div(1, build.sqrt(build.add(power, node.number("epsilon", epsilon))))
    return build.mul(x, inverse), centre, inverse


def _wide(node: Node, x: Value) -> Value:
    return node.build.carry_as(x, x.dtype.computes_in)


def _per_feature(node: Node, vector: Value, x: Value) -> Value:
    return _wide(node, conform(node.build, vector, x.shape[-1:], "a gain or a bias"))


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(node: Node, x: Value, scale: Value) -> list[Value]:
    build, axes = node.build, range(node.axis(x.rank, -1), x.rank)
    y, _, inverse = _normalized(node, _wide(node, x), axes, 1e-5, centred=False)
    y = build.mul(y, build.cast(fit(build, scale, x.shape), y.dtype))
    return [build.carry_as(y, scale.dtype), build.cast(inverse, DataType.FLOAT32)]


def _skip_norm(
    node: Node, x: Value, skip: Value, gain: Value, shift: Value | None, bias: Value | None
) -> list[Value]:
    build, centred = node.build, node.op_type == "SkipLayerNormalization"

    total = build.add(_wide(node, x), _wide(node, fit(build, skip, x.shape)))
    if bias is not None:
        total = build.add(total, _per_feature(node, bias, x))
    y, *statistics = _normalized(node, total, [x.rank - 1], _FUSED_EPSILON, centred)
    y = build.mul(y, _per_feature(node, gain, x))
    if shift is not None:
        y = build.add(y, _per_feature(node, shift, x))
    statistics = [build.cast(each, DataType.FLOAT32) for each in statistics]
    return [build.carry_as(y, x.dtype), *statistics, build.carry_as(total, x.dtype)]


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    node: Node,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
) -> list[Value]:
    return _skip_norm(node, x, skip, gamma, beta, bias)


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    node: Node, x: Value, skip: Value, gamma: Value, bias: Value | None = None
) -> list[Value]:
    return _skip_norm(node, x, skip, gamma, None, bias)


@operator("GatedRMSNorm", domain=MICROSOFT, widen=True)
def gated_rms_norm(node: Node, x: Value, scale: Value, gate: Value) -> Value:
    build, (size,) = node.build, scale.shape
    groups = conform(build, x, (*x.shape[:-1], x.shape[-1] // size * size))
    groups = build.reshape(groups, (*x.shape[:-1], x.shape[-1] // size, size))
    y = build.mul(_normalized(node, groups, [x.rank], 1e-5, centred=False)[0], scale)
    gate = conform(build, gate, x.shape, "the gate")
    opening = build.sigmoid(gate)
    if node.choice("activation", "silu", "swish", "sigmoid") != "sigmoid":
        opening = build.mul(gate, opening)
    return build.mul(build.reshape(y, x.shape), opening)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    node: Node,
    ids: Value,
    segment_ids: Value | None = None,
    *rest: Value | None,
) -> list[Value]:
    """The second result counts each sequence's tokens, for `Attention` to take as its mask."""
    build, (batch, length) = node.build, ids.shape
    words, places, segments, gamma, beta, mask, positions = (*rest, *[None] * 7)[:7]
    if not (words and places and gamma and beta) or (segments is None) != (segment_ids is None):
        raise ModelError("a table, `segment_ids`, `gamma` or `beta` is missing")

    def rows(table: Value, chosen: Value) -> Value:
        table = _wide(node, conform(build, table, (table.shape[0], words.shape[1]), "a table"))
        return take(build, table, fit(build, chosen, ids.shape), 0, wrap=False)

    total = build.add(rows(words, ids), rows(places, positions or iota(build, length)))
    if segments and segment_ids:
        total = build.add(total, rows(segments, segment_ids))
    y = _normalized(node, total, [2], _FUSED_EPSILON, centred=True)[0]
    y = build.add(build.mul(y, _per_feature(node, gamma, y)), _per_feature(node, beta, y))
    counts = filled(build, (batch,), 0, DataType.INT32)
    if mask is not None:
        real = build.eq(conform(build, mask, ids.shape, "the mask"), 1)
        counts = build.reduce(build.cast(real, DataType.INT32), "sum", [1])
    return [build.carry_as(y, words.dtype), counts, build.carry_as(total, words.dtype)]


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(node: Node, ids: Value, *rest: Value | None) -> list[Value]:
    segment_ids, stored, mask, scales, zeros = rest[0], rest[1:6], rest[6], rest[7:12], rest[12:]
    real = [
        x and scale and dequantized(node, x, scale, zero)
        for x, scale, zero in zip(stored, scales, zeros, strict=True)
    ]
    return embed_layer_normalization(node, ids, segment_ids, *real, mask)[:2]
