"""Tensor-core instructions: the shape and types that their mnemonics spell."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from scratchv.anatomy.dumps.ptx import ptx_instructions

# Their kin, such as `wgmma.fence` and `tcgen05.commit`, multiply nothing.
MMA = re.compile(r"(mma|wgmma(?=\.mma_async)|tcgen05(?=\.mma))\.")
_SHAPE = re.compile(r"\.m(\d{1,4})n(\d{1,4})k(\d{1,4})\b")
_TYPE = re.compile(r"(?:b?f|tf|[sub])\d+|e\dm\d")


@dataclass(frozen=True)
class MMAShape:
    """One instruction computes D[m,n] = A[m,k] x B[k,n] + C[m,n]."""

    m: int
    n: int
    k: int
    d: str = ""
    a: str = ""
    b: str = ""
    c: str = ""

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    def explain(self) -> str:
        def operand(name: str, dtype: str, rows: int, columns: int) -> str:
            return f"{name} ({f'{rows}x{columns} {dtype}'.strip()})"

        m, n, k = self.m, self.n, self.k
        return (
            f"{operand('D', self.d, m, n)} = {operand('A', self.a, m, k)} x "
            f"{operand('B', self.b, k, n)} + {operand('C', self.c, m, n)}"
        )


def mma_instructions(text: str) -> Counter[str]:
    """The multiplying instructions of PTX or LLVM IR, by mnemonic."""
    return Counter({name: n for name, n in ptx_instructions(text).items() if MMA.match(name)})


def mma_shape(text: str) -> MMAShape | None:
    """The first shape that PTX or LLVM IR names. Blackwell's `tcgen05.mma` names none."""
    return next(filter(None, map(_shape_of, mma_instructions(text))), None)


def _shape_of(mnemonic: str) -> MMAShape | None:
    found = _SHAPE.search(mnemonic)
    if found is None:
        return None
    types = [part for part in mnemonic.split(".") if _TYPE.fullmatch(part)]
    if mnemonic.startswith("wgmma"):
        types += types[:1]  # it adds to D in place
    m, n, k = map(int, found.groups())
    return MMAShape(m, n, k, *(types[:4] if len(types) >= 4 else ()))


def explain_mma(mnemonic: str) -> str:
    if shape := _shape_of(mnemonic):
        if mnemonic.startswith("wgmma"):
            return (
                f"Four warps start {shape.explain()}. C is D itself, and B comes straight from "
                "shared memory."
            )
        return f"One warp computes {shape.explain()}, with all four spread over its registers."
    kind = re.search(r"kind::(\w+)", mnemonic)
    return (
        f"One thread starts D = A x B + D{f' on {kind[1]} operands' if kind else ''}, with D in "
        "tensor memory. The shape and the types are in a descriptor, not in the mnemonic."
    )
