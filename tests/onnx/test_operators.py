"""Old opsets, and corners that the standard's node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import scratchv
from tests.onnx.support import (
    assert_compiles_once_and_matches,
    assert_imports_and_matches,
    assert_same,
    f32,
    floats,
    i64,
    integers,
    one_node,
    oracle,
    parse,
)

IMAGE, CUBE = floats(2, 4, 5, 6), floats(3, 4, 5)
EXTREMES = f32(-np.inf, -1e30, -89, -20, -1, -1e-6, 0, 1e-6, 0.3, 1, 20, 89, 1e30, np.inf, np.nan)
BIGGEST = np.iinfo(np.int64).max


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=f"{op}-{options.get('opset', 17)}")


CASES = [
    *(case(op, CUBE, opset=9) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    case("LogSoftmax", CUBE, opset=11, axis=0),
    case("Clip", CUBE, opset=7, min=-0.5),
    case("Clip", CUBE, None, np.float32(0.1), opset=11),
    case("Clip", CUBE, np.float32(1), np.float32(-1)),
    case("Clip", EXTREMES, np.float32(0)),
    case(
        "MaxRoiPool",
        IMAGE,
        f32([1, 0, 1, 9, 7], [0, 3, -4, 2, 1], [0, 30, 30, 40, 40]),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
    case("Slice", CUBE, opset=9, starts=[1, -3], ends=[BIGGEST, -1], axes=[0, 2]),
    case("Pad", CUBE, opset=7, pads=[0, 1, -1, 1, 0, 2], value=1.5),
    case("Pad", CUBE, i64(0, -1, 2, 0, 2, -1), mode="edge"),
    case("Pad", CUBE, i64(1, 3, 0, 2, 0, 4), mode="reflect"),
    case("Pad", CUBE, i64(7, 2), None, i64(-1), opset=19, mode="wrap"),
    case("Split", CUBE, opset=11, outputs=2, axis=-1, split=[1, 4]),
    case("Split", CUBE, opset=18, outputs=3, axis=2, num_outputs=3),
    case("Squeeze", floats(1, 3, 1), opset=11),
    case("Unsqueeze", CUBE, opset=11, axes=[-1, 0]),
    case("Flatten", CUBE, opset=11, axis=-1),
    case("TopK", CUBE, opset=9, outputs=2, k=2, axis=1),
    case("TopK", integers(0, 3, 4, 9), i64(5), outputs=2, largest=0),
    case("ReduceSum", CUBE, opset=11, axes=[0, -1], keepdims=0),
    case("ReduceMean", integers(-9, 9, 4, 3, dtype=np.int32), axes=[1]),
    case("ReduceMean", np.int32([2**30] * 4)),
    case("ReduceL2", integers(-9, 9, 4, 3, dtype=np.int32), axes=[1]),
    case("ReduceLogSumExp", CUBE * 100, axes=[1]),
    case("ArgMax", integers(0, 2, 4, 5, dtype=np.int32), axis=1, select_last_index=1),
    case("Dropout", CUBE, opset=7, ratio=0.5),
    case("Gemm", floats(3, 4), floats(3, 5), floats(1), opset=7, transA=1, alpha=0.5),
    case("Gemm", floats(3, 4), floats(4, 2), f32(np.nan, 1), beta=0.0),
    case("MatMul", floats(4), floats(2, 4, 3)),
    case("MatMul", integers(-9, 9, 2, 1, 3, 4), integers(-9, 9, 5, 4, 2)),
    case("PRelu", IMAGE, floats(4, 1, 1), opset=7),
    case(
        "BatchNormalization",
        CUBE,
        *[abs(floats(4, 5, seed=n)) for n in range(4)],
        opset=7,
        spatial=0,
    ),
    case("BatchNormalization", floats(3, 4), *[abs(floats(4, seed=n)) for n in range(4)], opset=9),
    case("InstanceNormalization", CUBE + 100, floats(4), floats(4, seed=1), epsilon=100.0),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", IMAGE, f32(1, 1, 2.5, 3), opset=9, mode="linear"),
    case("Resize", IMAGE, f32(1, 1, 0.6, 1.7), opset=10),
    case("Resize", IMAGE, f32(1, 1, 0.6, 1.7), opset=10, mode="linear"),
    case(
        "Resize", integers(0, 255, 1, 2, 4, 4, dtype=np.uint8), None, f32(1, 1, 2, 2), mode="linear"
    ),
    case("Scatter", CUBE, integers(-4, 4, 2, 1, 3), floats(2, 1, 3), opset=9, axis=1),
    case("GatherElements", CUBE, integers(-5, 5, 2, 3, 7), axis=-1),
    case("GatherND", CUBE, integers(-4, 4, 3, 2, 1), batch_dims=1),
    case("OneHot", integers(-6, 6, 3, 4), np.int64(4), f32(2, 5), opset=11, axis=1),
    case("Pow", integers(-3, 4, 12), integers(0, 9, 12)),
    case("Pow", f32(-2, 0, 3, -np.inf), f32(0.5, 0, -1, 3)),
    case("Cast", f32(-1.9, 2.9, 100.5), to=3),
    case("Cast", f32(0, -0.0, np.nan, 0.1), to=9),
    case("Einsum", CUBE, floats(3, 5, 2), floats(2), equation="bij,bjk,k->ib"),
    case("Einsum", floats(2, 1, 3, 4), floats(1, 5, 4, 2), equation="...ij,...jk->...ik"),
    case("Einsum", floats(3, 3, 2), floats(4), equation="iib,a"),
    case("Det", floats(2, 5, 5)),
    case("CumSum", CUBE, np.int64(-2), exclusive=1, reverse=1),
    case("Unique", integers(0, 2, 3, 9), outputs=4, axis=1, sorted=0),
    case("Compress", CUBE, np.array([True, False, True]), axis=2),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 3], pads=[1, 1, 0, 1], storage_order=1),
    case("DFT", floats(2, 6, 2), np.int64(8), inverse=1),
    case("STFT", floats(2, 40, 1), np.int64(5), floats(8)),
    case("LayerNormalization", CUBE.astype(np.float16), floats(4, 5).astype(np.float16), axis=1),
    case(
        "RoiAlign", IMAGE, f32([0, 0, 9, 7], [-3, 1, 2, 1.2]), i64(1, 0), opset=10, output_height=2
    ),
    case("RoiAlign", IMAGE, f32([0, 0, 5, 4], [1, 1, 2, 3]), i64(1, 0), mode="max", output_width=2),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_operator(op, inputs, options):
    assert_compiles_once_and_matches(*one_node(op, *inputs, **options))


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Sinh", np.sinh),
        ("Cosh", np.cosh),
        ("Asin", np.arcsin),
        ("Acos", np.arccos),
        ("Asinh", np.arcsinh),
        ("Acosh", np.arccosh),
        ("Atanh", np.arctanh),
        ("Log1p", np.log1p),
        ("Expm1", np.expm1),
        ("Sign", np.sign),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_composed_functions_keep_their_relative_accuracy(op, function):
    model, feed = one_node(op, EXTREMES, opset=29)
    with np.errstate(all="ignore"):
        expected = function(EXTREMES.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(scratchv.compile(model).run(feed)["y0"], expected, 1e-5, 1e-37)


def sweep(count, make):
    """Checks seeded cases, static and dynamic in turn, and compiles a few of them."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        op, inputs, options = make(lambda *choices, rng=rng: choices[rng.integers(len(choices))])
        dynamic = (0, *range(2, inputs[0].ndim)) if seed % 2 else ()
        check = assert_compiles_once_and_matches if seed < 4 else assert_imports_and_matches
        try:
            check(*one_node(op, *inputs, dynamic=dynamic, **options))
        except Exception as error:
            error.add_note(f"seed {seed}: {op} {[np.shape(x) for x in inputs]} {options}")
            raise


