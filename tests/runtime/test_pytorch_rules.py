"""Decompositions beside eager mode's kernels. With no export, many cases are cheap."""

import itertools
import random

import pytest
import torch
from torch.testing import assert_close

from scratchv.frontends.pytorch.decompositions.table import RULES, aten


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def spoilt(*shape, share=0.05):
    special = torch.tensor([torch.nan, torch.inf, -torch.inf])[torch.randint(3, shape)]
    return torch.where(torch.rand(shape) < share, special, torch.randn(shape))


def assert_as_eager(op, *args, part=lambda result: result, **options):
    ours, theirs = (part(each(*args, **options)) for each in (RULES[op], op))
    assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize(
    "name",
    [
        "upsample_nearest1d",
        "upsample_nearest2d",
        "_upsample_nearest_exact2d",
        "upsample_linear1d",
        "upsample_bilinear2d",
        "upsample_trilinear3d",
        "upsample_bicubic2d",
        "_upsample_bilinear2d_aa",
        "_upsample_bicubic2d_aa",
        "_upsample_lanczos2d_aa",
    ],
)
def test_resizing(name):
    rank = int(name.removesuffix("_aa")[-2])
    shape = (1, 2, 9, 7, 4)[: 2 + rank]
    images = [spoilt(*shape), torch.randint(256, shape, dtype=torch.uint8)][: 1 + (rank == 2)]
    corners = [[]] if "nearest" in name else [[False], [True]][: 1 + ("lanczos" not in name)]
    scales = [(None, each[:rank]) for each in ([1.05, 2.05, 0.5], [0.4, 1.6, 1.0])]
    targets = [([4, 7, 5][:rank], None), ([70, 64, 2][:rank], None), *scales]
    for x, flag, (size, scale) in itertools.product(images, corners, targets):
        assert_as_eager(getattr(aten, name).vec, x, size, *flag, scale)


def test_antialiasing_to_one_column():
    """For a contiguous image, eager mode repeats the first row. Transposed, it is right."""
    op, x = aten._upsample_bilinear2d_aa.default, torch.rand(1, 1, 6, 5)
    assert_close(RULES[op](x, [3, 1], False), op(x.mT, [1, 3], False).mT)


@pytest.mark.parametrize(("rank", "mode"), [(2, 0), (2, 1), (2, 2), (3, 0), (3, 1)])
def test_sampling(rank, mode):
    x, grid = spoilt(2, 2, *(5, 6, 2)[:rank]), spoilt(2, *[5] * rank, rank)
    for padding, corners in itertools.product(range(3), (False, True)):
        assert_as_eager(aten.grid_sampler.default, x, grid, mode, padding, corners)


def test_reductions():
    x, labels = spoilt(40, 5, share=0.2), torch.randint(-1, 5, (40, 5))
    assert_as_eager(aten.var_mean.correction, x, [1])
    assert_as_eager(aten.std_mean.correction, x.view(-1, 2, 2), [1, 2], keepdim=True)
    assert_as_eager(aten.multi_margin_loss.default, x, labels[:, 0].abs(), 2, 0.5, x[0], 0)
    assert_as_eager(aten.multilabel_margin_loss_forward.default, x, labels, 0)
    assert_as_eager(aten.lerp.Tensor, x, x.flip(0), x.flip(1))
    assert_as_eager(aten.adaptive_max_pool2d.default, x[None], [7, 2])
    for right in False, True:
        assert_as_eager(aten.searchsorted.Tensor, x.sort().values, x.flip(0), right=right)
        assert_as_eager(aten.bucketize.Tensor, x, x[:, 0].sort().values, right=right)
    indices, offsets = torch.randint(9, (30,)), torch.tensor([0, 0, 3, 4, 9, 9, 20, 30])
    for mode, has_end, padding in itertools.product(range(3), (False, True), (None, 2, -35)):
        bags = x, indices, offsets, False, mode, False, None, has_end, padding
        assert_as_eager(aten.embedding_bag.padding_idx, *bags, part=lambda result: result[0])


def test_equal_medians():
    assert_as_eager(aten.median.dim, spoilt(50, 20, share=0.02).round(), 1)


def test_spaced_integers():
    draw = random.Random(0).randint
    for limit in [50, 2**30, 2**60] * 30:
        ends, count = (draw(-limit, limit), draw(-limit, limit)), draw(0, 99)
        assert_as_eager(aten.linspace.default, *ends, count, dtype=torch.int64)
