"""A loop of nothing but multiply-adds, to measure what the machine can do at best."""

from __future__ import annotations

from scratchv.ir.dtypes import DataType
from scratchv.targets import Target


def peak_text(target: Target) -> tuple[str, int]:
    """The text of `void @sv_peak(ptr data, i32 trips)`, and the operations in one trip.

    `data` is one vector of zeros. There are as many independent sums as registers allow, which
    hides the instruction's latency.
    """
    lanes, sums = target.lanes(DataType.FLOAT32), range(min(24, target.registers - 4))
    vector = f"<{lanes} x float>"
    lines = [
        'define void @sv_peak(ptr %data, i32 %trips) nounwind "min-legal-vector-width"="512" {',
        "entry:",
        f"  %factor = load volatile {vector}, ptr %data, align 4",
        *(f"  %first{n} = load volatile {vector}, ptr %data, align 4" for n in sums),
        "  br label %loop",
        "loop:",
        "  %left = phi i32 [ %trips, %entry ], [ %left.next, %loop ]",
        *(f"  %sum{n} = phi {vector} [ %first{n}, %entry ], [ %next{n}, %loop ]" for n in sums),
        *(
            f"  %next{n} = call {vector} @llvm.fmuladd"
            f"({vector} %sum{n}, {vector} %factor, {vector} %factor)"
            for n in sums
        ),
        "  %left.next = sub i32 %left, 1",
        "  %more = icmp sgt i32 %left.next, 0",
        "  br i1 %more, label %loop, label %done",
        "done:",
        *(f"  store volatile {vector} %next{n}, ptr %data, align 4" for n in sums),
        "  ret void",
        "}",
    ]
    return "\n".join(lines), 2 * lanes * len(sums)
