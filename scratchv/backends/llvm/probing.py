"""Describing the machine behind any LLVM triple, CPU and features, by asking LLVM itself."""

from __future__ import annotations

import re
from dataclasses import replace

from scratchv.backends.llvm.child import generate_apart
from scratchv.backends.llvm.codegen import Product
from scratchv.backends.llvm.host import host_target
from scratchv.backends.llvm.machine import has_back_end
from scratchv.backends.llvm.writer import quoted
from scratchv.errors import InputError, UnsupportedError
from scratchv.targets import TARGETS, Target, describe

# The features that `describe`, the lowering and the choice of a board ask about.
_DECIDING_FEATURES = {
    "x86_64": (
        "sse4.1 avx avx2 f16c fma avxvnni avx512f avx512bw avx512dq avx512vl avx512vnni avx512bf16"
    ),
    "aarch64": "neon dotprod bf16",
    "arm": (
        "mclass v6t2 v7 v8m v8m.main v8.1m.main dsp vfp2sp vfp2 vfp4d16sp fp-armv8d16sp mve mve.fp"
    ),
    "riscv": "m a c f d v zba zbb zbc zbs zve32x zve32f zve64x zvl64b zvl128b",
}
_SMALL_FUNCTION = "define i32 @f(i32 %x) nounwind {\n  ret i32 %x\n}\n"


def resolve_target(name: str, cpu: str = "", features: str = "", abi: str = "") -> Target:
    """`name` is a named target, which the other arguments then adjust, or a triple."""
    named = host_target() if name == "host" else TARGETS.get(name)
    if named and not (cpu or features or abi):
        return named
    if named and named.is_gpu:
        raise InputError(f"the target {name} takes no CPU, features or ABI")
    if named:
        inherited = "" if cpu else named.features
        target = _probe(named.triple, cpu or named.cpu, f"{inherited},{features}", abi or named.abi)
    elif "-" in name and has_back_end(name):
        target = _probe(_with_vendor(name), cpu, features, abi)
    else:
        raise InputError(
            f"there is no target {name!r}; there are: host, {', '.join(TARGETS)}, "
            "and LLVM's triples, such as thumbv8m.main-none-eabihf"
        )
    # Helium's floats flush subnormal numbers, so a core's name is not enough to ask for them.
    asks_for_them = "mve.fp" in (feature.strip().lstrip("+") for feature in features.split(","))
    flushes = asks_for_them and target.flushing_floats
    return replace(target, vector_floats=True) if flushes else target


def _with_vendor(triple: str) -> str:
    """LLVM reads the parts by position, and would take `none-eabihf` for a vendor and a system."""
    architecture, *rest = triple.split("-")
    if rest[-1].startswith("eabi") and len(rest) < 3:
        rest = ["unknown", "none", rest[-1]]
    elif rest[0] in ("none", "linux", "windows", "elf"):
        rest.insert(0, "unknown")
    return "-".join([architecture, *rest])


def _probe(triple: str, cpu: str, features: str, abi: str) -> Target:
    """Raises an error for whatever LLVM would warn about, ignore or abort on."""
    listed = [feature.strip() for feature in features.split(",") if feature.strip()]
    for word in (triple, cpu, abi, *listed):
        if not re.fullmatch(r"[\w.+-]*", word, re.ASCII) or word.lstrip("+") in ("help", "cpuhelp"):
            raise InputError(f"{word!r} is not the name of a triple, a CPU, a feature or an ABI")
    name = f"{triple} ({cpu})" if cpu else triple
    given = Target(name, triple, cpu, "", abi)
    # The last word on a feature holds, so the user can still ask for what the ABI leaves off.
    listed = [*_off_by_abi(given), *(f if f[0] in "+-" else f"+{f}" for f in listed)]
    if given.family == "arm":  # LLVM would use it for scalar floats, and flush subnormal ones
        listed.append("-neon")
    given = replace(given, features=",".join(listed))

    answer = _ask("optimized", _inlining_questions(given), given)
    implied = [f"+{feature}" for feature in _candidates(given) if f'@"has {feature}"' not in answer]
    kept = [f for f in listed if f[1:] not in _candidates(given) or f[0] == "-" or f in implied]
    kept += [feature for feature in implied if feature not in kept]
    is_shorter = "-zvl64b" in listed or "+zvl32b" in listed
    if "+zve32x" in implied and "+zvl64b" not in implied and not is_shorter:
        kept.append("+zvl64b")  # LLVM has no use for shorter registers
    if given.family == "arm" and "+v7" not in implied:
        kept.insert(0, "+strict-align")  # an unaligned load may trap, or silently rotate its word
    target = describe(name, triple, cpu, ",".join(kept), abi)
    target = replace(target, abi=abi or _usual_abi(target), pointer_bits=_pointer_bits(answer))
    if target.family == "aarch64" and not target.has("neon"):
        raise UnsupportedError("ScratchV needs NEON on AArch64")
    _ask("object", f"target triple = {quoted(triple)}\n{_SMALL_FUNCTION}", target)
    return target


def _off_by_abi(target: Target) -> list[str]:
    """A program whose ABI passes nothing in float registers need not turn them on, or save them."""
    if target.family == "arm" and target.is_elf and not target.triple.endswith("hf"):
        return ["-fpregs"]
    if target.family == "riscv" and target.abi:
        return {"d": [], "f": ["-d"]}.get(target.abi[-1], ["-f"])
    return []


def _candidates(target: Target) -> list[str]:
    if target.family == "riscv" and target.has("e"):
        return ["m", "f"]  # LLVM aborts if asked about the others
    return _DECIDING_FEATURES.get(target.family, "").split()


def _inlining_questions(target: Target) -> str:
    """LLVM inlines a function that wants one more feature only if the caller has it already."""

    def attributes(*extra: str) -> str:
        features = ",".join(filter(None, (target.features, *extra)))
        return f'nounwind "target-cpu"="{target.cpu}" "target-features"="{features}"'

    lines = [f"target triple = {quoted(target.triple)}", "declare void @opaque(i32)"]
    for number, feature in enumerate(_candidates(target)):
        wanted = f"+zve32x,+{feature}" if feature.startswith("zvl") else f"+{feature}"
        lines += [
            f'define internal void @"has {feature}"() {attributes(wanted)} {{',
            f"  call void @opaque(i32 {number})\n  ret void\n}}",
            f"define void @ask{number}() {attributes()} {{",
            f'  call void @"has {feature}"()\n  ret void\n}}',
        ]
    return "\n".join([*lines, _SMALL_FUNCTION])


def _ask(product: Product, text: str, target: Target) -> str:
    outcome = generate_apart(product, text, target)
    if outcome.output is None or outcome.diagnostics.partition("remark: ")[0]:
        raise InputError(f"LLVM cannot compile for {target.name}: {outcome.reason}")
    return outcome.output.decode(errors="replace")


def _pointer_bits(module: str) -> int:
    layout = re.search(r'target datalayout = "(.*)"', module)
    parts = layout[1].split("-") if layout else []
    bits = next((int(part.split(":")[1]) for part in parts if part.startswith("p:")), 64)
    if "E" in parts or bits not in (32, 64):
        raise UnsupportedError("ScratchV compiles for little-endian machines of 32 or 64 bits only")
    return bits


def _usual_abi(target: Target) -> str:
    """RISC-V's toolchains pass floats in the widest registers that the CPU has."""
    if target.family != "riscv":
        return ""
    base = "ilp32" if target.pointer_bits == 32 else "lp64"
    return base + next((letter for letter in "edf" if target.has(letter)), "")