def test_pools():
    def make(pick):
        op, rank = pick("MaxPool", "AveragePool", "LpPool"), pick(1, 2, 3)
        kernel = [pick(1, 2, 3) for _ in range(rank)]
        options = {"kernel_shape": kernel, "strides": [pick(*range(1, k + 1)) for k in kernel]}
        options["auto_pad"] = pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        if options["auto_pad"] == "NOTSET":
            options |= {"pads": [pick(*range(k)) for k in kernel * 2], "ceil_mode": pick(0, 1)}
            options["strides"] = [pick(1, 2, 3, 4) for _ in kernel]
        if op == "AveragePool":
            options["count_include_pad"] = pick(0, 1)
        elif options["auto_pad"] == "NOTSET":
            options["dilations"] = [pick(1, 2) for _ in kernel]
        return op, [floats(2, 2, *(pick(5, 6, 7) for _ in kernel))], options | {"opset": 19}

    sweep(120, make)


def test_convolutions_with_automatic_padding():
    def make(pick):
        groups, kernel = pick(1, 2), [pick(1, 2, 3) for _ in range(pick(1, 2))]
        x, weight = floats(1, 4, *(pick(5, 6, 8) for _ in kernel)), floats(6, 4 // groups, *kernel)
        options = {"auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID"), "group": groups}
        return "Conv", [x, weight], options | {"strides": [pick(1, 2, 3) for _ in kernel]}

    sweep(60, make)


