"""Learning from Linux's page tables, without reading it, that memory has not been written.

Only this process's tables can be asked, so memory that is shared with others cannot be watched.
"""

from __future__ import annotations

import bisect
import ctypes
import functools
import mmap
import os
import platform
import struct
import sys
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

if sys.platform == "linux":
    from fcntl import ioctl

_PAGE = mmap.PAGESIZE

# From linux/userfaultfd.h, linux/fs.h and the kernel's admin-guide/mm/pagemap.
_USERFAULTFD = {"x86_64": 323, "aarch64": 282, "riscv64": 282}
_USER_MODE_ONLY = 1  # needs no privilege, and the kernel's own writes are still noted
_API, _WP_UNPOPULATED, _WP_ASYNC = 0xAA, 1 << 13, 1 << 15
_UFFDIO_API, _UFFDIO_WRITEPROTECT = 0xC018AA3F, 0xC018AA06
_UFFDIO_REGISTER, _UFFDIO_UNREGISTER = 0xC020AA00, 0x8010AA01
_REGISTER_MODE_WP, _WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN, _CHECK_WPASYNC, _PAGE_IS_WRITTEN = 0xC0606610, 2, 2
_ANONYMOUS_STATES = (0b100, 0b010)  # of an entry's top bits: present, swapped, a file's
_MADV_POPULATE_WRITE = 23


def watch_memory(address: int, size: int) -> MemoryWatch | None:
    """None if the system cannot tell for this memory. Callers must take turns."""
    if sys.platform != "linux" or size < 2 * _PAGE:
        return None
    for kind in (_ProtectedPages, _FilePages):
        with suppress(OSError):
            return kind(address, size)
    return None


class MemoryWatch(ABC):
    """The pages at the two ends hold other things too, so those bytes are compared."""

    def __init__(self, address: int, size: int) -> None:
        self._start, self._end = address + -address % _PAGE, (address + size) // _PAGE * _PAGE
        self._head = (ctypes.c_char * (self._start - address)).from_address(address)
        self._tail = (ctypes.c_char * (address + size - self._end)).from_address(self._end)
        self._ends = self._head.raw, self._tail.raw

    def is_clean(self) -> bool:
        """Whether the memory, which must still be there, is as it was when the watch began."""
        try:
            return self._pages_are_clean() and (self._head.raw, self._tail.raw) == self._ends
        except OSError:  # as in a forked child, which inherits no protection
            return False

    @abstractmethod
    def _pages_are_clean(self) -> bool: ...


class _ProtectedPages(MemoryWatch):
    """Since Linux 6.7, the kernel itself lifts a page's write protection at the first write.

    There is no signal and no handler: the writer only takes a minor fault.
    """

    _live: ClassVar[weakref.WeakSet[_ProtectedPages]] = weakref.WeakSet()

    def __init__(self, address: int, size: int) -> None:
        super().__init__(address, size)
        if (faults := _userfaultfd()) is None:
            raise OSError("the system does not track writes")
        start, end = self._start, self._end
        if any(start < other._end and other._start < end for other in self._live):
            raise OSError("protecting the pages again would hide a write from their other watch")
        if any(_private_mappings(start, end)):
            # Until a page is copied, it follows its file. This copies it, at the same address.
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            if ctypes.CDLL(None).madvise(*span, _MADV_POPULATE_WRITE):
                raise OSError("the pages cannot be copied")
        ioctl(faults, _UFFDIO_REGISTER, _words(start, end - start, _REGISTER_MODE_WP, 0))
        weakref.finalize(self, _unregister, start, end)
        ioctl(faults, _UFFDIO_WRITEPROTECT, _words(start, end - start, _WRITEPROTECT_MODE_WP))
        self._found = (ctypes.c_uint64 * 3)()
        output = ctypes.addressof(self._found), 1, 0  # room for one run of pages, of any length
        categories = 0, _PAGE_IS_WRITTEN, 0, _PAGE_IS_WRITTEN  # inverted, all of, any of, reported
        self._scan = _words(12 * 8, _CHECK_WPASYNC, start, end, 0, *output, *categories)
        self._pages_are_clean()  # raises if the page tables may not be read
        self._live.add(self)

    def _pages_are_clean(self) -> bool:
        return not ioctl(_pagemap(), _PAGEMAP_SCAN, self._scan)


class _FilePages(MemoryWatch):
    """A page of a private mapping stays its file's until it is written. That serves only once."""

    def __init__(self, address: int, size: int) -> None:
        super().__init__(address, size)
        self._path, *others = _private_mappings(self._start, self._end)
        if others or not self._path:
            raise OSError("the pages are not those of one file")
        self._stamp = self._file_stamp()
        if not self._pages_are_clean():
            raise OSError("some pages have been written already")

    def _pages_are_clean(self) -> bool:
        first, count = self._start // _PAGE, (self._end - self._start) // _PAGE
        states = np.frombuffer(os.pread(_pagemap(), 8 * count, 8 * first), np.uint64) >> 61
        seen = states.astype(np.uint8).tobytes()
        is_copied = any(state in seen for state in _ANONYMOUS_STATES)
        return len(seen) == count and not is_copied and self._file_stamp() == self._stamp

    def _file_stamp(self) -> tuple[int, int]:
        status = os.stat(self._path)
        return status.st_ino, status.st_ctime_ns


def _private_mappings(start: int, end: int) -> list[bytes]:
    """The path of each mapping in the range, or nothing for one that has no file."""
    lines, paths = Path("/proc/self/maps").read_bytes().splitlines(), []
    first, last = (
        bisect.bisect(lines, address, key=lambda line: int(line.partition(b"-")[0], 16)) - 1
        for address in (start, end - 1)
    )
    for line in lines[first : last + 1]:
        _, access, _, _, inode, *path = line.split(maxsplit=5)
        if not access.endswith(b"p"):
            raise OSError("the pages are shared")
        paths.append(b"" if inode == b"0" else path[0])
    return paths


def _words(*values: int) -> bytearray:
    return bytearray(struct.pack(f"{len(values)}Q", *values))


def _unregister(start: int, end: int) -> None:
    if (faults := _userfaultfd()) is not None:
        with suppress(OSError):  # the memory may have been unmapped
            ioctl(faults, _UFFDIO_UNREGISTER, _words(start, end - start))


@functools.cache
def _pagemap() -> int:
    return os.open("/proc/self/pagemap", os.O_RDONLY)


@functools.cache
def _userfaultfd() -> int | None:
    """Older kernels lack the features, and containers often forbid the call."""
    if (number := _USERFAULTFD.get(platform.machine())) is None:
        return None
    descriptor: int = ctypes.CDLL(None).syscall(number, os.O_CLOEXEC | _USER_MODE_ONLY)
    if descriptor < 0:
        return None
    try:
        ioctl(descriptor, _UFFDIO_API, _words(_API, _WP_ASYNC | _WP_UNPOPULATED, 0))
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _close_the_parents() -> None:
    """In a forked child, both descriptors still stand for the parent's memory."""
    for opened in (_pagemap, _userfaultfd):
        if opened.cache_info().currsize and (descriptor := opened()) is not None:
            os.close(descriptor)
        opened.cache_clear()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_the_parents)
