"""The functions on a dump's text, with excerpts written by hand."""

import pytest

from scratchv import ScratchVError, anatomy
from scratchv.anatomy.dumps.layouts import BlockedLayout
from scratchv.anatomy.dumps.reading import read_dump

TTIR = """\
#loc = loc("/home/ttg.blocked/ttg.py":3:1)
module {
  tt.func public @ttg.sum(%p: !tt.ptr<f32> loc("p"(#loc))) attributes {noinline = false} {
    // %0 = ttg.local_alloc : () -> !ttg.memdesc<4xf32, #shared, #smem>
    %c-1_i32 = arith.constant -1 : i32 loc(unknown)
    %x = tt.splat %p : !tt.ptr<f32> -> tensor<8x!tt.ptr<f32>> loc(#loc1)
    %a, %b = tt.split %y : tensor<8x2xf32> -> tensor<8xf32> loc(#loc1)
    %r:2 = "tt.reduce"(%a, %b) <{axis = 0 : i32}> ({
    ^bb0(%u: f32, %v: f32):
      %s = arith.addf %u, %v : f32 loc(#loc3)
      tt.reduce.return %s : f32 loc(#loc3)
    }) : (tensor<8xf32>) -> f32 loc(#loc4)
    tt.print "} llvm.nvvm. .version 8.0 tt.dot" {hex = false} : %r#0 : f32 loc("b.py":9:2)
    tt.return loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("x"("k.py":5:7))
#loc2 = loc("standard.py":200:1)
#loc3 = loc(callsite(#loc2 at #loc4))
#loc4 = loc("k.py":6:9)
"""

# As Triton 3.1 writes it.
OLD_TTGIR = """\
#blocked = #triton_gpu.blocked<{sizePerThread = [1, 8], threadsPerWarp = [8, 4], \
warpsPerCTA = [8, 1], order = [1, 0]}>
#loc = loc("k.py":1:0)
#mma = #triton_gpu.nvidia_mma<{versionMajor = 2, versionMinor = 0, warpsPerCTA = [4, 2], \
instrShape = [16, 8]}>
#shared = #triton_gpu.shared<{vec = 8, order = [1, 0], hasLeadingOffset = false}>
module attributes {"triton_gpu.num-ctas" = 1 : i32, "triton_gpu.num-warps" = 8 : i32} {
  tt.func public @old(%arg0: !tt.ptr<f16>) {
    %0 = triton_gpu.local_alloc  : () -> !tt.memdesc<3x128x32xf16, #shared, mutable>
    %1 = triton_gpu.memdesc_subview %0[%c0, %c0, %c0] : \
!tt.memdesc<3x128x32xf16, #shared, mutable> -> !tt.memdesc<128x32xf16, #shared, mutable>
    %2 = triton_gpu.async_copy_global_to_local %p, %1 : \
tensor<128x32x!tt.ptr<f16, 1>, #blocked> -> <128x32xf16, #shared, mutable>
    %3 = scf.for %k = %c0 to %n step %c1 iter_args(%s = %z) -> (tensor<128x64xf32, #mma>) : i32 {
      %4 = tt.dot %a, %b, %s : \
tensor<128x32xf16, #triton_gpu.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>> * \
tensor<32x64xf16, #triton_gpu.dot_op<{opIdx = 1, parent = #mma, kWidth = 2}>> -> \
tensor<128x64xf32, #mma>
      scf.yield %4 : tensor<128x64xf32, #mma>
    }
    triton_gpu.local_dealloc %0 : !tt.memdesc<3x128x32xf16, #shared, mutable>
    %5 = triton_gpu.local_alloc %h : (tensor<8x8xf16, #blocked>) -> !tt.memdesc<8x8xf16, #shared>
    tt.return
  }
}
"""

LLIR = r"""
@global_smem = external addrspace(3) global [0 x i8], align 16
define void @k(ptr addrspace(1) %0) !dbg !4 {
  %2 = tail call i32 asm "mov.u32 $0, %ctaid.x;", "=r"(), !dbg !5
  %3 = call { i32 } asm sideeffect "mov.u32 $0, 0x0;\0A\09@$2 ld.global.b32 { $0 }, [ $1 ];", "=r"()
  %4 = call { i32 } asm "mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.u8.s32 { $0 };", "=r"()
  tail call void @llvm.nvvm.cp.async.commit.group(), !dbg !6
  ret void
}
declare { i32 } @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.b16.p3(ptr addrspace(3))
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
!1 = !DIFile(filename: "k.py", directory: "/home")
!4 = distinct !DISubprogram(name: "k", scope: !1, file: !1, line: 3)
!5 = !DILocation(line: 4, column: 2, scope: !4)
!6 = !DILocation(line: 200, column: 1, scope: !7, inlinedAt: !5)
"""

