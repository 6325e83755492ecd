"""From a source and a caller's choices to something that runs."""

from __future__ import annotations

import functools
import operator
import warnings
from dataclasses import dataclass, replace
from typing import Literal

import xxhash

from scratchv.backends.llvm.host import host_target
from scratchv.backends.llvm.thread_pool import MAX_THREADS
from scratchv.errors import InputError, ScheduleWarning, UnsupportedError
from scratchv.frontends.fixed_shapes import Shapes
from scratchv.frontends.sniff import Format
from scratchv.frontends.source import Source, Values
from scratchv.frontends.specialize import NeedsSpecialization, sizing_inputs
from scratchv.ir import Program
from scratchv.ir.carrying import Carry, carried_pairs
from scratchv.ir.interface import Interface
from scratchv.ir.limits import NO_BOUND
from scratchv.options import PRECISIONS, Options
from scratchv.runtime.artifact import Artifact, kernels_of, packing
from scratchv.runtime.cache.disk import DiskCache, Entry
from scratchv.runtime.cache.fingerprint import compiler_digest, dependency_stamps, has_extensions
from scratchv.runtime.carrying import CarryingExecutable
from scratchv.runtime.emulation.boards import Board, emulated_board
from scratchv.runtime.executable import Executable, Wrapper
from scratchv.runtime.lenient import lenient
from scratchv.runtime.native.cores import usable_cores
from scratchv.runtime.native.executable import NativeExecutable
from scratchv.runtime.native.growing import GrowingExecutable
from scratchv.runtime.native.guarded import GuardedExecutable
from scratchv.runtime.native.host import as_native
from scratchv.runtime.native.profiler import ProfiledExecutable
from scratchv.runtime.specializing import build_or_specialize
from scratchv.support.collector import collecting_when_idle
from scratchv.support.forking import delaying_forks
from scratchv.support.mapping import mapping_weights
from scratchv.support.progress import progress
from scratchv.targets import TARGETS, Target

_RUNNERS = {"plain": NativeExecutable, "profiled": ProfiledExecutable, "guarded": GuardedExecutable}


@dataclass(frozen=True)
class Recipe:
    """What the caller asked for. "host" and "all cores" stay open, as it may move machine."""

    source: Source
    shapes: Shapes | None = None
    target: str | Target = "host"
    threads: int | None = None
    winograd: bool = True
    fuse: bool = True
    cache: bool = True
    tf32: bool = False
    mode: Literal["plain", "profiled", "guarded"] = "plain"
    max_ram: int | None = None
    schedules: str = ""
    precision: str = "float32"
    seed: int | None = None
    max_size: int | None = None
    carry: Carry = False

    def __post_init__(self) -> None:
        if self.carry and self.carry != (relaxation := self.source.relaxation).carry:
            source = self.source.relaxed(replace(relaxation, carry=self.carry))
            object.__setattr__(self, "source", source)

    def options(self) -> Options:
        target, threads = find_target(self.target), _thread_count(self.threads)
        if self.tf32 and not target.is_gpu:
            raise InputError(f"TF32 is for the triton target, and not for {target.name}")
        if self.precision not in PRECISIONS:
            raise InputError(f"the precision is {' or '.join(PRECISIONS)}, not {self.precision!r}")
        if self.max_ram is not None and not hasattr(self.max_ram, "__index__"):
            raise InputError(f"max_ram must be a whole number of bytes; got {self.max_ram!r}")
        if (self.max_ram, self.max_size) != (None, None) and target.is_gpu:
            raise InputError("the triton target has no arena to limit")
        # Any other code is carried for by copying.
        grows_in_place = self.mode == "plain" and not (target.is_gpu or emulated_board(target))
        return Options(
            target,
            threads,
            fuse=bool(self.fuse),
            winograd=bool(self.winograd),
            precision=self.precision,
            tf32=bool(self.tf32),
            max_ram=None if self.max_ram is None else int(self.max_ram),
            schedules=self.schedules,
            seed=_checked_seed(self.seed),
            max_size=_checked_max_size(self.max_size),
            carry=grows_in_place and self.carry,
        )

    def without_carry(self) -> Recipe:
        source = self.source.relaxed(replace(self.source.relaxation, carry=False))
        return replace(self, source=source, carry=False)


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        return target
    if target == "host":
        return host_target()
    if not isinstance(target, str) or target not in TARGETS:
        raise InputError(f"there is no target {target!r}; there are: host, {', '.join(TARGETS)}")
    return TARGETS[target]


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cores(), MAX_THREADS)
    if not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}; got {threads!r}")
    return operator.index(threads)


