"""One run of LLVM. This file is also a script, so it imports nothing of ScratchV's.

python codegen.py PRODUCT SETTINGS... < module.ll > result
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple, cast

import llvmlite.binding as llvm

Product = Literal["object", "assembly", "optimized"]
# Each switch's value during a compilation, by how the triple starts.
_SWITCHES = {
    # LLVM would regroup and reorder a tile's sums until they no longer fit the registers.
    "riscv": {"riscv-enable-machine-combiner": False, "enable-misched": False},
    # A second scheduling takes a tenth of LLVM's time, and these cores reorder by themselves.
    "x86_64": {"disable-post-ra": True},
}
_ONE_AT_A_TIME = threading.Lock()


class Settings(NamedTuple):
    triple: str
    cpu: str
    features: str
    abi: str
    reloc: str
    codemodel: str


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@contextmanager
def switched(triple: str) -> Iterator[None]:
    """The switches are the whole process's, so they are set for the length of one compilation."""
    switches = next((found for start, found in _SWITCHES.items() if triple.startswith(start)), {})
    with _ONE_AT_A_TIME:
        for name, value in switches.items():
            llvm.set_option("scratchv", f"-{name}={value:d}")
        try:
            yield
        finally:
            for name, value in switches.items():
                llvm.set_option("scratchv", f"-{name}={not value:d}")


def generate(
    product: Product, text: str, settings: Settings, on_busy: Callable[[], None] | None = None
) -> bytes:
    """Machine code takes no optimisation pipeline: lowering has hoisted, shared and vectorised.

    Call it inside `switched`. `on_busy` is called just before the long step, which holds no lock.
    """
    initialize()
    machine = llvm.Target.from_triple(settings.triple).create_target_machine(
        cpu=settings.cpu,
        features=settings.features,
        opt=2,
        reloc=settings.reloc,
        codemodel=settings.codemodel,
        abiname=settings.abi,
    )
    # The global context would keep every module's types and constants for ever.
    with (
        machine,
        llvm.create_context() as context,
        _parse(text, context) as module,
    ):
        module.triple, module.data_layout = settings.triple, str(machine.target_data)
        module.verify()  # LLVM aborts the process on bad IR
        if on_busy:
            on_busy()
        if product == "object":
            return _emit_object(machine, module)
        if product == "assembly":
            return str(machine.emit_assembly(module)).encode()
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        passes.getModulePassManager().run(module, passes)
        return str(module).encode()


def _unlocked(name: str) -> Any:
    """One of llvmlite's C functions, less the lock that it puts around every call.

    LLVM needs none between threads that have their own context and machine, and two such calls are
    half of a compilation's time. `_cfn` is private, so the requirement is for one minor version.
    """
    return getattr(llvm.ffi.lib, f"LLVMPY_{name}")._cfn


def _parse(text: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    with llvm.ffi.OutputString() as error:
        if not (module := _unlocked("ParseAssembly")(context, text.encode(), error)):
            raise RuntimeError(str(error))
    return llvm.ModuleRef(module, context)


def _emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    lib = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := _unlocked("TargetMachineEmitToMemory")(machine, module, 1, error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    finally:
        lib.LLVMPY_DisposeMemoryBuffer(buffer)


if __name__ == "__main__":
    if sys.argv[1] == "object" and sys.argv[2].startswith("riscv"):
        # Nothing else tells how much stack the vector registers' spills take.
        llvm.set_option("scratchv", "-pass-remarks-analysis=stack-frame-layout")
    try:
        source = sys.stdin.buffer.read().decode()
        with switched(sys.argv[2]):
            result = generate(cast(Product, sys.argv[1]), source, Settings(*sys.argv[2:]))
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    sys.stdout.buffer.write(result)
