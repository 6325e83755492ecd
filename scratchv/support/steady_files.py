"""Noticing that a file was written to while it was being read, as a mix of two models could run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from scratchv.errors import ModelError

Stamp = tuple[int, int, int] | None

_STAMPS: ContextVar[dict[Path, Stamp] | None] = ContextVar("stamps", default=None)


def stamp_of(path: Path) -> Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


@contextmanager
def steady_files(stamps: dict[Path, Stamp]) -> Iterator[None]:
    """Fails if one of these files, or of those given to `watch`, has changed by the end."""
    token = _STAMPS.set(stamps)
    try:
        yield
    finally:
        _STAMPS.reset(token)
    for path, stamp in stamps.items():
        if stamp_of(path) != stamp:
            raise ModelError(f"{path}: the file changed while it was being read")


def watch(path: Path) -> None:
    if (stamps := _STAMPS.get()) is not None and path not in stamps:
        stamps[path] = stamp_of(path)
