"""The commands, one a file. They parse arguments and print; the logic lives elsewhere."""

from scratchv.cli.app import main

__all__ = ["main"]
