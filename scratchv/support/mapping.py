"""Reading weights from large files, by mapping them while a model compiles.

What is mapped is a nameless copy. A mapping follows its file, and reading past a new end, as when
the model is exported again meanwhile, would end the process.
"""

from __future__ import annotations

import ctypes
import mmap
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import numpy.typing as npt

SMALLEST_MAPPED_FILE = 256 << 20  # below it, reading is faster and takes no more memory
# Unless the bytes are unpacked, and would be held beside twice as many.
_SMALLEST_MAPPED_PACKED_FILE = 32 << 20
_SMALLEST_MAPPED_TENSOR = 16 << 10
_COPIED_AT_ONCE = 1 << 20


class _Mapping(mmap.mmap):
    def drop_pages(self) -> None:
        """They stop counting as this process's, and are found again if they are read."""
        with suppress(OSError):  # they may be locked
            self.madvise(mmap.MADV_DONTNEED)


_MAPPINGS: ContextVar[dict[Path, _Mapping | None] | None] = ContextVar("mappings", default=None)


@contextmanager
def mapping_weights() -> Iterator[None]:
    """The span in which `read_bytes` may map."""
    token = _MAPPINGS.set({} if hasattr(mmap, "MADV_DONTNEED") else None)
    try:
        yield
    finally:
        _MAPPINGS.reset(token)


def read_bytes(path: Path, offset: int, size: int, may_be_packed: bool) -> npt.NDArray[np.uint8]:
    """They may be fewer if the file is cut off."""
    least = _SMALLEST_MAPPED_PACKED_FILE if may_be_packed else SMALLEST_MAPPED_FILE
    is_large = size >= _SMALLEST_MAPPED_TENSOR and path.stat().st_size >= least
    mapping = _mapping_of(path) if is_large else None
    if mapping is None or offset + size > len(mapping):
        return np.fromfile(path, np.uint8, size, offset=offset)
    array = np.frombuffer(mapping, np.uint8, size, offset)
    weakref.finalize(array, mapping.drop_pages).atexit = False
    return array


def _mapping_of(path: Path) -> _Mapping | None:
    mappings = _MAPPINGS.get()
    if mappings is None:
        return None
    if path not in mappings:
        mappings[path] = None
        # There may be no room for the copy, or nothing left to copy.
        with suppress(OSError, ValueError), path.open("rb") as file, TemporaryFile() as copy:
            shutil.copyfileobj(file, copy, _COPIED_AT_ONCE)
            copy.flush()
            mappings[path] = _Mapping(copy.fileno(), 0, access=mmap.ACCESS_READ)
    return mappings[path]


def forget_pages(array: npt.NDArray[Any]) -> None:
    """For an array that has been read and is seldom wanted again, in case it is mapped."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping):
        owner.drop_pages()


def return_freed_memory() -> None:
    """glibc keeps what arrays of up to 32 MiB have freed, which no mapping can then use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