PTX = """\
// tt.func, #ttg.blocked and mma.sync.aligned.m8n8k4 are only mentioned
.version 8.4
.target sm_90a
.extern .shared .align 16 .b8 global_smem[];
.visible .entry k(
\t.param .u64 k_param_0
)
{
\t.reg .b32 %r<3>;
\t.loc 1 4 2
\tmov.u32 %r1, %ntid.x;
$L__BB0_1:
\t// begin inline asm
\t.loc 1 5 2
\t{ .reg .pred p; again: @!p bra.uni again; }
\t// end inline asm
\twgmma.fence.sync.aligned;
\t.loc 2 200 1, function_name $L__info, inlined_at 1 7 3
\t@%p1 wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {%r1}, %rd1, %rd2;
\twgmma.wait_group.sync.aligned 0;
\tcall.uni (retval0),
\tvprintf,
\t(param0);
\tret;
}
\t.file 1 "/home/a;b/k.py"
\t.section .debug_info
\t{
.b8 107
\t}
"""
SAMPLES = {"ttir": TTIR, "ttgir": OLD_TTGIR, "llir": LLIR, "ptx": PTX}


@pytest.mark.parametrize("stage", SAMPLES)
def test_a_stage_is_known_by_its_code_and_not_by_its_strings(stage):
    assert anatomy.detect_stage(SAMPLES[stage]) == stage


def test_an_excerpt_on_one_line_has_a_stage():
    assert anatomy.detect_stage("module { tt.func public @k() { tt.return } }") == "ttir"
    assert anatomy.detect_stage('module attributes {"ttg.num-warps" = 4 : i32} {}') == "ttgir"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "PTX starts with .version 8.0, and TTIR has\ntt.func in it. We define llvm.nvvm. later.",
        "define i32 @on_a_cpu() {\n  ret i32 0\n}",
        "module {\n  func.func @f() {\n    %0 = arith.constant 0 : i32\n  }\n}",
        '{"ops": {"tt.load": 2}, "stage": "ttir"}',
    ],
)
def test_other_text_is_refused(text):
    with pytest.raises(ScratchVError, match="none of Triton's stages"):
        anatomy.detect_stage(text)


@pytest.mark.parametrize("stage", SAMPLES)
def test_line_endings_and_a_bom_change_nothing(stage):
    assert read_dump("\ufeff" + SAMPLES[stage].replace("\n", "\r\n")) == read_dump(SAMPLES[stage])


def test_ops_with_several_results_or_quotes_are_counted():
    names = "func splat split reduce reduce.return print return"
    expected = [*(f"tt.{name}" for name in names.split()), "arith.constant", "arith.addf"]
    assert anatomy.mlir_ops(TTIR) == dict.fromkeys(expected, 1)


def test_layout_aliases_have_their_parameters():
    aliases = anatomy.layout_aliases(OLD_TTGIR + "#smem = #ttg.shared_memory\n")
    assert list(aliases) == ["blocked", "mma", "shared", "smem"]
    assert aliases["mma"].kind == "nvidia_mma"
    assert aliases["shared"].parameters == {"vec": 8, "order": [1, 0], "hasLeadingOffset": False}
    assert (aliases["smem"].kind, aliases["smem"].parameters) == ("shared_memory", {})


def test_an_encoding_may_hold_commas():
    operand = "#triton_gpu.dot_op<{opIdx = 1, parent = #mma, kWidth = 2}>"
    encodings = anatomy.tensor_encodings(OLD_TTGIR)
    assert encodings[f"tensor<32x64xf16, {operand}>"] == operand
    assert encodings["tensor<128x32x!tt.ptr<f16, 1>, #blocked>"] == "#blocked"
    assert set(anatomy.tensor_encodings(TTIR).values()) == {None}


