"""The sliding window that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scratchv.ir.dtypes import Array
from scratchv.ir.expr import Dim, proves_le
from scratchv.ir.opcodes import OpCode
from scratchv.ir.ops.definition import DIMS, FLAG, INTS, require
from scratchv.ir.ops.movement import pad_array
from scratchv.ir.shapes import Index, Shape, format_shape
from scratchv.ir.types import Instruction

# Empty lists mean strides and dilations of 1, and no padding. `pads` lists every start, then
# every end.
WINDOW_ATTRS = {
    "strides": INTS.optional(()),
    "dilations": INTS.optional(()),
    "pads": DIMS.optional(()),
    "channels_last": FLAG,
}


@dataclass(frozen=True)
class Window:
    kernel: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    channels_last: bool

    @staticmethod
    def from_attrs(kernel: Sequence[Dim], attrs: Mapping[str, Any]) -> Window:
        rank = len(kernel)
        strides = tuple(attrs["strides"]) or (1,) * rank
        dilations = tuple(attrs["dilations"]) or (1,) * rank
        pads = tuple(attrs["pads"]) or (0,) * 2 * rank
        require(
            len(strides) == len(dilations) == rank and len(pads) == 2 * rank,
            f"the strides, dilations and pads do not suit a window of {rank} dimensions",
        )
        require(
            not any(proves_le(size, 0) for size in (*kernel, *strides, *dilations)),
            "the kernel's sizes, the strides and the dilations must be positive",
        )
        return Window(
            tuple(kernel), strides, dilations, pads[:rank], pads[rank:], attrs["channels_last"]
        )

    @staticmethod
    def of(op: Instruction) -> Window:
        kernel = op.operands[1].shape[2:] if op.opcode is OpCode.CONV else op.attrs["kernel"]
        return Window.from_attrs(kernel, op.attrs)

    @property
    def is_padded(self) -> bool:
        return any(pad != 0 for pad in (*self.before, *self.after))

    def split(self, dims: Sequence[Dim]) -> tuple[Dim, Dim, Shape]:
        """The batch, channel and spatial parts of a shape or an index."""
        if self.channels_last:
            return dims[0], dims[-1], tuple(dims[1:-1])
        return dims[0], dims[1], tuple(dims[2:])

    def join(self, batch: Dim, channel: Dim, spatial: Sequence[Dim]) -> Shape:
        return (batch, *spatial, channel) if self.channels_last else (batch, channel, *spatial)

    def output_shape(self, shape: Shape, channels: Dim | None = None) -> Shape:
        rank = len(self.kernel) + 2
        require(len(shape) == rank, f"the input {format_shape(shape)} must have rank {rank}")
        batch, own_channels, spatial = self.split(shape)
        sizes = []
        for axis, size in enumerate(spatial):
            reach = (self.kernel[axis] - 1) * self.dilations[axis] + 1
            room = size + self.before[axis] + self.after[axis] - reach
            sizes.append(room // self.strides[axis] + 1)
            require(
                not proves_le(sizes[-1], -1),
                f"the window {format_shape(self.kernel)} is larger than the padded input "
                f"{format_shape(shape)}",
            )
        return self.join(batch, own_channels if channels is None else channels, sizes)

    def source(self, position: Sequence[Dim], tap: Sequence[Dim]) -> Index:
        """The input position under `tap` of the window at `position`; it may be in the padding."""
        return tuple(
            position[axis] * self.strides[axis] + tap[axis] * self.dilations[axis] - before
            for axis, before in enumerate(self.before)
        )

    def taps(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each tap with the channels-last array of what it sees at every output position."""
        sizes: Any = self.split(self.output_shape(x.shape))[2]
        amounts: Any = [0, *self.before, 0], [0, *self.after, 0]
        padded = pad_array(x if self.channels_last else np.moveaxis(x, 1, -1), fill, *amounts)
        kernel: Any = self.kernel
        for tap in np.ndindex(*kernel):
            spans = zip(tap, self.dilations, sizes, self.strides, strict=True)
            view = tuple(slice(t * d, t * d + count * s, s) for t, d, count, s in spans)
            yield tap, padded[(slice(None), *view)]

    def from_channels_last(self, y: Array) -> Array:
        return y if self.channels_last else np.moveaxis(y, -1, 1)
