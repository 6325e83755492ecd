"""Matmul and convolution as one problem: rows times a depth, by that depth times columns."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from scratchv.ir import Instruction, OpCode
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, product
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import Index, Shape, broadcast_index, linearize
from scratchv.lowering.kernels.kernel import ALIGNMENT


class Product(ABC):
    """`out[batch, row, n]` sums `left[batch, row, tap, k] * right[batch, tap, k, n]`.

    `outer` fixes the leading indices of the op's result; `batch` and `rows` are what remains.
    """

    batch: Shape
    rows: Shape
    taps: Shape
    depth: Dim
    columns: Dim
    padded = False
    zero_point = 0

    def __init__(self, op: Instruction, outer: Index) -> None:
        self.op, self.outer = op, outer
        self.left, self.right = op.operands

    @staticmethod
    def of(op: Instruction, outer: Index) -> Product:
        return _Convolution(op, outer) if op.opcode is OpCode.CONV else _MatrixProduct(op, outer)

    @property
    def terms(self) -> Dim:
        return product(self.taps) * self.depth

    @abstractmethod
    def left_index(self, batch: Index, row: Index, tap: Index, k: Dim) -> Index:
        """Out of range in the padding."""

    @abstractmethod
    def right_index(self, batch: Index, tap: Index, k: Dim, column: Dim) -> Index: ...

    @abstractmethod
    def result_index(self, batch: Index, row: Index, column: Dim) -> Index: ...

    @abstractmethod
    def arrange(self, right: Array) -> Array:
        """A view of a constant right operand as `[matrices, *taps, depth, columns]`."""

    @abstractmethod
    def matrix(self, batch: Index) -> Dim:
        """Which of `arrange`'s matrices a batch multiplies by."""


class _MatrixProduct(Product):
    def __init__(self, op: Instruction, outer: Index) -> None:
        super().__init__(op, outer)
        free = op.result.shape[len(outer) : -1]
        # Batches that share the right operand are just more rows.
        split = max(len(free) - 1, 0) if product(self.right.shape[:-2]) != 1 else 0
        self.batch, self.rows, self.taps = free[:split], free[split:], ()
        self.depth, self.columns = self.right.shape[-2:]

    def _right_batch(self, batch: Index) -> Index:
        leading = (*self.outer, *batch, *[0] * len(self.rows))[: self.op.result.rank - 2]
        return broadcast_index(leading, self.right.shape[:-2])

    def left_index(self, batch: Index, row: Index, tap: Index, k: Dim) -> Index:
        return broadcast_index((*self.outer, *batch, *row, k), self.left.shape)

    def right_index(self, batch: Index, tap: Index, k: Dim, column: Dim) -> Index:
        return (*self._right_batch(batch), k, column)

    def result_index(self, batch: Index, row: Index, column: Dim) -> Index:
        return (*self.outer, *batch, *row, column)

    def arrange(self, right: Array) -> Array:
        return right.reshape(-1, *right.shape[-2:])

    def matrix(self, batch: Index) -> Dim:
        return linearize(self._right_batch(batch), self.right.shape[:-2])


class _Convolution(Product):
    """Each group is a batch, and each output pixel a row."""

    def __init__(self, op: Instruction, outer: Index) -> None:
        super().__init__(op, outer)
        self.window, self.groups = Window.of(op), op.attrs["groups"]
        self.batch, self.rows = (self.groups,), op.result.shape[len(outer) : -1]
        self.taps, self.depth = self.window.kernel, self.right.shape[1]
        self.columns = self.right.shape[0] // self.groups
        self.padded, self.zero_point = self.window.is_padded, op.attrs["zero_point"]

    def left_index(self, batch: Index, row: Index, tap: Index, k: Dim) -> Index:
        image, *pixel = (*self.outer, *row)
        return (image, *self.window.source(pixel, tap), batch[0] * self.depth + k)

    def right_index(self, batch: Index, tap: Index, k: Dim, column: Dim) -> Index:
        return (batch[0] * self.columns + column, k, *tap)

    def result_index(self, batch: Index, row: Index, column: Dim) -> Index:
        return (*self.outer, *row, batch[0] * self.columns + column)

    def arrange(self, right: Array) -> Array:
        return np.moveaxis(right.reshape(self.groups, -1, *right.shape[1:]), (1, 2), (-1, -2))

    def matrix(self, batch: Index) -> Dim:
        return batch[0]


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """No vector of packed weights straddles a cache line."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def pack_panels(matrices: Array, width: int) -> Array:
    """`[matrices, ..., columns]` as `[matrices, panels, ..., width]`, as tiles read it."""
    count, *inner, columns = matrices.shape
    packed = aligned_zeros((count, -(-columns // width), *inner, width), matrices.dtype)
    for panel, start in enumerate(range(0, columns, width)):
        part = matrices[..., start : start + width]
        packed[:, panel, ..., : part.shape[-1]] = part
    return packed
