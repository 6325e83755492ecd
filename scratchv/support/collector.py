"""Keeping Python's search for cycles out of the way while IR is built."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from scratchv.support.meanwhile import meanwhile


@contextmanager
def paused_collector() -> Iterator[None]:
    """Building IR makes little garbage, and collections that search for it double the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def collecting_when_idle() -> Iterator[Callable[[], None]]:
    """As `paused_collector`, and yields a function to call just before a long native call.

    Another thread then collects what the pause has left, which is a tenth of a compilation's time.
    """
    idle = threading.Event()

    def collect() -> None:
        idle.wait()
        gc.collect(0)

    with meanwhile(collect, "collector") if gc.isenabled() else nullcontext(), paused_collector():
        try:
            yield idle.set
        finally:
            idle.set()
