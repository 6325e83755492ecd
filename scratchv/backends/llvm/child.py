"""LLVM in a process of its own, which it may abort and whose warnings can be read."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from typing import NamedTuple

from scratchv.backends.llvm import codegen
from scratchv.backends.llvm.machine import settings_of
from scratchv.errors import UnsupportedError
from scratchv.targets import Target


class Outcome(NamedTuple):
    output: bytes | None  # None if LLVM gave up
    diagnostics: str

    @property
    def reason(self) -> str:
        """The complaint that matters most."""
        patterns = (
            r"('.*' is not a recognized \w+)",
            r"(?i:error): (.*)",
            r"(Assertion .*)",
            "(.+)",
        )
        matches = (re.search(pattern, self.diagnostics) for pattern in patterns)
        return next((match[1] for match in matches if match), "it crashed")


def generate_apart(product: codegen.Product, text: str, target: Target) -> Outcome:
    command = [sys.executable, "-P", codegen.__file__, product, *settings_of(target)]
    # The child must find the llvmlite that this process found.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, env=environment)
    except OSError as error:
        raise UnsupportedError(f"cannot start {sys.executable}: {error.strerror}") from None
    return Outcome(None if done.returncode else done.stdout, done.stderr.decode(errors="replace"))
