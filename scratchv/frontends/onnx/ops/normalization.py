"""Normalisations. Variance is taken about the mean, so that it survives a large one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.common.means import mean
from scratchv.frontends.common.sizes import along, conform, fit
from scratchv.frontends.onnx.node import Node, checked_axes
from scratchv.frontends.onnx.registry import operator
from scratchv.frontends.onnx.tensors import element_type
from scratchv.ir.builder import IRBuilder
from scratchv.ir.expr import product
from scratchv.ir.types import Value

# Up to this, a scaled mean can join the bias, and cancel there, for an error below 1e-5.
_LARGEST_FOLDED_MEAN = 64


def moments(build: IRBuilder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the variance."""
    centre = mean(build, x, axes)
    # With little spread, a norm would magnify the mean's own rounding, so that is taken off too.
    centred = build.sub(x, build.add(centre, mean(build, build.sub(x, centre), axes)))
    return centre, centred, mean(build, build.mul(centred, centred), axes)


def _inverse_deviation(node: Node, variance: Value) -> Value:
    return node.build.div(
        1, node.build.sqrt(node.build.add(variance, node.number("epsilon", 1e-5)))
    )


def _standardized(node: Node, x: Value, axes: Sequence[int]) -> Value:
    _, centred, variance = moments(node.build, x, axes)
    return node.build.mul(centred, _inverse_deviation(node, variance))


def _per_channel(build: IRBuilder, vector: Value, x: Value) -> Value:
    vector = conform(build, vector, x.shape[1:2] or (1,), "a per-channel input")
    return along(build, build.cast(vector, x.dtype), 1, x.rank)


def _scale_channels(build: IRBuilder, x: Value, scale: Value, bias: Value) -> Value:
    return build.add(build.mul(x, _per_channel(build, scale, x)), _per_channel(build, bias, x))


@operator("BatchNormalization", widen=True, note="Training mode only from opset 14")
def batch_normalization(
    node: Node, x: Value, scale: Value, bias: Value, centre: Value, variance: Value
) -> list[Value]:
    build = node.build
    if node.flag("training_mode"):
        return _batch_statistics(node, x, scale, bias, centre, variance)
    if any(map(node.wants, range(1, 5))):
        raise UnsupportedError("the statistics that training computes are not supported")
    parts = [build.cast(part, x.dtype) for part in (scale, bias, centre, variance)]
    if node.flag("spatial", True):
        scale, bias, centre, variance = (_per_channel(build, part, x) for part in parts)
    else:
        scale, bias, centre, variance = (conform(build, part, x.shape[1:]) for part in parts)
    factor = build.mul(scale, _inverse_deviation(node, variance))
    shift = build.mul(centre, factor)
    if shift.const_value is None or (abs(shift.const_value) > _LARGEST_FOLDED_MEAN).any():
        return [build.add(build.mul(build.sub(x, centre), factor), bias)]
    return [build.add(build.mul(x, factor), build.sub(bias, shift))]


def _batch_statistics(
    node: Node, x: Value, scale: Value, bias: Value, *running: Value
) -> list[Value]:
    build, momentum = node.build, node.number("momentum", 0.9)
    centre, centred, variance = moments(build, x, [0, *range(2, x.rank)])
    results = [
        _scale_channels(build, build.mul(centred, _inverse_deviation(node, variance)), scale, bias)
    ]
    for old, seen in zip(running, (centre, variance), strict=True):
        new = build.cast(build.reshape(seen, old.shape), old.dtype)
        results.append(build.add(build.mul(old, momentum), build.mul(new, 1 - momentum)))
    return results


@operator("InstanceNormalization", widen=True)
def instance_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    return _scale_channels(node.build, _standardized(node, x, range(2, x.rank)), scale, bias)


