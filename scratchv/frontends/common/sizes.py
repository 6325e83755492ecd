"""Making shapes agree. What the symbols cannot prove becomes a check at run time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from scratchv.errors import ModelError
from scratchv.frontends.specialize import NEEDS_SHAPES
from scratchv.ir.builder import IRBuilder, is_made_symbol
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Dim, as_atom, free_symbols, maximum, minimum, proves_le, terms_of
from scratchv.ir.shapes import Shape, format_shape, with_axis
from scratchv.ir.types import Value

_LONGEST_STORED_IOTA = 1 << 16
_SIZES_IN_A_CHECK = 16


def size_value(build: IRBuilder, dim: Dim, dtype: DataType = DataType.INT64) -> Value:
    """A dimension as a scalar."""
    return build.cast(build.constant(dim, DataType.INT64), dtype)


def iota(build: IRBuilder, count: Dim, dtype: DataType = DataType.INT64) -> Value:
    """The vector 0, 1, ..., `count` - 1."""
    if isinstance(count, int) and count <= _LONGEST_STORED_IOTA:
        return build.constant(np.arange(count), dtype)
    return build.compute([count], lambda i: build.cast(build.index(i), dtype))


def along(build: IRBuilder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along `axis` of a tensor of `rank` dimensions."""
    return build.reshape(vector, (vector.size, *(1,) * (rank - axis - 1)))


def filled(build: IRBuilder, shape: Sequence[Dim], fill: float, dtype: DataType) -> Value:
    return build.broadcast(build.constant(fill, dtype), shape)


def require_le(build: IRBuilder, first: Dim, second: Dim, message: str) -> None:
    if proves_le(second + 1, first):
        raise ModelError(message)
    if not proves_le(first, second):
        build.check(build.le(size_value(build, first), size_value(build, second)), message)


def equal_size(build: IRBuilder, first: Dim, second: Dim, message: str) -> Dim:
    """The simpler of two sizes that must be equal."""
    if first == second:
        return first
    if isinstance(first - second, int):
        raise ModelError(message)
    build.check(build.eq(size_value(build, first), size_value(build, second)), message)
    return min(first, second, key=lambda dim: 0 if isinstance(dim, int) else len(str(dim)))


def conform(build: IRBuilder, x: Value, shape: Sequence[Dim], role: str = "the input") -> Value:
    """`x`, typed with the shape that it must have."""
    if x.shape == tuple(shape):
        return x
    message = f"{role} has the shape {format_shape(x.shape)}, but needs {format_shape(shape)}"
    if x.rank != len(shape):
        raise ModelError(message)
    for own, wanted in zip(x.shape, shape, strict=True):
        equal_size(build, own, wanted, message)
    return build.slice(x, (0,) * x.rank, shape)


def concat(build: IRBuilder, parts: Sequence[Value], axis: int) -> Value:
    shape = parts[0].shape
    for part in parts[1:]:
        message = f"cannot join {parts[0].type} and {part.type} along axis {axis}"
        if part.rank != len(shape):
            raise ModelError(message)
        pairs = zip(with_axis(shape, axis, 0), with_axis(part.shape, axis, 0), strict=True)
        shape = tuple(equal_size(build, first, second, message) for first, second in pairs)
    filling = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    fitted = [conform(build, part, with_axis(shape, axis, part.shape[axis])) for part in filling]
    return build.concat(fitted, axis)


