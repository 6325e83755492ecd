"""Artifacts from LLVM text, to test the runtime with code that no compiler would write."""

import numpy as np

from scratchv.backends.llvm.host import host_target
from scratchv.backends.llvm.jit import loadable_objects
from scratchv.ir import DataType, symbol
from scratchv.ir.interface import Interface, Port
from scratchv.runtime.artifact import Artifact, packing

# `y` has the shape of `x`, and both are i64[n].
_PROLOGUE = """
declare void @sv_launch(ptr, ptr, ptr, i64)
define i32 @sv_run(ptr %words) {
entry:
  %context = load ptr, ptr %words
  %arena.at = getelementptr ptr, ptr %words, i32 1
  %x.at = getelementptr ptr, ptr %words, i32 2
  %y.at = getelementptr ptr, ptr %words, i32 3
  %n.at = getelementptr ptr, ptr %words, i32 4
  %arena = load ptr, ptr %arena.at
  %x = load ptr, ptr %x.at
  %y = load ptr, ptr %y.at
  %n = load i64, ptr %n.at
"""


def artifact(body, rest="", threads=1, arena_bytes=64, constants=None):
    shape = (symbol("n"),)
    ports = [(Port(name, DataType.INT64, shape),) for name in "xy"]
    with packing(dict(constants or {})) as (weights, offsets):
        code = loadable_objects([f"{_PROLOGUE}{body}\n  ret i32 0\n}}\n{rest}"], host_target())
    return Artifact(Interface(*ports, (), arena_bytes), code, weights, offsets, (), threads)


def counting(regions, threads):
    """Each of `n` tasks idles for `x[task]` steps, then adds 1 to `y[task]`, in every region.

    It adds a million instead if its worker number is out of range or in use by another thread.
    """
    body = f"""
  %bytes = mul i64 %n, 8
  call void @llvm.memset(ptr %y, i8 0, i64 %bytes, i1 false)
  call void @llvm.memset(ptr %arena, i8 0, i64 {128 * 64}, i1 false)
  br label %again
again:
  %round = phi i64 [ 0, %entry ], [ %round.next, %again ]
  call void @sv_launch(ptr %context, ptr @task, ptr %words, i64 %n)
  %round.next = add i64 %round, 1
  %more = icmp ult i64 %round.next, {regions}
  br i1 %more, label %again, label %done
done:"""
    task = f"""
define internal void @task(ptr %words, i64 %task, i64 %worker) {{
entry:
  %arena.at = getelementptr ptr, ptr %words, i32 1
  %x.at = getelementptr ptr, ptr %words, i32 2
  %y.at = getelementptr ptr, ptr %words, i32 3
  %arena = load ptr, ptr %arena.at
  %x = load ptr, ptr %x.at
  %y = load ptr, ptr %y.at
  %flag = getelementptr [128 x i8], ptr %arena, i64 %worker
  %taken = atomicrmw xchg ptr %flag, i8 1 seq_cst
  %steps.at = getelementptr i64, ptr %x, i64 %task
  br label %idle
idle:
  %step = phi i64 [ 0, %entry ], [ %step.next, %idle ]
  %steps = load volatile i64, ptr %steps.at
  %step.next = add i64 %step, 1
  %more = icmp slt i64 %step, %steps
  br i1 %more, label %idle, label %count
count:
  %alone = icmp eq i8 %taken, 0
  %legal = icmp ult i64 %worker, {threads}
  %good = and i1 %alone, %legal
  %amount = select i1 %good, i64 1, i64 1000000
  %count.at = getelementptr i64, ptr %y, i64 %task
  %old = load i64, ptr %count.at
  %new = add i64 %old, %amount
  store i64 %new, ptr %count.at
  store atomic i8 0, ptr %flag release, align 1
  ret void
}}"""
    return artifact(body, task, threads, 128 * 64)


def steps(count, each=0):
    return {"x": np.full(count, each, np.int64)}
