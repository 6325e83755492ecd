"""The converters, one file a family. Importing a file adds its operators to the table."""

from scratchv.frontends.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    control,
    convolution,
    detection,
    indexing,
    linear_algebra,
    normalization,
    pooling,
    quantization,
    quantization_contrib,
    recurrent,
    reduction,
    resize,
    sampling,
    selection,
    shapes,
    signal,
    slicing,
)
