"""Arm's vector units take subnormal floats for zero. NumPy gives IEEE's results."""

import re

import numpy as np
import pytest

import scratchv
from scratchv.backends.llvm.machine import to_assembly
from scratchv.backends.llvm.probing import resolve_target
from scratchv.ir import parse
from scratchv.lowering.kernels.flushing import ignores_flushing
from scratchv.targets import TARGETS
from tests.deploy.support import adjusted

PROGRAM = """func @main(%x: f32[2,8], %w: f32[8,8], %q: i8[16]) {
  %product = matmul %x, %w
  %positive = gt %x, 0.0
  %scaled = div %x, 1e-40
  %steps = cast %scaled to=i32
  %wide = cast %q to=f32
  %small = mul %wide, 1e-42
  return %product, %positive, %steps, %small
}"""


def test_helium_flushes_only_when_it_is_asked_to():
    tiny, q = np.float32(1e-40), np.arange(16, dtype=np.int8)
    x = q.reshape(2, 8) * tiny
    inputs = {"x": x, "w": 2 * np.eye(8, dtype=np.float32), "q": q}
    expected = 2 * x, x > 0, (x / tiny).astype(np.int32), q * np.float32(1e-42)
    outputs = scratchv.compile(parse(PROGRAM), target=adjusted("cortex-m55")).run(inputs)
    for found, wanted in zip(outputs.values(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    flushing = scratchv.compile(parse(PROGRAM), target=adjusted("cortex-m55 +mve.fp"))
    assert not flushing.run(inputs)["product"].any()


def test_a_cores_name_does_not_ask_for_it():
    assert not TARGETS["cortex-m85"].vector_floats
    assert not resolve_target("thumbv8.1m.main-none-eabihf", "cortex-m55").vector_floats


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%a = div %x, 0.03; %b = round %a; %c = add %b, -14.0; %y = min %c, 127.0", True),
        ("%a = mul %n, %x; %b = add %a, 12582912.0; %y = bitcast %b to=i32", True),
        ("%a = sub %n, 3.0; %y = mul %a, 0.004", True),
        ("%a = div %x, 2e-38; %y = round %a", False),
        ("%a = mul %n, %x; %y = add %a, 1e-30", False),
        ("%y = mul %n, %x", False),
        ("%y = div %n, 3e38", False),
        ("%y = cast %x to=bool", False),
        ("%a = bitcast %i to=f32; %y = gt %a, 0.0", False),
    ],
)
def test_quantised_layers_keep_heliums_floats(body, expected):
    lines = "\n".join(["%n = cast %i to=f32", *body.split("; "), "return %y"])
    kernel = parse(f"func @main(%x: f32[4], %i: i32[4]) {{\n{lines}\n}}").entry
    assert ignores_flushing(kernel) is expected


def test_scalar_floats_stay_out_of_neon():
    text = """define float @f(float %a, float %b) {
      %larger = call float @llvm.maximum.f32(float %a, float %b)
      %sum = fadd float %larger, %a
      ret float %sum
    }"""
    assembly = to_assembly(text, resolve_target("armv7-apple-ios", "cortex-a8", "+neon"))
    assert set(re.findall(r"\.f32\t([sdq])", assembly)) == {"s"}
