"""Branches and loops whose tensors may change size.

A region hands on values of one fixed type. So a tensor whose size varies travels in a buffer, with
that size beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeAlias

from scratchv.errors import ModelError, UnsupportedError
from scratchv.frontends.common.data_sizes import SizeBuilder
from scratchv.frontends.common.loop_bounds import limits_in_loop, useful_bound
from scratchv.frontends.common.sizes import filled, size_value
from scratchv.frontends.common.trip_bounds import Recurrence, find_climbs
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, free_symbols, maximum, product, symbol
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.opcodes import OpCode
from scratchv.ir.shapes import Shape, upper_bound, with_axis
from scratchv.ir.types import BasicBlock, Instruction, Type, Value

_I64 = DataType.INT64


class RankVariesError(UnsupportedError):
    """Two branches give a result different ranks."""

    def __init__(self, first: Value, second: Value) -> None:
        super().__init__(f"the branches give different ranks: {first.type} and {second.type}")
        self.ranks = first.rank, second.rank


class Trip(NamedTuple):
    """What one run of a loop's body gives."""

    carried: Sequence[Value]
    collected: Sequence[Value] = ()  # stacked over the trips, along a new first axis
    again: Value | None = None  # a scalar bool; false ends the loop


class _Form(NamedTuple):
    """What a value is like whichever way it came."""

    shape: Shape
    varying: dict[int, Dim]  # the axes whose size is not that of `shape`, each with its bound


LoopBody: TypeAlias = Callable[[Value, Sequence[Value]], Trip]


def _is_true(condition: Value) -> bool:
    return condition.const_value is not None and bool(condition.const_value.all())


def _bounds_in(region: BasicBlock) -> dict[str, Dim]:
    return {i.attrs["symbol"]: i.attrs["bound"] for i in region if i.opcode is OpCode.BIND}


def discard(*regions: BasicBlock) -> None:
    Instruction(OpCode.IF, regions=regions).erase()


