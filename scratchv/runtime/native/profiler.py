"""Timing each kernel of a run, from the marks that the code leaves in a log."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from scratchv.errors import UnsupportedError
from scratchv.runtime.artifact import Artifact
from scratchv.runtime.native.executable import NativeExecutable
from scratchv.runtime.native.frame import Frame
from scratchv.runtime.native.memory import address_of
from scratchv.runtime.native.threads import support_functions


class Span(NamedTuple):
    """One call of a kernel. Times are seconds since the run's first call began."""

    kernel: int
    start: float
    seconds: float


class ProfiledExecutable(NativeExecutable):
    """Not for use from several threads at once: there is one log."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        self.kernels = artifact.kernels or ()
        self._is_plain = False
        self._log = np.zeros((2 * len(self.kernels) + 1, 2), np.int64)

    def trace(self, inputs: Mapping[str, Any]) -> list[Span]:
        """Runs the model, and returns its calls in order."""
        state = self.state
        self.run(inputs)
        count = int(self._log[0, 0])
        if count >= len(self._log):  # a loop made more calls than the log could hold
            self._log = np.zeros((count + 1, 2), np.int64)
            self.state = state
            return self.trace(inputs)
        marks = self._log[1 : count + 1]
        times = ((marks[:, 1] - marks[:1, 1]) * _seconds_per_tick()).tolist()
        return [
            Span(kernel, start, end - start)
            for kernel, start, end in zip(marks[:, 0].tolist(), times, times[1:], strict=False)
            if kernel >= 0
        ]

    def _call(self, frame: Frame) -> int:
        self._log[0] = 0, len(self._log) - 1
        frame.context.log = address_of(self._log)
        return super()._call(frame)


@functools.cache
def _seconds_per_tick() -> float:
    read_ticks = ctypes.CFUNCTYPE(ctypes.c_int64)(support_functions()["sv_ticks"])
    first, start = read_ticks(), time.perf_counter()
    time.sleep(0.02)
    ticks, seconds = int(read_ticks() - first), time.perf_counter() - start
    if ticks <= 0:
        raise UnsupportedError("this CPU has no clock that the profiler can read")
    return seconds / ticks
