"""The named targets, and the rules that describe any other from its triple and features."""

from __future__ import annotations

from dataclasses import replace

from scratchv.ir.dtypes import DataType
from scratchv.targets.target import SMLAD, VMLADAV, VPMADDWD, DotProduct, Target

_VPDPBUSD = DotProduct("vpdpbusd", 4, DataType.UINT8, DataType.INT8)
_SDOT = DotProduct("sdot", 4, DataType.INT8, DataType.INT8)


def describe(name: str, triple: str, cpu: str = "", features: str = "", abi: str = "") -> Target:
    """`features` must list what the CPU implies. An unknown architecture gets scalar code."""
    target = Target(name, triple, cpu, features, abi)
    if target.family == "arm" or target.architecture.endswith(("32", "86")):
        is_chip = target.is_bare_metal
        target = replace(target, pointer_bits=32, has_caches=not is_chip)
        target = replace(target, short_of_ram=is_chip, short_of_flash=is_chip)
    if target.family == "x86_64":
        return _describe_x86(target)
    if target.family == "aarch64":
        dot = _SDOT if target.has("dotprod") else None
        return replace(target, vector_bytes=16, registers=32, has_fma=True, dot=dot)
    if target.family == "riscv":
        return _describe_riscv(target)
    if target.family == "arm":
        return _describe_arm(target)
    return target


def without_vectors(target: Target) -> Target:
    """A RISC-V or Arm core, as its scalar code sees it."""
    if target.family == "riscv":
        registers = 12 if target.has("e") else 28  # all but zero, sp, gp and tp
        return replace(target, vector_bytes=0, registers=registers)
    thumb1 = target.architecture.startswith("thumb") and not target.has("v6t2")
    return replace(
        target,
        vector_bytes=0,
        registers=8 if thumb1 else 14,  # all but sp and pc
        has_masks=False,
        dot=SMLAD if target.has("dsp") and target.has("v6t2") else None,
    )


def _describe_riscv(target: Target) -> Target:
    target = without_vectors(replace(target, has_fma=target.has("f")))
    bits = 128 if target.has("v") or target.has("zvl128b") else 64 if target.has("zvl64b") else 0
    if not bits:
        return target
    floats = target.has("v") or target.has("zve32f")
    # Registers go in pairs, and the first holds masks.
    return replace(target, vector_bytes=2 * bits // 8, registers=15, vector_floats=floats)


def _describe_arm(target: Target) -> Target:
    """Scalar even with NEON, which on 32-bit Arm flushes subnormal numbers to zero."""
    target = without_vectors(replace(target, has_fma=target.has("vfp4d16sp")))
    if not target.has("mve"):
        return target
    helium = replace(target, vector_bytes=16, registers=8, has_masks=True, dot=VMLADAV)
    return replace(helium, vector_floats=False)  # they flush too, where the core has them


def _describe_x86(target: Target) -> Target:
    if all(map(target.has, ("avx512f", "avx512bw", "avx512vl", "avx512dq"))):
        dot = _VPDPBUSD if target.has("avx512vnni") else VPMADDWD
        wide = replace(target, vector_bytes=64, registers=32, has_masks=True, l2_bytes=1 << 20)
        return replace(wide, has_fma=True, dot=dot)
    if target.has("avx2"):
        dot = _VPDPBUSD if target.has("avxvnni") else VPMADDWD
        return replace(target, vector_bytes=32, has_fma=target.has("fma"), dot=dot)
    return replace(target, vector_bytes=16, dot=VPMADDWD)


_V3 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+sse4.1"
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
_RV64GC = "+m,+a,+f,+d,+c"
_M3 = "+mclass,+v6t2,+v7"
_M4 = f"{_M3},+dsp"
_FPV5 = f"{_M4},+vfp4d16sp,+fp-armv8d16sp"
_SINGLE = "-fp64"  # these cores are also sold with an FPU that has no double precision
_HELIUM = f"{_FPV5},+v8m.main,+v8.1m.main,+mve,+mve.fp,{_SINGLE}"
_RV32 = ("riscv32-unknown-elf", "generic-rv32")


def _thumb(version: str, hard_float: bool = False) -> str:
    return f"thumb{version}-unknown-none-eabi{'hf' if hard_float else ''}"


TARGETS = {
    target.name: target
    for target in (
        describe("x86-64-v3", "x86_64-unknown-linux-gnu", "x86-64-v3", _V3),
        describe("x86-64-v4", "x86_64-unknown-linux-gnu", "x86-64-v4", _V4),
        describe("aarch64", "aarch64-unknown-linux-gnu", "generic", "+neon"),
        describe("rv32imc", *_RV32, "+m,+c", "ilp32"),
        describe("rv32imafc", *_RV32, "+m,+a,+f,+c", "ilp32f"),
        describe("rv64gc", "riscv64-unknown-elf", "generic-rv64", _RV64GC, "lp64d"),
        describe("rv64gcv", "riscv64-unknown-elf", "generic-rv64", f"{_RV64GC},+v", "lp64d"),
        describe("esp32c3", *_RV32, "+m,+c", "ilp32"),
        describe("esp32p4", *_RV32, "+m,+a,+f,+c", "ilp32f"),
        describe("cortex-m0plus", _thumb("v6m"), "cortex-m0plus", "+mclass,+strict-align"),
        describe("cortex-m3", _thumb("v7m"), "cortex-m3", _M3),
        describe("cortex-m4", _thumb("v7em"), "cortex-m4", f"{_M4},-fpregs"),
        describe("cortex-m4f", _thumb("v7em", True), "cortex-m4", f"{_M4},+vfp4d16sp"),
        describe("cortex-m7", _thumb("v7em", True), "cortex-m7", f"{_FPV5},{_SINGLE}"),
        describe("cortex-m33", _thumb("v8m.main", True), "cortex-m33", f"{_FPV5},+v8m.main"),
        describe("cortex-m55", _thumb("v8.1m.main", True), "cortex-m55", _HELIUM),
        describe("cortex-m85", _thumb("v8.1m.main", True), "cortex-m85", _HELIUM),
        describe("triton", "nvptx64-nvidia-cuda"),
    )
}