def test_transposed_convolutions():
    def make(pick):
        groups, kernel = pick(1, 2), [pick(1, 2, 3, 4) for _ in range(pick(1, 2))]
        sizes, strides = [pick(3, 4) for _ in kernel], [pick(1, 2, 3) for _ in kernel]
        options = {"group": groups, "strides": strides}
        way = pick("pads", "pads", "same", "shape")
        if way == "pads":
            options["pads"] = [pick(0, 1) for _ in kernel * 2]
            options["dilations"] = [pick(1, 1, 2, 3) for _ in kernel]
            options["output_padding"] = [pick(*range(stride)) for stride in strides]
        elif way == "same":
            options["auto_pad"] = pick("SAME_UPPER", "SAME_LOWER")
            options["strides"] = list(map(min, strides, kernel))  # the next test has the rest
        else:
            full = [(n - 1) * s + k for n, s, k in zip(sizes, strides, kernel, strict=True)]
            options["output_shape"] = [size - pick(0, 1, 2) for size in full]
        inputs = [floats(2, 4, *sizes), floats(4, 3, *kernel), floats(3 * groups)]
        return "ConvTranspose", inputs, options

    sweep(100, make)


def test_same_padding_multiplies_by_a_stride_wider_than_the_kernel():
    """The standard says `size * stride`; ONNX Runtime stops at the last tap."""
    model, feed = one_node(
        "ConvTranspose", f32([[1, 2]]), f32([[5]]), strides=[3], auto_pad="SAME_UPPER"
    )
    np.testing.assert_array_equal(scratchv.interpret(model, feed)["y0"], [[[5, 0, 0, 10, 0, 0]]])


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("scale", [0.3, 1.3])
def test_a_coordinate_that_float32_puts_just_beside_a_half_is_a_tie(rounding, scale):
    assert_imports_and_matches(
        *one_node("Resize", floats(20), None, f32(scale), nearest_mode=rounding)
    )


def test_resizes():
    def make(pick):
        x, mode = floats(1, 2, pick(1, 4, 5, 7), pick(3, 6)), pick("nearest", "linear", "cubic")
        options = {"mode": mode, "opset": 19}
        options["coordinate_transformation_mode"] = pick(
            "half_pixel",
            "asymmetric",
            "align_corners",
            "pytorch_half_pixel",
            "half_pixel_symmetric",
        )
        if mode == "nearest":
            options["nearest_mode"] = pick(
                "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
            )
        if mode == "cubic":
            options["exclude_outside"] = pick(0, 1)
        if pick(0, 1):
            return "Resize", [x, None, None, i64(1, 2, pick(1, 3, 10), pick(2, 9))], options
        return "Resize", [x, None, f32(1, 1, pick(1, 1.3, 2, 3), pick(0.5, 0.7, 1.5))], options

    sweep(150, make)


