"""LLVM text with what it leaves to its user, and its division among threads."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from scratchv.ir.dtypes import Array
from scratchv.ir.origins import Origins

# A piece costs LLVM about 2 ms to set up, and this much text about 8 ms.
_LEAST_PIECE = 14 << 10
_MOST_PIECES = 8


class Definition(NamedTuple):
    signature: str  # as in `void @f(ptr %x)`
    body: str  # with the attributes before it


@dataclass
class LLVMModule:
    head: str = ""  # the target and the globals
    functions: list[Definition] = field(default_factory=list)  # all but the exports
    exports: str = ""
    tail: str = ""  # declarations, attributes and metadata
    constants: dict[str, Array] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    origins: list[Origins] = field(default_factory=list)  # debug line n stands for origins[n - 1]
    launches: bool = False  # whether any kernel is parallel

    @property
    def text(self) -> str:
        functions = (f"define internal {f.signature} {f.body}" for f in self.functions)
        return "\n".join([self.head, *functions, self.exports, self.tail])

    def pieces(self, threads: int) -> list[str]:
        """Modules of about one size, which link into the same code as `text`."""
        size = sum(len(function.body) for function in self.functions)
        count = min(threads, _MOST_PIECES, size // _LEAST_PIECE, len(self.functions))
        if count < 2:
            return [self.text]
        loads, homes = [0] * count, {}
        for function in sorted(self.functions, key=lambda function: -len(function.body)):
            homes[function.signature] = lightest = loads.index(min(loads))
            loads[lightest] += len(function.body)

        def piece(number: int) -> str:
            functions = (
                f"define {signature} {body}"
                if homes[signature] == number
                else f"declare {signature} #0"
                for signature, body in self.functions
            )
            exports = self.exports if number == count - 1 else ""
            return "\n".join([self.head, *functions, exports, self.tail])

        return list(map(piece, range(count)))
