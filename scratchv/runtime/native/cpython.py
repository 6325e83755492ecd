"""Python's C API, which gives native code threads and locks on every system."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from scratchv.backends.llvm.host import host_target
from scratchv.backends.llvm.jit import Library, loadable_objects

_NO_THREAD = ctypes.c_ulong(-1).value
_POINTER = ctypes.c_void_p


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_calloc = _function("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)
_new_lock = _function("PyThread_allocate_lock", _POINTER)
_acquire = _function("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
_start_thread = _function("PyThread_start_new_thread", ctypes.c_ulong, _POINTER, _POINTER)
raise_fetched = _function("PyErr_Restore", None, _POINTER, _POINTER, _POINTER)

_permanent: list[Library] = []


def permanent_zeros(size: int) -> int:
    """Memory that a native thread may still touch while Python shuts down."""
    address: int | None = _calloc(1, size)
    if not address:
        raise MemoryError
    return address


def held_lock() -> int:
    lock: int | None = _new_lock()
    if not lock:
        raise MemoryError
    _acquire(lock, 0)
    return lock


def start_thread(function: int, argument: int) -> bool:
    """False if the system refuses."""
    return bool(_start_thread(function, argument) != _NO_THREAD)


def link_permanently(
    text: str, python_names: Sequence[str], others: Mapping[str, Any], exports: Sequence[str]
) -> dict[str, int]:
    """Compiles LLVM text that calls Python's functions and `others`, and gives its addresses."""
    functions = {name: ctypes.pythonapi[name] for name in python_names} | dict(others)
    imports = {name: ctypes.cast(f, _POINTER).value or 0 for name, f in functions.items()}
    _permanent.append(library := Library(loadable_objects([text], host_target()), imports, exports))
    return library.addresses
