"""Telling, at each call and without reading them, whether weights have changed.

A tensor's version counter misses writes through `.data`, arrays and pointers. The system's page
tables miss none. Where they cannot be asked, a storage can be marked copy-on-write, and PyTorch
takes the mark off before it hands out a pointer to write through. With no second owner that copies
nothing, so the mark is a dirty bit. A storage that suits neither way is hashed at each call.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import torch
import xxhash

from scratchv.frontends.pytorch.tensors import require_dense_cpu
from scratchv.support.dirty_pages import MemoryWatch, watch_memory

_SMALL_BYTES = 32 << 10  # hashing so much costs no more than asking the system
_SAMPLES = 32


class _Watch:
    """A storage's content, as of the last look."""

    def __init__(self) -> None:
        self._place: tuple[int, int] | None = None
        self._pages: MemoryWatch | None = None
        self._may_mark = self._is_marked = False
        self._versions: dict[int, int] = {}  # tensors that share a storage need not share a counter
        self._digest = b""

    def digest(self, tensor: torch.Tensor, storage: torch.UntypedStorage) -> bytes:
        version = 0 if tensor.is_inference() else tensor._version
        is_announced = self._versions.get(tensor._cdata) != version
        if is_announced or not self._is_clean(tensor, storage):
            self._look(tensor, storage, is_announced)
            self._versions[tensor._cdata] = version
        return self._digest

    def _is_clean(self, tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
        if self._pages is not None:
            return (storage.data_ptr(), storage.nbytes()) == self._place and self._pages.is_clean()
        return (
            self._is_marked
            and torch._C._is_cow_tensor(tensor)  # type: ignore[attr-defined]
            and self._sample.tobytes() == self._sampled
        )

    def _look(
        self, tensor: torch.Tensor, storage: torch.UntypedStorage, is_announced: bool
    ) -> None:
        # Hashing can be interrupted, and nothing must vouch for the old digest then.
        had_pages, self._pages, self._is_marked = self._pages is not None, None, False
        address, size = place = storage.data_ptr(), storage.nbytes()
        if has_moved := place != self._place:
            self._content = memoryview((ctypes.c_ubyte * size).from_address(address))
            self._place, self._may_mark = place, size > _SMALL_BYTES
        pages = None
        # A device writes to pinned memory without the page tables.
        if (has_moved or had_pages) and size > _SMALL_BYTES and not tensor.is_pinned():
            pages = watch_memory(address, size)
        earlier, self._digest = self._digest, xxhash.xxh3_128_digest(self._content)
        self._pages = pages
        if pages is None and self._may_mark:
            if earlier != self._digest and not is_announced and not has_moved:
                self._may_mark = False  # the writer may have kept its pointer
            elif not _has_other_holder(tensor, storage):
                # A bare pointer that was taken earlier leaves no other trace.
                self._sample = np.frombuffer(self._content, np.uint8)[:: size // _SAMPLES | 1]
                self._sampled = self._sample.tobytes()
                self._may_mark = self._is_marked = _mark(tensor)


# One watch for all who ask: a second would set the mark again before the first had seen it gone.
_WATCHES: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_LOOKING = threading.Lock()


def fingerprint(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors only if they hold the same values."""
    with _LOOKING:
        if (watch := _WATCHES.get(storage := tensor.untyped_storage())) is None:
            require_dense_cpu(tensor)
            watch = _WATCHES[storage] = _Watch()
        digest = watch.digest(tensor, storage)
    return digest, tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()


def _has_other_holder(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    """It may have a pointer already. A NumPy array holds the storage, and DLPack the tensor."""
    ours = 2  # the tensor, and the storage's Python object
    is_held: bool = tensor._use_count() > 1  # type: ignore[attr-defined]
    return is_held or torch._C._storage_Use_Count(storage._cdata) > ours


def _mark(tensor: torch.Tensor) -> bool:
    """PyTorch refuses for memory that it does not own: NumPy's, a file's, or shared memory."""
    with suppress(RuntimeError):
        torch._lazy_clone(tensor.detach())
        return True
    return False
