"""A CPU's elements, a vector at a time.

An index may mention the `lane` symbol, and the way an address depends on it decides between a
contiguous load, a broadcast and a gather.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

from scratchv.ir import OpCode, Value
from scratchv.ir.expr import Dim, minimum, terms_of
from scratchv.ir.shapes import Index, Shape
from scratchv.lowering.kernels.builder import KernelBuilder
from scratchv.lowering.kernels.kernel import Kernel, Memory
from scratchv.lowering.kernels.reader import ElementReader, Turn

# Up to this stride, whole vectors and shuffles beat a gather.
_MOST_SHUFFLED_STRIDE = 4


def power_of_two_above(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


class Elements(ElementReader):
    """Reads `lanes` elements at once, of which the first `active` are wanted.

    A read gives a scalar where every lane reads the same element, and otherwise a vector.
    """

    build: KernelBuilder

    def __init__(self, kernel: Kernel, lanes: int = 1, active: Dim | None = None) -> None:
        super().__init__()
        self.kernel, self.build, self.lanes = kernel, kernel.build, lanes
        active = lanes if active is None else active
        self.lane = self.build.lane(lanes, minimum(active, lanes))
        self.tail = None if active == lanes or lanes == 1 else self.build.first_lanes(lanes, active)

    def _remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        return self.build.remember((self, key), make)

    def _in_range(self, index: Index, shape: Shape) -> tuple[Value | None, Sequence[Value]]:
        tests = self.build.in_range(index, shape)
        return self.build.all_of(tests), tests

    def _mask(self) -> Value | None:
        return self.build.all_of([self.tail, *self.guards])

    def _is_masked_load(self, value: Value) -> bool:
        load = value.produced_by(OpCode.LOAD)
        return load is not None and load.operands[-1] is self._mask()

    def _load_if_stored(self, tensor: Value, index: Index) -> Value | None:
        memory = self.kernel.memory_of(tensor)
        if memory is None:
            return None
        return (self._load_nibbles if memory.nibbles else self._load)(tensor, memory, index)

    def loop(self, start: Dim, stop: Dim, initial: Sequence[Value], turn: Turn) -> Sequence[Value]:
        build = self.build
        ragged = build.varies(start) or build.varies(stop)

        def step(number: Value, *values: Value) -> Sequence[Value]:
            position = build.as_dim(number) if ragged else build.as_dim(number, start, stop - 1)
            results = [self.widen(value) for value in turn(position, values)]
            active = build.all_of(build.in_range((position - start,), (stop - start,)))
            if active is None or not ragged:
                return results
            return [build.select(active, *pair) for pair in zip(results, values, strict=True)]

        wide = [self.widen(value) for value in initial]
        return build.for_(self._extreme(start, "min"), self._extreme(stop, "max"), wide, step)

    def _extreme(self, limit: Dim, kind: str) -> Value:
        """A loop runs for as long as any wanted lane needs it."""
        value, wanted = self.build.index(limit), self._mask()
        if value.shape and wanted:
            value = self.build.select(wanted, value, 0)
        return self.build.reduce(value, kind)

    def lane_stride(self, offset: Dim) -> tuple[Dim, int | None]:
        """The first lane's offset and the step between lanes, if there is a constant one."""
        stride = sum(terms_of(offset).get(m, 0) for m in terms_of(self.lane))
        start = offset - stride * self.lane
        return (offset, None) if self.build.varies(start) else (start, stride)

    def _load(self, tensor: Value, memory: Memory, index: Index) -> Value:
        build, buffer, offset = self.build, memory.buffer, memory.locate(index)
        start, stride = self.lane_stride(offset)
        if stride in (0, 1) and not self.guards and self.kernel.is_constant(tensor):
            return build.load_constant(
                buffer, start, *((self.lanes, self.tail) if stride else (1, None))
            )
        if stride == 0:
            tests = [test for test in self.guards if not test.shape]
            if len(tests) < len(self.guards):  # it may be that no lane wants this element
                tests += [t for t in build.in_range(index, tensor.shape) if not t.shape]
                tests += (
                    build.in_range((start,), (memory.extent(tensor),))
                    if not memory.ring and memory.origin == 0
                    else []
                )
            return build.load(buffer, start, mask=build.all_of(tests))
        mask = self._mask()
        if stride == 1:
            return build.load(buffer, start, self.lanes, mask)

        def gather() -> list[Value]:
            return [build.load(*self._scattered(buffer, offset), self.lanes, mask)]

        if not stride or abs(stride) > _MOST_SHUFFLED_STRIDE:
            return gather()[0]
        if mask is None or not mask.shape:
            return self._load_strided(buffer, start, stride, mask)
        if memory.ring or memory.origin != 0 or not self.kernel.target.has_caches:
            return gather()[0]
        # Lanes that are not wanted may be read all the same, except at the tensor's two ends.
        ends = (start, start + (self.lanes - 1) * stride)
        inside = build.all_of(build.in_range(ends, (tensor.size,) * 2))

        def shuffled() -> list[Value]:
            return [build.select(mask, self._load_strided(buffer, start, stride, None), 0)]

        return (build.if_(inside, shuffled, gather) if inside else shuffled())[0]

    def _load_nibbles(self, tensor: Value, memory: Memory, index: Index) -> Value:
        offset = memory.locate(index)
        start, stride = self.lane_stride(offset)
        if stride == 1 and start % 2 == 0 and self._mask() is None:
            return self.build.load_nibbles(memory.buffer, start, self.lanes, tensor.dtype)
        stored = Value(tensor.name, memory.buffer.dtype, [(memory.extent(tensor) + 1) // 2])
        pairs = self._load(stored, Memory(memory.buffer, (1,)), (offset // 2,))
        return self.build.nibble(pairs, offset, tensor.dtype)

    def _scattered(self, buffer: Value, offset: Dim) -> tuple[Value, Dim]:
        """Moves what all lanes share into the pointer, which often leaves constant offsets."""
        moving = self.build.varying_part(offset)
        return self.build.view(buffer, offset - moving), moving

    def _load_strided(self, buffer: Value, start: Dim, stride: int, mask: Value | None) -> Value:
        """Loads the span in whole vectors, the last one shifted back so as not to overrun it."""
        build, lanes = self.build, self.lanes
        wanted = [lane * stride for lane in range(lanes)]
        low, high = min(wanted), max(wanted) + 1
        result = None
        for first in range(low, high, lanes):
            first = min(first, high - lanes)
            piece = build.load(buffer, start + first, lanes, mask)
            order = [
                lanes + position - first if first <= position < first + lanes else lane
                for lane, position in enumerate(wanted)
            ]
            result = build.shuffle([result or piece, piece], order)
        assert result is not None
        return result

    def lane_mask(self, margin: Dim) -> Value | None:
        return self.build.lanes_not_negative(margin) if self.build.varies(margin) else None

    def widen(self, value: Value) -> Value:
        return self.build.broadcast(value, (self.lanes,)) if self.lanes > 1 else value

    def store(self, value: Value, memory: Memory, index: Index) -> None:
        offset = memory.locate(index)
        start, stride = self.lane_stride(offset)
        together = stride == 1 or self.lanes == 1
        place = (memory.buffer, start) if together else self._scattered(memory.buffer, offset)
        self.build.store(self.widen(value), *place, self.tail)


def across(
    kernel: Kernel,
    extent: Dim,
    lanes: int,
    cycles: Dim = 0,
    reader: Callable[[Kernel, int, Dim], Elements] = Elements,
) -> Iterator[tuple[Elements, Dim]]:
    """Covers `range(extent)` with a loop of whole vectors and one partial vector.

    The caller's `for` body builds each of the two, given a reader and the lanes' positions.
    """
    build, whole = kernel.build, extent // lanes
    rest = extent - whole * lanes
    if whole != 0:
        with kernel.spread([whole], cycles) as (step,):
            at = reader(kernel, lanes, lanes)
            yield at, step * lanes + at.lane
    if not isinstance(rest, int):
        with build.when(build.gt(rest, 0)):
            at = reader(kernel, lanes, rest)
            yield at, whole * lanes + at.lane
    elif rest:
        at = reader(kernel, power_of_two_above(rest), rest)
        yield at, whole * lanes + at.lane
