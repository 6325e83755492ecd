"""Which layers a kernel's lines stand for.

Equal kernels are compiled once, and keep the origins of the first layers to need them. Every other
call's layers take the same places, in order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from scratchv.ir import Function, OpCode, Program


class SharedKernel:
    def __init__(self, own: Iterable[str], calls: Sequence[Sequence[str]]) -> None:
        """`own` are the origins that the kernel names, and `calls` the layers of each call."""
        named = set(own) - {""}
        self.layers = tuple(dict.fromkeys(layer for call in calls for layer in call))
        self._anonymous = not named
        first = max(calls, key=lambda call: len(named.intersection(call)), default=())
        self._twins: dict[str, dict[str, None]] = {layer: {layer: None} for layer in first}
        for call in calls:
            for place, layer in enumerate(first):
                twins = call[place : place + 1] if len(call) == len(first) else call
                self._twins[layer].update(dict.fromkeys(twins))

    def layers_of(self, origin: str) -> tuple[str, ...]:
        if not origin:
            return self.layers if self._anonymous else ()
        return tuple(self._twins.get(origin, [origin]))


def shared_kernels(program: Program) -> dict[str, SharedKernel]:
    """By function name. A launched task has the calls of the kernel that it came out of."""
    calls: dict[str, list[Sequence[str]]] = defaultdict(list)
    for function in program.functions:
        for op in function.walk():
            if op.opcode is OpCode.CALL and op.attrs.get("layers"):
                calls[op.attrs["callee"]].append(op.attrs["layers"])
            elif op.opcode is OpCode.LAUNCH:
                calls[op.attrs["callee"]] += calls[function.name]

    def origins(function: Function) -> Iterable[str]:
        return (op.origin for op in function.walk())

    return {f.name: SharedKernel(origins(f), calls[f.name]) for f in program.functions}