def stack(build: IRBuilder, parts: Sequence[Value], axis: int) -> Value:
    lifted = [build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return concat(build, lifted, axis)


def move_axis(build: IRBuilder, x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return build.transpose(x, order)


def _at_least_either(dim: Dim, first: Dim, second: Dim) -> bool:
    """Whether `dim >= min(first, second)`."""
    atom = as_atom(dim)
    if atom and atom.kind == "min":
        return all(_at_least_either(side, first, second) for side in atom.arguments)
    return proves_le(first, dim) or proves_le(second, dim)


def may_stretch(dim: Dim, target: Dim) -> bool:
    """Whether `dim` can be 1 while `target` is not."""
    terms = terms_of(dim - 1)
    step = math.gcd(*(factor for monomial, factor in terms.items() if monomial))
    if isinstance(dim, int) or terms.get((), 0) % step or proves_le(2, dim):
        return dim == 1
    if maximum(dim, 0) == maximum(target, 0):  # no tensor's size is negative
        return False
    return not (_at_least_either(dim, target, 2) and _at_least_either(target, dim, 1))


def _either(sizes: set[Dim]) -> Dim:
    """The largest of sizes that may each be 1, or 0 if one is 0."""
    ordered = sorted(sizes, key=str)
    most, least = reduce(maximum, ordered), reduce(minimum, ordered)
    if proves_le(1, least) or proves_le(most, maximum(least, 0)):  # 0 cannot meet 1
        return most
    return minimum(most, most * least)


def _choices(dim: Dim) -> set[Dim]:
    """Undoes `_either`, so that meeting the same sizes again gives the same expression."""
    atom = as_atom(dim)
    for side in atom.arguments if atom and atom.kind == "min" else ():
        pending, sizes = [side], set()
        while pending:
            inner = as_atom(size := pending.pop())
            if inner and inner.kind == "max":
                pending += inner.arguments
            else:
                sizes.add(size)
        if _either(sizes) == dim:
            return sizes
    return {dim}


def _is_cut_to(dim: Dim, size: Dim) -> bool:
    """Whether `dim` is `size` unless something else falls short, as when a mask is sliced to fit.

    The two are taken to meet at `size`. That leaves out a 0 against a 1, which would otherwise
    lengthen every size from there on, and which gets code of its own if it ever comes. Only the
    inputs' shapes can be fixed for such code, so the sizes must not come from data.
    """
    if any(map(is_made_symbol, free_symbols(dim, size))):
        return False
    return not set(free_symbols(dim)) <= set(free_symbols(size)) and proves_le(dim, size)


def _meet(first: Dim, second: Dim) -> Dim:
    """The size that two sizes broadcast to, if they do."""
    if first in (1, second):
        return second
    if second == 1 or isinstance(first, int):
        return first
    if isinstance(second, int):
        return second
    stretches = may_stretch(first, second), may_stretch(second, first)
    if all(stretches) and (proves_le(first, 1) or proves_le(second, 1)):
        return first * second
    if all(stretches) and (_is_cut_to(first, second) or _is_cut_to(second, first)):
        return maximum(first, second)
    if all(stretches):
        return _either(_choices(first) | _choices(second))
    if any(stretches):
        return second if stretches[0] else first
    return min(first, second, key=lambda dim: len(str(dim)))


def common_shape(*shapes: Shape) -> Shape:
    """What shapes broadcast to, if they do; `fit` makes sure."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(reduce(_meet, dims) for dims in zip(*padded, strict=True))


def check_broadcast(build: IRBuilder, given: Shape, shape: Shape) -> None:
    """Makes sure that each size in `given` is 1 or that of `shape`."""
    for axis in range(-len(given), 0):
        if -axis <= len(shape) and given[axis] in (1, shape[axis]):
            continue
        message = f"the shape {format_shape(given)} does not broadcast to {format_shape(shape)}"
        if -axis > len(shape):
            raise ModelError(message)
        if may_stretch(given[axis], shape[axis]):
            size = size_value(build, given[axis])
            equal = build.eq(size, size_value(build, shape[axis]))
            if _is_cut_to(given[axis], shape[axis]):
                stretched = build.eq(size_value(build, shape[axis]), 1)
                build.check(build.or_(equal, build.not_(stretched)), f"{message}; {NEEDS_SHAPES}")
            build.check(build.or_(equal, build.eq(size, 1)), message)
        else:
            equal_size(build, given[axis], shape[axis], message)


def fit(build: IRBuilder, x: Value, shape: Shape) -> Value:
    """`x` with each size either a literal 1 or that of `shape`, which it must broadcast to."""
    check_broadcast(build, x.shape, shape)
    return _stretched(build, x, shape)


def fit_many(build: IRBuilder, values: Sequence[Value], shape: Shape) -> Iterator[Value]:
    """As `fit` for each, with a few checks for them all, as each check is a kernel.

    Each is built when it is asked for, so that it stands beside its reader and fuses with it.
    """
    for axis in range(-len(shape), 0):
        sizes = dict.fromkeys(x.shape[axis] for x in values if x.rank >= -axis)
        unsure = [size for size in sizes if size not in (1, shape[axis])]
        message = f"an operand does not broadcast to {format_shape(shape)}"
        for first in range(0, len(unsure), _SIZES_IN_A_CHECK):
            some = build.constant(unsure[first : first + _SIZES_IN_A_CHECK], DataType.INT64)
            fits = build.or_(build.eq(some, size_value(build, shape[axis])), build.eq(some, 1))
            if (all_fit := build.reduce(fits, "min")).constant and not all_fit.const_value:
                raise ModelError(message)
            build.check(all_fit, message)
    return (_stretched(build, x, shape) for x in values)


def _stretched(build: IRBuilder, x: Value, shape: Shape) -> Value:
    for axis in range(-x.rank, 0):
        size, target = x.shape[axis], shape[axis]
        if size in (1, target):
            continue
        if target != 1 and may_stretch(size, target):
            x = build.gather(x, iota(build, target), axis)  # indices clamp, which repeats a 1
        else:
            x = build.narrow(x, axis, 0, target)
    return x


def broadcastable(build: IRBuilder, *values: Value) -> list[Value]:
    """The values, with shapes that an elementwise op accepts."""
    shape = common_shape(*(value.shape for value in values))
    return [fit(build, value, shape) for value in values]


def expand(build: IRBuilder, x: Value, shape: Shape) -> Value:
    return build.broadcast(fit(build, x, shape), shape)


def matmul(build: IRBuilder, a: Value, b: Value) -> Value:
    """NumPy's `matmul`: a vector is a row on the left, and a column on the right."""
    if not (a.rank and b.rank):
        raise ModelError(f"cannot multiply {a.type} and {b.type} as matrices")
    left = build.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    right = build.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    (rows, depth), (inner, columns) = left.shape[-2:], right.shape[-2:]
    if depth != inner:
        message = f"{a.type} has {depth} columns, but {b.type} has {inner} rows"
        depth = equal_size(build, depth, inner, message)
        left, right = build.narrow(left, -1, 0, depth), build.narrow(right, -2, 0, depth)
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    left = fit(build, left, (*batch, rows, depth))
    right = fit(build, right, (*batch, depth, columns))
    kept = (*batch, *([rows] if a.rank > 1 else []), *([columns] if b.rank > 1 else []))
    return build.reshape(build.matmul(left, right), kept)
