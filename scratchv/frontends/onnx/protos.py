"""ONNX's protobuf messages, without the rest of the `onnx` package.

`import onnx` takes most of a second, nearly all of it in `ml_dtypes`, and most models need only
the generated module. Protobuf keeps one class a message, so these are the package's own classes.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
]


def _generated_module() -> ModuleType:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    spec = path and path.exists() and importlib.util.spec_from_file_location(path.stem, path)
    if not spec or not spec.loader:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _module = _generated_module()
    globals().update({name: getattr(_module, name) for name in __all__})
