import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from scratchv.ir.custom import CUSTOM_OPS, CustomOp
from tests.dsl.running import assert_close, noise, ports, run

A, B, V = noise(2, 3), noise(3, 4), noise(3)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, kernel, stride):
    return sliding_window_view(x, (kernel, kernel), (-2, -1))[..., ::stride, ::stride, :, :]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("add(a, v)", A + V),
        ("sub(2, a)", 2 - A),
        ("mul(a, -1.5e-1)", A * -0.15),
        ("div(a, .5)", A * 2),
        ("neg(a)", -A),
        ("exp(a)", np.exp(A)),
        ("relu(a)", np.maximum(A, 0)),
        ("sigmoid(a)", 1 / (1 + np.exp(-A))),
        ("gelu(a)", A / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (A + 0.044715 * A**3)))),
        ("softmax(a)", softmax(A, -1)),
        ("softmax(a, axis:0)", softmax(A, 0)),
        ("softmax(a, axis = -1,)", softmax(A, -1)),
        ("softmax(3)", 1),
        ("dot(v, v)", V @ V),
        ("dot(a, a, len:6)", (A * A).sum()),
        ("dot(v, v, length:3)", V @ V),
        ("matmul(a, b, m:2, n:4, k:3)", A @ B),
        ("matmul(a, b, rows:2, cols:4, inner:3)", A @ B),
        ("matmul(a, v)", A @ V),
        ("matmul(a, a, m:1, n:1, k:6)", [[(A * A).sum()]]),
        ("gemm(a, b, 1)", A @ B + 1),
        ("gemm(a, a, v, transA:1, transB:0)", A.T @ A + V),
        ("gemm(a, a, transA:false, transB:True, alpha:0.5)", A @ A.T / 2),
        ("gemm(v, b, 0)", [V @ B]),
        ("reshape(a, 3, 2)", A.reshape(3, 2)),
        ("reshape(a, -1)", A.ravel()),
        ("reshape(a, (3, -1))", A.reshape(3, 2)),
        ("reshape(a, shape:[6, 1])", A.reshape(6, 1)),
        ("reshape(a, shape:3x2)", A.reshape(3, 2)),
        ("reshape(a, rows:3, cols:2)", A.reshape(3, 2)),
        ("transpose(a)", A.T),
        ("mean(a, axis:-1, keepdims:true)", A.mean(-1, keepdims=True)),
        ("max(a) - min(a, v)", A.max() - np.minimum(A, V)),
        ("where(a > 0 and not a > 1, a, 7)", np.where((A > 0) & (A <= 1), A, 7)),
        ("1 - 2 - 3 * -a / 2 + v", -1 + 1.5 * A + V),
        ("-2 ** 2 + 2 ** 3 ** 2 + -7 // 2 + -7 % 2", 505),
        ("(a + 1) @ b * [1, 2, 3, 4]", (A + 1) @ B * [1, 2, 3, 4]),
        ("let a = a + 1, c = a * a in c - a", (A + 1) * A),
        ("(let a = 1 in a) + a", 1 + A),
        ("a[1] + a[0, 2] + size(b, 1)", A[1] + A[0, 2] + 4),
        ("[i: 2, j: 4] => sum([k: 3] => a[i, k] * b[k, j])", A @ B),
        ("[i: 3] => sum([k: i + 1] => v[k])", V.cumsum()),
        ("[i: 3] => let j = 2 - i in v[j] * i", V[::-1] * [0, 1, 2]),
        ("[i: 3] => where(i > 0, v[i - 1], 0)", [0, V[0], V[1]]),
        ("[i: 6] => a[i // 3, i % 3]", A.ravel()),
        ("[i: 4] => where(i % 2 == 0, v[i / 2 + 1], 7)", [V[1], 7, V[2], 7]),
        ("mean([i: 2, j: size(a, 1)] => a[i, j])", A.mean()),
        ("f32(i32(a * 9) + 1)", np.trunc(A * 9) + 1),
        ("16777217 - 16777216", 0),
    ],
)
def test_expression(expression, expected):
    declarations = "input a: f32[2, 3] | input b: f32[3, 4] | input v: f32[3]"
    assert_close(run(f"{declarations} | y = {expression} | return y", a=A, b=B, v=V), expected)


