"""What a compiler did, level by level: for ScratchV's own levels, and for Triton's four.

The `dissect` functions give whole reports. The others answer one question about a dump's text.
"""

from scratchv.anatomy.dissect import dissect_dumps, dissect_kernel, dissect_model
from scratchv.anatomy.dumps.data_path import data_path
from scratchv.anatomy.dumps.layouts import layout_aliases
from scratchv.anatomy.dumps.mlir import mlir_ops, tensor_encodings
from scratchv.anatomy.dumps.mma import mma_shape
from scratchv.anatomy.dumps.ptx import ptx_instructions
from scratchv.anatomy.dumps.stages import concept_diff, concepts, detect_stage
from scratchv.anatomy.report import Anatomy
from scratchv.anatomy.text_report import annotate

__all__ = [
    "Anatomy",
    "annotate",
    "concept_diff",
    "concepts",
    "data_path",
    "detect_stage",
    "dissect_dumps",
    "dissect_kernel",
    "dissect_model",
    "layout_aliases",
    "mlir_ops",
    "mma_shape",
    "ptx_instructions",
    "tensor_encodings",
]
