"""Telling, at each call, whether weights have changed.

A tensor's version counter misses writes through `.data`, arrays and pointers. So a weight is
hashed, unless the system's page tables vouch that nothing has written to it.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Hashable

import torch
import xxhash

from scratchv.frontends.pytorch.tensors import require_dense_cpu
from scratchv.support.dirty_pages import MemoryWatch, watch_memory

_SMALL_BYTES = 32 << 10  # hashing so much costs no more than asking the system


class _Watch:
    """A storage's content, as of the last look."""

    def __init__(self) -> None:
        self._place: tuple[int, int] | None = None
        self._pages: MemoryWatch | None = None
        self._versions: dict[int, int] = {}  # tensors that share a storage need not share a counter
        self._digest = b""

    def digest(self, tensor: torch.Tensor, place: tuple[int, int], trust_versions: bool) -> bytes:
        is_counted = not tensor.is_inference()
        version = tensor._version if is_counted else 0
        is_same = place == self._place and self._versions.get(tensor._cdata) == version
        if not (is_same and ((trust_versions and is_counted) or self._is_clean())):
            self._look(tensor, place)
            self._versions[tensor._cdata] = version
        return self._digest

    def _is_clean(self) -> bool:
        return self._pages is not None and self._pages.is_clean()

    def _look(self, tensor: torch.Tensor, place: tuple[int, int]) -> None:
        # Hashing can be interrupted, and nothing must vouch for the old digest then.
        may_watch = self._pages is not None or place != self._place
        self._pages = self._place = pages = None
        address, size = place
        # A device writes to pinned memory without the page tables.
        if may_watch and size > _SMALL_BYTES and not tensor.is_pinned():
            pages = watch_memory(address, size)
        self._digest = xxhash.xxh3_128_digest(_bytes_at(address, size))
        self._pages, self._place = pages, place


def _bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * size).from_address(address))


# One watch for all who ask: the same pages cannot have a second.
_WATCHES: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_LOOKING = threading.Lock()


def fingerprint(tensor: torch.Tensor, trust_versions: bool = False) -> Hashable:
    """Equal for tensors only if they hold the same values.

    With `trust_versions`, the caller promises that each write raises the tensor's version.
    """
    with _LOOKING:
        if (watch := _WATCHES.get(storage := tensor.untyped_storage())) is None:
            require_dense_cpu(tensor)
            watch = _WATCHES[storage] = _Watch()
        digest = watch.digest(tensor, (storage.data_ptr(), storage.nbytes()), trust_versions)
    return digest, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