@pytest.mark.parametrize("keywords", ["m:2, n:4, k:3", "m:2", "n:4", "k:3"])
def test_flat_inputs_are_read_in_row_major_order(keywords):
    assert_close(run(f"return matmul(a, b, {keywords})", a=A.ravel(), b=B.ravel()), A @ B)


def test_matmul_keeps_a_batch():
    x = noise(5, 2, 3)
    assert_close(run("return matmul(x, b, m:2, n:4, k:3)", x=x, b=B), x @ B)


def test_maxpool_on_each_layout():
    assert_close(run("return maxpool(x, kernel:2, stride:2)", x=[1, 5, 3, 2, 9]), [5, 3])
    for x in (noise(3, 5, 6), noise(2, 3, 5, 6)):
        found = run("return maxpool(x, kernel:3, stride:2)", x=x)
        assert_close(found, windows(x, 3, 2).max((-2, -1)))


@pytest.mark.parametrize("x", [noise(2, 5, 6), noise(3, 2, 5, 6)])
@pytest.mark.parametrize("flat", [False, True])
def test_conv(x, flat):
    w, b = noise(4, 2, 3, 3), noise(4)
    text = "return conv(x, w, b, out_channels:4, kernel_size:3, stride:2, padding:1)"
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)
    expected = np.einsum("...chwij,ocij->...ohw", windows(padded, 3, 2), w) + b[:, None, None]
    assert_close(run(text, x=x, w=w.ravel() if flat else w, b=b), expected)


@pytest.mark.parametrize(
    ("text", "shapes", "inputs", "outputs"),
    [
        ("c = add(b, a) | return c", {}, "b: f32, a: f32", "c: f32"),
        ("return add(a, b)", {"a": (3,)}, "a: f32[3], b: f32", "output: f32[3]"),
        ("t = relu(a) | s = dot(a, b, len:4) | return t", {}, "a: f32[4], b: f32[4]", "t: f32[4]"),
        (
            "a = matmul(a, b, m:2, n:4, k:3) | return a",
            {},
            "a: f32[2,3], b: f32[3,4]",
            "a: f32[2,4]",
        ),
        ("y = reshape(x, 2, 3) | return y", {}, "x: f32[6]", "y: f32[2,3]"),
        (
            "y = conv(x, w, b, out_channels:4, kernel_size:3) | return y",
            {"x": (1, 2, 5, 5)},
            "x: f32[1,2,5,5], w: f32[4,2,3,3], b: f32[4]",
            "y: f32[1,4,3,3]",
        ),
        ("input x: i32[n, 8] | return x + n", {}, "x: i32[n,8]", "output: i32[n,8]"),
        (
            "input x: f32[n] | input y: f32[n] | return y",
            {"x": (2,)},
            "x: f32[2], y: f32[2]",
            "y: f32[2]",
        ),
        ("return x, x, x > 0", {}, "x: f32", "x: f32, x_: f32, output2: bool"),
        (
            "input = add(input, in) | let = input | return let",
            {},
            "input: f32, in: f32",
            "let: f32",
        ),
        (
            "index = forward + iffy + notes | return index",
            {},
            "forward: f32, iffy: f32, notes: f32",
            "index: f32",
        ),
        ("结果 = add(α, संख्या) | return 结果", {}, "α: f32, संख्या: f32", "结果: f32"),  # noqa: RUF001
        ("return(x)", {}, "x: f32", "x: f32"),
        ("return (x, y)", {}, "x: f32, y: f32", "x: f32, y: f32"),
        ("# nothing", {}, "", ""),
        ("return", {}, "", ""),
    ],
)
def test_interface(text, shapes, inputs, outputs):
    assert ports(text, **shapes) == [inputs, outputs]


def test_custom_operator(monkeypatch):
    def leaky(build, x, *, slope=0.5):
        return build.max(x, build.mul(x, slope))

    monkeypatch.setitem(CUSTOM_OPS, "leaky", CustomOp("leaky", leaky))
    assert_close(run("return leaky(x, slope:0.25)", x=[-4, 4]), [-1, 4])
