"""The choices that one compilation makes, as one value."""

from __future__ import annotations

from dataclasses import dataclass

from scratchv.targets import Target


@dataclass(frozen=True)
class Options:
    target: Target
    threads: int = 1
    fuse: bool = True  # off: each operator gets a kernel of its own
    winograd: bool = True  # off: NaN and infinity reach exactly the outputs that they should
