"""Operators on single elements."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import pw_cast_for_int_to_real

from scratchv.frontends.pytorch.decompositions.table import (
    aten,
    replaces,
    replaces_each,
    use_pytorch_rules,
)

_ERFC_TAIL, _ERFC_TERMS = 3, 20  # from there on, so many terms of the fraction give 11 digits
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# The exporter's overflow, or lose a NaN.
use_pytorch_rules(aten.logaddexp.default, aten.logaddexp2.default, aten.logit.default)
use_pytorch_rules(aten.xlogy.Tensor, aten.heaviside.default)
# It brings no two types together for these other names.
use_pytorch_rules(aten.divide.Tensor, aten.multiply.Tensor, aten.subtract.Tensor)


def _promoted(x: Any, y: Any) -> tuple[Tensor, Tensor, torch.dtype]:
    """Tensors or numbers, as tensors of the type to compute in, and the result's type."""
    dtype = torch.result_type(x, y)
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
    x, y = (
        z.to(wide) if torch.is_tensor(z) else torch.scalar_tensor(z, dtype=wide) for z in (x, y)
    )
    return x, y, dtype


@replaces(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide_and_round(x: Tensor, y: Any, *, rounding_mode: str | None) -> Any:
    """The exporter divides integers as float32."""
    if rounding_mode == "floor":
        return torch.floor_divide(*_promoted(x, y)[:2]).to(torch.result_type(x, y))
    if rounding_mode is None or torch.result_type(x, y).is_floating_point:
        return NotImplemented
    return torch.floor_divide(x - torch.fmod(x, y), y)


@replaces(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(x: Tensor, y: Any) -> Any:
    """`1 // 0.1` is 9, but the floor of the rounded quotient is 10."""
    if not torch.result_type(x, y).is_floating_point:
        return NotImplemented
    x, y, dtype = _promoted(x, y)
    rest = x.fmod(y)
    quotient = ((x - rest) / y).round() - _signs_differ(rest, y).to(x.dtype)
    return torch.where(y == 0, x / y, quotient).to(dtype)


@replaces(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(x: Any, y: Any) -> Any:
    """The exporter's `x - floor(x / y) * y` loses the digits of a large `x`."""
    if not torch.result_type(x, y).is_floating_point:
        is_by_size = isinstance(y, torch.SymInt)  # which it takes for a constant
        return torch.remainder(*_promoted(x, y)[:2]) if is_by_size else NotImplemented
    x, y, dtype = _promoted(x, y)
    rest = x.fmod(y.to(dtype).to(y.dtype))
    return torch.where(_signs_differ(rest, y), rest + y, rest).to(dtype)


def _signs_differ(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


@replaces(aten.clamp.default)
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    """In ONNX a missing bound is the largest finite number, which an infinity would become."""
    if not x.is_floating_point():
        return NotImplemented
    if x.dtype is torch.float32 and low is not None and high is not None:
        return NotImplemented
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    low, high = (torch.scalar_tensor(bound, dtype=x.dtype) for bound in bounds)
    return x.clamp(low, high)


replaces(aten.clamp_min.default)(lambda x, low: x.clamp(min=low))
replaces(aten.clamp_max.default)(lambda x, high: x.clamp(max=high))
replaces(aten.clamp_min.Tensor)(torch.maximum)
replaces(aten.clamp_max.Tensor)(torch.minimum)


@replaces(aten.full.default)
def _full(size: list[int], value: Any, **options: Any) -> Any:
    """The exporter rounds a number to float32, but in `scalar_tensor`, which we translate."""
    if options.get("dtype") is not torch.float64:
        return NotImplemented
    return torch.scalar_tensor(value, dtype=torch.float64).expand(size).clone()


@replaces(aten.full_like.default, aten.fill.Scalar)
def _full_like(x: Tensor, value: Any, **options: Any) -> Any:
    return _full(list(x.shape), value, dtype=options.get("dtype") or x.dtype)


@replaces(aten.new_full.default)
def _new_full(x: Tensor, size: list[int], value: Any, **options: Any) -> Any:
    return _full(size, value, dtype=options.get("dtype") or x.dtype)


@replaces(aten.masked_fill.Scalar)
def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Any:
    if x.dtype is not torch.float64:
        return NotImplemented
    return torch.where(mask, torch.scalar_tensor(value, dtype=x.dtype), x)


@replaces_each(aten.mul.Tensor, aten.div.Tensor, aten.mul.Scalar, aten.div.Scalar)
def _scale_in_float32(op: Any, x: Any, y: Any) -> Any:
    """The exporter rounds a number to the tensor's type, where 1e5 is infinite and 1e-8 is 0."""
    is_short = torch.is_tensor(x) and x.dtype in (torch.float16, torch.bfloat16)
    is_size = isinstance(y, torch.SymInt | torch.SymFloat)
    if is_short and (is_size or isinstance(y, int | float)):
        return op(x.float(), y).to(x.dtype)
    return aten.mul.Tensor(x, y) if is_size and op is aten.mul.Scalar else NotImplemented


@replaces(aten.add.Tensor)
def _add_truths(x: Any, y: Any, alpha: Any = 1) -> Any:
    are_truths = all(getattr(z, "dtype", None) is torch.bool for z in (x, y))
    return x | y if are_truths and alpha else NotImplemented


@replaces_each(aten.add.Scalar, aten.sub.Scalar)
def _add_size(op: Any, x: Tensor, y: Any, alpha: Any = 1) -> Any:
    """The exporter takes this form's number for a constant."""
    is_size = isinstance(y, torch.SymInt | torch.SymFloat)
    return op.overloadpacket.Tensor(x, y, alpha=alpha) if is_size else NotImplemented


@replaces(aten.rsub.Scalar)
def _subtract_from_number(x: Tensor, y: Any, alpha: Any = 1) -> Any:
    dtype = torch.result_type(x, y)
    if dtype is x.dtype is torch.float32:
        return NotImplemented
    return torch.sub(torch.scalar_tensor(y, dtype=dtype), x.to(dtype), alpha=alpha)


@replaces(aten.log1p.default)
@pw_cast_for_int_to_real
def _log1p(x: Tensor) -> Tensor:
    """The exporter's `log(1 + x)` loses a small `x`. The ratio makes up for the sum's rounding."""
    total = 1 + x
    return torch.where((total == 1) | (x == torch.inf), x, total.log() * (x / (total - 1)))


@replaces(aten.expm1.default, aten.special_expm1.default)
@pw_cast_for_int_to_real
def _expm1(x: Tensor) -> Tensor:
    """So does its `exp(x) - 1`."""
    half = (x / 2).tanh()
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


@replaces(aten.log_sigmoid.default)
@pw_cast_for_int_to_real
def _log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - (-x.abs()).exp().log1p()


@replaces(aten.erfc.default, aten.special_erfc.default)
@pw_cast_for_int_to_real
def _erfc(x: Tensor) -> Tensor:
    """The exporter's `1 - erf(x)` has no digits left in the tail."""
    y = x.double()
    return torch.where(y < _ERFC_TAIL, 1 - y.erf(), _erfcx_tail(y) / (y * y).exp()).to(x.dtype)


@replaces(aten.special_erfcx.default)
@pw_cast_for_int_to_real
def _erfcx(x: Tensor) -> Tensor:
    y = x.double()
    return torch.where(y < _ERFC_TAIL, (1 - y.erf()) * (y * y).exp(), _erfcx_tail(y)).to(x.dtype)


def _erfcx_tail(x: Tensor) -> Tensor:
    """Laplace's continued fraction."""
    fraction = x
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    return fraction.reciprocal() / math.sqrt(math.pi)


@replaces(aten.signbit.default)
def _has_minus(x: Tensor) -> Tensor:
    """Reads the bit, which -0 and a NaN have too."""
    return x.view(_INTEGER_OF_SIZE[x.itemsize]) < 0 if x.is_floating_point() else x < 0


@replaces(aten.copysign.Tensor, aten.copysign.Scalar)
def _copysign(x: Tensor, y: Any) -> Tensor:
    """On the bits, as arithmetic need not keep the sign of a NaN."""
    dtype = torch.result_type(x / 1, y)
    integer = _INTEGER_OF_SIZE[dtype.itemsize]
    bits, limits = x.to(dtype).view(integer), torch.iinfo(integer)
    is_negative = _has_minus(y if torch.is_tensor(y) else torch.scalar_tensor(y))
    return torch.where(is_negative, bits | limits.min, bits & limits.max).view(dtype)


@replaces(aten.sign.default)
def _sign(x: Tensor) -> Any:
    """That of a NaN is 0."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


@replaces(aten.atan2.default)
@pw_cast_for_int_to_real
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporter's has the wrong sign on the negative axis."""
    angle = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), (y / x).abs()).atan()
    angle = torch.where(_has_minus(x), torch.pi - angle, angle)
    return torch.where(_has_minus(y), -angle, angle)


@replaces(aten.hypot.default)
@pw_cast_for_int_to_real
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    small, large = torch.minimum(x.abs(), y.abs()), torch.maximum(x.abs(), y.abs())
    length = torch.where(small == 0, large, large * (1 + (small / large) ** 2).sqrt())
    return torch.where(x.isinf() | y.isinf(), math.inf, length)


@replaces(aten.angle.default)
def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(*torch.view_as_real(x).unbind(-1)[::-1])
    x = x / 1
    return torch.where(x != x, x, (x < 0).to(x.dtype) * math.pi)


@replaces(aten.lerp.Tensor, aten.lerp.Scalar)
def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end."""
    x, y, dtype = _promoted(start, end)
    weight = _promoted(x, weight)[1]
    is_early = weight.abs() < 0.5
    slope = torch.where(is_early, weight, weight - 1)
    return (slope * (y - x) + torch.where(is_early, x, y)).to(dtype)


# The exporter looks for an infinity in float32, where a large float64 is one.
replaces(aten.isinf.default)(lambda x: (x == math.inf) | (x == -math.inf))
replaces(aten.isposinf.default)(lambda x: x == math.inf)
replaces(aten.isneginf.default)(lambda x: x == -math.inf)
replaces(aten.isfinite.default)(lambda x: (x == x) & ~x.isinf())
replaces(aten.fmax.default)(lambda x, y: torch.where((x > y) | (y != y), x, y))
replaces(aten.fmin.default)(lambda x, y: torch.where((x < y) | (y != y), x, y))


@replaces(aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default)
def _round_integers(x: Tensor) -> Any:
    return NotImplemented if x.is_floating_point() else x.clone()


@replaces_each(aten.addmm.default, aten.addmv.default, aten.addbmm.default, aten.baddbmm.default)
def _ignore_addend(op: Any, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0, `x` may be memory that was never set, and its NaNs must not spread."""
    return op(x.new_zeros(()), a, b, alpha=alpha) if beta == 0 else NotImplemented


@replaces(aten.arange.start, aten.arange.start_step)
def _fractional_range(start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
    """Counted in float32, it may come out one longer or shorter."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    has_fraction = any(isinstance(x, float) and x % 1 for x in (start, end, step))
    if not has_fraction or not dtype.is_floating_point:
        return NotImplemented
    return (torch.arange(math.ceil((end - start) / step)).double() * step + start).to(dtype)


@replaces(aten.linspace.default)
def _spaced_integers(start: Any, end: Any, count: int, **options: Any) -> Any:
    """In float64, and from the nearer end."""
    dtype = options.get("dtype")
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return NotImplemented
    ends = map(torch.sym_int, (start, end))
    first, last = (torch.scalar_tensor(x, dtype=dtype) for x in ends)
    places, gaps = torch.arange(count), torch.scalar_tensor(count - 1, dtype=torch.int64)
    step, is_early = (last.double() - first.double()) / gaps, 2 * places < gaps
    origin = torch.where(is_early, first, last).double()
    steps = torch.where(is_early, places, places - gaps).double()
    return torch.where(gaps == 0, first, fused_multiply_add(step, steps, origin).to(dtype))


def fused_multiply_add(x: Tensor, short: Tensor, addend: Tensor | float) -> Tensor:
    """With one rounding, as PyTorch's kernels have it on most CPUs. `short` has up to 24 bits."""
    if x.dtype is not torch.float64:
        return (x.double() * short.double() + addend).to(x.dtype)
    leading = x.float().double()  # so that both products are exact
    rough = leading * short + addend
    added = rough - addend
    lost = (addend - (rough - added)) + (leading * short - added)
    return torch.where(leading.isinf(), x * short, rough + (lost + (x - leading) * short))


def _cosine_window(
    terms: tuple[float, ...], length: int, periodic: bool = True, **options: Any
) -> Any:
    """ONNX's Hamming window has 25/46 for 0.54, and its windows of one point are not 1."""
    places = torch.arange(length, dtype=options.get("dtype") or torch.get_default_dtype())
    if length == 1:
        return places + 1
    angles = places * (2 * math.pi) / (length if periodic else length - 1)
    return sum(term * (order * angles).cos() for order, term in enumerate(terms))


for _window, _terms in (
    (aten.hann_window, (0.5, -0.5)),
    (aten.hamming_window, (0.54, -0.46)),
    (aten.blackman_window, (0.42, -0.5, 0.08)),
):
    replaces(_window.default, _window.periodic)(partial(_cosine_window, _terms))
