"""Fourier transforms, as audio models use them to make spectrograms."""

from __future__ import annotations

import numpy as np

from scratchv.errors import ModelError
from scratchv.frontends.common.indexing import pad_or_crop
from scratchv.frontends.common.sizes import matmul
from scratchv.frontends.tflite.node import Complex, Node
from scratchv.frontends.tflite.registry import converts
from scratchv.ir.types import Value

_LONGEST_TRANSFORM = 4096


def _waves(node: Node, length: int, times: int, frequencies: int) -> Complex:
    """The matrix that transforms a row of `times` samples, padded with zeros to `length`."""
    angles = np.outer(np.arange(times), np.arange(frequencies)) % length * (-2 * np.pi / length)
    cosines, sines = (wave(angles).astype(np.float32) for wave in (np.cos, np.sin))
    return Complex(node.build.constant(cosines), node.build.constant(sines))


@converts("RFFT2D", note=f"As matrix products, for lengths up to {_LONGEST_TRANSFORM}")
def rfft2d(node: Node) -> Complex:
    build, x, lengths = node.build, node.input(0), node.ints(1, count=2)
    node.require(x.rank >= 2 and min(lengths) >= 1, f"it cannot transform {x.type} by {lengths}")
    node.support(max(lengths) <= _LONGEST_TRANSFORM, f"the lengths {lengths} are too large")
    (height, width), own = lengths, x.shape[-1]
    times = min(own, width) if isinstance(own, int) else width
    growth = [*[0] * (x.rank - 2), height - x.shape[-2], times - own]
    x = pad_or_crop(build, x, [0] * x.rank, growth)
    real, imaginary = (matmul(build, x, w) for w in _waves(node, width, times, width // 2 + 1))
    if height == 1:
        return Complex(real, imaginary)
    cosines, sines = _waves(node, height, height, height)
    return Complex(
        build.sub(matmul(build, cosines, real), matmul(build, sines, imaginary)),
        build.add(matmul(build, cosines, imaginary), matmul(build, sines, real)),
    )


@converts("REAL", "IMAG", "COMPLEX_ABS", note="Of a transform's result, which may be rearranged")
def complex_part(node: Node) -> Value:
    build, x = node.build, node.operand(0)
    if not isinstance(x, Complex):
        raise ModelError(f"its input {node.tensor(0)} must be complex")
    if node.kind == "COMPLEX_ABS":
        return build.sqrt(build.add(*(build.mul(part, part) for part in x)))
    return x.real if node.kind == "REAL" else x.imaginary
