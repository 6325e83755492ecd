"""Targets that a user spells as an LLVM triple, with a CPU and features."""

import pytest

from scratchv import ScratchVError
from scratchv.backends.llvm.probing import resolve_target


def test_a_cpu_implies_its_features():
    m33 = resolve_target("thumbv8m.main-none-eabihf", "cortex-m33")
    assert (m33.microcontroller, m33.has_fma, m33.pointer_bits) == (True, True, 32)
    assert m33.has("dsp")
    m0 = resolve_target("thumbv6m-none-eabi")
    assert (m0.has_fma, m0.has("dsp"), m0.registers) == (False, False, 8)
    assert resolve_target("riscv32-unknown-elf", "sifive-e76").abi == "ilp32f"


def test_features_adjust_a_cpu_or_a_named_target():
    assert resolve_target("x86_64-linux-gnu", "haswell", "-avx2").vector_bytes == 16
    extended = resolve_target("rv32imc", features="zbb")
    assert (extended.has("m"), extended.has("zbb"), extended.abi) == (True, True, "ilp32")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("z80-none",), "there are: host"),
        (("riscv32-unknown-elf", "pentium"), "'pentium' is not a recognized processor"),
        (("riscv32-unknown-elf", "", "+wings"), "wings' is not a recognized feature"),
        (("riscv32-unknown-elf", "generic-rv64"), "requires an RV32 CPU"),  # LLVM aborts on this
        (("riscv32-unknown-elf", "help"), "is not the name of"),
        (("aarch64_be-linux-gnu",), "little-endian"),
    ],
)
def test_what_llvm_would_ignore_or_abort_on_is_an_error(capfd, arguments, words):
    with pytest.raises(ScratchVError, match=words):
        resolve_target(*arguments)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("triple", "magic"),
    [("arm64-apple-macosx", b"\xcf\xfa\xed\xfe"), ("x86_64-pc-windows-msvc", b"\x64\x86")],
)
def test_other_object_formats_get_their_weights(cli, tmp_path, triple, magic):
    (tmp_path / "net.dsl").write_text("input x: i8[4]\ny = x + i8([83, 101, 101, 110])\nreturn y\n")
    assert cli("compile", tmp_path / "net.dsl", "-o", tmp_path, "--target", triple).status == 0
    code = (tmp_path / "net.o").read_bytes()
    assert code.startswith(magic)
    assert b"Seen" + bytes(40) in code
