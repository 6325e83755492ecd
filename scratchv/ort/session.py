"""ONNX Runtime's session class, around a compiled model."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from scratchv import api
from scratchv.errors import InputError, ScratchVError
from scratchv.frontends.sniff import Format
from scratchv.frontends.source import FileSource, ProtoSource, Source
from scratchv.ir.dtypes import Array
from scratchv.ort.binding import IOBinding, answer_to_their_binding
from scratchv.ort.metadata import ModelMetadata, NodeArg, describe
from scratchv.ort.options import (
    CPU_PROVIDER,
    WEIGHTS_FOLDER,
    Providers,
    RunOptions,
    SessionOptions,
    check_providers,
    check_session_options,
    config_entry,
    is_theirs,
)
from scratchv.ort.values import OrtValue, array_of, is_ort_value
from scratchv.runtime.stopping import STOP_CHECK
from scratchv.support.forking import delaying_forks

if TYPE_CHECKING:
    import onnx

_KEPT_VARIANTS = 16

T = TypeVar("T")


class MissingInputError(InputError, ValueError):
    """ONNX Runtime raises `ValueError` for this one."""


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. Several threads may run it at once."""

    @delaying_forks()
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """`sess_options` may be ONNX Runtime's. Other keywords are its own, and are ignored."""
        self._sess_options = options = SessionOptions() if sess_options is None else sess_options
        check_session_options(options)
        check_providers(providers)
        # Optimum and others read these two.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        else:
            self._model_bytes = path_or_bytes

        source, outline = _with_overrides(_onnx_source(path_or_bytes), options)
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        self._model = api.compile(source, threads=threads)
        self._with_shapes = functools.lru_cache(_KEPT_VARIANTS)(
            lambda *shapes: api.compile(source, shapes=dict(shapes), threads=threads)
        )
        self._description = describe(outline)
        self._output_names = [port.name for port in self._description.outputs]
        self._known_outputs = frozenset(self._output_names)
        answer_to_their_binding(InferenceSession)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The outputs that are named, in that order, or all of them."""
        if run_options is not None:
            return self._under(run_options, self.run, output_names, input_feed)
        if output_names:
            self._check_names(output_names)
        try:
            outputs = self._model.run(input_feed)
        except InputError:  # most feeds need no converting, and should not pay for a look
            model, inputs = self._converted(input_feed)
            if model is self._model and all(inputs[name] is input_feed[name] for name in inputs):
                raise
            outputs = model.run(inputs)
        for name, labels in self._description.labels.items():
            rows: Any = [dict(zip(labels, row, strict=True)) for row in outputs[name].tolist()]
            outputs[name] = rows
        if not output_names and len(outputs) == len(self._output_names):
            return list(outputs.values())
        return [outputs[name] for name in output_names or self._output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        inputs = {name: array_of(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(array) for array in self.run(output_names, inputs, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`. No error is `""`."""
        _, inputs = self._converted(input_feed)

        def run() -> None:
            try:
                outputs, message = self.run(output_names, inputs, run_options), ""
            except ScratchVError as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if run_options is not None:
            return self._under(run_options, self.run_with_iobinding, iobinding)
        if not isinstance(iobinding, IOBinding) or iobinding.session is not self:
            raise InputError("the binding belongs to another session")
        if not (names := iobinding.output_names):
            raise InputError("no output is bound")
        self._check_names(names)
        iobinding.run(*self._converted(iobinding.inputs))

    def get_inputs(self) -> list[NodeArg]:
        return self._description.inputs

    def get_outputs(self) -> list[NodeArg]:
        return self._description.outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._description.overridable

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        check_providers(providers, stacklevel=3)

    def disable_fallback(self) -> None:
        """There is one provider, and so none to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty when there is none."""
        return ""

    @property
    def _sess(self) -> Any:
        raise AttributeError(
            "a ScratchV session has no ONNX Runtime session inside. For a binding, call "
            "io_binding(), or import onnxruntime before the session is made"
        )

    def _under(self, options: RunOptions, run: Callable[..., T], *arguments: Any) -> T:
        def check_terminate() -> None:
            if options.terminate:
                raise InputError("the run's options have terminate set")

        if self._description.overridable and is_theirs(options, "RunOptions"):
            _adapter_check()(options)
        check_terminate()
        token = STOP_CHECK.set(check_terminate)
        try:
            return run(*arguments)
        finally:
            STOP_CHECK.reset(token)

    def _check_names(self, names: Sequence[str]) -> None:
        if isinstance(names, str):
            raise InputError(f'output_names must be a list, such as ["{names}"], or None')
        if not self._known_outputs.issuperset(names):
            unknown = next(name for name in names if name not in self._known_outputs)
            listed = ", ".join(self._output_names)
            raise InputError(f'the model has no output "{unknown}". Its outputs are: {listed}')

    def _converted(self, feed: Mapping[str, Any]) -> tuple[api.Model, dict[str, Any]]:
        """ONNX Runtime casts any list to its port's type, and takes any shape for a scalar."""
        if not isinstance(feed, Mapping):
            raise InputError(f"input_feed must map names to arrays; got {type(feed).__name__}")
        inputs = {name: array_of(v) if is_ort_value(v) else v for name, v in feed.items()}
        ranked = {}
        for port in self._model.inputs:
            if port.name not in inputs:
                listed = ", ".join(map(str, self._model.inputs))
                message = f'the input "{port.name}" is missing. The inputs are: {listed}'
                raise MissingInputError(message) from None
            if isinstance(given := inputs[port.name], list):
                try:
                    inputs[port.name] = given = np.array(given, port.dtype.numpy)
                except (TypeError, ValueError, OverflowError) as error:
                    raise InputError(f'the input "{port.name}" is not an array: {error}') from None
            if not port.shape and (shape := getattr(given, "shape", ())):
                ranked[port.name] = shape
        return self._with_shapes(*ranked.items()) if ranked else self._model, inputs


def _onnx_source(model: Any) -> FileSource | ProtoSource:
    """ONNX Runtime opens a file of any name."""
    if isinstance(model, str | os.PathLike):
        source: Source = FileSource(Path(model), assumed=Format.ONNX)
    else:
        source = Source.of(model)
    if source.format is not Format.ONNX or not isinstance(source, FileSource | ProtoSource):
        raise InputError(
            f"{source.name} is {source.format.value}, but a session takes ONNX. "
            "Use `scratchv.compile`"
        )
    return source


def _with_overrides(
    source: FileSource | ProtoSource, options: Any
) -> tuple[FileSource | ProtoSource, onnx.ModelProto]:
    """The model as the options make it, and its outline."""
    from scratchv.ort.overrides import our_overrides, overridden
    from scratchv.ort.probing import their_overrides

    outline = _outline(source)
    read = our_overrides if isinstance(options, SessionOptions) else their_overrides
    folder = config_entry(options, WEIGHTS_FOLDER)
    return overridden(source, outline, read(options, outline), folder), outline


@functools.cache
def _adapter_check() -> Callable[[Any], None]:
    from scratchv.ort.probing import adapter_check

    return adapter_check()


def _outline(source: FileSource | ProtoSource) -> onnx.ModelProto:
    from scratchv.frontends.onnx.reading import outline_of, read_model

    if isinstance(source, ProtoSource):
        return outline_of(source.record()["content"])
    return read_model(Path(source.name)).model
