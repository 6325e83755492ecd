"""The named targets, and the rules that describe any other from its triple and features."""

from __future__ import annotations

from dataclasses import replace

from scratchv.ir.dtypes import DataType
from scratchv.targets.target import DotProduct, Target

_VPDPBUSD = DotProduct("vpdpbusd", 4, DataType.UINT8, DataType.INT8)
_VPMADDWD = DotProduct("vpmaddwd", 2, DataType.INT16, DataType.INT16)
_SDOT = DotProduct("sdot", 4, DataType.INT8, DataType.INT8)


def describe(name: str, triple: str, cpu: str = "", features: str = "", abi: str = "") -> Target:
    """`features` must list what the CPU implies. An unknown architecture gets scalar code."""
    architecture = triple.split("-")[0]
    narrow = architecture.endswith(("32", "86")) or architecture.startswith(("thumb", "armv"))
    target = Target(name, triple, cpu, features, abi, pointer_bits=32 if narrow else 64)
    if architecture == "x86_64":
        return _describe_x86(target)
    if architecture in ("aarch64", "arm64"):
        dot = _SDOT if target.has("dotprod") else None
        return replace(target, vector_bytes=16, registers=32, has_fma=True, dot=dot)
    if architecture.startswith("riscv"):
        vector_bytes = 16 if target.has("v") else 0
        return replace(target, vector_bytes=vector_bytes, registers=31, has_fma=target.has("f"))
    return target


def _describe_x86(target: Target) -> Target:
    if all(map(target.has, ("avx512f", "avx512bw", "avx512vl", "avx512dq"))):
        dot = _VPDPBUSD if target.has("avx512vnni") else _VPMADDWD
        wide = replace(target, vector_bytes=64, registers=32, has_masks=True, l2_bytes=1 << 20)
        return replace(wide, has_fma=True, dot=dot)
    if target.has("avx2"):
        dot = _VPDPBUSD if target.has("avxvnni") else _VPMADDWD
        return replace(target, vector_bytes=32, has_fma=target.has("fma"), dot=dot)
    return replace(target, vector_bytes=16, dot=_VPMADDWD)


_V3 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+sse4.1"
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"

TARGETS = {
    target.name: target
    for target in (
        describe("x86-64-v3", "x86_64-unknown-linux-gnu", "x86-64-v3", _V3),
        describe("x86-64-v4", "x86_64-unknown-linux-gnu", "x86-64-v4", _V4),
        describe("aarch64", "aarch64-unknown-linux-gnu", "generic", "+neon"),
    )
}
