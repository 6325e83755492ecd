"""Converters for 8-bit activations. They match TensorFlow Lite Micro bit for bit, in integers."""

from scratchv.frontends.tflite.quantized import (  # noqa: F401
    arithmetic,
    contraction,
    conversion,
    recurrent,
    reduction,
    tables,
)
