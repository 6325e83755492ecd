"""Telling whether this compiler would produce the same code as an earlier one."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import time
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).parents[2]
_DEPENDENCIES = ("llvmlite", "numpy", "onnx", "tflite")
# These only use the compiler.
_ABOVE_IT = ("anatomy", "cli", "ort", "tools")
_IMPORTED_AT = time.time()


@functools.cache
def compiler_digest() -> bytes | None:
    """Stands for ScratchV's own source, as a version number would not in a checkout.

    None if the files were edited after they were imported, and so may not be what is running.
    """
    digest = xxhash.xxh3_128()
    for folder, subfolders, names in os.walk(_PACKAGE):
        skipped = ("__pycache__", *(_ABOVE_IT if folder == str(_PACKAGE) else ()))
        subfolders[:] = sorted(set(subfolders).difference(skipped))
        for name in sorted(names):
            if name.endswith((".py", ".lark")):
                try:
                    with open(os.path.join(folder, name), "rb") as file:
                        edited = _IMPORTED_AT < os.fstat(file.fileno()).st_mtime <= time.time()
                        digest.update(name.encode() + file.read())
                except OSError:
                    return None
                if edited:
                    return None
    return digest.digest() if digest.digest() != xxhash.xxh3_128_digest(b"") else None


@functools.cache
def dependency_stamps() -> tuple[float, ...]:
    """Changes when a dependency is reinstalled. Asking for versions costs tens of milliseconds."""
    specs = map(importlib.util.find_spec, _DEPENDENCIES)
    return tuple(os.stat(spec.origin).st_mtime for spec in specs if spec and spec.origin)


def has_extensions() -> bool:
    """Whether a user's passes or operators take part, which no digest covers."""
    passes = sys.modules.get("scratchv.passes.registry")
    operators = sys.modules.get("scratchv.ir.custom")
    return bool((passes and passes.has_extensions()) or (operators and operators.CUSTOM_OPS))