@operator("GroupNormalization", widen=True)
def group_normalization(node: Node, x: Value, scale: Value, bias: Value) -> Value:
    build, groups, (batch, channels, *spatial) = node.build, node.integer("num_groups"), x.shape
    grouped = build.reshape(x, (batch, groups, channels // groups, *spatial))
    y = _standardized(node, grouped, range(2, grouped.rank))
    if node.opset < 21 and scale.size == groups:  # then there is one scale a group
        return build.reshape(_scale_channels(build, y, scale, bias), x.shape)
    return _scale_channels(build, build.reshape(y, x.shape), scale, bias)


@operator("MeanVarianceNormalization", widen=True)
def mean_variance_normalization(node: Node, x: Value) -> Value:
    """With next to no epsilon, the last bit of a large mean would show, so it is centred first."""
    build, axes = node.build, checked_axes(node.integers("axes", [0, 2, 3]), x.rank)
    axes = axes or list(range(x.rank))
    _, centred, variance = moments(build, build.sub(x, mean(build, x, axes)), axes)
    return build.div(centred, build.add(build.sqrt(variance), node.number("epsilon", 1e-9)))


def _widened(node: Node, x: Value) -> Value:
    """`x` in its `stash_type`, unless its own type is the wider."""
    stash = element_type(node.integer("stash_type", 1), "the stash")
    return node.build.cast(
        x, stash if stash.bits > x.dtype.computes_in.bits else x.dtype.computes_in
    )


@operator("LayerNormalization")
def layer_normalization(
    node: Node, x: Value, scale: Value, bias: Value | None = None
) -> list[Value | None]:
    build, axes = node.build, range(node.axis(x.rank, -1), x.rank)
    centre, centred, variance = moments(build, _widened(node, x), axes)
    inverse = _inverse_deviation(node, variance)
    y = build.mul(
        build.mul(centred, inverse), build.cast(fit(build, scale, x.shape), centred.dtype)
    )
    if bias is not None:
        y = build.add(y, build.cast(fit(build, bias, x.shape), y.dtype))
    stash = element_type(node.integer("stash_type", 1))
    return [build.carry_as(y, x.dtype), build.cast(centre, stash), build.cast(inverse, stash)]


@operator("RMSNormalization")
def rms_normalization(node: Node, x: Value, scale: Value) -> Value:
    build, wide = node.build, _widened(node, x)
    power = mean(build, build.mul(wide, wide), range(node.axis(x.rank, -1), x.rank))
    y = build.mul(wide, _inverse_deviation(node, power))
    y = build.mul(y, build.cast(fit(build, scale, x.shape), y.dtype))
    return build.carry_as(y, scale.dtype)


def lp_norm(build: IRBuilder, x: Value, p: int, add_up: Callable[[Value], Value]) -> Value:
    if p < 1:
        raise ModelError(f"p must be positive, not {p}")
    if p <= 2:
        return add_up(build.abs(x)) if p == 1 else build.sqrt(add_up(build.mul(x, x)))
    return build.pow(add_up(build.pow(build.abs(x), p)), 1 / p)


@operator("LpNormalization", widen=True)
def lp_normalization(node: Node, x: Value) -> Value:
    build, axis = node.build, node.axis(x.rank, -1)
    norm = lp_norm(build, x, node.integer("p", 2), lambda t: build.reduce(t, "sum", [axis], True))
    return build.select(build.eq(norm, 0), 0, build.div(x, norm))


@operator("LRN", widen=True)
def local_response(node: Node, x: Value) -> Value:
    build, size, (batch, channels, *spatial) = node.build, node.integer("size"), x.shape
    squares = build.reshape(build.mul(x, x), (batch, channels, product(spatial)))
    sums = build.sumpool(squares, [size], pads=[(size - 1) // 2, size // 2], channels_last=True)
    energy = build.mul(build.reshape(sums, x.shape), node.number("alpha", 1e-4) / size)
    level = build.add(energy, node.number("bias", 1.0))
    return build.mul(x, build.pow(level, -node.number("beta", 0.75)))
