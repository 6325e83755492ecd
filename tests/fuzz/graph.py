"""A graph under construction, in which the value of every tensor is already known."""

import itertools
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, helper

from tests.fuzz.oracle import Rejected, Tensor, broadcasts, evaluate, require

_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65, 130)
_DEEPEST = 3  # moves within moves, such as a loop in a branch
_AXES_OPERAND = {"Squeeze": 1, "Unsqueeze": 1, "CumSum": 1, "Slice": 3, "Pad": 3}  # may be inputs


class Step(NamedTuple):
    node: NodeProto
    operands: list  # with what its regions capture
    results: list


def is_static(*sizes):
    return all(isinstance(size, int) for size in sizes)


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.runs = self.pick(1, 1, 3)
        self.has_empties, self.has_nans = self.chance(0.12), self.chance(0.1)
        self.most_elements, self.most_filters = 6000, 33
        self.moves, self.steps, self.pool = [], [], []
        self._numbers, self._depth, self._weights = itertools.count(), 0, {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high, count=None):
        require(low <= high)
        return self.random.integers(low, high + 1, count).tolist()

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def some_axes(self, x):
        return sorted({self.axis(x) for _ in range(self.pick(1, 1, 2, 3))})

    def size(self, most=130):
        if self.has_empties and self.chance(0.06):
            return 0
        return self.pick(*(size for size in _SIZES if size <= max(most, 1)))

    def varying(self, most=130, least=0):
        """A size that may be symbolic."""
        if self.runs == 1 or self.chance(0.5):
            return max(least, self.size(most))
        smallest = 0 if self.has_empties else self.pick(1, 2)
        return tuple(max(least, n) for n in (self.size(most), self.size(most), smallest))

    def shape(self, rank):
        sizes, room = [], self.most_elements // 4
        for _ in range(rank):
            sizes.append(self.varying(room))
            room //= max(1, np.max(sizes[-1]))
        return tuple(sizes[axis] for axis in self.random.permutation(rank))

    def array(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        limits = np.iinfo(dtype)
        low, high = max(limits.min, -300), min(limits.max, 300)
        return np.asarray(self.random.integers(low, high + 1, shape), dtype)

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def given(self, arrays):
        return Tensor(self.name("x"), arrays, arrays)

    def input(self, shape, dtype=np.float32):
        shapes = [[n if is_static(n) else n[run] for n in shape] for run in range(self.runs)]
        require(max(map(np.prod, shapes)) <= 4 * self.most_elements)
        arrays = [self.array(one, dtype) for one in shapes]
        for array in arrays if self.has_nans and arrays[0].dtype.kind == "f" else ():
            for special in (np.nan, np.inf, -np.inf, -0.0) if array.size > 8 else ():
                array.flat[self.random.integers(array.size)] = special
        return self.given(arrays)

    def constant(self, array, dtype=None):
        arrays = [np.asarray(array, dtype)] * self.runs
        return Tensor(self.name("c"), arrays, arrays, constant=True)

    def weight(self, shape, dtype, terms=1):
        """Mostly a constant, scaled so that a sum of `terms` products keeps its operand's size."""
        if not is_static(*shape):
            return self.input(shape, dtype)
        require(np.prod(shape) <= 10 * self.most_elements)
        key = tuple(shape), np.dtype(dtype)
        if key in self._weights and self.chance(0.25):  # layers share weights
            return self._weights[key]
        array = self.array(shape, dtype)
        if array.dtype.kind == "f":
            array = np.asarray(array / max(terms, 1) ** 0.5, dtype)
        stored = self.chance(0.85)
        self._weights[key] = self.constant(array) if stored else self.given([array] * self.runs)
        return self._weights[key]

    def partner(self, x, dtype=None):
        """Something old or new that broadcasts with `x`."""
        dtype = dtype or x.dtype
        old = [y for y in self.pool if y.dtype == dtype and broadcasts(x.shape, y.shape)]
        if old and self.chance(0.55):
            return self.pick(*old[-4:])
        if self.chance(0.2):
            return self.constant(np.array(self.pick(0, 1, 1, 2, -1, 0.5, 3)).astype(dtype))
        kept = self.pick(0.3, 0.6, 1)
        shape = [n if self.chance(kept) else 1 for n in x.shape]
        shape = [self.size(5) if n == 1 and self.chance(0.1) else n for n in shape]
        shape = shape[self.pick(0, self.between(0, x.rank)) :]
        return self.weight(shape, dtype) if self.chance(0.5) else self.input(shape, dtype)

    def like(self, x, shape=None):
        """Something old or new of just this type and shape."""
        shape = x.shape if shape is None else tuple(shape)
        old = [y for y in self.pool if (y.dtype, y.shape) == (x.dtype, shape)]
        return self.pick(*old) if old and self.chance(0.7) else self.weight(shape, x.dtype)

    def ops(self, kind, *operands, results=1, captured=(), exact=None, **attrs):
        """An operand may be None, a list of int64, or a number of the first operand's type."""
        tensors = [self._tensor(operand, operands[0]) for operand in operands]
        place = 1 if kind.startswith("Reduce") else _AXES_OPERAND.get(kind, len(tensors))
        if place < len(tensors) and tensors[place] and self.chance(0.15):
            tensors[place] = self.given(tensors[place].values)
        names = [x.name if x else "" for x in tensors]
        node = helper.make_node(kind, names, [self.name("t") for _ in range(results)], **attrs)
        read = [*filter(None, tensors), *captured]
        made = evaluate(node, read, self.random, exact)
        require(all(y.size <= 4 * self.most_elements and y.rank <= 6 for y in made))
        self.steps.append(Step(node, read, made))
        self.pool += [y for y in made if kind != "Shape"]
        return made

    def op(self, kind, *operands, **attrs):
        return self.ops(kind, *operands, **attrs)[0]

    def cast(self, x, dtype):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return x if x.dtype == dtype else self.op("Cast", x, to=to)

    def _tensor(self, operand, first):
        if operand is None or isinstance(operand, Tensor):
            return operand
        return self.constant(operand, np.int64 if isinstance(operand, list) else first.dtype)

    def grow(self, x, count, moves=None):
        """Makes `count` random moves, mostly in a chain from `x`, and returns the last result."""
        require(self._depth < 2 or (self._depth < _DEEPEST and self.chance(0.25)))
        self._depth += 1
        for _ in range(8 * count):
            steps, pool = len(self.steps), len(self.pool)
            try:
                move = self.pick(*(moves or self.moves))
                x = move(self, x if self.chance(0.8) else self.pick(*self.pool))
            except Rejected:
                del self.steps[steps:], self.pool[pool:]
                continue
            if not (count := count - 1):
                break
        self._depth -= 1
        return x

    @contextmanager
    def region(self, parameters=()):
        """Collects the steps of a branch or a loop's body."""
        outer = self.steps, self.pool
        self.steps, self.pool = [], [*self.pool, *parameters]
        try:
            yield self.steps
        finally:
            self.steps, self.pool = outer