def test_ptx_instructions_leave_out_directives_labels_and_predicates():
    assert list(anatomy.ptx_instructions(PTX)) == [
        "mov.u32",
        "bra.uni",
        "wgmma.fence.sync.aligned",
        "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32",
        "wgmma.wait_group.sync.aligned",
        "call.uni",
        "ret",
    ]


def test_llvm_ir_holds_instructions_as_assembly_and_intrinsics_but_not_as_declarations():
    assert anatomy.ptx_instructions(LLIR) == {
        "mov.u32": 2,
        "ld.global.b32": 1,
        "mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.u8.s32": 1,
        "cp.async.commit.group": 1,
    }


def test_an_mma_shape_has_its_four_types():
    assert anatomy.mma_shape(LLIR).explain() == (
        "D (16x8 s32) = A (16x32 s8) x B (32x8 u8) + C (16x8 s32)"
    )
    shape = anatomy.mma_shape(PTX)
    assert (str(shape), shape.d, shape.a, shape.b, shape.c) == (
        ("m64n128k8", "f32", "tf32", "tf32", "f32")
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TTIR, "block_tensor pointer_tensor"),
        (
            OLD_TTGIR,
            "block_tensor pointer_tensor high_level_dot layout_encoding shared_memory async_copy",
        ),
        (LLIR, "program_id mma_instruction"),
        (PTX, "mma_instruction virtual_registers"),
    ],
    ids=SAMPLES,
)
def test_a_concept_must_be_used_and_not_just_declared(text, expected):
    assert anatomy.concepts(text) == set(expected.split())


def test_the_older_prefix_gives_the_data_path():
    path = anatomy.data_path(OLD_TTGIR)
    # 128 / (4 warps x 16) rows, 64 / (2 warps x 8) columns, and 32 / 16 deep.
    assert (path.mma_per_warp, path.mma_total) == (2 * 4 * 2, 16 * 8)
    assert [(b.slots, b.type.bytes) for b in path.buffers] == [(3, 3 * 128 * 32 * 2), (1, 128)]
    assert path.shared_bytes == 3 * 128 * 32 * 2  # the first is gone before the second comes


def test_a_count_that_differs_is_not_called_equal():
    assert "Counted in the PTX: 1, not 16" in anatomy.data_path(OLD_TTGIR, PTX).explain_mma()[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TTIR, {"tt.split": "k.py:5:7", "addf": "k.py:6:9", '"tt.reduce"': "k.py:6:9", "-1 :": ""}),
        (LLIR, {"ctaid": "k.py:4:2", "commit": "k.py:4:2", "ret void": ""}),
        (PTX, {"%ntid": "k.py:4:2", "again": "k.py:4:2", "mma_async": "k.py:7:3"}),
    ],
    ids=["ttir", "llir", "ptx"],
)
def test_inlined_code_comes_from_its_call(text, expected):
    lines = read_dump(text).lines
    found = {word: next(line.position for line in lines if word in line.text) for word in expected}
    assert found == expected


def test_the_holder_of_each_element_of_a_blocked_layout():
    layout = BlockedLayout([2, 2], [8, 4], [1, 2], order=[1, 0])
    assert [layout.holder((0, column)) for column in (0, 1, 2, 7, 8, 16)] == (
        [(0, 0), (0, 0), (0, 1), (0, 3), (1, 0), (0, 0)]
    )
    assert [layout.holder((row, 2)) for row in (1, 2, 15)] == [(0, 1), (0, 5), (0, 29)]
    by_columns = BlockedLayout([1, 1], [8, 4], [2, 2], order=[0, 1])
    assert [by_columns.holder(index) for index in [(1, 0), (0, 1), (8, 0), (0, 4)]] == (
        [(0, 1), (0, 8), (1, 0), (2, 0)]
    )


def test_the_annotated_listing_explains_beneath_the_line():
    lines = anatomy.annotate(OLD_TTGIR).splitlines()
    allocation = next(number for number, line in enumerate(lines) if "local_alloc" in line)
    assert "24,576 bytes of shared memory: 3 buffers of 128x32xf16" in lines[allocation + 1]


def test_a_buffer_has_its_slots_under_any_name():
    renamed = OLD_TTGIR.replace("memdesc_subview %0[", "memdesc_subview %in_a_partition[")
    assert anatomy.data_path(renamed).buffers[0].slots == 3
