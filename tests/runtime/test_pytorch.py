"""PyTorch's ways in, beside eager mode. Exporting is slow, so each export serves many checks."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import scratchv
from scratchv.errors import InputError, UnsupportedError
from scratchv.frontends.pytorch import tensors
from scratchv.frontends.pytorch.exporting import Export

REGISTRY = functools.cache(ONNXRegistry.from_torchlib)  # making it is half of a small export


@pytest.fixture(autouse=True)
def _inference(monkeypatch):
    monkeypatch.setattr(ONNXRegistry, "from_torchlib", staticmethod(REGISTRY))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def exports(monkeypatch):
    made, make = [], Export.__init__
    monkeypatch.setattr(Export, "__init__", lambda *a: made.append(make(*a)))
    return made


def test_one_graph_serves_every_size_and_keeps_views_and_writes(exports):
    def function(x, total, scale):
        total[0].add_(x.sum())
        y = x.t() * scale
        return y, y[1], total[1:].t(), x.shape[0] + scale, None

    compiled = torch.compile(function, backend="scratchv", dynamic=True)
    for rows, scale in [(3, 7), (5, 9), (4, -2)]:
        x, ours = torch.randn(rows, 6), torch.randn(rows, 2)
        theirs = ours.clone()
        results = compiled(x, ours, scale), function(x, theirs, scale)
        for result in results:
            result[1].add_(1)
            result[2].mul_(2)
        assert_close((results[0], ours), (results[1], theirs), check_stride=True)
    assert len(exports) == 1


def test_a_graph_follows_its_weights_and_stops_compiling(exports, monkeypatch):
    monkeypatch.setattr("scratchv.torch_backend._FROZEN_SETS", 1)
    module, x = nn.Linear(4, 4096), torch.randn(2, 4)
    array = module.weight.detach().numpy()
    compiled = torch.compile(module, backend="scratchv", options={"threads": 1})
    for count in (1, 2, 2):
        assert_close(compiled(x), module(x))
        assert_close(compiled(x), module(x))
        assert len(exports) == count
        array[2000, 2] += 1
    with torch.enable_grad(), pytest.raises(InputError, match="no_grad"):
        compiled(x)


def test_what_the_exporter_lacks_or_gets_wrong():
    attention = nn.MultiheadAttention(4, 2, batch_first=True).eval()
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()
    padding = torch.tensor([[False, False, True], [False] * 3])
    earlier = torch.ones(3, 3).tril(-1).bool()  # its first row is all masked

    def function(x, norm):
        heads, group = x.expand(1, 2, 3, 4), x[None, :1]
        return (
            attention(x, x, x, key_padding_mask=padding),
            layer(x, earlier),
            functional.scaled_dot_product_attention(heads, group, group, earlier, enable_gqa=True),
            norm(x),
        )

    x, ours, theirs = torch.randn(2, 3, 4), nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    assert_close(torch.compile(function, backend="scratchv")(x, ours), function(x, theirs))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_what_pytorchs_tracer_gets_wrong():
    def function(x, target):
        modes = "nearest", "bilinear"
        resized = [functional.interpolate(x, scale_factor=(1.1, 2.1), mode=m) for m in modes]
        return resized, functional.multi_margin_loss(x[0, 0], target, reduction="none")

    x, target = torch.randn(1, 1, 5, 7), torch.arange(5)
    x[0, 0, 1, 1], x[0, 0, 3, 5] = torch.inf, torch.nan
    compiled = torch.compile(function, backend="scratchv")
    assert_close(compiled(x, target), function(x, target), equal_nan=True)


class Mistranslated(nn.Module):
    """Each of these comes out wrong, or not at all, from the exporter alone."""

    def forward(self, x, large, index, image):
        grid, plane, wide = x[1:].view(3, 3), image[0, 0], x[4:6].double()
        resize = functional.interpolate
        return {
            "epsilon": x + 1e-9,
            "log1p": torch.special.log1p(x),
            "expm1": x.expm1(),
            "atan2": torch.atan2(x[:, None], x),
            "clamp": x.clamp(min=0),
            "floor_divide": x // 0.1,
            "remainder": x % -0.7,
            "logaddexp": torch.logaddexp(x * 9, x),
            "logsigmoid": functional.logsigmoid(x * 9),
            "erfc": (x / 4).erfc(),
            "sign": (x.sign(), x.signbit(), (-x).signbit(), x.bfloat16().copysign(-1).signbit()),
            "float64": (wide * 0.1 == wide * torch.tensor(0.1, dtype=torch.float64)),
            "float16": plane.half() / 1e5,
            "trunc": large.div(-3, rounding_mode="trunc"),
            "floor": large.div(-3, rounding_mode="floor"),
            "mean": index.float().scatter_reduce_(
                0, index, index * 3.0, "mean", include_self=False
            ),
            "integer_mean": large.scatter_reduce(0, index, index, "mean"),
            "amax": x.flip(0).scatter_reduce(0, index - 1, x, "amax", include_self=False),
            "diagonal": grid.diagonal(1),
            "beta": torch.baddbmm(grid, plane[None, :3, :3], plane[None, :3, :3], beta=0),
            "narrow": x.narrow(0, -2, 2),
            "median": (grid.median(1).values, plane.median()),
            "smoothing": functional.cross_entropy(plane[:4], index, label_smoothing=0.2),
            "divisor": functional.avg_pool2d(image, 3, 2, 1, True, divisor_override=2),
            "bilinear": resize(image, scale_factor=1.5, mode="bilinear"),
            "antialias": resize(image, scale_factor=0.7, mode="bilinear", antialias=True),
            "nearest": resize(torch.arange(78.0)[None, None] + x[0], 66),
            "bytes": resize((image * 99).byte(), (3, 9), mode="bicubic"),
            "pool": functional.max_pool1d(x.sqrt()[None], 5, return_indices=True),
            "unique": x.sqrt().unique(return_counts=True),
            "power": (large**70, 3 ** large.abs()),
            "einsum": torch.einsum("ij->i", (plane * 2**29).int()),
            "take": plane.take(index - 1)[None].squeeze((0, -1)).subtract(1.5),
            "itself": index,
            "arange": torch.arange(0.1, 1.1),
            "hamming": torch.hamming_window(5),
            "multinomial": torch.multinomial(plane[0] ** 9, 7).sort().values,
        }


def test_operators_that_the_exporter_gets_wrong():
    x = torch.tensor([0, -0.0, 1e-9, -1e-5, 0.9, -1, 30, torch.inf, -torch.inf, torch.nan])
    large, index = torch.tensor([2**50 + 1, -(2**40), 7, -9]), torch.tensor([1, 1, 3, 1])
    inputs = x, large, index, torch.rand(1, 1, 5, 7) + 1
    model = scratchv.compile(Mistranslated(), example_inputs=inputs)
    wanted = pytree.tree_leaves(Mistranslated()(*inputs))
    names = [port.name for port in model.outputs]
    ours, theirs = (dict(zip(names, side, strict=True)) for side in (model(*inputs), wanted))
    assert_close(ours, theirs, rtol=1e-6, atol=0, equal_nan=True)


class Doubles(nn.Module):
    def forward(self, x):
        return (
            x.abs().log10(),
            functional.leaky_relu(x, 0.1),
            torch.addmm(x, x, x, alpha=0.1, beta=0.3),
            functional.layer_norm(x, (4,), eps=0.1),
            functional.instance_norm(x[None], eps=0.1),
            functional.interpolate(x[None, None], (3, 7), mode="bilinear"),
        )


def test_float64_keeps_every_digit_of_a_constant():
    x = torch.randn(4, 4, dtype=torch.float64)
    model = scratchv.compile(Doubles(), example_inputs=(x,))
    assert_close(model(x), Doubles()(x), rtol=0, atol=1e-13)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.shift = nn.Parameter(torch.randn(3)), torch.randn(3)

    def forward(self, x, gain):
        y = x * self.weight * gain + self.shift
        return {"y": -y if x.shape[0] > 4 else y, "nothing": None}


def test_a_module_follows_sizes_branches_and_weights(exports):
    module = Branching()
    model = scratchv.compile(module, example_inputs=(torch.ones(2, 3), 2))
    for rows, count in [(2, 1), (3, 2), (4, 2), (5, 3), (9, 3), (2, 3)]:
        x = torch.randn(rows, 3)
        assert_close(model.run({"x": x}), {"y": module(x, 2)["y"]})
        assert len(exports) == count
    module.shift = module.shift + 1
    wanted = module(x, 2)["y"]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model))(x), wanted, atol=1e-6)
    assert isinstance(model(x.numpy()), np.ndarray)
    y = torch.empty(2, 3)
    assert model.run({"x": x}, out={"y": y})["y"] is y
    assert_close(y, wanted)
    with torch.enable_grad(), pytest.raises(InputError, match="no_grad"):
        model(x.requires_grad_())
    with pytest.raises(InputError, match="meta"):
        model(x.to("meta"))


def test_a_module_follows_its_settings():
    module, x = nn.Sequential(nn.LeakyReLU(0.1)), torch.tensor([-1.0, 2.0])
    model = scratchv.compile(module, example_inputs=(x,))
    module[0].negative_slope = 0.5
    assert model(x).tolist() == [-0.5, 2]


@pytest.mark.filterwarnings("ignore::FutureWarning")  # the exporter, about its own code
def test_exported_programs():
    module, x = nn.Linear(3, 2), torch.randn(5, 3)
    rows = torch.export.Dim("rows", max=8)
    program = torch.export.export(module, (torch.ones(2, 3),), dynamic_shapes=[{0: rows}])
    stripped = copy.copy(program)
    stripped.example_inputs = None
    model = scratchv.compile(stripped)
    module.load_state_dict(nn.Linear(3, 2).state_dict())
    assert_close(model(x), module(x))
    with pytest.raises(InputError, match="<= 8"):
        model(torch.ones(9, 3))
    assert_close(scratchv.compile(torch.onnx.export(program, verbose=False))(x), module(x))


def test_conditions_that_only_the_exporter_meets(exports):
    def function(x):
        pools = functional.adaptive_max_pool2d(x, 3), functional.adaptive_avg_pool2d(x, (3, 5))
        sizes = x + -x.shape[2] // 4, x + int(x.shape[2] * 0.7)  # 63 of 90 in float32, not 62
        return pools, sizes, x.cumprod(1), [-part for part in x.chunk(2, 2)]

    compiled = torch.compile(function, backend="scratchv", dynamic=True)
    for x in torch.randn(1, 4, 6), torch.randn(1, 3, 90), torch.randn(1, 8, 14):
        assert_close(compiled(x), function(x))
    assert len(exports) == 2  # the first is only for products of up to 4


def test_refusals():
    x = torch.randn(2, 3)
    with pytest.raises(InputError, match="needs example_inputs"):
        scratchv.compile(nn.ReLU())
    with pytest.raises(InputError, match="only for"):
        scratchv.compile("net.onnx", example_inputs=(x,))
    with pytest.raises(UnsupportedError, match=r"cannot export.*reduction dim"):
        scratchv.compile(nn.Linear(4, 4), example_inputs=x)
    with pytest.raises(UnsupportedError, match=r"cannot export `y = x \* self.weight \* gain"):
        scratchv.compile(Branching(), example_inputs=(x.T, 2))
    with pytest.raises(UnsupportedError, match=r"running_mean.*eval"):
        scratchv.compile(nn.BatchNorm1d(3), example_inputs=x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_tensors_pass_both_ways_without_a_copy(dtype):
    tensor = torch.ones(2, 3, dtype=dtype)
    array = tensors.as_array(tensor)
    assert array.tolist() == tensor.tolist()
    back = tensors.as_tensor(array)
    assert (back.data_ptr(), back.dtype) == (tensor.data_ptr(), dtype)