class RegionBuilder(SizeBuilder):
    """A builder that finishes each region only once it knows what the region hands on."""

    def __init__(self) -> None:
        super().__init__()
        self.trip_counters: tuple[Value, ...] = ()  # of the open loops, for random operators
        self.varying_sizes: set[str] = set()  # the symbols of sizes that regions or axes change

    @contextmanager
    def counting(self, counter: Value) -> Iterator[None]:
        outer, self.trip_counters = self.trip_counters, (*self.trip_counters, counter)
        try:
            yield
        finally:
            self.trip_counters = outer

    def _pack(self, x: Value, form: _Form) -> list[Value]:
        if not form.varying:
            return [x]
        return [self._holding(x), *(size_value(self, x.shape[axis]) for axis in form.varying)]

    def _holding(self, x: Value) -> Value:
        """What was joined to the end of a held tensor is added to its buffer."""
        joined = x.produced_by(OpCode.CONCAT)
        held = joined and joined.operands[0].produced_by(OpCode.HELD)
        if not (joined and held) or held.attrs["start"] != 0:
            return self.hold(x)
        if product(x.shape[: joined.attrs["axis"]]) != 1:
            return self.hold(x)
        buffer, start = held.operands[0], held.result.size
        for part in joined.operands[1:]:
            buffer, start = self.hold(part, buffer, start), start + part.size
        return buffer

    def _unpack(self, packed: Iterator[Value], form: _Form) -> Value:
        x, shape = next(packed), form.shape
        for axis, most in form.varying.items():
            shape = with_axis(shape, axis, self.bind(next(packed), most))
            self.varying_sizes.add(str(shape[axis]))
        return self.held(x, shape) if form.varying else x

    def _pack_all(self, values: Sequence[Value], forms: Sequence[_Form]) -> list[Value]:
        return [part for pair in zip(values, forms, strict=True) for part in self._pack(*pair)]

    @contextmanager
    def fork(self) -> Iterator[tuple[BasicBlock, BasicBlock]]:
        """The two sides of a branch, to build `on` in any order and then to `join`."""
        sides = self._region([]), self._region([])
        try:
            yield sides
        finally:
            if sides[0].parent is None:
                discard(*sides)

    def on(self, side: BasicBlock) -> AbstractContextManager[None]:
        return self._inside(side, hoist=False)

    def join(
        self, condition: Value, sides: Sequence[BasicBlock], results: Sequence[Sequence[Value]]
    ) -> list[Value]:
        """Each side's results, as the condition chooses. Their sizes may differ."""
        bounds = _bounds_in(sides[0]) | _bounds_in(sides[1])
        forms = [_form_of_either(a, b, bounds) for a, b in zip(*results, strict=True)]
        for side, values in zip(sides, results, strict=True):
            with self.on(side):
                self.emit(OpCode.YIELD, self._pack_all(values, forms))
        types = [value.type for value in sides[0].last.operands]
        packed = iter(self.emit(OpCode.IF, [condition], regions=sides, types=types).results)
        return [self._unpack(packed, form) for form in forms]

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """As `if_`, but a result's sizes may differ between the branches."""
        with self.fork() as sides:
            results = []
            for side, body in zip(sides, (then, otherwise), strict=True):
                with self.on(side):
                    results.append(body())
            if len(results[0]) != len(results[1]):
                counts = [len(values) for values in results]
                raise ModelError(f"one branch has {counts[0]} results, the other {counts[1]}")
            return self.join(condition, sides, results)

    def iterate(
        self,
        trips: Value,
        initial: Sequence[Value],
        body: LoopBody,
        enter: Value | None = None,
        most: Dim | None = None,
    ) -> list[Value]:
        """Runs `body(counter, carried)` up to `trips` times (an i64), if `enter` holds.

        Gives the last carried values, then the collected ones. `most` bounds `trips`.
        """
        forms, start = [_Form(value.shape, {}) for value in initial], list(initial)
        region, trip = self._trace(start, forms, body)
        if changed := _changed_axes(initial, trip.carried):
            discard(region)
            forms, most = self._find_forms(initial, body, changed, most)
            start = self._pack_all(initial, forms)
            region, trip = self._trace(start, forms, body)
        elif most is None:
            most = self._most_trips(region, initial, trip, ())
        with self._inside(region):
            handed = self._pack_all(trip.carried, forms)
        runs_to_end = enter is None or _is_true(enter)
        runs_to_end &= trip.again is None or _is_true(trip.again)
        fixed = known(trips)
        rows = maximum(fixed.item(), 0) if runs_to_end and fixed is not None else None
        stacks = [self._collect(region, item, rows, most, start, handed) for item in trip.collected]
        count, results = self._close_loop(region, trips, start, handed, enter, trip.again)
        packed = iter(results)
        values = [self._unpack(packed, form) for form in forms]
        if stacks:
            length = self.bind(count, most, "trips") if rows is None else rows
            for form in stacks:
                shape = (length, *form.shape[1:])
                stack = self._unpack(packed, form._replace(shape=shape))
                values.append(self.held(stack, shape) if stack.is_buffer else stack)
        return values

    def _trace(
        self, start: Sequence[Value], forms: Sequence[_Form], body: LoopBody
    ) -> tuple[BasicBlock, Trip]:
        region = self._region([Type(_I64), *(value.type for value in start)])
        try:
            with self._inside(region), self.counting(region.parameters[0]):
                packed = iter(region.parameters[1:])
                return region, body(region.parameters[0], [self._unpack(packed, f) for f in forms])
        except Exception:
            discard(region)
            raise

    def _find_forms(
        self,
        initial: Sequence[Value],
        body: LoopBody,
        changed: set[tuple[int, int]],
        most: Dim | None,
    ) -> tuple[list[_Form], Dim]:
        """Tries the body with a stand-in symbol for each size that it is seen to change.

        Also gives a bound on the trips.
        """
        shapes: list[Shape] = [value.shape for value in initial]
        stand_ins: dict[tuple[int, int], str] = {}
        while changed:
            for place, axis in sorted(changed):
                name = stand_ins[place, axis] = f"varying__{next(self._numbers)}"
                self.varying_sizes.add(name)
                shapes[place] = with_axis(shapes[place], axis, symbol(name))
            probes = [
                Value("", x.dtype, s, x.is_buffer) for x, s in zip(initial, shapes, strict=True)
            ]
            region, trip = self._trace(probes, [_Form(shape, {}) for shape in shapes], body)
            bounds = _bounds_in(region)
            trips = (
                self._most_trips(region, initial, trip, list(stand_ins.values()))
                if most is None
                else most
            )
            discard(region)
            changed = _changed_axes(probes, trip.carried) - stand_ins.keys()
        firsts, afters = {}, {}
        for (place, axis), name in stand_ins.items():
            firsts[name] = initial[place].shape[axis]
            afters[name] = upper_bound(trip.carried[place].shape[axis], bounds)
        limits = limits_in_loop(firsts, afters, trips)
        forms = [_Form(value.shape, {}) for value in initial]
        for (place, axis), name in stand_ins.items():
            forms[place].varying[axis] = limits[name]
        return forms, trips

    def _most_trips(
        self, region: BasicBlock, initial: Sequence[Value], trip: Trip, stand_ins: Sequence[str]
    ) -> Dim:
        """From a condition such as `i < n`, where `n` is the same on every trip."""
        if trip.again is None:
            return NO_BOUND
        counter, *before = region.parameters
        recurrences = list(map(Recurrence, initial, before, trip.carried))
        with self._inside(region):
            recurrences.append(Recurrence(size_value(self, 0), counter, self.add(counter, 1)))
        varying = {*_bounds_in(region), *stand_ins}
        for climb in find_climbs(trip.again, recurrences):
            first, limit = map(self.ratios, climb)
            if first and limit and varying.isdisjoint(free_symbols(limit[0].top)):
                return useful_bound(maximum(limit[0].top - first[0].top, 0) + 2)
        return NO_BOUND

    def _collect(
        self,
        region: BasicBlock,
        item: Value,
        rows: Dim | None,
        most: Dim,
        start: list[Value],
        handed: list[Value],
    ) -> _Form:
        """Makes the loop carry a stack with a row for each trip, by adding to the two lists.

        If the number of `rows` and their shape are known beforehand, the stack is a tensor.
        """
        bounds, counter = _bounds_in(region), region.parameters[0]
        varying = {
            axis: useful_bound(upper_bound(size, bounds))
            for axis, size in enumerate(item.shape, 1)
            if not bounds.keys().isdisjoint(free_symbols(size))
        }
        if rows is None or varying:
            firsts = [self.hold(filled(self, [0], 0, item.dtype))]
        else:
            firsts = [filled(self, (rows, *item.shape), 0, item.dtype)]
        firsts += [size_value(self, 0) for _ in varying]
        stack, *earlier = (region.add_parameter(self._value(value.type)) for value in firsts)
        with self._inside(region):
            sizes = [size_value(self, item.shape[axis - 1]) for axis in varying]
            for old, new in zip(earlier, sizes, strict=True):
                steady = self.or_(self.eq(counter, 0), self.eq(old, new))
                self.check(steady, "a scan output changes shape from one trip to the next")
            if stack.is_buffer:
                row = self.bind(counter, most if most == NO_BOUND else maximum(most - 1, 0), "row")
                stack = self.hold(item, stack, row * item.size)
            else:
                item_row = self.reshape(item, (1, *item.shape))
                stack = self.scatter(stack, self.reshape(counter, (1,)), item_row)
        start += firsts
        handed += [stack, *sizes]
        return _Form((0, *item.shape), varying)

    def _close_loop(
        self,
        region: BasicBlock,
        trips: Value,
        start: list[Value],
        handed: list[Value],
        enter: Value | None,
        again: Value | None,
    ) -> tuple[Value, Sequence[Value]]:
        """The number of trips made, and the last values."""
        zero = size_value(self, 0)
        trips = self.max(trips, zero)
        if enter is not None:
            trips = self.select(enter, trips, zero)
        if again is None or _is_true(again):
            with self._inside(region):
                self._close(OpCode.ENDFOR, handed, start)
            return trips, self.emit(OpCode.FOR, [zero, trips, *start], regions=[region]).results
        start = [zero, *start, self.gt(trips, 0)]
        region.add_parameter(self._value(Type(DataType.BOOL)))
        with self._inside(region):
            following = self.add(region.parameters[0], 1)
            again = self.and_(again, self.lt(following, trips))
            self._close(OpCode.YIELD, [following, *handed, again], start)
        test = self._region([value.type for value in start])
        with self._inside(test):
            self.emit(OpCode.YIELD, test.parameters[-1:])
        count, *results, _ = self.emit(OpCode.WHILE, start, regions=[test, region]).results
        return count, results


def _form_of_either(first: Value, second: Value, bounds: dict[str, Dim]) -> _Form:
    if first.dtype is not second.dtype:
        raise ModelError(f"one branch gives {first.type}, and the other {second.type}")
    if first.rank != second.rank:
        raise RankVariesError(first, second)
    varying = {
        axis: useful_bound(maximum(upper_bound(one, bounds), upper_bound(other, bounds)))
        for axis, (one, other) in enumerate(zip(first.shape, second.shape, strict=True))
        if one != other
    }
    return _Form(first.shape, varying)


def _changed_axes(before: Sequence[Value], after: Sequence[Value]) -> set[tuple[int, int]]:
    changed = set()
    for place, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.dtype is not new.dtype:
            raise ModelError(f"a carried value enters as {old.type} and leaves as {new.type}")
        if old.rank != new.rank:
            raise UnsupportedError(f"a carried value changes rank, from {old.type} to {new.type}")
        changed |= {(place, axis) for axis in range(old.rank) if old.shape[axis] != new.shape[axis]}
    return changed
