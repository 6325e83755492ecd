"""Options and providers. Most steer ONNX Runtime's own machinery, and are only stored here."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

from scratchv.errors import InputError
from scratchv.ort.values import is_ort_value

CPU_PROVIDER = "CPUExecutionProvider"
# ONNX Runtime's CPU build lists Azure's too, and programs pass on whatever it lists.
_PROVIDERS_WITHOUT_DEVICE = (CPU_PROVIDER, "AzureExecutionProvider")
NATIVE_MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_SESSIONS_MAKER = 4  # how far up the stack, past the constructor and its decorator

Providers: TypeAlias = Sequence[str | tuple[str, dict[Any, Any]]] | None


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """`intra_op_num_threads` is the most threads that one run uses; 0 is every usable core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _external_initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _files: dict[str, memoryview] = field(default_factory=dict, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, repr=False)

    def add_initializer(self, name: str, value: Any) -> None:
        """An `OrtValue` to stand for the weight of that name, in any model that has one."""
        _add_new(self._initializers, [name], [_ort_value(value)])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """`OrtValue`s for weights that the model keeps in other files, which need not exist."""
        _add_new(self._external_initializers, names, [*map(_ort_value, values)])

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """The content of the model's external files, under the names that it has for them."""
        try:
            pairs = zip(buffers, lengths, strict=True)
            contents = [memoryview(buffer).cast("B")[:length] for buffer, length in pairs]
        except (TypeError, ValueError) as error:
            raise InputError(f"each file needs a contiguous buffer and a length: {error}") from None
        _add_new(self._files, names, contents)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        _add_size(self._sizes_by_name, name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        _add_size(self._sizes_by_denotation, denotation.lower(), size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """While `terminate` is set, a run with these options does not start, and its loops stop."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


class NoEntryError(InputError, RuntimeError):
    """Programs ask for an entry, and catch `RuntimeError` to learn that it is not set."""


class DuplicateError(InputError, RuntimeError):
    """ONNX Runtime raises `RuntimeError` for this one."""


def _add_new(table: dict[str, Any], names: Sequence[str], values: Sequence[Any]) -> None:
    if isinstance(names, str) or len(names) != len(values):
        raise InputError(f"{len(values)} values need a list of as many names; got {names!r}")
    for name, value in zip(names, values, strict=True):
        if name in table:
            raise DuplicateError(f'"{name}" has already been added to the options')
        table[name] = value


def _ort_value(value: Any) -> Any:
    if not is_ort_value(value):
        raise InputError(f"an initializer must be an OrtValue; got {type(value).__name__}")
    return value


def _add_size(table: dict[str, int], key: str, size: int) -> None:
    """As in ONNX Runtime, the first size for a key holds."""
    if not key or not hasattr(size, "__index__") or size < 0:
        raise InputError(f"a free dimension needs a name and a size; got {key!r} and {size!r}")
    table.setdefault(key, operator.index(size))


def is_theirs(options: Any, class_name: str) -> bool:
    """Whether it is ONNX Runtime's own object, which it cannot be unless that is loaded."""
    return isinstance(options, getattr(sys.modules.get(NATIVE_MODULE), class_name, ()))


def config_entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise NoEntryError(f'the options have no entry "{key}"')
    return entries[key]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """ScratchV keeps no log, so there is nothing to filter."""


def check_providers(providers: Providers, stacklevel: int = _SESSIONS_MAKER) -> None:
    """As in ONNX Runtime, the CPU stands in for a provider that is not there, with a warning."""
    if isinstance(providers, str) or not isinstance(providers, Sequence | None):
        raise InputError(f'providers must be a list such as ["{CPU_PROVIDER}"]; got {providers!r}')
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if name not in _PROVIDERS_WITHOUT_DEVICE:
            warnings.warn(
                f"ScratchV has no provider {name!r}, and runs on the CPU", stacklevel=stacklevel
            )


def check_session_options(options: Any) -> None:
    """Speaks up about each setting whose effect a program would miss."""
    if not isinstance(options, SessionOptions) and not is_theirs(options, "SessionOptions"):
        raise InputError(f"sess_options must be a SessionOptions; got {type(options).__name__}")
    if (layout := config_entry(options, "session.gqa_value_layout")) not in (None, "BNSH"):
        raise InputError(f"session.gqa_value_layout is {layout!r}, but ScratchV has only 'BNSH'")
    if config_entry(options, "session.set_denormal_as_zero") == "1":
        message = "session.set_denormal_as_zero is set, but ScratchV keeps subnormal floats"
        warnings.warn(message, stacklevel=_SESSIONS_MAKER)
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name):
            warnings.warn(
                f"{name} is set, but ScratchV writes no such file", stacklevel=_SESSIONS_MAKER
            )
