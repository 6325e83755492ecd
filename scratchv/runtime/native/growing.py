"""The buffers of carried tensors that compiled code appends to in place."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Growing, concrete_shape, wrong_shape
from scratchv.runtime.executable import Offered, Wrapper
from scratchv.runtime.native.executable import NativeExecutable
from scratchv.runtime.native.memory import ALIGNMENT, address_of, allocate

# A buffer is made this much larger than it must be, so that all its moves cost linear time.
_SPARE_SHARE, _SPARE_ROWS = 4, 128


class _Journal:
    """The rows of a room's buffers that a run wrote over, which the code saves here first."""

    def __init__(self, buffers: Sequence[Array], axis: int, length: int) -> None:
        self.length = length
        self._rows = [
            buffer.reshape(math.prod(buffer.shape[: axis + 1]), math.prod(buffer.shape[axis + 1 :]))
            for buffer in buffers
        ]
        self.saved = [np.empty((length, rows.shape[1]), rows.dtype) for rows in self._rows]
        self.places = np.empty((len(buffers), length), np.int64)  # -1 where nothing is saved

    def restore(self) -> None:
        for rows, saved, places in zip(self._rows, self.saved, self.places, strict=True):
            rows[places[places >= 0]] = saved[places >= 0]


class _Room:
    """Buffers that grow alike, in one block of memory."""

    def __init__(self, members: Sequence[Growing]) -> None:
        self.members, self.axis, self.present = members, members[0].axis, members[0].present.shape
        self.buffers: Sequence[Array] = ()
        self.shape: tuple[int, ...] = ()  # of what they hold
        self.whole: tuple[int, ...] = ()  # of the buffers themselves, unless they are borrowed
        self.journal = _Journal((), self.axis, 0)
        self.has_moved = True  # whether the code has yet to learn its addresses
        self._overwrites = tuple(dict.fromkeys(member.overwrites for member in members))
        # While a run can be undone: the shape before it, and how far along the axis it may write.
        self._run: tuple[tuple[int, ...], int] | None = None

    def borrow(self, pasts: Sequence[Array]) -> None:
        for member, past in zip(self.members, pasts, strict=True):
            if past.shape != pasts[0].shape or past.ndim != len(member.past.shape):
                raise wrong_shape(member.past, past.shape)
        self.buffers, self.shape, self.whole = pasts, pasts[0].shape, ()
        self.settle()

    def contents(self) -> list[Array]:
        filled = tuple(map(slice, self.shape))
        return [buffer[filled] for buffer in self.buffers]

    def sizes(self) -> Array:
        """The input that tells the code of them."""
        return np.empty((0, self.whole[self.axis] if self.whole else 0, *self.shape), np.uint8)

    def fits(self, shape: tuple[int, ...]) -> bool:
        axis, whole = self.axis, self.whole
        alike = shape[:axis] == whole[:axis] and shape[axis + 1 :] == whole[axis + 1 :]
        return bool(whole) and alike and shape[axis] <= whole[axis]

    def move(self, shape: tuple[int, ...]) -> None:
        """Copies the contents to new buffers, which have room for `shape`."""
        axis, what = self.axis, f'the carried "{self.members[0].past.name}" and its like'
        capacity = shape[axis] + shape[axis] // _SPARE_SHARE + _SPARE_ROWS
        whole = (*shape[:axis], capacity, *shape[axis + 1 :])
        sizes = [math.prod(whole) * member.dtype.bytes for member in self.members]
        step = -(-max(sizes) // ALIGNMENT) * ALIGNMENT
        block, buffers = allocate(step * len(sizes), what, zeroed=True), []
        common = tuple(map(slice, map(min, self.shape, whole)))
        for number, (member, old) in enumerate(zip(self.members, self.buffers, strict=True)):
            own = block[number * step :][: sizes[number]]
            buffers.append(own.view(member.dtype.numpy).reshape(whole))
            buffers[-1][common] = old[common]
        self.buffers, self.whole = buffers, whole

    def make_ready(self, shape: tuple[int, ...], symbols: Mapping[str, int]) -> None:
        """For a run that leaves `shape`."""
        overwrites = max(concrete_shape(self._overwrites, symbols, "the journal"))
        if not self.fits(shape):
            self.has_moved = True
            self.move(shape)
        # A long prompt's journal is not kept for the single tokens that follow.
        if self.has_moved or not overwrites <= self.journal.length <= overwrites + _SPARE_ROWS:
            self.has_moved = True
            self.journal = _Journal(self.buffers, self.axis, overwrites)
        self.journal.places.fill(-1)
        self._run = self.shape, shape[self.axis]

    def addresses(self) -> dict[str, list[int]]:
        """Of each member's `buffers`."""
        arrays = zip(self.buffers, self.journal.saved, self.journal.places, strict=True)
        return {
            member.past.name: [address_of(x) for x in own[: len(member.buffers)]]
            for member, own in zip(self.members, arrays, strict=True)
        }

    def settle(self) -> None:
        self._run = None

    def undo(self) -> None:
        if self._run is not None:
            self.shape, end = self._run
            self.journal.restore()
            for buffer in self.buffers:  # a padded batch leaves gaps, which show what lies there
                np.moveaxis(buffer, self.axis, 0)[self.shape[self.axis] : end] = 0
            self.settle()


class GrowingExecutable(Wrapper):
    """`run` takes the pasts and gives the presents, as the model itself does, and so it copies.

    After `hold`, each `append` writes behind what is held, or journals what it writes over. So a
    run can be undone. The caller makes runs take turns.
    """

    usual: NativeExecutable

    def __init__(self, native: NativeExecutable) -> None:
        growing = native.interface.growing
        names = dict.fromkeys(each.room for each in growing)
        self._rooms = {name: _Room([g for g in growing if g.room == name]) for name in names}
        self.pasts = {each.past.name for each in growing}
        inputs = [port for port in native.interface.inputs if port.name not in names]
        interface = replace(
            native.interface,
            inputs=(*inputs, *(each.past for each in growing)),
            outputs=(*native.interface.outputs, *(each.present for each in growing)),
            growing=(),
        )
        super().__init__(native, interface)

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        with self._lock:
            self.hold(inputs)
            others = {name: x for name, x in inputs.items() if name not in self.pasts}
            return self.append(others, offered) | self.presents()

    def hold(self, pasts: Mapping[str, Array]) -> None:
        """They are copied when the next run needs room."""
        for room in self._rooms.values():
            room.borrow([pasts[member.past.name] for member in room.members])

    def presents(self) -> dict[str, Array]:
        """Views of what is held, in the types that it is stored in."""
        return {
            member.present.name: contents
            for room in self._rooms.values()
            for member, contents in zip(room.members, room.contents(), strict=True)
        }

    def append(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        """A run that takes no pasts and gives no presents. Its cost does not depend on how many."""
        given, shapes = self._make_room(inputs)
        try:
            outputs = self.usual.run(given, offered)
            for room, shape in zip(self._rooms.values(), shapes, strict=True):
                room.shape = shape
            return outputs
        except BaseException:  # Ctrl-C too, which Python raises once the code has returned
            self.undo()
            raise

    def undo(self) -> None:
        """Takes the last run back, unless it is settled."""
        for room in self._rooms.values():
            room.undo()

    def settle(self) -> None:
        for room in self._rooms.values():
            room.settle()

    def native_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Holds the pasts among `inputs`, for a caller that runs the code itself."""
        self.hold(inputs)
        return self._make_room({n: x for n, x in inputs.items() if n not in self.pasts})[0]

    def _make_room(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], list[tuple[int, ...]]]:
        """What the code takes, and the shape that each room will hold once it has run."""
        given, shapes = dict(inputs), []
        for name, room in self._rooms.items():
            given[name] = room.sizes()
        symbols = self.usual.accept(given)[1].symbols
        for name, room in self._rooms.items():
            shapes.append(shape := concrete_shape(room.present, symbols, name))
            room.make_ready(shape, symbols)
            if room.has_moved:
                given[name] = room.sizes()
        if any(room.has_moved for room in self._rooms.values()):
            self._point_at_buffers()
        return given, shapes

    def _point_at_buffers(self) -> None:
        places = ChainMap(*(room.addresses() for room in self._rooms.values()))
        growing = self.usual.interface.growing
        self.usual.growing = [address for each in growing for address in places[each.past.name]]
        for room in self._rooms.values():
            room.has_moved = False

    def reset(self) -> None:
        with self._lock:
            super().reset()
            self._rooms = {name: _Room(room.members) for name, room in self._rooms.items()}
