"""The converters, one file a family. Importing a file adds its operators to the table."""

from scratchv.frontends.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    convolution,
    indexing,
    linear_algebra,
    normalization,
    pooling,
    reduction,
    shapes,
    slicing,
)
