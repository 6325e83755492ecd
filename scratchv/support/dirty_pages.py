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
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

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
_MADV_POPULATE_WRITE = 23


def watch_memory(address: int, size: int) -> MemoryWatch | None:
    """None if the system cannot tell for this memory. Callers must take turns."""
    if sys.platform != "linux" or size < 2 * _PAGE:
        return None
    with suppress(OSError):
        return MemoryWatch(address, size)
    return None


class MemoryWatch:
    """Since Linux 6.7, the kernel itself lifts a page's write protection at the first write.

    There is no signal and no handler: the writer only takes a minor fault. The pages at the two
    ends hold other things too, so those bytes are compared.
    """

    _live: ClassVar[weakref.WeakSet[MemoryWatch]] = weakref.WeakSet()

    def __init__(self, address: int, size: int) -> None:
        if (faults := _userfaultfd()) is None:
            raise OSError("the system does not track writes")
        start, end = address + -address % _PAGE, (address + size) // _PAGE * _PAGE
        self._start, self._end = start, end
        self._head = (ctypes.c_char * (start - address)).from_address(address)
        self._tail = (ctypes.c_char * (address + size - end)).from_address(end)
        self._ends = self._head.raw, self._tail.raw
        if any(start < other._end and other._start < end for other in self._live):
            raise OSError("protecting the pages again would hide a write from their other watch")
        if _maps_a_file(start, end):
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

    def is_clean(self) -> bool:
        """Whether the memory, which must still be there, is as it was when the watch began."""
        try:
            return self._pages_are_clean() and (self._head.raw, self._tail.raw) == self._ends
        except OSError:  # as in a forked child, which inherits no protection
            return False

    def _pages_are_clean(self) -> bool:
        return not ioctl(_pagemap(), _PAGEMAP_SCAN, self._scan)


def _maps_a_file(start: int, end: int) -> bool:
    """Raises unless all of the range is private."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    first, last = (
        bisect.bisect(lines, address, key=lambda line: int(line.partition(b"-")[0], 16)) - 1
        for address in (start, end - 1)
    )
    mappings = [line.split(maxsplit=5) for line in lines[first : last + 1]]
    if not all(access.endswith(b"p") for _, access, *_ in mappings):
        raise OSError("the pages are shared")
    return any(inode != b"0" for _, _, _, _, inode, *_ in mappings)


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
