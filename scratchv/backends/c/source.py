"""A model's library as one C file: what it asks of a compiler, the weights, and the functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from scratchv.backends.c.functions import FunctionEmitter
from scratchv.backends.c.writer import Writer
from scratchv.backends.c_header import commented
from scratchv.backends.exports import steps
from scratchv.backends.exports.library import CLibrary
from scratchv.ir import DataType, Function, Instruction, IRBuilder, OpCode, Program
from scratchv.ir.analysis import immediate_dominators, postorder
from scratchv.ir.origins import layers_of
from scratchv.lowering.math.storage import expand_storage_op
from scratchv.options import Options
from scratchv.targets import Target

_WORDS_A_LINE, _LINES_A_PIECE = 4, 1 << 14

_PRELUDE = """\
#include <stddef.h>
#include <stdint.h>

#if (defined __BYTE_ORDER__ && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) || \\
    (defined __BIG_ENDIAN__ && __BIG_ENDIAN__)
#error "the weights are laid out for a little-endian machine"
#endif

/* The statements are in an order that fits the registers. GCC would move them, and then spill. */
#if defined __GNUC__ && !defined __clang__
#pragma GCC optimize("no-tree-ter", "no-schedule-insns")
#endif

/* The arena's bytes change their type from layer to layer. */
#ifdef __GNUC__
#define SV_INLINE static inline __attribute__((always_inline, unused))
#define SV_KERNEL static __attribute__((noinline))
#define SV_ALIGNED(bytes) __attribute__((aligned(bytes), unused))
#define SV_LIBRARY(name) __builtin_##name
#define SV_READ(T, x, at) { typedef T __attribute__((may_alias)) any; x = *(const any *)(at); }
#define SV_WRITE(T, x, at) { typedef T __attribute__((may_alias)) any; *(any *)(at) = x; }
#else
#include <math.h>
#include <string.h>
#define SV_INLINE static inline
#define SV_KERNEL static
#define SV_ALIGNED(bytes)
#define SV_LIBRARY(name) name
#define SV_READ(T, x, at) memcpy(&x, (const void *)(at), sizeof x)
#define SV_WRITE(T, x, at) memcpy((void *)(at), &x, sizeof x)
#endif
"""

_EXACT_FLOATS = """\
/* Each operation must round on its own, and keep NaN, infinity and the sign of zero. */
#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__ || defined _M_FP_FAST || \\
    (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "compile this file with -fno-fast-math"
#endif
#include <float.h>
#if defined FLT_EVAL_METHOD && (FLT_EVAL_METHOD < 0 || FLT_EVAL_METHOD == 2)
#error "floats must not be kept in wider registers: on x86, compile with -msse2 -mfpmath=sse"
#endif
#if defined __GNUC__ && !defined __clang__
#pragma GCC optimize("fp-contract=off")
#elif defined _MSC_VER && !defined __clang__
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif
"""

_WIDE_DOUBLE = "typedef char sv_double_must_have_64_bits[sizeof(double) == 8 ? 1 : -1];\n"


def expand_half_casts(program: Program) -> None:
    """C99 has no 16-bit floats, so even a target that converts them does it here with integers."""
    build, plain = IRBuilder(), Options(Target("C", "unknown"))
    for op in [op for op in program.walk() if op.opcode is OpCode.CAST]:
        if op.result.dtype.is_half or op.operands[0].dtype.is_half:
            op.replace_with(*filter(None, [expand_storage_op(build.before(op), op, plain)]))


def c_source(library: CLibrary, fuses: Callable[[DataType, int], bool]) -> Iterator[bytes]:
    """The file in pieces, as the text of the weights can be large."""
    out = Writer(library.target, fuses)
    code = _SourceEmitter(library, out).functions()
    head = [
        f"/* ScratchV compiled this for {commented(library.target.name)}. It is C99 and C++. */",
        f'#include "{library.name}.h"\n',
        _PRELUDE,
        *([_EXACT_FLOATS] if out.floats else []),
        *([_WIDE_DOUBLE] if DataType.FLOAT64 in out.floats else []),
        *out.helpers.values(),
    ]
    yield "\n".join([*head, "", ""]).encode()
    yield from _weights(library)
    yield "\n".join(code).encode()


def _weights(library: CLibrary) -> Iterator[bytes]:
    """As 64-bit words, which align themselves, and which a compiler reads faster than bytes."""
    if not library.held:
        return
    words = np.zeros(library.held.end // 8 + 1, "<u8")
    library.held.write_to(words.view(np.uint8).data)
    aligned = f"SV_ALIGNED({library.layout.alignment})"
    yield f"static const uint64_t {library.name}_weights[] {aligned} = {{\n".encode()
    step = _WORDS_A_LINE * _LINES_A_PIECE
    for start in range(0, words.size, step):
        piece = words[start : start + step].astype(">u8").tobytes()
        lines = piece.hex("\n", -8 * _WORDS_A_LINE).split("\n")
        yield "".join(
            f"    {' '.join(f'0x{line[n : n + 16]},' for n in range(0, len(line), 16))}\n"
            for line in lines
        ).encode()
    yield b"};\n\n"


class _SourceEmitter:
    def __init__(self, library: CLibrary, out: Writer) -> None:
        self.library, self.out = library, out
        self.emitter = FunctionEmitter(library, out)
        self.callers: dict[Function, list[Instruction]] = defaultdict(list)

    def functions(self) -> list[str]:
        """Each comes after those that it calls."""
        library, lines = self.library, []
        for function in postorder([library.program.entry, *library.helpers], self._callees):
            calls = self.callers[function]
            layers = dict.fromkeys(layer for call in calls for layer in layers_of(call))
            lines += [f"/* {commented(layer)} */" for layer in layers]
            lines += [*self.emitter.emit(function), ""]
            if any(call.opcode is OpCode.LAUNCH for call in calls):
                lines += [*self._launcher(function), ""]
        for export in library.exports.values():
            lines += [f"{export} {{", *(f"    {line}" for line in self._export(export)), "}", ""]
        return lines

    def _callees(self, function: Function) -> Iterator[Function]:
        for op in (op for block in immediate_dominators(function) for op in block):
            if op.opcode in (OpCode.CALL, OpCode.LAUNCH):
                callee = self.library.program.function(op.attrs["callee"])
                self.callers[callee].append(op)
                yield callee

    def _launcher(self, task: Function) -> Iterator[str]:
        """C99 has no atomic operations, so each job keeps to its own share of the tasks."""
        emitter, index, threads = self.emitter, self.out.index, self.library.threads
        name, given = emitter.names[task], emitter.parameters(task, first=2)
        fields = [*emitter.context, *(f"a{n}" for n in range(2, len(task.parameters)))]
        passed = [f"launch->{field}" for field in fields]
        passed[len(emitter.context) : len(emitter.context)] = ["task", f"({index})job"]
        yield f"struct {name}_tasks {{ {index} tasks, jobs; {''.join(f'{g}; ' for g in given)}}};"
        yield f"static void {name}_job(void *data, size_t job) {{"
        yield f"    const struct {name}_tasks *launch = (const struct {name}_tasks *)data;"
        yield f"    {index} task = ({index})(launch->tasks * (int64_t)job / launch->jobs);"
        yield f"    {index} end = ({index})(launch->tasks * ((int64_t)job + 1) / launch->jobs);"
        yield f"    for (; task < end; task++) {name}({', '.join(passed)});"
        yield "}"
        emitter.launchers[task] = f"{name}_launch"
        given.insert(len(emitter.context), f"{index} tasks")
        yield f"static void {name}_launch({', '.join(given)}) {{"
        yield f"    struct {name}_tasks launch = {{{', '.join(['tasks', '1', *fields])}}};"
        if threads > 1:
            yield "    if (context->parallel_for && tasks > 1) {"
            yield f"        size_t jobs = tasks < {threads} ? (size_t)tasks : {threads};"
            yield f"        launch.jobs = ({index})jobs;"
            yield f"        context->parallel_for(context->pool, {name}_job, &launch, jobs);"
            yield "        return;"
            yield "    }"
        yield f"    {name}_job(&launch, 0);"
        yield "}"

    def _export(self, export: steps.Export) -> Iterator[str]:
        library, calls = self.library, [s for s in export.steps if isinstance(s, steps.Call)]
        if calls and library.context and export.parameters[0].name != "context":
            yield f"const {library.name}_context *context = NULL;"
        for local in {a for call in calls for a in call.arguments if isinstance(a, steps.Local)}:
            yield f"int64_t local[{local.count}];"
        if calls:
            yield "int32_t status;"
        for step in export.steps:
            if isinstance(step, steps.Copy):
                yield self._copy(step)
                continue
            arguments = list(map(self._argument, step.arguments))
            if step.function is not library.program.entry:
                yield f"{self.emitter.call(step.function, [*arguments, '&status'])};"
            else:
                yield f"status = {self.emitter.call(step.function, arguments)};"
                yield from [f"{library.hook}(-1);"] if library.hook else []
            yield "if (status) return (int)status;"
        if calls:
            yield "return 0;"

    def _copy(self, step: steps.Copy) -> str:
        body = "if (to != from && size) SV_LIBRARY(memcpy)((void *)to, (void *)from, size);"
        copy = self.out.helper("copy", "void", "uintptr_t to, uintptr_t from, size_t size", body)
        return f"{copy(self._argument(step.to), self._argument(step.source), f'{step.bytes}u')};"

    def _argument(self, argument: steps.Argument) -> str:
        match argument:
            case steps.Parameter(_, name):
                return f"(uintptr_t){name}"
            case steps.Member(name):
                return f"(uintptr_t)context->{name}"
            case steps.Offset(base, offset):
                return f"(uintptr_t){base.name} + {offset}u"
            case steps.Local():
                return "(uintptr_t)local"
            case steps.Constant(array):
                return self.emitter.held(array)
            case steps.Size(base, position):
                member = self.library.size_names[position]
                return f"({self.out.index}){base.name}->{member}"
            case steps.Number(of):
                return self._argument(of)
