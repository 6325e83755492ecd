"""Matrix products, attention, convolutions and pools."""

import numpy as np

from tests.fuzz.graph import is_static
from tests.fuzz.moves.movement import least
from tests.fuzz.oracle import require


def _matrix(g, x, rows, columns, terms):
    batch = [g.pick(n, n, 1) for n in x.shape[:-2]] if g.chance(0.3) else []
    if g.chance(0.75):
        return g.weight((*batch, rows, columns), x.dtype, np.max(terms))
    return _swap(g, g.like(x, (*batch, columns, rows)))


def _swap(g, x):
    return g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(g, x):
    require(x.rank)
    size = g.pick(x.shape[-1], g.varying(65), g.size(65))
    if x.rank > 1 and g.chance(0.2):
        return g.op("MatMul", _matrix(g, x, size, x.shape[-2], x.shape[-2]), x)
    if g.chance(0.08):
        return g.op("MatMul", x, g.weight(x.shape[-1:], x.dtype, np.max(x.shape[-1])))
    return g.op("MatMul", x, _matrix(g, x, x.shape[-1], size, x.shape[-1]))


def gemm(g, x):
    require(x.rank == 2 and x.is_float)
    flip_left, flip_right, columns = g.pick(0, 0, 1), g.pick(0, 1), g.size(65)
    rows, depth = x.shape[:: 1 - 2 * flip_left]
    require(least(depth))
    right = g.weight((depth, columns)[:: 1 - 2 * flip_right], x.dtype, np.max(depth))
    bias = g.weight(g.pick((), (columns,), (rows, 1), (rows, columns)), x.dtype)
    scales = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, -2.0)}
    return g.op("Gemm", x, right, g.pick(bias, None), transA=flip_left, transB=flip_right, **scales)


def scale_and_shift(g, x):
    """A batch norm's arithmetic, along any axis."""
    require(x.is_float)
    axis = g.pick(min(1, x.rank - 1), x.rank - 1, g.axis(x))
    shape = (x.shape[axis], *[1] * (x.rank - 1 - axis))
    for _ in range(g.between(1, 3)):
        operands = x, g.weight(g.pick(shape, shape, ()), x.dtype)
        x = g.op(g.pick("Mul", "Add", "Sub"), *operands[:: g.pick(1, 1, 1, -1)])
    return x


def attention(g, x):
    require(x.rank > 2 and x.is_float)
    *batch, length, depth = x.shape
    batch, keys = [g.pick(n, n, n, n, 1) for n in batch], g.pick(length, length, g.varying(33))
    scores = g.op("MatMul", x, _swap(g, g.like(x, (*batch, keys, depth))))
    scores = g.op("Div", scores, float(np.max(depth)) ** 0.5 + 1)
    if g.chance(0.5):
        scores = g.op("Add", scores, g.partner(scores))
    if g.chance(0.2):
        scores = g.op("Where", g.partner(scores, bool), scores, g.constant(-9, x.dtype))
    weights = g.op("Softmax", scores, axis=g.pick(-1, -1, -1, -1, -2))
    weights = g.grow(weights, 1) if g.chance(0.3) else weights
    require(weights.rank)
    shape = (*batch, weights.shape[-1], g.pick(depth, g.size(33)))
    return g.op("MatMul", weights, g.like(x, shape))


def window(g, x, dilate=True):
    """A window's attributes. Half are the usual kind, which keeps the size."""
    require(3 <= x.rank <= 5 and min(map(least, x.shape[1:])) > 0)
    count = x.rank - 2
    if g.chance(0.5):
        size, stride = g.pick(1, 1, 3, 3, 3, 5), g.pick(1, 1, 1, 2)
        pads = [size // 2] * 2 * count
        return {"kernel_shape": [size] * count, "pads": pads, "strides": [stride] * count}
    kernel = [g.pick(1, 2, 3, 3, 4, 9 if count == 1 else 2) for _ in range(count)]
    dilations = [g.pick(1, 1, 1, 1 + dilate) for _ in kernel]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    for axis, size in enumerate(x.shape[2:]):
        reach = (kernel[axis] - 1) * dilations[axis]
        require(least(size) + pads[axis] + pads[axis + count] > reach)
    strides = [g.pick(1, 1, 1, 2, 3) for _ in kernel]
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "dilations": dilations}


def filters(g, x):
    """A convolution's attributes, and its weight's shape."""
    attrs, channels = window(g, x), x.shape[1]
    require(is_static(channels))
    groups = g.pick(1, 1, 1, 1, channels, channels, 1 + (channels % 2 == 0))
    each = (
        g.pick(1, 1, 2) if groups == channels > 1 else g.pick(channels, g.size(g.most_filters) or 1)
    )
    return attrs | {"group": groups}, (groups * each, channels // groups, *attrs["kernel_shape"])


def conv(g, x):
    attrs, shape = filters(g, x)
    weight, bias = g.weight(shape, x.dtype, np.prod(shape[1:])), g.weight(shape[:1], x.dtype)
    return g.op("Conv", x, weight, g.pick(bias, bias, None), **attrs)


def winograd_conv(g, x):
    require(x.rank in (3, 4) and is_static(x.shape[1]) and min(map(least, x.shape[1:])) > 0)
    kernel = [g.pick(3, 3, 3, 3, 5, 1) for _ in x.shape[2:]]
    pads = [g.pick(size // 2, size // 2, size - 1) for size in kernel * 2]
    shape = (g.pick(x.shape[1], g.between(24, 70)), x.shape[1], *kernel)
    return g.op("Conv", x, g.weight(shape, x.dtype, np.prod(shape[1:])), pads=pads)


def conv_transpose(g, x):
    attrs, (count, depth, *kernel) = filters(g, x)
    shape = (x.shape[1], count // attrs["group"], *kernel)
    return g.op("ConvTranspose", x, g.weight(shape, x.dtype, depth * np.prod(kernel)), **attrs)


def pool(g, x):
    attrs = window(g, x, dilate=False) | {"ceil_mode": g.pick(0, 0, 0, 1)}
    if g.chance(0.15):
        return g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.5):
        return g.op("MaxPool", x, **attrs)
    return g.op("AveragePool", x, count_include_pad=g.pick(0, 1), **attrs)


def window_chain(g, x):
    for _ in range(g.between(2, 4)):
        x = g.pick(conv, conv, conv, pool)(g, x)
        x = g.op("Relu", x) if g.chance(0.4) else x
    return x


PRODUCTS = (matmul, matmul, matmul, gemm, scale_and_shift)
WINDOWS = (conv, conv, conv, conv, pool, pool, conv_transpose, scale_and_shift)
