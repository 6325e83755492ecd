"""ScratchV: a neural-network compiler."""

from scratchv.api import Model, compile, interpret, load
from scratchv.errors import ScratchVError

__all__ = ["Model", "ScratchVError", "compile", "interpret", "load"]
