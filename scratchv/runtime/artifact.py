"""What one compilation produces: everything that a run needs, and nothing of the IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from scratchv.ir import OpCode, Program
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim
from scratchv.ir.interface import Interface
from scratchv.runtime.memory import ALIGNMENT, address_of, allocate


@dataclass(frozen=True)
class Kernel:
    """One call that the entry function makes."""

    name: str
    layers: tuple[str, ...]
    flops: Dim


def kernels_of(program: Program) -> tuple[Kernel, ...]:
    calls = (op for op in program.entry.walk() if op.opcode is OpCode.CALL)
    return tuple(
        Kernel(
            call.attrs["callee"],
            tuple(call.attrs.get("layers") or filter(None, [call.origin])),
            program.function(call.attrs["callee"]).attrs.get("flops", 0),
        )
        for call in calls
    )


@dataclass(frozen=True, eq=False)
class Artifact:
    interface: Interface
    code: bytes  # an object file that defines `sv_run`
    weights: Array  # every constant, in one block of bytes
    offsets: Mapping[str, int]  # where in `weights` each of the code's external symbols is
    messages: tuple[str, ...]  # of the checks that can fail
    threads: int  # 1 when no kernel is parallel
    kernels: tuple[Kernel, ...] | None = None  # set when the code reports to the profiler

    def aligned(self) -> Artifact:
        """Unpickling puts the weights wherever it likes."""
        if address_of(self.weights) % ALIGNMENT == 0:
            return self
        weights = allocate(self.weights.size, "the weights")
        weights[:] = self.weights
        return replace(self, weights=weights)


def pack_constants(constants: dict[str, Array]) -> tuple[Array, dict[str, int]]:
    """Moves the arrays into one block, emptying `constants` so that each can be freed at once."""
    offsets, end = {}, 0
    for name, array in constants.items():
        offsets[name] = end
        end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    block = allocate(end + ALIGNMENT, "the weights")
    starts = [*offsets.values(), end]
    for (name, start), following in zip(offsets.items(), starts[1:], strict=True):
        array = constants.pop(name)
        stop = start + array.nbytes
        np.copyto(block[start:stop].view(array.dtype).reshape(array.shape), array)
        block[stop:following] = 0
    block[end:] = 0
    return block, offsets
