"""Reading, writing and finding elements by position. An index from data is always checked."""

from __future__ import annotations

from collections.abc import Sequence

from scratchv.errors import ModelError
from scratchv.frontends.common.data_sizes import SizeBuilder
from scratchv.frontends.common.sizes import (
    along,
    conform,
    filled,
    iota,
    move_axis,
    require_le,
    size_value,
    stack,
)
from scratchv.ir.builder import IRBuilder, is_made_symbol
from scratchv.ir.building.folding import known
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import (
    Dim,
    free_symbols,
    maximum,
    minimum,
    product,
    proves_le,
    proves_within,
    total,
)
from scratchv.ir.shapes import dense_strides, with_axis
from scratchv.ir.types import Value

_I64 = DataType.INT64


def check_all(build: IRBuilder, conditions: Value, message: str) -> None:
    build.check(build.reduce(conditions, "min"), message)


def checked_indices(build: IRBuilder, indices: Value, size: Dim, wrap: bool = True) -> Value:
    """Indices from 0 to `size` - 1, as i64. With `wrap`, negative ones count from the end."""
    if not indices.dtype.is_integer:
        raise ModelError(f"indices must be integers, not {indices.dtype}")
    indices, limit = build.cast(indices, _I64), size_value(build, size)
    if wrap:
        indices = build.select(build.lt(indices, 0), build.add(indices, limit), indices)
    inside = build.and_(build.ge(indices, 0), build.lt(indices, limit))
    check_all(build, inside, f"an index is out of range for an axis of size {size}")
    return indices


def pick(build: IRBuilder, x: Value, axis: int, position: Dim) -> Value:
    """`x` at one position of `axis`, without that axis."""
    axis %= x.rank
    return build.reshape(
        build.narrow(x, axis, position, 1), (*x.shape[:axis], *x.shape[axis + 1 :])
    )


