"""Targets that a user spells as an LLVM triple, with a CPU and features."""

import re
from dataclasses import replace

import pytest

from scratchv import ScratchVError
from scratchv.backends.llvm.machine import to_assembly
from scratchv.backends.llvm.probing import resolve_target
from scratchv.runtime.emulation.boards import emulated_board
from scratchv.targets import TARGETS
from tests.deploy.support import tool

FLOATS = "input x: f32[3]\ninput d: f64[3]\nreturn x * x, d * d\n"
INTEGERS = "cases/tflite_int8_conv_add_concat_mean_softmax/model.tflite"


def assembly(cli, model, folder, flags):
    outcome = cli("compile", model, "-o", folder, "--name", "net", "--emit", "asm", *flags.split())
    assert outcome.status == 0, outcome.err
    return (folder / "net.s").read_text()


def test_a_cpu_implies_its_features():
    m33 = resolve_target("thumbv8m.main-none-eabihf", "cortex-m33")
    assert (m33.short_of_ram, m33.has_fma, m33.pointer_bits) == (True, True, 32)
    assert m33.has("dsp")
    m0 = resolve_target("thumbv6m-none-eabi")
    assert (m0.has_fma, m0.has("dsp"), m0.registers) == (False, False, 8)
    assert resolve_target("riscv32-unknown-elf", "sifive-e76").abi == "ilp32f"


@pytest.mark.parametrize("name", [name for name in TARGETS if name.startswith("cortex")])
def test_a_named_core_is_described_as_llvm_knows_it(name):
    named = TARGETS[name]
    probed = resolve_target(name, named.cpu)
    assert replace(probed, name=name, features=named.features) == named
    assert emulated_board(probed) == emulated_board(named)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m4f"])
@pytest.mark.parametrize("emit", ["object", "asm"])
def test_an_object_links_with_either_float_abi(cli, samples, tmp_path, target, emit):
    flags = ["--target", target, *(["--emit", emit] if emit == "asm" else [])]
    assert cli("compile", samples / INTEGERS, "-o", tmp_path, "--name", "net", *flags).status == 0
    if emit == "asm":
        tool("arm-none-eabi-as", "net.s", "-o", "net.o", cwd=tmp_path)
    (tmp_path / "main.c").write_text("float half(float x) { return x / 2; }")
    for abi in ("soft", "hard"):
        flags = ["-mcpu=cortex-m4", f"-mfloat-abi={abi}", "-nostdlib", "-Wl,-enet_run,-zexecstack"]
        tool("arm-none-eabi-gcc", *flags, "main.c", "net.o", "-lgcc", cwd=tmp_path)


def test_the_header_names_the_flag_that_risc_v_needs(cli, samples, tmp_path):
    cli("compile", samples / INTEGERS, "-o", tmp_path, "--name", "net", "--target", "esp32p4")
    assert "-mabi=ilp32f" in (tmp_path / "net.h").read_text()


def test_features_adjust_a_cpu_or_a_named_target():
    assert resolve_target("x86_64-linux-gnu", "haswell", "-avx2").vector_bytes == 16
    assert resolve_target("rv32imc", features="+zve32x,+zvl32b").vector_bytes == 0
    extended = resolve_target("rv32imc", features="zbb")
    assert (extended.has("m"), extended.has("zbb"), extended.abi) == (True, True, "ilp32")


@pytest.mark.parametrize(
    ("flags", "multiplies"),
    [
        ("--target cortex-m4 --cpu cortex-m4", set()),
        ("--target thumbv8.1m.main-none-eabi --cpu cortex-m55", set()),
        ("--target cortex-m4 --cpu cortex-m4 --features +vfp4d16sp", {"vmul.f32"}),
        ("--target rv32imc --cpu sifive-e76", set()),
        ("--target rv64gc --cpu sifive-u74 --abi lp64f", {"fmul.s"}),
    ],
)
def test_a_cpu_uses_only_the_float_registers_of_the_abi(cli, tmp_path, flags, multiplies):
    (tmp_path / "net.dsl").write_text(FLOATS)
    text = assembly(cli, tmp_path / "net.dsl", tmp_path, flags)
    assert set(re.findall(r"\t([vf]mul\S*)", text)) == multiplies


@pytest.mark.parametrize(("triple", "byte_loads"), [("armv5te", 4), ("armv6", 4), ("armv7a", 0)])
def test_an_old_arm_core_reads_an_unaligned_word_by_the_byte(triple, byte_loads):
    text = "define i32 @f(ptr %at) { %word = load i32, ptr %at, align 1  ret i32 %word }"
    assert to_assembly(text, resolve_target(f"{triple}-none-eabi")).count("ldrb") == byte_loads


@pytest.mark.parametrize(
    ("assembler", "flags"),
    [
        ("riscv64-unknown-elf-as", "--target rv32imafc"),
        ("riscv64-unknown-elf-as", "--target rv64gcv"),
        ("riscv64-unknown-elf-as", "--target rv32imc --features +zba,+zbb,+zbs"),
        ("aarch64-linux-gnu-as", "--target aarch64 --cpu neoverse-n1"),
    ],
)
def test_gnu_as_takes_the_assembly_without_flags(cli, samples, tmp_path, assembler, flags):
    assembly(cli, samples / INTEGERS, tmp_path, flags)
    tool(assembler, "net.s", cwd=tmp_path)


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
