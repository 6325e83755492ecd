"""Running object files: in this process, linked by a C compiler, or under emulation."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from scratchv.backends.llvm.jit import Library
from scratchv.backends.llvm.probing import resolve_target
from scratchv.runtime.emulation.boards import emulated_board
from scratchv.targets import TARGETS
from scratchv.tools.verify.comparison import Tolerance

EMULATED = ["rv32imc", "rv32imafc", "rv64gc", "rv64gcv", "cortex-m4", "cortex-m4f", "aarch64"]
EMULATED += [f"cortex-m{core}" for core in ("0plus", 3, 7, 33, 55, 85)] + ["esp32c3", "esp32p4"]
GUARD = 256


def tool(*command, cwd=None):
    """Runs a program that must succeed without a word on standard error."""
    if shutil.which(command[0]) is None:
        pytest.skip(f"needs {command[0]}")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def require_emulator(target):
    board = emulated_board(TARGETS[target])
    for needed in (board.compiler, board.emulator) if board else ():
        if shutil.which(needed.program) is None:
            pytest.skip(f"needs {needed.package}")


def adjusted(words):
    """A named target and any features, as "rv32imc +zbb", whose emulator is at hand."""
    name, _, features = words.partition(" ")
    require_emulator(name)
    return resolve_target(name, features=features)


def stored_runs(folder):
    count = len(list(folder.glob("inputs*.npz")))
    assert count
    return [
        (dict(np.load(folder / f"inputs{n}.npz")), dict(np.load(folder / f"expected{n}.npz")))
        for n in range(count)
    ]


def assert_matches(outputs, expected):
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        assert Tolerance().difference(outputs[name], array) is None, name


class Loaded:
    """An object file for the host, called as C would call it, on a dirty arena between guards."""

    def __init__(self, model):
        self.model, size = model, model.layout.size
        exports = [f"{model.name}_run", *([f"{model.name}_reset"] if model.interface.state else [])]
        self.library = Library([bytes(model.code)], {}, exports)
        memory = np.random.default_rng(0).integers(0, 256, size + 3 * GUARD, np.uint8)
        start = GUARD + -memory.ctypes.data % GUARD
        self.arena = memory[start : start + size]
        self.guards = [(part, part.copy()) for part in (memory[:start], memory[start + size :])]
        if model.interface.state:
            self.call("reset")

    def call(self, function, *buffers):
        addresses = [buffer.ctypes.data for buffer in (self.arena, *buffers)]
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(addresses))
        return signature(self.library.addresses[f"{self.model.name}_{function}"])(*addresses)

    def run(self, inputs, in_arena=True):
        """Outside the arena, each tensor lies at an odd address."""
        layout, interface = self.model.layout, self.model.interface
        self.arena[layout.state_bytes :] = 0xA5
        sources, results = (
            [
                self.arena[span.offset : span.end]
                if in_arena
                else np.zeros(span.size + 1, "u1")[1:]
                for span in spans
            ]
            for spans in (layout.inputs, layout.outputs)
        )
        given = [inputs[port.name].tobytes() for port in interface.inputs]
        for buffer, data in zip(sources, given, strict=True):
            buffer[:] = np.frombuffer(data, np.uint8)
        status = self.call("run", *sources, *results)
        assert all(np.array_equal(*pair) for pair in self.guards)
        assert in_arena or [buffer.tobytes() for buffer in sources] == given
        return status or {
            port.name: buffer.copy().view(port.dtype.numpy).reshape(port.shape)
            for port, buffer in zip(interface.outputs, results, strict=True)
        }
