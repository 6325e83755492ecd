"""ScratchV: a neural-network compiler."""

from typing import TYPE_CHECKING

from scratchv.api import Model, compile, interpret, load, operator_graph, unpickle_model
from scratchv.errors import ScratchVError
from scratchv.support.lazy import lazy_names

if TYPE_CHECKING:
    from scratchv.ort import InferenceSession, SessionOptions
    from scratchv.tools.quantize import quantize
else:
    __getattr__, __dir__ = lazy_names(
        __name__, {"InferenceSession": "ort", "SessionOptions": "ort", "quantize": "tools.quantize"}
    )

__all__ = [
    "InferenceSession",
    "Model",
    "ScratchVError",
    "SessionOptions",
    "compile",
    "interpret",
    "load",
    "operator_graph",
    "quantize",
    "unpickle_model",
]
