"""Matmul and convolution as one problem: rows times a depth, by that depth times columns."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from scratchv.ir import Instruction, OpCode
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, product, proves_le
from scratchv.ir.ops.window import Window
from scratchv.ir.shapes import Index, Shape, broadcast_index, linearize
from scratchv.lowering.anchors import dot_product_for
from scratchv.lowering.kernels.stage import Stage

_LONGEST_GATHERED_TAP = 7
_MOST_GATHERED_TERMS = 256


class Product(ABC):
    """`out[batch, row, n]` sums `left[batch, row, tap, k] * right[batch, tap, k, n]`.

    `batch` and `rows` cover the stage's part of the op's result.
    """

    batch: Shape
    rows: Shape
    taps: Shape
    depth: Dim
    columns: Dim
    padded = False
    evenly_spaced = True  # consecutive rows lie a constant step apart in the left operand
    gathered = False  # a tile's rows are first copied side by side, padding and all
    zero_point = 0
    group = 1  # the terms that one multiply-add instruction takes

    def __init__(self, stage: Stage, op: Instruction) -> None:
        self.op, self.stage = op, stage
        self.left, self.right = op.operands
        self.weight_type = self.right.dtype

    @staticmethod
    def of(stage: Stage, op: Instruction) -> Product:
        problem = (_Convolution if op.opcode is OpCode.CONV else _MatrixProduct)(stage, op)
        dot = (
            dot_product_for(op, stage.kernel.target)
            if stage.kernel.is_constant(problem.right)
            else None
        )
        if dot and dot.activation is problem.left.dtype and proves_le(dot.group, problem.depth):
            problem.group, problem.weight_type = dot.group, dot.weight
        return problem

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
        """A constant right operand as `[matrices, *taps, depth, columns]`."""

    @abstractmethod
    def matrix(self, batch: Index) -> Dim:
        """Which of `arrange`'s matrices a batch multiplies by."""


class _MatrixProduct(Product):
    def __init__(self, stage: Stage, op: Instruction) -> None:
        super().__init__(stage, op)
        free = stage.shape[:-1]
        # Batches that share the right operand are just more rows.
        split = max(len(free) - 1, 0) if product(self.right.shape[:-2]) != 1 else 0
        self.batch, self.rows, self.taps = free[:split], free[split:], ()
        self.depth, self.columns = self.right.shape[-2:]

    def _right_batch(self, batch: Index) -> Index:
        leading = (*self.stage.outer, *batch, *[0] * len(self.rows))[: self.op.result.rank - 2]
        return broadcast_index(leading, self.right.shape[:-2])

    def left_index(self, batch: Index, row: Index, tap: Index, k: Dim) -> Index:
        return broadcast_index(self.stage.index((*batch, *row, k)), self.left.shape)

    def right_index(self, batch: Index, tap: Index, k: Dim, column: Dim) -> Index:
        return (*self._right_batch(batch), k, column)

    def result_index(self, batch: Index, row: Index, column: Dim) -> Index:
        return self.stage.index((*batch, *row, column))

    def arrange(self, right: Array) -> Array:
        return right.reshape(-1, *right.shape[-2:])

    def matrix(self, batch: Index) -> Dim:
        return linearize(self._right_batch(batch), self.right.shape[:-2])


class _Convolution(Product):
    """Each group is a batch, and each output pixel a row."""

    def __init__(self, stage: Stage, op: Instruction) -> None:
        super().__init__(stage, op)
        self.window, self.groups = Window.of(op), op.attrs["groups"]
        self.batch, self.rows = (self.groups,), stage.shape[:-1]
        self.taps, self.depth = self.window.kernel, self.right.shape[1]
        self.columns = self.right.shape[0] // self.groups
        self.padded, self.zero_point = self.window.is_padded, op.attrs["zero_point"]
        self.evenly_spaced = (
            self.left.shape[:-1] == op.result.shape[:-1] and product(self.taps) == 1
        )
        self.evenly_spaced |= sum(size != 1 for size in self.rows) <= 1
        self.evenly_spaced &= not self.padded
        # Where the pixels under a line of taps lie end to end, they are one longer depth.
        in_line = self.groups == 1 and not self.padded and self.window.dilations[-1] == 1
        self.joined = (
            in_line and stage.kernel.is_constant(self.right) and stage.kernel.is_stored(self.left)
        )
        if self.joined:
            self.taps, self.depth = self.taps[:-1], self.taps[-1] * self.depth
        # A microcontroller has no RAM for a padded copy, and short taps are mostly overhead.
        short = proves_le(self.depth, _LONGEST_GATHERED_TAP) and product(self.taps) != 1
        few = proves_le(self.terms, _MOST_GATHERED_TERMS) and stage.kernel.is_constant(self.right)
        if (
            stage.kernel.target.microcontroller
            and short
            and few
            and (self.padded or self.depth % 4 != 0)
        ):
            self.gathered, self.joined, self.padded, self.evenly_spaced = True, False, False, True
            self.taps, self.depth = (), self.terms

    def left_index(self, batch: Index, row: Index, tap: Index, k: Dim) -> Index:
        image, *pixel = self.stage.index(row)
        if self.joined:  # `k` runs on past the pixel's own channels
            return (image, *self.window.source(pixel, (*tap, 0)), k)
        return (image, *self.window.source(pixel, tap), batch[0] * self.right.shape[1] + k)

    def right_index(self, batch: Index, tap: Index, k: Dim, column: Dim) -> Index:
        return (batch[0] * self.columns + column, k, *tap)

    def result_index(self, batch: Index, row: Index, column: Dim) -> Index:
        return self.stage.index((*row, batch[0] * self.columns + column))

    def arrange(self, right: Array) -> Array:
        moved = np.moveaxis(right.reshape(self.groups, -1, *right.shape[1:]), (1, 2), (-1, -2))
        return moved.reshape(*moved.shape[: 1 + len(self.taps)], -1, moved.shape[-1])

    def matrix(self, batch: Index) -> Dim:
        return batch[0]
