"""Lets Ctrl-C, any signal whose handler raises, or a caller's check stop a model's loop.

`backends/llvm/interrupts.py` holds the native half.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scratchv.backends.llvm import interrupts
from scratchv.backends.llvm.interrupts import Alarm
from scratchv.runtime.native import cpython

_SILENT = cpython.permanent_zeros(ctypes.sizeof(Alarm))
_idle_alarms: list[int] = []


@functools.cache
def interrupt_functions() -> dict[str, int]:
    return cpython.link_permanently(
        interrupts.TEXT, interrupts.PYTHON_IMPORTS, {}, interrupts.EXPORTS
    )


def alarm_for_this_thread() -> int:
    """Only the main thread handles signals, so no other is ever asked to look."""
    return _ringing() if threading.get_ident() == threading.main_thread().ident else _SILENT


@contextmanager
def alarm_with(check: Callable[[], None]) -> Iterator[int]:
    """One that no other run hears, and that calls `check` too."""
    try:
        address = _idle_alarms.pop()
    except IndexError:
        address = _new_alarm()
    Alarm.from_address(address).check = id(check)
    try:
        yield address
    finally:
        _idle_alarms.append(address)


@functools.cache
def _ringing() -> int:
    return _new_alarm()


def _new_alarm() -> int:
    """If the system refuses the thread, loops still run, and cannot be stopped."""
    address = cpython.permanent_zeros(ctypes.sizeof(Alarm))
    alarm = Alarm.from_address(address)
    alarm.heard, alarm.never = cpython.held_lock(), cpython.held_lock()
    cpython.start_thread(interrupt_functions()["sv_ring"], address)
    return address


if hasattr(os, "register_at_fork"):  # a child has the alarms, and not their threads
    os.register_at_fork(after_in_child=_ringing.cache_clear)
    os.register_at_fork(after_in_child=_idle_alarms.clear)
