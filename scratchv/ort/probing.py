"""Reading ONNX Runtime's own options, which have no getters for what changes a model.

A native session gives out copies of its options, and a copy refuses a name that it already has.
That finds the names. A probe, which is a model without nodes whose outputs are weights of those
names, then gives the values, and its inputs show the sizes. No node of the user's model gets there.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from scratchv.errors import InputError, ScratchVError
from scratchv.ort.options import NATIVE_MODULE, config_entry
from scratchv.ort.overrides import Overrides, Stored, stored_tensors, tensor_of

_OURS = "scratchv probe "  # starts the names that are not the model's
# Entries that would have the probe write a file, or not run.
_TURNED_OFF = {
    "ep.context_enable": "0",
    "session.collect_node_memory_stats_to_file": "",
    "session.compile_only": "0",
    "session.disable_cpu_ep_fallback": "0",
}


def their_overrides(options: Any, outline: ModelProto) -> Overrides:
    try:
        # A native session may set how its thread treats subnormal floats.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_read, options, outline).result()
    except ScratchVError:
        raise
    except Exception as error:  # its errors have no other base in common
        raise InputError(f"ONNX Runtime refuses these session options: {error}") from error


def _read(options: Any, outline: ModelProto) -> Overrides:
    holder = _loaded(options, [], [])
    if options.enable_profiling and (profile := holder.end_profiling()):
        os.remove(profile)
    weights = _stand_ins(holder.session_options, stored_tensors(outline))
    defaults = {tensor.name for tensor in outline.graph.initializer}
    inputs = {
        place: _like(info, f"{_OURS}input {place}")
        for place, info in enumerate(outline.graph.input)
        if info.name not in defaults and info.type.tensor_type.shape.dim
    }
    distinct = {tensor.name: tensor for tensor in weights.values()}
    probe = _started(_quiet(holder.session_options), inputs.values(), distinct.values())

    shapes = {port.name: port.shape for port in probe.inputs_meta}
    sizes = {
        (place, axis): size
        for place, info in inputs.items()
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if isinstance(size := shapes[info.name][axis], int)
        and not (dim.HasField("dim_value") and dim.dim_value == size)
    }
    results = probe.run_with_ort_values({}, list(distinct), None) if distinct else ()
    values = {name: _value_class()(results[number]) for number, name in enumerate(distinct)}
    return Overrides({place: tensor_of(values[w.name]) for place, w in weights.items()}, sizes)


def _stand_ins(spare: Any, stored: Sequence[Stored]) -> dict[int, TensorProto]:
    """What the probe must hold to be given each weight that the options have. Spoils `spare`."""
    value = _value_class().ortvalue_from_numpy(np.zeros(1, np.float32))
    names = {each.name for each in stored if each.name}
    shared = _taken(names, lambda name: spare.add_initializer(name, value))
    outside = [each for each in stored if each.location is not None]
    external = _taken(
        {each.name for each in outside if each.name},
        lambda name: spare.add_external_initializers([name], [value]),
    )
    files = set()
    if add_files := getattr(spare, "add_external_initializers_from_files_in_memory", None):
        locations = {each.location or "" for each in outside}
        files = _taken(locations, lambda location: add_files([location], [b"0"], [1]))

    stand_ins = {}
    for place, each in enumerate(stored):
        if each.name in external and each.location is not None:
            stand_ins[place] = _renamed(each.tensor, each.name)
        elif each.name in shared:
            stand_ins[place] = _empty(each.name, each.tensor.data_type or TensorProto.FLOAT)
        elif files and each.location in files:
            stand_ins[place] = _renamed(each.tensor, f"{_OURS}weight {place}")
    return stand_ins


def _taken(names: Iterable[str], add: Callable[[str], object]) -> set[str]:
    taken = set()
    for name in names:
        try:
            add(name)
        except RuntimeError:
            taken.add(name)
    return taken


def adapter_check() -> Callable[[Any], None]:
    """Refuses run options with an active adapter, which feeds inputs behind the caller's back."""
    probe = _started(_quiet(sys.modules[NATIVE_MODULE].SessionOptions()), [], [])

    def check(run_options: Any) -> None:
        try:
            probe.run([_OURS], {}, run_options)
        except Exception as error:
            if not run_options.terminate:
                raise InputError(
                    "ScratchV cannot take these run options. If an adapter is active, pass its "
                    f"parameters as inputs instead. ONNX Runtime says: {error}"
                ) from error

    return check


def _quiet(options: Any) -> Any:
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_profiling, options.optimized_model_filepath = False, ""
    options.enable_cpu_mem_arena, options.log_severity_level = False, 4
    for key, off in _TURNED_OFF.items():
        if config_entry(options, key) not in (None, off):
            options.add_session_config_entry(key, off)
    return options


def _loaded(options: Any, inputs: Iterable[ValueInfoProto], weights: Iterable[TensorProto]) -> Any:
    """Programs put our class in place of `onnxruntime.InferenceSession`, but not of this one."""
    tensors = [_empty(_OURS, TensorProto.FLOAT), *weights]  # a model needs an output
    outputs = [helper.make_tensor_value_info(each.name, each.data_type, None) for each in tensors]
    graph = helper.make_graph([], "probe", list(inputs), outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    content = model.SerializeToString()
    return sys.modules[NATIVE_MODULE].InferenceSession(options, content, False, False)


def _started(options: Any, inputs: Iterable[ValueInfoProto], weights: Iterable[TensorProto]) -> Any:
    session = _loaded(options, inputs, weights)
    session.initialize_session([], [], set())
    return session


def _value_class() -> Any:
    return sys.modules["onnxruntime.capi.onnxruntime_inference_collection"].OrtValue


def _like(info: ValueInfoProto, name: str) -> ValueInfoProto:
    twin = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    twin.type.tensor_type.shape.CopyFrom(info.type.tensor_type.shape)
    return twin


def _empty(name: str, data_type: int) -> TensorProto:
    return TensorProto(name=name, data_type=data_type, dims=[0], raw_data=b"")


def _renamed(tensor: TensorProto, name: str) -> TensorProto:
    twin = TensorProto()
    twin.CopyFrom(tensor)
    twin.name = name
    return twin
