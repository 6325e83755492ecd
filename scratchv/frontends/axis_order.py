"""Which axes of an input or an output are its batch and its channels.

No file says so, and a format's habit is only a habit: a model converted from another framework
keeps its old order at the ports, and transposes inside. So the nearest window op is asked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from scratchv.ir import Instruction, OpCode, Value
from scratchv.ir.expr import product
from scratchv.ir.ops import OPS
from scratchv.ir.ops.window import WINDOWED, Window
from scratchv.ir.shapes import Shape, inverse_order

# For each axis of a tensor, the port's axes that it follows. A reshape mixes some, and loses those
# of size 1.
Trail: TypeAlias = tuple[frozenset[int], ...]

_KEEP_AXES = frozenset(
    {OpCode.PAD, OpCode.SLICE, OpCode.CONCAT, OpCode.BROADCAST, OpCode.GATHER, OpCode.REDUCE}
    | {OpCode.SOFTMAX, OpCode.CUMULATE, OpCode.QUANTIZE, OpCode.DEQUANTIZE, *WINDOWED}
)
_MOST_COLOURS = 4


class Roles(NamedTuple):
    """Two axes of a tensor."""

    batch: int | None
    channel: int

    def arrange(self, names: Sequence[str]) -> list[str]:
        """`names` in the order of the tensor's axes."""
        order = [name for name in names if name not in ("N", "C")]
        for place, name in sorted([(self.batch or 0, "N"), (self.channel, "C")]):
            if name in names:
                order.insert(place, name)
        return order


def usual_roles(names: Sequence[str], channels_last: bool) -> Roles:
    has_batch = "N" in names
    return Roles(0 if has_batch else None, len(names) - 1 if channels_last else int(has_batch))


def shown_roles(port: Value, usual: Roles, settled: Mapping[Value, Roles]) -> Roles | None:
    """As the nearest convolution has them; or else a pool, or one of the `settled` ports."""
    trails = _trails(port)
    witnesses = [
        (x, Roles(*inverse_order(Window.of(op).layout.order)[:2]))
        for opcodes in ((OpCode.CONV,), (OpCode.MAXPOOL, OpCode.SUMPOOL))
        for x in trails
        for op in filter(None, (x.instruction, *x.users))
        if op.opcode in opcodes and x in (op.operands[0], op.result)
        if Window.of(op).layout.only_reorders
    ]
    witnesses += [(x, roles) for x, roles in settled.items() if x in trails]
    found = (_traced_back(roles, trails[x], port.rank, usual) for x, roles in witnesses)
    return next(filter(None, found), None)


def sizes_speak_against(shape: Shape, usual: Roles, other: Roles) -> bool:
    """Whether the channels seem to be at the other end than the one where the format has them."""
    return _looks_like_images(shape, other) and not _looks_like_images(shape, usual)


def _looks_like_images(shape: Shape, roles: Roles) -> bool:
    """Square ones, or ones in colour."""
    channels, sides = shape[roles.channel], [n for a, n in enumerate(shape) if a not in roles]
    if len(sides) < 2 or not isinstance(channels, int):
        return False
    is_smallest = all(not isinstance(side, int) or side > channels for side in sides)
    return len(set(sides)) == 1 or (channels <= _MOST_COLOURS and is_smallest)


def _traced_back(roles: Roles, trail: Trail, rank: int, usual: Roles) -> Roles | None:
    """The port's roles, from those of the tensor at the trail's end."""
    batches = () if roles.batch is None else trail[roles.batch]
    batch = min(batches) if len(batches) == 1 and usual.batch is not None else usual.batch
    spatial = {axis for place, axes in enumerate(trail) if place not in roles for axis in axes}
    left = [axis for axis in range(rank) if axis != batch and axis not in spatial]
    channels = trail[roles.channel] - {batch}
    if len(left) == 1:
        return Roles(batch, left[0])
    if len(channels) == 1:
        return Roles(batch, min(channels))
    if left and not channels:  # they all have the size 1
        return Roles(batch, usual.channel if usual.channel in left else left[-1])
    return None


def _trails(port: Value) -> dict[Value, Trail]:
    """The tensors whose axes can be matched with the port's, nearest first."""
    trails = {port: tuple(frozenset([axis]) for axis in range(port.rank))}
    pending = deque([port])
    while pending:
        value = pending.popleft()
        for op in filter(None, (value.instruction, *value.users)):
            for other, trail in _across(op, value, trails[value]):
                if other not in trails and not other.constant:
                    trails[other] = trail
                    pending.append(other)
    return trails


def _across(op: Instruction, value: Value, trail: Trail) -> Iterator[tuple[Value, Trail]]:
    """The op's tensors whose axes can be matched with those of `value`, which is one of them."""
    if op.opcode in (OpCode.TRANSPOSE, OpCode.RESHAPE):
        forward = value is not op.result
        other = op.result if forward else op.operands[0]
        if op.opcode is OpCode.TRANSPOSE:
            order = op.attrs["order"] if forward else inverse_order(op.attrs["order"])
            yield other, tuple(trail[axis] for axis in order)
        else:
            yield other, _reshaped(trail, value.shape, other.shape)
    elif OPS[op.opcode].elementwise or op.opcode in _KEEP_AXES:
        has_one_image = op.opcode in (OpCode.GATHER, *WINDOWED)
        tensors = [*(op.operands[:1] if has_one_image else op.operands), op.result]
        if value in tensors:
            yield from ((other, trail) for other in tensors if other.rank == value.rank)


def _reshaped(trail: Trail, old: Shape, new: Shape) -> Trail:
    """Axes mix within each run that holds as many elements in one shape as in the other."""
    starts = [[product(shape[:axis]) for axis in range(len(shape))] for shape in (old, new)]
    shared = set(starts[0]) & set(starts[1])
    old_runs, new_runs = (
        [len(shared.intersection(own[: axis + 1])) for axis in range(len(own))] for own in starts
    )
    sources = [(run, axes) for run, axes, n in zip(old_runs, trail, old, strict=True) if n != 1]
    return tuple(
        frozenset().union(*(axes for source, axes in sources if source == run and size != 1))
        for run, size in zip(new_runs, new, strict=True)
    )
