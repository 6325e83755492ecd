"""What one compilation produces: everything that a run needs, and nothing of the IR."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from scratchv.ir import OpCode, Program
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim
from scratchv.ir.interface import Interface
from scratchv.ir.origins import layers_of
from scratchv.runtime.native.memory import ALIGNMENT, address_of, allocate
from scratchv.support.mapping import return_freed_memory
from scratchv.support.meanwhile import meanwhile

_WORTH_A_THREAD = 8 << 20


@dataclass(frozen=True)
class KernelCall:
    """One call that the entry function makes."""

    name: str
    layers: tuple[str, ...]
    flops: Dim


def kernels_of(program: Program) -> tuple[KernelCall, ...]:
    calls = (op for op in program.entry.walk() if op.opcode is OpCode.CALL)
    return tuple(
        KernelCall(
            call.attrs["callee"],
            layers_of(call),
            program.function(call.attrs["callee"]).attrs.get("flops", 0),
        )
        for call in calls
    )


@dataclass(frozen=True, eq=False)
class Artifact:
    interface: Interface
    code: tuple[bytes, ...]  # object files, of which one defines `sv_run`
    weights: Array  # every constant, in one block of bytes
    offsets: Mapping[str, int]  # where in `weights` each of the code's external symbols is
    messages: tuple[str, ...]  # of the checks that can fail
    threads: int  # 1 when no kernel is parallel
    kernels: tuple[KernelCall, ...] | None = None  # set when the code reports to the profiler
    passed_over: tuple[str, ...] = ()  # why some of the schedules that were given are not in it

    def calls(self, hook: str) -> bool:
        """Every object format spells out the names that it imports."""
        return any(hook.encode() in code for code in self.code)

    def aligned(self) -> Artifact:
        """Unpickling, or reading a file, puts the weights wherever it likes."""
        if address_of(self.weights) % ALIGNMENT == 0:
            return self
        weights = allocate(self.weights.size, "the weights")
        weights[:] = self.weights
        return replace(self, weights=weights)


@contextmanager
def packing(constants: dict[str, Array]) -> Iterator[tuple[Array, dict[str, int]]]:
    """Yields one block and each array's offset in it. The block is filled once the `with` ends.

    Another thread does that meanwhile, emptying `constants` so that each array is freed at once.
    """
    offsets, end = {}, 0
    for name, array in constants.items():
        offsets[name] = end
        end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    block = allocate(end + ALIGNMENT, "the weights")

    def fill() -> None:
        next_return = 0 if end >= _WORTH_A_THREAD else end
        for name in list(constants):
            array, start = constants[name], offsets[name]
            if start >= next_return:
                return_freed_memory()
                next_return = start + max(_WORTH_A_THREAD, end // 64)
            stop = start + array.nbytes
            np.copyto(block[start:stop].view(array.dtype).reshape(array.shape), array)
            block[stop : stop + -stop % ALIGNMENT] = 0
            del constants[name]
        block[end:] = 0

    with meanwhile(fill, "packing") if end >= _WORTH_A_THREAD else nullcontext():
        yield block, offsets
    fill()  # unless that thread has
