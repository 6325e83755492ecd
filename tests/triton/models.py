"""Models for these tests, and the ways to build and check them."""

import numpy as np

import scratchv
from scratchv import pipeline
from scratchv.backends.triton.emit import emit_module
from scratchv.options import Options
from scratchv.targets import TARGETS
from tests.onnx.support import assert_same, floats, i64, oracle, parse


def module_of(model, **options):
    options = Options(TARGETS["triton"], **options)
    return emit_module(pipeline.lower(scratchv.load(model), options, until="fused"), options)


def assert_matches(model, *feeds):
    """One compilation must serve every feed."""
    compiled = scratchv.compile(scratchv.load(model), target="triton")
    for feed in feeds:
        assert_same(compiled.run(feed), oracle(model, feed))


def dense_layer(dtype=np.float32, rows="n", depth=64, columns=64):
    kind = "float16" if dtype is np.float16 else "float"
    return parse(
        f"""({kind}[{rows},{depth}] x) => ({kind}[{rows},{columns}] y) {{
            product = MatMul(x, w)
            biased = Add(product, b)
            y = Relu(biased)
        }}""",
        w=(floats(depth, columns) / 8).astype(dtype),
        b=floats(columns).astype(dtype),
    )


def transformer_block(width=32, heads=4):
    """Embedding, masked attention, two layer norms and a GELU layer, for any batch and length."""
    sizes = dict.fromkeys(("wq", "wk", "wv", "wo"), (width, width))
    sizes |= {"table": (50, width), "up": (width, 2 * width), "down": (2 * width, width)}
    sizes |= dict.fromkeys(("bias", "gain", "shift"), (width,))
    weights = {name: floats(*size, seed=n) / 4 for n, (name, size) in enumerate(sizes.items())}
    return parse(
        f"""(int64[batch,length] ids, float[batch,1,1,length] mask)
                => (float[batch,length,{width}] y) {{
            x = Gather(table, ids)
            q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm=[0,2,1,3]>(q1)
            k0 = MatMul(x, wk)  k1 = Reshape(k0, split)  k = Transpose<perm=[0,2,3,1]>(k1)
            v0 = MatMul(x, wv)  v1 = Reshape(v0, split)  v = Transpose<perm=[0,2,1,3]>(v1)
            scores = MatMul(q, k)  scaled = Div(scores, scale)  masked = Add(scaled, mask)
            attention = Softmax(masked)
            mixed = MatMul(attention, v)
            back = Transpose<perm=[0,2,1,3]>(mixed)  joined = Reshape(back, join)
            projected = MatMul(joined, wo)  biased = Add(projected, bias)  first = Add(biased, x)
            normal = LayerNormalization(first, gain, shift)
            wide = MatMul(normal, up)  active = Gelu(wide)  narrow = MatMul(active, down)
            second = Add(narrow, normal)
            y = LayerNormalization(second, gain, shift)
        }}""",
        opset=20,
        split=i64(0, 0, heads, width // heads),
        join=i64(0, 0, width),
        scale=np.float32(np.sqrt(width // heads)),
        **weights,
    )


def sentences(batch, length):
    random = np.random.default_rng(length)
    mask = np.where(random.random((batch, 1, 1, length)) < 0.3, -1e4, 0).astype(np.float32)
    mask[..., :1] = 0
    return {"ids": random.integers(-50, 50, (batch, length)), "mask": mask}
