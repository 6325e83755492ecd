"""Fresh dumps. What Triton emitted and reserved is the oracle for what is derived from TTGIR."""

import json
import re

import pytest

from scratchv import anatomy


def check(compiled):
    ttgir, llir, ptx = (compiled.asm[stage] for stage in ("ttgir", "llir", "ptx"))
    for stage in ("ttir", "ttgir", "llir", "ptx"):
        assert anatomy.detect_stage(compiled.asm[stage]) == stage
    emitted = re.findall(r"(?:\bmma\.sync|wgmma\.mma_async|tcgen05\.mma)\S*", ptx)
    path = anatomy.data_path(ttgir, ptx)
    assert path.mma_expected == path.emitted.total() == len(emitted)
    assert anatomy.data_path(ttgir, llir).emitted == path.emitted
    named = set(re.findall(r"m\d+n\d+k\d+", " ".join(emitted)))
    assert {str(t.instruction) for t in path.tilings if t.issuer != "thread"} == named
    assert (anatomy.mma_shape(ptx) is None) == (not named)
    assert path.shared_bytes == compiled.metadata.shared
    return path


@pytest.mark.parametrize(
    ("arch", "tile", "options", "issuer"),
    [
        (80, (128, 64, 32), {"num_warps": 8, "num_stages": 4}, "warp"),
        (80, (32, 32, 16), {"operand": "fp32"}, "warp"),
        (86, (32, 32, 64), {"operand": "i8", "result": "i32"}, "warp"),
        (86, (16, 16, 16), {"operand": "bf16", "num_stages": 1}, "warp"),
        (86, (16, 16, 16), {"operand": "fp32", "precision": "ieee"}, None),
        (90, (128, 32, 64), {"num_warps": 8}, "warp group"),
        (90, (128, 64, 32), {"num_ctas": 2}, "warp group"),
        (100, (128, 32, 64), {}, "thread"),
    ],
)
def test_products(triton_kernels, arch, tile, options, issuer):
    path = check(triton_kernels.compile_product(arch, tile, **options))
    assert path.to_json()["mma_issuer"] == issuer
    if tile[0] > 16 and "num_ctas" not in options:  # nothing is done twice, or by another block
        one = path.tilings[0].instruction
        assert path.mma_total * one.m * one.n * one.k == tile[0] * tile[1] * tile[2]


@pytest.mark.parametrize("arch", [80, 100])
def test_attention(triton_kernels, arch):
    types, sizes = ["*fp16"] * 4 + ["i32"], {"BM": 64, "BN": 32, "D": 32}
    path = check(triton_kernels.compile_kernel(triton_kernels.attention, types, sizes, arch))
    assert len(path.step_tilings) == 2


def test_a_batched_product(triton_kernels):
    types, sizes = ["*fp16", "*fp16", "*fp32"], {"B": 8, "S": 16}
    path = check(triton_kernels.compile_kernel(triton_kernels.batched, types, sizes, 86))
    assert path.mma_total == 8 * 2


def test_a_kernel_of_the_users_own(triton_kernels):
    signature = {"x": "*fp32", "peaks": "*fp32", "places": "*i32"}
    result = anatomy.dissect_kernel(
        triton_kernels.row_peaks, signature, {"R": 2, "C": 256}, arch="sm_90", num_warps=2
    )
    ttir, ttgir, _, ptx = result.to_json()["files"]
    assert (ttir["ops"]["tt.reduce"], ttir["ops"]["tt.scan"], ttgir["num_warps"]) == (1, 1, 2)
    assert ptx["mma_count"] == 0
    assert result.to_text().startswith("row_peaks on sm_90")
    assert "peak, place = tl.max(" in result.to_html()


def test_a_models_kernels(cli, triton_kernels, save_layers):
    outcome = cli("anatomy", save_layers(), "--target", "triton", "--arch", "sm_90", "--json")
    stages = [file["stage"] for file in json.loads(outcome.out)["files"]]
    # The two dense layers share one kernel.
    assert stages == ["graph", "fused", *["ttir", "ttgir", "llir", "ptx"] * 2]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--arch", "sm_86"], 2), (["--target", "triton", "--arch", "ampere"], 1)],
)
def test_a_bad_arch_is_refused(cli, save_layers, arguments, status):
    outcome = cli("anatomy", save_layers(), *arguments)
    assert (outcome.status, outcome.out) == (status, "")