def _checked_max_size(size: int | None) -> int | None:
    if size is not None and not (hasattr(size, "__index__") and 0 <= size < NO_BOUND):
        raise InputError(f"max_size must be a whole number below {NO_BOUND:,}; got {size!r}")
    return None if size is None else operator.index(size)


def _checked_seed(seed: int | None) -> int | None:
    if seed is not None and not (hasattr(seed, "__index__") and 0 <= seed < 2**64):
        raise InputError(f"the seed must be a whole number from 0 to 2**64 - 1; got {seed!r}")
    return None if seed is None else operator.index(seed)


def build(recipe: Recipe) -> Executable:
    return _completed(recipe, _build_reading(recipe, recipe.source, recipe.shapes))


def _completed(recipe: Recipe, usual: Executable) -> Executable:
    """With what stands between the caller and the code for the model's usual reading."""
    whole = lenient(usual, functools.partial(_build_reading, recipe), recipe.source, recipe.shapes)
    if not recipe.carry:
        return whole
    layouts = recipe.source.layouts
    for present, past in carried_pairs(whole.interface, recipe.carry):
        if layouts.get(present.name) != layouts.get(past.name):
            raise InputError(
                f'"{present.name}" is carried into "{past.name}": give both one layout, or neither'
            )
    return CarryingExecutable(whole, recipe.carry)


def _build_reading(recipe: Recipe, source: Source, shapes: Shapes | None) -> Executable:
    build_variant = functools.partial(_build_variant, recipe, recipe.options())
    return build_or_specialize(build_variant, source, shapes)


@delaying_forks()
def _build_variant(
    recipe: Recipe, options: Options, source: Source, shapes: Shapes | None, values: Values
) -> Executable:
    """The one place where a target chooses how its code is built and run."""
    recipe = replace(recipe, source=source)
    if options.target.is_gpu:
        return _on_gpu(recipe, options, shapes, values)
    if board := emulated_board(options.target):
        return _emulate(board, recipe, replace(options, threads=1, standalone=True), shapes, values)
    native = replace(options, target=as_native(options.target), seed=None)  # one code for all seeds
    artifact = _cached_artifact(recipe, native, shapes, values)
    seeded = artifact.interface.seeded(options.seed)
    return _in_process(recipe, replace(artifact, interface=seeded))


def _in_process(recipe: Recipe, artifact: Artifact) -> Executable:
    native = _RUNNERS[recipe.mode](artifact)
    return GrowingExecutable(native) if artifact.interface.growing else native


def _seeded_program(recipe: Recipe, shapes: Shapes | None, values: Values) -> Program:
    program = recipe.source.import_model(shapes, values or None)
    Interface.of(program).seeded(recipe.seed).attach(program)
    return program


def _on_gpu(recipe: Recipe, options: Options, shapes: Shapes | None, values: Values) -> Executable:
    from scratchv import pipeline
    from scratchv.backends.triton.emit import emit_module
    from scratchv.backends.triton.loading import require_triton

    if recipe.mode != "plain":
        raise UnsupportedError(f"the triton target has no {recipe.mode} runs")
    require_triton()
    from scratchv.runtime.gpu import TritonExecutable

    program = _seeded_program(recipe, shapes, values)
    return TritonExecutable(emit_module(pipeline.lower(program, options, until="fused"), options))


