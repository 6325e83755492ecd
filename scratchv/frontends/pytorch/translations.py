"""Translations that the exporter lacks, and of Python's floats, which it rounds to float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_scalar_tensor
from torch.onnx._internal.exporter._torchlib.ops.hop import call_op

from scratchv.frontends.pytorch.constants import from_digits

_FLOAT, _DOUBLE, _INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64
_EXACT = "scratchv.exact"  # in a value's notes: how to compute it in float64


def _exact(number: Any) -> Any:
    if isinstance(number, int | float):
        constant: Any = ir.tensor(float(number), dtype=_DOUBLE)
        return op.Constant(value=constant)
    return number.meta[_EXACT]() if _EXACT in number.meta else op.Cast(number, to=_DOUBLE)


def _scalar_tensor(
    s: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False
) -> Any:
    return aten_scalar_tensor(_exact(s) if isinstance(s, float) else s, dtype)


def _size_as_float(size: Any) -> Any:
    result: Any = op.Cast(size, to=_FLOAT)
    result.meta[_EXACT] = lambda: _exact(size)
    return result


def _arithmetic(name: str) -> Callable[..., Any]:
    """The result keeps the type that the rest of the exporter expects."""

    def translate(a: Any, b: Any) -> Any:
        apply = getattr(op, name)
        result = apply(*(op.Cast(x, to=_FLOAT) if name == "Div" else x for x in (a, b)))
        result.meta[_EXACT] = lambda: apply(_exact(a), _exact(b))
        return result

    return translate


def _same_bits(x: Any, dtype: int) -> Any:
    """ScratchV takes this operator in the exporter's older opset too."""
    return call_op("BitCast", x, to=dtype)[0]


def _constant(digits: str, shape: list[int], dtype: int) -> Any:
    values = np.frombuffer(bytes.fromhex(digits), ir.DataType(dtype).numpy())
    constant: Any = ir.tensor(values.reshape(shape))
    return op.Constant(value=constant)


# In float32, `int(90 * 0.7)` is 63 and not 62, and a tensor would get another shape.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.scalar_tensor.default: _scalar_tensor,
    torch.ops.aten.view.dtype: _same_bits,
    from_digits._opoverload: _constant,
    torch.sym_float: _size_as_float,
    operator.add: _arithmetic("Add"),
    operator.sub: _arithmetic("Sub"),
    operator.mul: _arithmetic("Mul"),
    operator.truediv: _arithmetic("Div"),
    math.trunc: lambda x: op.Cast(_exact(x), to=_INT64),
    math.floor: lambda x: op.Cast(op.Floor(_exact(x)), to=_INT64),
    math.ceil: lambda x: op.Cast(op.Ceil(_exact(x)), to=_INT64),
}
