"""`Resize` and `Upsample`.

Coordinates are worked out in ONNX Runtime's precision and order, since `nearest` shows every tie.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from scratchv.errors import ModelError
from scratchv.frontends.common import resample
from scratchv.frontends.common.indexing import pick
from scratchv.frontends.common.sizes import along, iota, size_value
from scratchv.frontends.onnx.node import Node
from scratchv.frontends.onnx.registry import operator
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim
from scratchv.ir.limits import check_tensor_size
from scratchv.ir.types import Value

_F32, _F64 = DataType.FLOAT32, DataType.FLOAT64
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
_TIE_WIDTH = 1e-6  # ONNX Runtime takes a coordinate this near to a half for a tie


def _round_half_up(build: IRBuilder, x: Value) -> Value:
    whole = build.floor(x)
    past_half = build.sub(build.sub(x, whole), 0.5)
    return build.select(build.ge(past_half, -_TIE_WIDTH), build.add(whole, 1), whole)


_ROUNDINGS: dict[str, Callable[[IRBuilder, Value], Value]] = {
    "round_prefer_floor": lambda b, x: b.neg(_round_half_up(b, b.neg(x))),
    "round_prefer_ceil": _round_half_up,
    "floor": IRBuilder.floor,
    "ceil": lambda b, x: b.neg(b.floor(b.neg(x))),
}


@dataclass
class _Axis:
    number: int
    size: Dim  # in the output
    scale: Value
    region: tuple[Value, Value] | None = None  # the start and end to crop to, from 0 to 1


def _scaled_size(node: Node, size: Dim, scale: Value) -> Dim:
    """`floor(size * scale)` in float32: an expression where that is exact, else a new symbol."""
    build, fixed = node.build, scale.const_value
    if fixed is not None and not 0 < fixed < math.inf:
        raise ModelError(f"a scale must be positive, not {fixed}")
    exact = build.cast(build.mul(size_value(build, size, _F32), scale), DataType.INT64)
    if (dims := node.dims_if_known(exact)) is not None:
        return dims[0]
    if (ratios := build.ratios(scale)) is None:
        build.check(build.gt(scale, 0), "a scale must be positive")
        return build.size(exact)
    top, bottom = ratios[0].top, ratios[0].bottom
    if fixed is not None:  # a float's own fraction is too long to multiply a size by
        top, bottom = math.ceil(float(fixed) * 1024), 1024
    return build.bind(exact, size * top // bottom + 1, "scaled")


def _from_scales(node: Node, x: Value, axes: list[int], scales: Value) -> list[_Axis]:
    each = node.scalars(scales, "the scales")
    return [
        _Axis(axis, _scaled_size(node, x.shape[axis], scale), scale)
        for axis, scale in zip(axes, each, strict=True)
    ]


def _from_sizes(node: Node, x: Value, axes: list[int], sizes: Value) -> list[_Axis]:
    build, plan = node.build, []
    for axis, size in zip(axes, node.dims(sizes, "the sizes"), strict=True):
        ratio = build.div(size_value(build, size, _F32), size_value(build, x.shape[axis], _F32))
        plan.append(_Axis(axis, size, build.constant(1, _F32) if size == x.shape[axis] else ratio))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return plan
    scales = build.concat([build.reshape(axis.scale, [1]) for axis in plan], 0)
    scale = build.reduce(scales, "min" if policy == "not_larger" else "max")
    olds = (size_value(build, x.shape[axis], _F32) for axis in axes)
    news = (build.cast(build.add(build.mul(scale, old), 0.5), DataType.INT64) for old in olds)
    return [_Axis(axis, build.size(new), scale) for axis, new in zip(axes, news, strict=True)]


def _coordinates(build: IRBuilder, transform: str, axis: _Axis, old_size: Dim) -> Value:
    """Where each output cell lies in the input."""
    cells, scale = iota(build, axis.size, _F32), axis.scale
    old, new = (size_value(build, size, _F32) for size in (old_size, axis.size))
    several, old_span, new_span = build.gt(new, 1), build.sub(old, 1), build.sub(new, 1)
    if transform == "asymmetric":
        return build.div(cells, scale)
    if transform == "align_corners":
        return build.select(several, build.div(build.mul(cells, old_span), new_span), 0)
    if axis.region is not None:
        start, end = axis.region
        along_ = build.div(build.mul(build.mul(cells, build.sub(end, start)), old_span), new_span)
        middle = build.mul(build.mul(build.add(start, end), 0.5), old_span)
        return build.select(several, build.add(build.mul(start, old_span), along_), middle)
    if transform == "half_pixel_symmetric":
        shortfall = build.sub(1, build.div(new, build.mul(scale, old)))
        parts = cells, scale, build.mul(build.mul(old, 0.5), shortfall)
        cells, scale, offset = (build.cast(part, _F64) for part in parts)
        centres = build.add(offset, build.div(build.add(cells, 0.5), scale))
        return build.cast(build.sub(centres, 0.5), _F32)
    centres = build.div(build.add(cells, 0.5), scale)
    if transform == "tf_half_pixel_for_nn":
        return centres
    shifted = build.sub(centres, 0.5)
    return build.select(several, shifted, 0) if transform == "pytorch_half_pixel" else shifted


def _sample(node: Node, x: Value, axis: _Axis, coordinates: Value, mode: str) -> Value:
    build = node.build
    if mode == "nearest" and node.opset < 11:
        up, down = (_ROUNDINGS[name](build, coordinates) for name in ("ceil", "floor"))
        rounded = build.select(build.lt(axis.scale, 1), up, down)
        return resample.sample_nearest(build, x, axis.number, rounded)
    if mode == "nearest":
        rounded = _ROUNDINGS[node.choice("nearest_mode", *_ROUNDINGS)](build, coordinates)
        return resample.sample_nearest(build, x, axis.number, rounded)
    filter_ = (
        resample.cubic(node.number("cubic_coeff_a", -0.75)) if mode == "cubic" else resample.LINEAR
    )
    exclude = node.flag("exclude_outside")

    def filtered() -> list[Value]:
        how = build, x, axis.number, coordinates, filter_
        if node.flag("antialias"):
            return [resample.sample_antialiased(*how, axis.scale, exclude)]
        return [resample.sample_filtered(*how, exclude_outside=exclude)]

    if (unchanged := _unchanged(build, axis, x)).const_value is not None:
        return filtered()[0]
    # Filtering such an axis would spread a NaN to other images and channels.
    cells = iota(build, axis.size)
    return build.if_(unchanged, lambda: [build.gather(x, cells, axis.number)], filtered)[0]


def _unchanged(build: IRBuilder, axis: _Axis, x: Value) -> Value:
    """A scalar bool, which is a constant if one of its terms is false or all are true."""
    sizes = (size_value(build, size) for size in (axis.size, x.shape[axis.number]))
    terms = [build.eq(axis.scale, 1)]
    terms += [build.eq(*sizes)] if axis.size != x.shape[axis.number] else []
    terms += map(build.eq, axis.region or (), (0, 1))
    false = (term for term in terms if term.const_value is not None and not term.const_value)
    return next(false, None) or reduce(build.and_, terms)


def _resize(node: Node, x: Value, plan: list[_Axis], transform: str) -> Value:
    build, mode = node.build, node.choice("mode", "nearest", "linear", "bilinear", "cubic")
    resized = {axis.number: axis.size for axis in plan}
    check_tensor_size(x.dtype, [resized.get(*pair) for pair in enumerate(x.shape)], "the result")
    y = (
        x
        if mode == "nearest" or x.dtype.is_float
        else build.cast(x, _F32 if x.dtype.bits < 32 else _F64)
    )
    outside = None
    for axis in plan:
        if _unchanged(build, axis, x).const_value:
            continue
        coordinates = _coordinates(build, transform, axis, x.shape[axis.number])
        y = _sample(node, y, axis, coordinates, mode)
        if axis.region is not None:
            last = size_value(build, x.shape[axis.number] - 1, _F32)
            beyond = build.or_(build.lt(coordinates, 0), build.gt(coordinates, last))
            beyond = along(build, beyond, axis.number, x.rank)
            outside = build.or_(outside, beyond) if outside else beyond
    if outside is not None:
        fill = build.constant(node.number("extrapolation_value", 0.0), _F32)
        y = build.select(outside, build.cast(fill, y.dtype), y)
    if y.dtype is not x.dtype and (mode == "cubic" or node.flag("antialias")):
        y = build.round(y)  # ONNX Runtime rounds these, and truncates plain linear results
    return build.cast(y, x.dtype)


@operator("Upsample", widen=True)
def upsample(node: Node, x: Value, scales: Value | None = None) -> Value:
    scales = scales or node.build.constant(node.numbers("scales"), _F32)
    if scales.shape != (x.rank,):
        raise ModelError(f"{x.type} needs {x.rank} scales, not {scales.type}")
    return _resize(node, x, _from_scales(node, x, list(range(x.rank)), scales), "asymmetric")


@operator(
    "Resize",
    widen=True,
    note="Integers may be a step from ONNX Runtime's, where its floats round badly",
)
def resize(
    node: Node,
    x: Value,
    region: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    if node.opset < 11:
        return upsample(node, x, region)
    build, axes = node.build, node.listed_axes(x.rank) or list(range(x.rank))
    given = [value for value in (scales, sizes) if value and value.size != 0]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ModelError(f"it needs either {len(axes)} scales or {len(axes)} sizes")
    plan = (_from_sizes if given[0] is sizes else _from_scales)(node, x, axes, given[0])
    transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS)
    if transform == "tf_crop_and_resize":
        if region is None or region.size == 0:
            region = build.constant([0] * len(axes) + [1] * len(axes), _F32)
        corners = build.reshape(build.cast(region, _F32), (2, len(axes)))
        for place, axis in enumerate(plan):
            ends = pick(build, corners, 1, place)
            axis.region = pick(build, ends, 0, 0), pick(build, ends, 0, 1)
    return _resize(node, x, plan, transform)