def _emulate(
    board: Board, recipe: Recipe, options: Options, shapes: Shapes | None, values: Values
) -> Executable:
    """Runs the very object that `scratchv compile` writes, so each set of shapes is a build."""
    from scratchv import pipeline
    from scratchv.backends.arena_layout import require_static
    from scratchv.backends.exports.library import CLibrary
    from scratchv.backends.llvm.object_file import build_object
    from scratchv.runtime.emulation.executable import EmulatedExecutable
    from scratchv.runtime.emulation.firmware import NAME

    board.require_tools(options.target)
    program = _seeded_program(recipe, shapes, values)
    interface = Interface.of(program)
    settings = (
        sizing_inputs(program) if recipe.source.format in (Format.ONNX, Format.TFLITE) else []
    )
    if interface.symbols or settings:
        problem = f"{recipe.source.name} has sizes that only a run decides"
        need = NeedsSpecialization(problem, [*values, *settings], shapes=bool(interface.symbols))
        need.inputs, need.outputs = interface.inputs, interface.outputs
        raise need
    require_static(interface)
    program, profile = pipeline.lower(program, options), recipe.mode == "profiled"
    model = build_object(CLibrary(program, options.target, NAME), profile)
    return EmulatedExecutable(board, model, kernels_of(program) if profile else ())


def _cached_artifact(
    recipe: Recipe, options: Options, shapes: Shapes | None, values: Values
) -> Artifact:
    source, profile = recipe.source, recipe.mode == "profiled"
    cache = DiskCache.from_environment() if recipe.cache and not has_extensions() else None
    if cache is None or compiler_digest() is None:
        return _compile(source, options, shapes, values, profile)
    constants = [(name, a.dtype.str, a.shape, a.tobytes()) for name, a in values.items()]
    model = (source.digest(), source.relaxation)
    parts = (model, sorted((shapes or {}).items()), constants, options, profile)
    key = xxhash.xxh3_128_hexdigest(repr((compiler_digest(), dependency_stamps(), parts)).encode())
    entry = cache.load(key)
    if entry is None or not source.adopt_external(entry.external):
        artifact = _compile(source, options, shapes, values, profile)
        entry = Entry(artifact, source.external_digests())
        cache.store(key, entry)
    elif entry.artifact.passed_over:  # as compiling did
        warnings.warn(ScheduleWarning.about(entry.artifact.passed_over), stacklevel=1)
    return entry.artifact


def _compile(
    source: Source, options: Options, shapes: Shapes | None, values: Values, profile: bool
) -> Artifact:
    with collecting_when_idle() as idle, progress(f"Compiling {source.name}") as step:
        # A model from the cache should not pay for importing the compiler.
        from scratchv import pipeline
        from scratchv.backends.llvm.emit import emit_module
        from scratchv.backends.llvm.jit import loadable_objects

        with mapping_weights():
            step("reading")
            program = source.import_model(shapes, values or None)
        step("optimising")
        program = pipeline.lower(program, options, observe=lambda name, _: step(name), consume=True)
        step("machine code")
        module = emit_module(program, options.target, profile)
        interface, kernels = Interface.of(program), kernels_of(program) if profile else None
        attrs = program.attrs
        for op in program.walk():
            op.let_go()
        del program, op  # garbage in time for the collection
        with packing(module.constants) as (weights, offsets):
            code = loadable_objects(module.pieces(usable_cores()), options.target, idle)
    # A program that came lowered has scratch space for the threads that it was planned for.
    threads = min(options.threads, attrs.get("threads", MAX_THREADS)) if module.launches else 1
    messages, passed_over = tuple(module.messages), attrs.get("passed_over", ())
    return Artifact(interface, code, weights, offsets, messages, threads, kernels, passed_over)


def artifact_of(executable: Executable) -> Artifact | None:
    """Only code that runs in this process, and does not specialise, has one."""
    while isinstance(executable, Wrapper):
        executable = executable.usual
    return executable.artifact if isinstance(executable, NativeExecutable) else None


def load_artifact(recipe: Recipe, artifact: Artifact) -> Executable:
    return _completed(recipe, _in_process(recipe, artifact))


def code_stamp(recipe: Recipe) -> str | None:
    """Equal wherever the recipe gives the same code. None if that cannot be told."""
    if (compiler := compiler_digest()) is None:
        return None
    return xxhash.xxh3_128_hexdigest(repr((compiler, recipe.options())).encode())


class Parcel:
    """Pickles of version 1 name this class. `pickling.from_version_1` reads its attributes."""