def test_grid_samples():
    def make(pick):
        options = {"mode": pick("linear", "nearest", "cubic"), "align_corners": pick(0, 1)}
        options["padding_mode"] = pick("zeros", "border", "reflection")
        return "GridSample", [IMAGE, floats(2, 3, 7, 2) * 1.5], options | {"opset": 20}

    sweep(50, make)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_symbolic_axis(step):
    ends = [-BIGGEST, -7, -2, -1, 0, 1, 3, 9]
    for start, end in itertools.product([*ends, BIGGEST], [*ends, BIGGEST - 1]):
        model, _ = one_node("Slice", floats(1), *map(i64, (start, end, 0, step)), dynamic=[0])
        assert_imports_and_matches(model, *({"x": floats(size)} for size in (0, 1, 5)))


def test_recurrent_layers():
    def make(pick):
        op, direction = pick("RNN", "GRU", "LSTM"), pick("forward", "reverse", "bidirectional")
        sides, width = 1 + (direction == "bidirectional"), {"RNN": 5, "GRU": 15, "LSTM": 20}[op]
        inputs = [floats(4, 3, 2), floats(sides, width, 2), floats(sides, width, 5) / 2]
        inputs += [
            pick(None, floats(sides, 2 * width)),
            pick(None, np.int32([4, 1, 3]), np.int32([2, 0, 1])),
        ]
        inputs.append(pick(None, floats(sides, 3, 5)))
        options = {"direction": direction, "hidden_size": 5, "outputs": 2} | pick({}, {"clip": 0.7})
        if op == "GRU":
            options["linear_before_reset"] = pick(0, 1)
            if pick(0, 1):
                options["activations"] = ["HardSigmoid", "LeakyRelu"] * sides
                options |= {
                    "activation_alpha": [0.3, 0.1] * sides,
                    "activation_beta": [0.4] * sides,
                }
        if op == "LSTM":
            inputs += [pick(None, floats(sides, 3, 5, seed=1)), pick(None, floats(sides, 15))]
            options |= {"outputs": 3, "input_forget": pick(0, 1)}
        return op, inputs, options

    sweep(80, make)


@pytest.mark.parametrize(("centred", "limit", "least"), [(0, 3, 0.0), (1, 100, -9.0), (0, 5, 9.0)])
def test_non_max_suppression(centred, limit, least):
    scores = floats(2, 3, 30).round(1)  # with ties
    settings = i64(limit), f32(0.2), f32(least)
    boxes = abs(floats(2, 30, 4))
    model, feed = one_node("NonMaxSuppression", boxes, scores, *settings, center_point_box=centred)
    assert_compiles_once_and_matches(model, feed)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64, np.float32])
def test_integer_powers_wrap(dtype):
    bases, counts = [3, -7, 2, -1, 0], [100, 67, 64, 127, 0]
    model, feed = one_node("Pow", i64(*bases), np.array(counts, dtype))
    expected = [
        (base**count + 2**63) % 2**64 - 2**63 for base, count in zip(bases, counts, strict=True)
    ]
    assert scratchv.compile(model)(*feed.values()).tolist() == expected


def test_group_normalization_before_opset_21_has_a_scale_for_each_group():
    scale, bias = floats(2), floats(2, seed=1)
    old, feed = one_node("GroupNormalization", IMAGE, scale, bias, opset=18, num_groups=2)
    new, _ = one_node(
        "GroupNormalization", IMAGE, *np.repeat([scale, bias], 2, 1), opset=21, num_groups=2
    )
    assert_same(scratchv.interpret(old, feed), oracle(new, feed))


@pytest.mark.parametrize(("op", "factor"), [("Mul", 1e25), ("Div", 1e-25)])
def test_a_scale_is_not_folded_into_weights_that_it_would_overflow(op, factor):
    model = parse(
        f"(float[2,3] x) => (float[2,4] y) {{ p = MatMul(x, w)  y = {op}(p, factor) }}",
        w=floats(3, 4) * 1e20,
        factor=np.float32(factor),
    )
    assert_compiles_once_and_matches(model, {"x": floats(2, 3) * 1e-20})
