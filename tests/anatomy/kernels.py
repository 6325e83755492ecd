"""Triton kernels to dissect, and a way to compile them that does not go through ScratchV."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def product(a, b, c, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, P: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    inner = tl.arange(0, BK)
    total = tl.zeros((BM, BN), dtype=c.dtype.element_ty)
    for k in range(0, K, BK):
        left = tl.load(a + rows[:, None] * K + (k + inner)[None, :])
        right = tl.load(b + (k + inner)[:, None] * N + columns[None, :])
        total = tl.dot(left, right, total, input_precision=P, out_dtype=c.dtype.element_ty)
    tl.store(c + rows[:, None] * N + columns[None, :], total)


@triton.jit
def attention(q, k, v, out, length, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    rows, depth = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    query = tl.load(q + rows[:, None] * D + depth[None, :])
    peak = tl.full((BM,), -float("inf"), tl.float32)
    weight, total = tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        tile = (start + tl.arange(0, BN))[:, None] * D + depth[None, :]
        scores = tl.dot(query, tl.trans(tl.load(k + tile)))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        weight, peak = weight * decay + tl.sum(shares, 1), higher
        total = tl.dot(shares.to(tl.float16), tl.load(v + tile), total * decay[:, None])
    tl.store(out + rows[:, None] * D + depth[None, :], (total / weight[:, None]).to(tl.float16))


@triton.jit
def batched(a, b, c, B: tl.constexpr, S: tl.constexpr):
    side = tl.arange(0, S)
    at = tl.arange(0, B)[:, None, None] * S * S + side[None, :, None] * S + side[None, None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@triton.jit
def row_peaks(x, peaks, places, R: tl.constexpr, C: tl.constexpr):
    rows = tl.program_id(0) * R + tl.arange(0, R)
    tile = tl.load(x + rows[:, None] * C + tl.arange(0, C)[None, :])
    peak, place = tl.max(tl.cumsum(tile, 1), 1, return_indices=True)
    tl.store(peaks + rows, peak)
    tl.store(places + rows, place)


def compile_kernel(kernel, types, constants, arch, **options):
    """Promises that every argument is a multiple of 16, as a launch on aligned arrays would."""
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    hints = {(position,): [["tt.divisibility", 16]] for position in range(len(types))}
    source = ASTSource(kernel, signature, constexprs=constants, attrs=hints)
    target = GPUTarget("cuda", arch, 32) if isinstance(arch, int) else GPUTarget("hip", arch, 64)
    return triton.compile(source, target=target, options={"enable_fp_fusion": True} | options)


def compile_product(arch, tile, operand="fp16", result="fp32", precision="tf32", **options):
    constants = dict(zip(("BM", "BN", "BK"), tile, strict=True)) | {"P": precision}
    types = [f"*{operand}", f"*{operand}", f"*{result}", "i32", "i32"]
    return compile_kernel(product, types, constants, arch, **options)
