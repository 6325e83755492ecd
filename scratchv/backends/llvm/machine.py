"""LLVM as a machine: the host's description, and text to object code or assembly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from scratchv.errors import InternalError, UnsupportedError
from scratchv.targets import Target, describe


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _host_cache_bytes(level: int) -> int | None:
    """Linux tells; elsewhere the architecture's usual size stands."""
    try:
        for entry in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
            fields = [(entry / name).read_text().strip() for name in ("level", "type", "size")]
            if fields[0] == str(level) and fields[1] != "Instruction":
                return int(fields[2].removesuffix("K")) << 10
    except (OSError, ValueError):
        pass
    return None


@cache
def host_target() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    triple = llvm.get_process_triple()
    abi = "lp64d" if triple.startswith("riscv64") else ""
    target = describe("host", triple, llvm.get_host_cpu_name(), features, abi)
    return replace(
        target,
        l1_bytes=_host_cache_bytes(1) or target.l1_bytes,
        l2_bytes=_host_cache_bytes(2) or target.l2_bytes,
    )


@contextmanager
def _loaded(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """A target machine and a verified module. LLVM aborts the process on bad IR, so check first."""
    _initialize()
    try:
        backend = llvm.Target.from_triple(target.triple)
    except RuntimeError:
        raise UnsupportedError(f"LLVM has no back end for the triple {target.triple}") from None
    machine = backend.create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=2,
        reloc="static" if target.microcontroller else "pic",
        codemodel="medium" if target.triple.startswith("riscv64") else "small",
        abiname=target.abi,
    )
    # The global context would keep every module's types and constants for ever.
    with machine, llvm.create_context() as context:
        try:
            module = llvm.parse_assembly(text, context)
        except RuntimeError as error:
            raise InternalError(f"ScratchV wrote LLVM IR that does not parse: {error}") from None
        with module:
            module.data_layout = str(machine.target_data)
            try:
                module.verify()
            except RuntimeError as error:
                raise InternalError(f"ScratchV wrote invalid LLVM IR: {error}") from None
            yield machine, module


def to_object(text: str, target: Target) -> bytes:
    """No optimisation pipeline runs: lowering has already hoisted, shared and vectorised."""
    with _loaded(text, target) as (machine, module):
        return bytes(machine.emit_object(module))


def to_assembly(text: str, target: Target) -> str:
    with _loaded(text, target) as (machine, module):
        return str(machine.emit_assembly(module))