def take(build: IRBuilder, x: Value, indices: Value, axis: int, wrap: bool = True) -> Value:
    """NumPy's `take`."""
    indices = checked_indices(build, indices, x.shape[axis], wrap)
    fixed = known(indices)
    if fixed is None or fixed.size != 1 or not proves_within(fixed.item(), x.shape[axis]):
        return build.gather(x, indices, axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return build.reshape(build.narrow(x, axis, fixed.item(), 1), shape)


def take_along(build: IRBuilder, x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, for indices that are known to be in range."""

    def element(*index: Dim) -> Value:
        chosen = build.element(indices, index)
        return build.element(x, [*index[:axis], chosen, *index[axis + 1 :]])

    return build.compute(indices.shape, element)


def row_numbers(build: IRBuilder, indices: Value, sizes: Sequence[Dim], wrap: bool) -> Value:
    """The row-major offset in `sizes` of each index tuple along the last axis of `indices`."""
    rows = filled(build, indices.shape[:-1], 0, _I64)
    for axis, size in enumerate(sizes):
        column = checked_indices(build, pick(build, indices, -1, axis), size, wrap)
        rows = build.add(build.mul(rows, size_value(build, size)), column) if axis else column
    return rows


def _tuple_length(x: Value, indices: Value, batch_dims: int = 0) -> int:
    length = indices.shape[-1] if indices.rank > batch_dims >= 0 else None
    if not isinstance(length, int) or batch_dims + length > x.rank:
        raise ModelError(f"the last axis of the indices {indices.type} cannot address {x.type}")
    return length


def gather_nd(
    build: IRBuilder, x: Value, indices: Value, batch_dims: int = 0, wrap: bool = True
) -> Value:
    end = batch_dims + _tuple_length(x, indices, batch_dims)
    batch, addressed = x.shape[:batch_dims], x.shape[batch_dims:end]
    indices = conform(build, indices, (*batch, *indices.shape[batch_dims:]), "the index tensor")
    rows = row_numbers(build, indices, addressed, wrap)
    if batch_dims:
        firsts = build.mul(iota(build, product(batch)), size_value(build, product(addressed)))
        rows = build.add(rows, build.reshape(firsts, (*batch, *(1,) * (rows.rank - batch_dims))))
    return build.gather(build.reshape(x, (product(x.shape[:end]), *x.shape[end:])), rows)


def scatter_rows(
    build: IRBuilder, x: Value, depth: int, rows: Value, updates: Value, combine: str
) -> Value:
    """Combines `updates` into `x`, whose first `depth` axes `rows` address as one."""
    rest = x.shape[depth:]
    updates = conform(build, updates, (*rows.shape, *rest), "the update")
    result = build.scatter(
        build.reshape(x, (product(x.shape[:depth]), *rest)),
        build.reshape(rows, (rows.size,)),
        build.reshape(updates, (rows.size, *rest)),
        combine,
    )
    return build.reshape(result, x.shape)


def scatter_nd(
    build: IRBuilder,
    x: Value,
    indices: Value,
    updates: Value,
    combine: str = "replace",
    wrap: bool = True,
) -> Value:
    depth = _tuple_length(x, indices)
    rows = row_numbers(build, indices, x.shape[:depth], wrap)
    return scatter_rows(build, x, depth, rows, updates, combine)


def true_positions(build: IRBuilder, mask: Value) -> Value:
    """Where a bool vector is true. The length is a new symbol."""
    (length,), ones = mask.shape, build.cast(mask, _I64)
    if mask.const_value is not None:
        return build.constant(mask.const_value.nonzero()[0], _I64)
    slots = build.select(mask, build.sub(build.cumulate(ones, "sum", 0), 1), -1)
    packed = build.scatter(filled(build, [length], 0, _I64), slots, iota(build, length))
    return build.narrow(packed, 0, 0, build.bind(build.reduce(ones, "sum"), length, "found"))


def nonzero(build: IRBuilder, x: Value) -> Value:
    """The indices of the elements that are not zero, as `[rank, count]`."""
    offsets = true_positions(build, build.reshape(build.cast(x, DataType.BOOL), (x.size,)))
    return stack(build, unravel(build, offsets, x.shape or (1,)), 0)


def unravel(build: IRBuilder, offsets: Value, shape: Sequence[Dim]) -> list[Value]:
    """The position along each axis of `shape`, from row-major offsets."""
    return [
        build.rem(build.div(offsets, size_value(build, stride)), size_value(build, size))
        for size, stride in zip(shape, dense_strides(shape), strict=True)
    ]


def arg_extreme(
    build: IRBuilder, x: Value, kind: str, axis: int, keepdims: bool = False, last: bool = False
) -> Value:
    """The first or `last` position of the `max` or `min` along `axis`. A NaN wins."""
    size = x.shape[axis]
    require_le(build, 1, size, f"an empty axis has no {kind}")
    hit = build.eq(x, build.reduce(x, kind, [axis], keepdims=True))
    if x.dtype.is_float:
        hit = build.or_(hit, build.ne(x, x))
    positions = along(build, iota(build, size), axis, x.rank)
    candidates = build.select(hit, positions, -1 if last else _I64.highest)
    return build.reduce(candidates, "max" if last else "min", [axis], keepdims)


def top_k(
    build: IRBuilder, x: Value, count: Dim, axis: int, largest: bool = True
) -> tuple[Value, Value]:
    """The values and their i64 positions, in order. Ties go to the lower position."""
    size = x.shape[axis]
    require_le(build, count, size, f"k is {count}, but the axis has only {size} elements")
    order = build.argsort(move_axis(build, x, axis, -1), descending=largest)
    positions = move_axis(build, build.narrow(order, -1, 0, count), -1, axis)
    return take_along(build, x, positions, axis), positions


def flip(build: IRBuilder, x: Value, axis: int) -> Value:
    return build.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)


def tile(build: IRBuilder, x: Value, repeats: Sequence[Dim]) -> Value:
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = build.reshape(x, [dim for size in x.shape for dim in (1, size)])
    repeated = build.broadcast(spread, [dim for pair in pairs for dim in pair])
    return build.reshape(repeated, [count * size for count, size in pairs])


def pad_or_crop(
    build: IRBuilder, x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value | float = 0
) -> Value:
    """`pad`, with each amount that is certainly negative as a slice, which needs no guards."""
    starts = [-amount if proves_le(amount, 0) else 0 for amount in before]
    cuts = [-amount if proves_le(amount, 0) else 0 for amount in after]
    shape = [size - start - cut for size, start, cut in zip(x.shape, starts, cuts, strict=True)]
    if any(proves_le(size, -1) for size in shape):
        return build.pad(x, before, after, fill)
    return build.pad(
        build.slice(x, starts, shape),
        [amount + start for amount, start in zip(before, starts, strict=True)],
        [amount + cut for amount, cut in zip(after, cuts, strict=True)],
        fill,
    )


def padded_size(build: SizeBuilder, before: Dim, size: Dim, after: Dim) -> Dim:
    """Amounts from data are sums of symbols, which every stride would multiply out."""
    from_data = sum(map(is_made_symbol, free_symbols(before + after))) > 1
    return build.named(before + size + after) if from_data else before + size + after


def pad_from_inside(
    build: SizeBuilder, x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str
) -> Value:
    """Pads by NumPy's `edge`, `wrap`, `reflect` or `symmetric`. Negative amounts crop first."""
    for axis, (whole, low, high) in enumerate(zip(x.shape, before, after, strict=True)):
        start, size = maximum(-low, 0), whole + minimum(low, 0) + minimum(high, 0)
        added = maximum(low, 0) + maximum(high, 0)
        if added == 0:
            x = build.narrow(x, axis, start, size)
            continue
        require_le(build, minimum(added, 1), size, "an empty axis has nothing to pad with")
        positions = iota(build, padded_size(build, low, whole, high))
        source = build.sub(positions, size_value(build, maximum(low, 0)))
        if mode == "wrap":
            source = build.mod(source, size_value(build, size))
        elif mode != "edge":
            period = 2 * size - 2 if mode == "reflect" else 2 * size
            source = build.mod(source, size_value(build, period))
            mirror = size_value(build, period if mode == "reflect" else period - 1)
            source = build.min(source, build.sub(mirror, source))
        elif size != whole:  # otherwise `gather`'s own clamp is enough
            source = build.min(build.max(source, 0), size_value(build, size - 1))
        if start != 0:
            source = build.add(source, size_value(build, start))
        x = build.gather(x, source, axis)
    return x


def split(build: IRBuilder, x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    x = conform(build, x, with_axis(x.shape, axis, total(sizes)), "the tensor to split")
    parts = []
    start: Dim = 0
    for size in sizes:
        parts.append(build.narrow(x, axis, start, size))
        start += size
    return parts
