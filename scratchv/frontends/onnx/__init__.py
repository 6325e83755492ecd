"""The ONNX frontend."""

from scratchv.frontends.onnx.importer import import_model, survey

__all__ = ["import_model", "survey"]
