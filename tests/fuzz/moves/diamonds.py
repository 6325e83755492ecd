"""Moves that read one tensor along two paths and join them, which fusion must tell apart."""

from tests.fuzz.moves import elementwise, movement, reductions
from tests.fuzz.oracle import require


def _join(g, x, y):
    require(x.dtype == y.dtype)
    differing = [axis for axis, (a, b) in enumerate(zip(x.shape, y.shape, strict=False)) if a != b]
    if x.rank == y.rank > 0 and len(differing) < 2 and g.chance(0.5):
        parts = g.pick((x, y), (y, x), (x, y, x))
        return g.op("Concat", *parts, axis=differing[0] if differing else g.axis(x))
    kind = "Xor" if x.dtype == bool else g.pick("Add", "Sub", "Mul", "Max")
    return g.op(kind, *(x, y)[:: g.pick(1, -1)])


def two_paths(g, x):
    return _join(g, g.grow(x, g.pick(1, 2)), g.grow(x, 1) if g.chance(0.6) else x)


def rearranged(g, x):
    """The same shape, or one that broadcasts to it, with elements from elsewhere."""
    axis, how = g.axis(x), g.pick("reverse", "first", "shift", "roll", "swap", "refold")
    if how == "reverse":
        return g.op("Slice", x, [-1], [-(1 << 40)], [axis], [-1])
    if how == "first":
        return g.op("Slice", x, [0], [1], [axis])
    if how in ("shift", "roll"):
        rest = g.op("Slice", x, [1], [1 << 40], [axis])
        if how == "shift":
            return g.op("Pad", rest, [0, 1], None, [axis])
        return g.op("Concat", rest, g.op("Slice", x, [0], [1], [axis]), axis=axis)
    y = movement.transpose(g, x)
    return y if how == "swap" else g.op("Reshape", y, g.op("Shape", x), allowzero=1)


def with_its_own_view(g, x):
    return _join(g, x, rearranged(g, x))


def with_a_view_of_its_reduction(g, x):
    x = elementwise.unary(g, x) if g.chance(0.5) else x
    y = reductions.reduce(g, g.pick(x, x, rearranged(g, x)))
    y = g.pick(rearranged, movement.unit_axis, elementwise.binary)(g, y)
    return _join(g, rearranged(g, x) if g.chance(0.3) else x, y)


def with_its_own_transpose(g, x):
    require(x.rank > 1 and x.is_float)
    y = g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g.op("Mul", g.op("MatMul", *(x, y)[:: g.pick(1, -1)]), 0.125)


def under_another_shape(g, x):
    """As a group norm is written: reshape, work, and reshape back."""
    y = g.pick(movement.split_axis, movement.join_axes)(g, x)
    y = g.pick(*reductions.NORMS, reductions.softmax, elementwise.binary)(g, y)
    return g.op("Reshape", y, g.op("Shape", x), allowzero=1)


MOVES = (
    *(two_paths, two_paths, with_its_own_view, with_a_view_of_its_reduction),
    *(with_its_own_transpose, under_another_shape),
)
