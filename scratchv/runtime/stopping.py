"""How a caller stops a model's loop, on any thread."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

# Native loops call it about ten times a second. If it raises, so does the run.
STOP_CHECK: ContextVar[Callable[[], None] | None] = ContextVar("stop_check", default=None)
