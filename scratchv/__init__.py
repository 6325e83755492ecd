"""ScratchV: a neural-network compiler."""

from scratchv.errors import ScratchVError

__all__ = ["ScratchVError"]
