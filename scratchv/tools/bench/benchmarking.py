"""Timing a model: as a whole beside its peers, and kernel by kernel."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from scratchv.backends.llvm.jit import Library, loadable_objects
from scratchv.backends.llvm.peak import peak_text
from scratchv.driver import Recipe, build
from scratchv.frontends.port_layouts import LaidOutSource
from scratchv.frontends.source import FileSource
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import substitute
from scratchv.runtime.carrying import CarryingExecutable
from scratchv.runtime.interpreted import program_for
from scratchv.runtime.native.cores import usable_cores
from scratchv.runtime.native.host import as_native
from scratchv.runtime.native.memory import address_of
from scratchv.runtime.native.profiler import ProfiledExecutable, Span
from scratchv.targets import Target
from scratchv.tools.bench.peers import Runner, installed_peers
from scratchv.tools.peer_files import file_for_peers
from scratchv.tools.samples import inputs_for

OURS = "ScratchV"
_ROUNDS = 5
_SETTLE_SECONDS = 0.03  # lets the previous runner's spinning threads go to sleep
_MAX_TRACES = 2000


@dataclass(frozen=True)
class KernelTime:
    name: str
    layers: tuple[str, ...]
    calls: int  # in one run
    seconds: float  # of all those calls
    flops: int  # likewise

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds > 0 else 0.0


@dataclass(frozen=True)
class Profile:
    peak_gflops: float  # float32 multiply-adds, on all the threads
    kernels: tuple[KernelTime, ...]
    spans: tuple[Span, ...]  # of the run with the median time

    def chrome_trace(self) -> dict[str, Any]:
        """For chrome://tracing or Perfetto."""
        events = []
        for span in self.spans:
            kernel = self.kernels[span.kernel]
            details = {"layers": kernel.layers, "flops": kernel.flops // kernel.calls}
            times = {"ts": span.start * 1e6, "dur": span.seconds * 1e6}
            events.append({"name": kernel.name, "ph": "X", "pid": 1, "tid": 1, "args": details})
            events[-1].update(times)
        return {"traceEvents": events, "displayTimeUnit": "ms"}


@dataclass(frozen=True)
class Benchmark:
    threads: int
    shapes: Mapping[str, tuple[int, ...]]
    ready_seconds: float  # from the file to a model that can run
    seconds: Mapping[str, float]  # the median run, by runtime
    failed_peers: Mapping[str, str] = field(default_factory=dict)
    profile: Profile | None = None
    device: str | None = None


def benchmark(
    recipe: Recipe, input_file: Path | None, seed: int, seconds: float, peers: bool, profile: bool
) -> Benchmark:
    """Spends about `seconds` on each runtime, in turns, so that noise falls on all alike."""
    start = time.perf_counter()
    executable = build(recipe)
    ready = time.perf_counter() - start
    given = inputs_for(executable, recipe.shapes, input_file, seed)
    executable.run(given)
    ports = executable.variant_for(given).interface.inputs
    inputs = {port.name: given[port.name] for port in ports}
    threads = recipe.options().threads

    def from_the_start() -> object:
        executable.reset()
        return executable.run(inputs)

    runners: dict[str, Runner] = {OURS: lambda: executable.run(inputs)}
    whole = inputs
    if isinstance(executable, CarryingExecutable):  # or else every run would take longer
        executable.reset()
        runners[OURS], whole = from_the_start, executable.with_carried(inputs)
    failed = {}
    source, own = recipe.source, whole
    if peers and isinstance(source, LaidOutSource):  # a peer gets them converted, for free
        own = source.own_inputs(program_for(source, recipe.shapes, whole), whole)
        source = source.plain
    if peers and isinstance(source, FileSource) and installed_peers(source.format):
        with file_for_peers(source) as path:
            for name, peer in installed_peers(source.format).items():
                try:
                    (runner := peer(path, own, threads))()
                    runners[name] = runner
                except Exception as error:  # each runtime has exception classes of its own
                    failed[name] = " ".join(str(error).split())[:200]
    rounds = [
        {name: _median_time(runner, seconds / _ROUNDS) for name, runner in runners.items()}
        for _ in range(_ROUNDS)
    ]
    return Benchmark(
        threads,
        {name: array.shape for name, array in inputs.items()},
        ready,
        {name: statistics.median(times[name] for times in rounds) for name in runners},
        failed,
        profile_kernels(replace(recipe, carry=False), whole, seconds) if profile else None,
        executable.variant_for(inputs).device,
    )


def _median_time(run: Runner, seconds: float) -> float:
    time.sleep(min(seconds, _SETTLE_SECONDS))
    run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def profile_kernels(recipe: Recipe, inputs: Mapping[str, Array], seconds: float) -> Profile:
    executable = build(replace(recipe, mode="profiled")).variant_for(inputs)
    assert isinstance(executable, ProfiledExecutable)
    executable.run(inputs)
    traces: list[list[Span]] = []
    deadline = time.perf_counter() + seconds
    while len(traces) < 3 or (len(traces) < _MAX_TRACES and time.perf_counter() < deadline):
        executable.reset()  # every run then takes the same path
        traces.append(executable.trace(inputs))

    interface = executable.interface
    _, symbols = interface.accept(inputs)
    medians = np.median([_totals(trace, len(executable.kernels)) for trace in traces], axis=0)
    calls = np.bincount([span.kernel for span in traces[0]], minlength=len(medians)).tolist()
    kernels = []
    for kernel, count, median in zip(executable.kernels, calls, medians.tolist(), strict=True):
        each = substitute(kernel.flops, symbols)
        flops = each * count if isinstance(each, int) else 0  # 0: it depends on the data
        kernels.append(KernelTime(kernel.name, kernel.layers, count, median, flops))
    traces.sort(key=lambda trace: sum(span.seconds for span in trace))
    options = recipe.options()
    peak = core_peak_gflops(options.target) * min(options.threads, usable_cores())
    return Profile(peak, tuple(kernels), tuple(traces[len(traces) // 2]))


def _totals(trace: Sequence[Span], kernels: int) -> list[float]:
    totals = [0.0] * kernels
    for span in trace:
        totals[span.kernel] += span.seconds
    return totals


def core_peak_gflops(target: Target) -> float:
    target = as_native(target)
    text, flops = peak_text(target)
    library = Library(loadable_objects([text], target), {}, ["sv_peak"])
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)(library.addresses["sv_peak"])
    zeros, trips, times = np.zeros(64, np.float32), 200_000, []
    for _ in range(40):
        start = time.perf_counter()
        loop(address_of(zeros), trips)
        times.append(time.perf_counter() - start)
    return flops * trips / min(times) / 1e9
