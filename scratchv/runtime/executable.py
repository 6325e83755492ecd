"""What stands behind a `Model`, wherever its code runs."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Interface

Offered: TypeAlias = Mapping[str, Array] | None


class Executable(ABC):
    device: str | None = None  # what runs the kernels, where the target leaves a choice
    messages: tuple[str, ...] = ()  # of the checks that can fail

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        # A run replaces these arrays and never writes to them, so they can be shared.
        self.state: tuple[Array, ...] = interface.state
        self._lock = threading.RLock()  # stateful runs take turns
        _LIVE.add(self)

    @abstractmethod
    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        """The outputs by name, in order. A run that fails leaves the state as it was.

        The run may use `offered` arrays for outputs, if all of them have the right shapes. They are
        contiguous, of the right types, and overlap nothing: `destinations.py` sees to that.
        """

    @property
    def is_stateful(self) -> bool:
        return bool(self.state)

    def variant_for(self, inputs: Mapping[str, Any]) -> Executable:
        """The executable that really runs these inputs: this one, unless it specialises."""
        return self

    def run_as(
        self, variant: Executable, inputs: Mapping[str, Any], offered: Offered = None
    ) -> dict[str, Array]:
        """Runs another build of the same model, on this one's state."""
        if not (first := variant.interface.state):
            return variant.run(inputs, offered)
        with self._lock:
            fits = [a.shape for a in self.state] == [a.shape for a in first]
            variant.state = self.state if fits else first
            outputs = variant.run(inputs, offered)
            self.state = variant.state
            return outputs

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Puts the state back if the block fails. Other runs wait for it."""
        with self._lock:
            state = self.state
            try:
                yield
            except BaseException:
                self.state = state
                raise

    def reset(self) -> None:
        with self._lock:
            self.state = self.interface.state


class Wrapper(Executable):
    """Stands before another executable, which does the running and holds the state."""

    def __init__(self, usual: Executable, interface: Interface) -> None:
        self.usual, self.device, self.messages = usual, usual.device, usual.messages
        super().__init__(interface)

    @property
    def state(self) -> tuple[Array, ...]:
        return self.usual.state

    @state.setter
    def state(self, state: tuple[Array, ...]) -> None:
        self.usual.state = state

    def reset(self) -> None:
        self.usual.reset()


_LIVE: weakref.WeakSet[Executable] = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that held a lock at the moment of a fork does not exist in the child."""
    for executable in _LIVE:
        executable._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
