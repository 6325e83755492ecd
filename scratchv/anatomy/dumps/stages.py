"""Telling Triton's stages apart, and which concepts each one shows."""

from __future__ import annotations

import re

from scratchv.anatomy import llvm_text
from scratchv.anatomy.dumps import mlir, ptx
from scratchv.anatomy.dumps.mma import mma_instructions
from scratchv.anatomy.listing import ConceptDiff, compare_concepts, split_lines
from scratchv.errors import InputError

STAGES = ("ttir", "ttgir", "llir", "ptx")
DOTS = (
    "tt.dot",
    "tt.dot_scaled",
    "ttng.dot_async",
    "ttng.warp_group_dot",
    "ttng.tc_gen5_mma",
    "ttng.tc_gen5_mma_scaled",
)

_PTX = r"^[ \t]*(\.version\s+\d+\.\d+\s*$|\.target\s+sm_\d+|(\.visible\s+)?\.entry\s+[\w$]+\s*\()"
_DEFINITION = r"^[ \t]*define\s[^@\n]*@.*\(.*\{"
_FOR_A_GPU = r"@llvm\.(nvvm|amdgcn)\.|\b(ptx|amdgpu)_kernel\b|\"nvptx|!nvvm\.annotations"
_FUNCTION = r"^[ \t]*(module\s*\{\s*)?tt\.func\s+(\w+\s+)?@[\w$.]+\("
_GPU_DIALECTS = r"(?<![%@\w.])(ttg|ttng|triton_gpu|triton_nvidia_gpu)\.[a-z]"
_WARPS = r'^[ \t]*(?:module\b|\}\)).*"(?:ttg|triton_gpu)\.num-warps"\s*=\s*(\d{1,9})'
_ASYNC_COPY = r"\bcp\.async\.(ca|cg|bulk\.tensor|bulk\.shared|bulk\.global)\b"

_IN_MLIR = {
    "program_id": r"\btt\.get_program_id\b",
    "block_tensor": r"\btensor<\d",
    "pointer_tensor": r"\btensor<(\d+x)+!tt\.ptr",
    "layout_encoding": r"\b(tensor|memdesc)<\d+x\S*(, \d>)?, #",
}
_IN_LLVM = {
    "program_id": r"sreg\.(ctaid|clusterid)\.|%(ctaid|clusterid)\.|amdgcn\.workgroup\.id",
    "shared_memory": r"addrspace\(3\)",
    "async_copy": rf"{_ASYNC_COPY}|amdgcn\.[\w.]*load\.(async\.to\.)?lds",
    "thread_id": r"(sreg\.|%)(tid\.|laneid)|amdgcn\.workitem\.id",
    "mma_instruction": r"amdgcn\.(mfma|wmma)\.",
}
_IN_PTX = {
    "program_id": r"%(ctaid|clusterid)\.",
    "shared_memory": r"\w\.shared\b|\bglobal_smem\b(?!\[\])",  # a use, not the declaration
    "async_copy": _ASYNC_COPY,
    "thread_id": r"%(tid\.|laneid)",
    "virtual_registers": r"\.reg\s",
}


def find_stage(text: str) -> str | None:
    """The lowest level comes first, as each may quote words of those above it."""
    clean = "\n".join(split_lines(text))
    if re.search(_PTX, "\n".join(ptx.code_lines(clean)), re.MULTILINE):
        return "ptx"
    if re.search(_DEFINITION, clean, re.MULTILINE):
        return "llir" if re.search(_FOR_A_GPU, clean) else None
    ops = [op for op in mlir.read_ops(clean) if op.results or op.text.rstrip().endswith("{")]
    code, warps = _mlir_code(clean), num_warps(clean)
    has_ops = any(op.kind.startswith(("tt.", "ttg.", "ttng.")) for op in ops)
    if not (has_ops or warps or re.search(_FUNCTION, code, re.MULTILINE)):
        return None
    on_gpu = warps or re.search(_GPU_DIALECTS, code)
    return "ttgir" if on_gpu else "ttir"


def detect_stage(text: str) -> str:
    """`"ttir"`, `"ttgir"`, `"llir"` or `"ptx"`, by content. Anything else is refused."""
    stage = find_stage(text)
    if stage is None:
        raise InputError("the text is none of Triton's stages: TTIR, TTGIR, LLVM IR or PTX")
    return stage


def num_warps(text: str) -> int | None:
    found = re.search(_WARPS, "\n".join(split_lines(text)), re.MULTILINE)
    return int(found[1]) if found else None


def concepts(text: str) -> set[str]:
    """The ideas that a dump shows, such as `block_tensor` or `thread_id`."""
    stage = detect_stage(text)
    if stage in ("ttir", "ttgir"):
        return _matching(_IN_MLIR, _mlir_code(text)) | _concepts_of_ops(mlir.read_ops(text))
    if stage == "llir":
        found = _matching(_IN_LLVM, llvm_text.code(split_lines(text)))
    else:
        found = _matching(_IN_PTX, "\n".join(ptx.code_lines(text)))
    return found | ({"mma_instruction"} if mma_instructions(text) else set())


def concept_diff(before: str, after: str) -> ConceptDiff:
    """The concepts that are `added`, `removed` and `kept` from one dump to another."""
    return compare_concepts(concepts(before), concepts(after))


def _mlir_code(text: str) -> str:
    return "\n".join(map(mlir.bare, split_lines(text)))


def _matching(patterns: dict[str, str], code: str) -> set[str]:
    return {name for name, pattern in patterns.items() if re.search(pattern, code)}


def _concepts_of_ops(ops: list[mlir.Op]) -> set[str]:
    found = set()
    for op in ops:
        if op.kind in DOTS:
            found.add("high_level_dot")
        if re.search(r"async_(tma_)?(copy|gather|scatter)|slice_async|load_to_local", op.kind):
            found.add("async_copy")
        if op.kind == "ttg.alloc_tensor" or any(type_.in_shared_memory for type_ in op.types):
            found.add("shared_memory")
    return found
