"""Linking object code into this process, wherever its sections and its imports may lie.

Ordinary code reaches only 2 GiB on x86-64, and calls only 128 MiB on Arm. It is safe in two ways:

- JITLink puts all of an object's sections in one mapping, and reaches each import through a table
  that it builds there.
- On Windows llvmlite has only the older linker, which maps each section apart. There the code
  holds every address in full: the large code model, in ELF, as COFF has no such model for Arm.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import llvmlite.binding as llvm

from scratchv.backends.llvm import codegen
from scratchv.backends.llvm.machine import in_this_process, settings_of
from scratchv.errors import InternalError
from scratchv.support.forking import delaying_forks
from scratchv.support.meanwhile import meanwhile
from scratchv.targets import Target

HAS_JITLINK = sys.platform != "win32"


def loadable_objects(
    texts: Sequence[str], target: Target, on_busy: Callable[[], None] | None = None
) -> tuple[bytes, ...]:
    """Object files that a `Library` on the target's system can link. Each gets a thread.

    `on_busy` is called once none of the threads needs Python's lock for a while.
    """
    settings, objects, busy = _loadable_settings(target), [b""] * len(texts), itertools.count(1)

    def count_busy() -> None:
        if next(busy) == len(texts) and on_busy:
            on_busy()

    def generate(number: int) -> None:
        objects[number] = codegen.generate("object", texts[number], settings, count_busy)

    codegen.initialize()
    with in_this_process(settings), ExitStack() as others:
        for number in range(1, len(texts)):
            others.enter_context(meanwhile(partial(generate, number), "llvm"))
        generate(0)
    return tuple(objects)


def _loadable_settings(target: Target) -> codegen.Settings:
    settings = settings_of(target)
    if target.is_windows:
        settings = settings._replace(reloc="static", codemodel="large")
        if target.family == "aarch64":
            # LLVM ignores the model for Windows on Arm, whose calls differ from these only in x18.
            features = f"{settings.features},+reserve-x18"
            settings = settings._replace(triple="aarch64-unknown-none-elf", features=features)
        else:
            settings = settings._replace(triple=f"{target.triple}-elf")
    return settings


class Library:
    """Linked code. It is unloaded when this object goes, but never while Python shuts down."""

    def __init__(
        self, objects: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        try:
            # An engine of its own: a shared one remembers every library that it ever held.
            engine = llvm.create_lljit_compiler(use_jit_link=HAS_JITLINK)
            tracker = builder.link(engine, "scratchv")
        except RuntimeError as error:
            raise InternalError(f"the compiled code cannot be loaded: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        weakref.finalize(self, _unload, tracker, engine).atexit = False


@delaying_forks(may_wait=False)  # a finaliser can run on a thread that a compilation waits for
def _unload(tracker: llvm.ResourceTracker, engine: llvm.LLJIT) -> None:
    tracker.close()  # first, for it points into the engine
    engine.close()
