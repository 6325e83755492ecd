"""Seeded programs that are rich in what the rules match, and in near misses."""

import numpy as np

from scratchv.errors import IRError
from scratchv.ir import DataType, IRBuilder, OpCode

F32, I32, BOOL = DataType.FLOAT32, DataType.INT32, DataType.BOOL
DTYPES = [F32, F32, I32, I32, BOOL, DataType.UINT8, DataType.FLOAT64, DataType.INT64]
FLOATS = [0.0, -0.0, 1.0, -1.0, 2.0, 300.5, np.inf, -np.inf, np.nan]
INTEGERS = [0, 0, 1, 1, -1, 2, 300, 2**31 - 1, -(2**31)]
BINARY = [
    *(OpCode.ADD, OpCode.SUB, OpCode.MUL, OpCode.DIV, OpCode.REM, OpCode.MOD, OpCode.MIN),
    *(OpCode.MAX, OpCode.AND, OpCode.OR, OpCode.XOR, OpCode.SHL, OpCode.EQ, OpCode.LT, OpCode.GE),
]
UNARY = [OpCode.NEG, OpCode.NOT, OpCode.ABS, OpCode.RELU, OpCode.FLOOR]


def random_program(seed, steps=40):
    """A program and inputs for it."""
    maker = _Maker(seed)
    build = maker.build
    inputs = {}
    for name, dtype, shape in [("x", F32, (2, 3)), ("k", I32, (3, 1)), ("d", F32, ("n", 3))]:
        maker.values.append(build.input(name, dtype, shape))
        inputs[name] = maker.array(dtype, [4 if dim == "n" else dim for dim in shape])
    maker.grow(steps)
    build.ret(*(value for value in maker.values if maker.rng.random() < 0.3))
    return build.program, inputs


class _Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.build = IRBuilder()
        self.build.create_function("main")
        self.values = []
        self.depth = 0

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def numbers(self, low, high, count):
        return self.rng.integers(low, high, count).tolist()

    def array(self, dtype, shape):
        return np.asarray(self.rng.choice(FLOATS if dtype.is_float else INTEGERS, shape)).astype(
            dtype.numpy
        )

    def grow(self, steps):
        moves = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        move = self.make_binary
        for _ in range(steps):
            if self.rng.random() < 0.6:  # otherwise the same again: many rules match pairs
                move = self.pick([*moves, *[self.make_binary] * 5])
            x = self.values[-1] if self.rng.random() < 0.6 else self.pick(self.values)
            try:
                made = move(x)
            except IRError:  # the operands did not suit the op
                continue
            if made is not None and made.rank <= 4 and np.prod(_sizes(made)) <= 500:
                self.values.append(made)

    def like(self, x):
        return self.pick([value for value in self.values if value.type == x.type] or [x])

    def make_binary(self, x):
        shape = self.pick([(), (), (3,), (2, 1)])
        other = self.pick([x, self.like(x), None, None])
        other = other or self.build.constant(self.array(x.dtype, shape), x.dtype)
        return self.build.op(self.pick(BINARY), *self.pick([(x, other), (other, x)]))

    def make_unary(self, x):
        return self.build.op(self.pick(UNARY), x)

    def make_constant(self, x):
        return self.build.constant(self.array(x.dtype, (2, 3)), x.dtype)

    def make_cast(self, x):
        return self.build.op(OpCode.CAST, x, to=self.pick(DTYPES))

    def make_select(self, x):
        condition = self.pick([self.build.lt(x, self.like(x)), self.build.constant(True)])
        return self.build.select(condition, x, self.like(x))

    def make_reshape(self, x):
        shape = self.pick([(x.size,), (1, x.size), x.shape[::-1], x.shape])
        return self.build.op(OpCode.RESHAPE, x, shape=shape)

    def make_transpose(self, x):
        return self.build.op(
            OpCode.TRANSPOSE, x, order=tuple(self.rng.permutation(x.rank).tolist())
        )

    def make_broadcast(self, x):
        shape = tuple(3 if dim == 1 else dim for dim in x.shape)
        return self.build.op(OpCode.BROADCAST, x, shape=self.pick([shape, (2, *shape)]))

    def make_slice(self, x):
        axis = self.axis(x)
        if axis is not None and isinstance(size := x.shape[axis], int):
            start, step = self.pick([(0, 1), (1, 1), (0, 2), (size - 1, -1), (size - 1, -2)])
            count = len(range(start, size if step > 0 else -1, step))
            return self.build.narrow(x, axis, start, count, step)

    def make_gather(self, x):
        indices = self.pick([0, 1, -1, 7, [0, 1], [2, 1, 0], [0, 2], [1, 1], [[0], [1]], [0, 2, 2]])
        return self.build.gather(x, self.build.constant(indices), self.axis(x) or 0)

    def make_concat(self, x):
        if (axis := self.axis(x)) is not None:
            other = self.pick([self.like(x), self.build.narrow(x, axis, 0, 0)])
            return self.build.concat(self.pick([[x, other], [other, x]]), self.pick([axis, 0]))

    def make_pad(self, x):
        low = self.pick([0, 0, -1]) if all(isinstance(dim, int) for dim in x.shape) else 0
        before, after = self.numbers(low, 2, x.rank), self.numbers(low, 2, x.rank)
        return self.build.pad(x, before, after, self.pick([0, -0.0, 1]))

    def make_reduce(self, x):
        if (axis := self.axis(x)) is not None:
            return self.build.reduce(x, "product", [axis], self.pick([True, False]))

    def make_compute(self, x):
        build, other, flip = self.build, self.like(x), self.pick([True, False])

        def element(*index):
            a, b = build.element(x, index), build.element(other, index)
            return build.select(build.lt(a, b), *((a, b) if flip else (b, b)))

        return build.compute(x.shape, element)

    def make_if(self, x):
        if self.depth < 2:
            condition = self.pick([self.build.constant(self.pick([True, False])), self.flag(x)])
            start = [x, self.like(x)]
            return self.pick(self.build.if_(condition, *[lambda: self.region(start)] * 2))

    def make_for(self, x):
        if self.depth < 2:
            start, turns = [x, self.like(x)], self.pick([0, 1, 3])
            return self.pick(self.build.for_(0, turns, start, lambda _, *v: self.region(v)))

    def make_while(self, x):
        if self.depth < 2:
            build, limit = self.build, self.pick([0, 2])
            results = build.while_(
                [x, self.like(x), build.constant(0)],
                lambda _, __, turn: build.lt(turn, limit),
                lambda a, b, turn: [*self.region([a, b]), build.add(turn, 1)],
            )
            return self.pick(results)

    def axis(self, x):
        return int(self.rng.integers(x.rank)) if x.rank else None

    def flag(self, x):
        return self.build.reduce(self.build.lt(x, self.like(x)), "max")

    def region(self, carried):
        outer = self.values
        self.values, self.depth = [*outer, *carried], self.depth + 1
        self.grow(5)
        inner = self.values[len(outer) :]
        results = [self.pick([v for v in inner if v.type == old.type]) for old in carried]
        self.values, self.depth = outer, self.depth - 1
        return results


def _sizes(value):
    return [dim if isinstance(dim, int) else 8 for dim in value.shape]
