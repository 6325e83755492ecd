"""Reading along one axis and writing along another, a square of registers at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from scratchv.ir import DataType, Value
from scratchv.ir.expr import Dim
from scratchv.lowering.kernels.elements import Elements
from scratchv.lowering.kernels.kernel import Kernel

_WIDEST = 8  # a wider square takes more shuffles an element


def square_side(kernel: Kernel, dtype: DataType) -> int:
    return min(_WIDEST, kernel.target.lanes(dtype))


def square_start(kernel: Kernel, step: Dim, side: int, extent: Dim) -> Dim:
    """Where squares fit exactly, the plain product keeps its alignment visible."""
    return step * side if extent % side == 0 else kernel.run_start(step, side, extent)


def transposed(
    kernel: Kernel, side: int, read: Callable[[Elements, int], Value]
) -> Iterator[tuple[int, Value]]:
    """`read` gives each row of a square as a vector. This gives each column, with its number."""
    at, build = Elements(kernel, side), kernel.build
    vectors = [at.widen(read(at, row)) for row in range(side)]
    distance = 1
    while distance < side:  # swaps the off-diagonal blocks of every 2×2 of blocks
        low = [side + n - distance if n & distance else n for n in range(side)]
        high = [side + n if n & distance else n + distance for n in range(side)]
        for row in (row for row in range(side) if not row & distance):
            pair = vectors[row], vectors[row + distance]
            vectors[row], vectors[row + distance] = (build.shuffle(pair, o) for o in (low, high))
        distance *= 2
    return enumerate(vectors)
