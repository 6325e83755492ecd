"""Doing a job on another thread, while this one is in a long native call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def meanwhile(job: Callable[[], object], name: str) -> Iterator[None]:
    """The job is done once the `with` ends, which raises what the job raised."""
    errors: list[BaseException] = []

    def work() -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=work, name=f"scratchv-{name}")
    with suppress(RuntimeError):  # no thread to be had, as while Python shuts down
        thread.start()
    try:
        yield
    finally:
        if thread.ident is not None:
            thread.join()
    if thread.ident is None:
        job()
    if errors:
        raise errors.pop()
