"""The builder's method for each op that has no region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from scratchv.ir.building.emitter import Emitter, Operand
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Dim, Expr, terms_of
from scratchv.ir.layout import channels_last_layout
from scratchv.ir.opcodes import OpCode
from scratchv.ir.shapes import Shape, with_axis
from scratchv.ir.types import Instruction, Value


def _unary(opcode: OpCode) -> Callable[[Any, Operand], Value]:
    def method(self: Emitter, x: Operand) -> Value:
        return self.op(opcode, *self._coerce(x))

    return method


def _binary(opcode: OpCode) -> Callable[[Any, Operand, Operand], Value]:
    def method(self: Emitter, a: Operand, b: Operand) -> Value:
        return self.op(opcode, *self._coerce(a, b))

    return method


def _dims(dims: Sequence[Dim]) -> Shape:
    return tuple(dim if isinstance(dim, Expr) else int(dim) for dim in dims)


def _axis(axis: int, x: Value) -> int:
    return int(axis + x.rank if -x.rank <= axis < 0 else axis)


def _window(x: Value, channels_last: bool = False, **attrs: Any) -> dict[str, Any]:
    if channels_last:
        attrs.setdefault("layout", channels_last_layout(x.rank))
    lists = {n: v for n, v in attrs.items() if isinstance(v, Sequence) and not isinstance(v, str)}
    return attrs | {name: _dims(items) for name, items in lists.items()}


class OpMethods(Emitter):
    """Axes may count from the end. A method whose op would change nothing returns its operand."""

    add = _binary(OpCode.ADD)
    sub = _binary(OpCode.SUB)
    mul = _binary(OpCode.MUL)
    mul_high = _binary(OpCode.MUL_HIGH)
    floor_div = _binary(OpCode.FLOOR_DIV)
    mod = _binary(OpCode.MOD)
    min = _binary(OpCode.MIN)
    max = _binary(OpCode.MAX)
    pow = _binary(OpCode.POW)
    and_ = _binary(OpCode.AND)
    or_ = _binary(OpCode.OR)
    xor = _binary(OpCode.XOR)
    shl = _binary(OpCode.SHL)
    shr = _binary(OpCode.SHR)
    eq = _binary(OpCode.EQ)
    ne = _binary(OpCode.NE)
    lt = _binary(OpCode.LT)
    le = _binary(OpCode.LE)
    gt = _binary(OpCode.GT)
    ge = _binary(OpCode.GE)
    neg = _unary(OpCode.NEG)
    abs = _unary(OpCode.ABS)
    sqrt = _unary(OpCode.SQRT)
    floor = _unary(OpCode.FLOOR)
    round = _unary(OpCode.ROUND)
    exp = _unary(OpCode.EXP)
    log = _unary(OpCode.LOG)
    tanh = _unary(OpCode.TANH)
    erf = _unary(OpCode.ERF)
    sin = _unary(OpCode.SIN)
    cos = _unary(OpCode.COS)
    atan = _unary(OpCode.ATAN)
    not_ = _unary(OpCode.NOT)
    clz = _unary(OpCode.CLZ)
    relu = _unary(OpCode.RELU)
    sigmoid = _unary(OpCode.SIGMOID)
    dot = _binary(OpCode.DOT)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.op(OpCode.DIV, *self._coerce(a, b))

    def rem(self, a: Operand, b: Operand) -> Value:
        return self.op(OpCode.REM, *self._coerce(a, b))

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        return self.op(OpCode.FMA, *self._coerce(a, b, c))

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        return self.op(OpCode.SELECT, condition, *self._coerce(chosen, other))

    def clip(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.min(self.max(x, low), high)

    def gelu(self, x: Value, approximate: bool = False) -> Value:
        return self.op(OpCode.GELU, x, approximate=approximate)

    def cast(self, x: Value | Expr, to: DataType, in_range: bool = False) -> Value:
        x = self.index(x)
        return x if x.dtype is to else self.op(OpCode.CAST, x, to=to, in_range=in_range)

    def carry_as(self, x: Value, to: DataType) -> Value:
        """A cast that leaves a 16-bit float unrounded, as the result of any other op is."""
        lazy = to.is_half and x.dtype is not to
        return self.op(OpCode.CAST, x, to=to, lazy=True) if lazy else self.cast(x, to)

    def bitcast(self, x: Value, to: DataType) -> Value:
        return x if x.dtype is to else self.op(OpCode.BITCAST, x, to=to)

    def dequantize(
        self, x: Value, scale: Operand, zero_point: Operand = 0, blocks: Sequence[int] = ()
    ) -> Value:
        """With the integer 1 for a scale, this is `x - zero_point` as i32."""
        (scale,) = self._coerce(scale, default=DataType.INT32 if type(scale) is int else None)
        (zero_point,) = self._coerce(zero_point, default=x.dtype)
        return self.op(OpCode.DEQUANTIZE, x, scale, zero_point, blocks=_dims(blocks))

    def quantize(
        self,
        x: Value,
        scale: Operand,
        zero_point: Value,
        blocks: Sequence[int] = (),
        ties: str = "even",
    ) -> Value:
        """The result has the zero point's type."""
        operands = [*self._coerce(x, scale), zero_point]
        return self.op(OpCode.QUANTIZE, *operands, blocks=_dims(blocks), ties=ties)

    def requantize(self, x: Value, *scale: Operand, rounding: str) -> Value:
        """`scale` is one float for `float` rounding, and otherwise a multiplier and a shift."""
        dtype = DataType.FLOAT32 if rounding == "float" else DataType.INT32
        return self.op(
            OpCode.REQUANTIZE, x, *self._coerce(*scale, default=dtype), rounding=rounding
        )

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape = _dims(shape)
        return x if shape == x.shape else self.op(OpCode.RESHAPE, x, shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = tuple(_axis(axis, x) for axis in order)
        return x if order == tuple(range(x.rank)) else self.op(OpCode.TRANSPOSE, x, order=order)

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape = _dims(shape)
        return x if shape == x.shape else self.op(OpCode.BROADCAST, x, shape=shape)

    def slice(
        self, x: Value, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int] = ()
    ) -> Value:
        starts, shape, strides = _dims(starts), _dims(shape), _dims(steps) or (1,) * x.rank
        if (starts, shape, strides) == ((0,) * x.rank, x.shape, (1,) * x.rank):
            return x
        return self.op(OpCode.SLICE, x, starts=starts, shape=shape, steps=strides)

    def narrow(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
        """A slice along one axis."""
        axis = _axis(axis, x)
        steps = [step if other == axis else 1 for other in range(x.rank)]
        starts = with_axis((0,) * x.rank, axis, start)
        return self.slice(x, starts, with_axis(x.shape, axis, size), steps)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        return self.op(OpCode.CONCAT, *parts, axis=_axis(axis, parts[0]) if parts else 0)

    def pad(
        self, x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Operand = 0
    ) -> Value:
        if all(amount == 0 for amount in (*before, *after)):
            return x
        return self.op(OpCode.PAD, *self._coerce(x, fill), before=_dims(before), after=_dims(after))

    def pack(self, x: Value, layout: str) -> Value:
        return self.op(OpCode.PACK, x, layout=layout)

    def unpack(self, x: Value, layout: str, shape: Sequence[Dim]) -> Value:
        return self.op(OpCode.UNPACK, x, layout=layout, shape=_dims(shape))

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self.op(OpCode.GATHER, x, indices, axis=_axis(axis, x))

    def scatter(self, x: Value, indices: Value, updates: Value, combine: str = "replace") -> Value:
        return self.op(OpCode.SCATTER, x, indices, updates, combine=combine)

    def reduce(
        self, x: Value, kind: str, axes: Sequence[int] | None = None, keepdims: bool = False
    ) -> Value:
        """`kind` is `sum`, `product`, `max` or `min`. With no `axes`, reduces them all."""
        chosen = tuple(range(x.rank) if axes is None else sorted({_axis(a, x) for a in axes}))
        return self.op(OpCode.REDUCE, x, kind=kind, axes=chosen, keepdims=keepdims) if chosen else x

    def cumulate(self, x: Value, kind: str, axis: int) -> Value:
        return self.op(OpCode.CUMULATE, x, kind=kind, axis=_axis(axis, x))

    def argsort(self, x: Value, descending: bool = False) -> Value:
        return self.op(OpCode.ARGSORT, x, descending=descending)

    def conv(self, x: Value, weight: Value, bias: Value | None = None, **attrs: Any) -> Value:
        """Takes `groups`, `zero_point`, and the options of `maxpool`."""
        return self.op(OpCode.CONV, x, weight, *([bias] if bias else []), **_window(x, **attrs))

    def matmul(self, a: Value, b: Value) -> Value:
        return self.op(OpCode.MATMUL, a, b)

    def gemm(self, a: Value, b: Value, c: Value | None = None, **attrs: Any) -> Value:
        """Takes `transpose_a`, `transpose_b`, `alpha` and `beta`."""
        return self.op(OpCode.GEMM, a, b, *([c] if c else []), **attrs)

    def maxpool(self, x: Value, kernel: Sequence[int], **attrs: Any) -> Value:
        """Takes `strides`, `dilations`, `pads`, and a `layout` or `channels_last=True`."""
        return self.op(OpCode.MAXPOOL, x, kernel=_dims(kernel), **_window(x, **attrs))

    def sumpool(self, x: Value, kernel: Sequence[int], **attrs: Any) -> Value:
        return self.op(OpCode.SUMPOOL, x, kernel=_dims(kernel), **_window(x, **attrs))

    def softmax(self, x: Value, axis: int = -1) -> Value:
        return self.op(OpCode.SOFTMAX, x, axis=_axis(axis, x))

    def attention(
        self,
        queries: Value,
        keys: Value,
        values: Value,
        bias: Value | None = None,
        spans: Value | None = None,
        sinks: Value | None = None,
        **attrs: Any,
    ) -> Value:
        """Takes `scale`, `cap` and `zeroes`. `ops.attention.Attended` has the operands' shapes."""
        extras = filter(None, (bias, spans, sinks))
        return self.op(OpCode.ATTENTION, queries, keys, values, *extras, **attrs)

    def element(
        self, x: Value, index: Sequence[Dim | Value], outside: Operand | None = None
    ) -> Value:
        """Inside `compute`: `x[index]`. Out of range gives `outside`, or else the nearest edge."""
        positions = [self.cast(self.index(position), DataType.INDEX) for position in index]
        fallback = [] if outside is None else self._coerce(outside, default=x.dtype)
        return self.op(OpCode.ELEMENT, x, *positions, *fallback, guarded=outside is not None)

    def check(self, condition: Value, message: str) -> None:
        """Makes the run fail with `message` unless the scalar `condition` holds."""
        if condition.const_value is None or not condition.const_value.all():
            self.emit(OpCode.CHECK, [condition], message=message)

    def load_const(self, value: Any, dtype: DataType | None = None) -> Value:
        return self.constant(value, dtype)

    def constant_buffer(self, array: Array) -> Value:
        dtype = DataType.from_numpy(array.dtype)
        return self.emit(OpCode.LOAD_CONST, value=array, dtype=dtype, buffer=True).result

    def alloca(self, dtype: DataType = DataType.FLOAT32, size: int = 1) -> Value:
        return self.emit(OpCode.ALLOCA, dtype=dtype, size=size).result

    def view(self, buffer: Value, start: Dim | Value, dtype: DataType | None = None) -> Value:
        if start == 0 and dtype in (None, buffer.dtype):
            return buffer
        return self.op(OpCode.VIEW, buffer, self.index(start), dtype=dtype or buffer.dtype)

    def _address(self, position: Dim | Value) -> tuple[Value, int]:
        """Keeps the constant apart, so that neighbouring accesses share one index."""
        if isinstance(position, Value):
            return position, 0
        offset = terms_of(position).get((), 0)
        return self.index(position - offset), offset

    def load(
        self, buffer: Value, position: Dim | Value = 0, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        index, offset = self._address(position)
        operands = [buffer, index, *([mask] if mask else [])]
        return self._access(OpCode.LOAD, operands, offset, lanes=lanes).result

    def store(
        self, value: Value, buffer: Value, position: Dim | Value = 0, mask: Value | None = None
    ) -> Instruction:
        index, offset = self._address(position)
        return self._access(OpCode.STORE, [value, buffer, index, *([mask] if mask else [])], offset)

    def prefetch(self, buffer: Value, position: Dim | Value, cache: int = 2) -> Instruction:
        index, offset = self._address(position)
        return self._access(OpCode.PREFETCH, [buffer, index], offset, cache=cache)

    def shuffle(self, vectors: Sequence[Value], order: Sequence[int]) -> Value:
        return self.op(OpCode.SHUFFLE, *vectors, order=tuple(order))

    def dot_add(self, sums: Value, a: Value, b: Value) -> Value:
        return self.op(OpCode.DOT_ADD, sums, a, b)
