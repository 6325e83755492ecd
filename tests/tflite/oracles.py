"""The runtimes that supply expected values, and the comparison with ScratchV."""

import numpy as np
import pytest

import scratchv
from scratchv.ir import verify

litert = pytest.importorskip("ai_edge_litert.interpreter", reason="needs LiteRT")


class LiteRT:
    """The reference kernels. State lasts from run to run."""

    def __init__(self, net, kernels="BUILTIN_REF"):
        self.interpreter = litert.Interpreter(
            model_content=net.to_bytes(),
            experimental_op_resolver_type=litert.OpResolverType[kernels],
        )
        self.interpreter.allocate_tensors()

    def run(self, feeds):
        interpreter = self.interpreter
        for port in interpreter.get_input_details():
            if feeds[port["name"]].shape != tuple(port["shape"]):
                interpreter.resize_tensor_input(port["index"], feeds[port["name"]].shape)
        interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            interpreter.set_tensor(port["index"], feeds[port["name"]])
        interpreter.invoke()
        ports = interpreter.get_output_details()
        return {port["name"]: interpreter.get_tensor(port["index"]) for port in ports}


class Micro:
    """TensorFlow Lite Micro, which takes every shape from the file."""

    def __init__(self, net):
        runtime = pytest.importorskip("tflite_micro", reason="needs tflite-micro").runtime
        self.interpreter = runtime.Interpreter.from_bytes(net.to_bytes(), arena_size=1 << 22)
        self.names = [net.graph.tensors[index].name for index in net.graph.outputs]

    def run(self, feeds):
        for position, array in enumerate(feeds.values()):
            self.interpreter.set_input(array, position)
        self.interpreter.invoke()
        return {name: self.interpreter.get_output(i) for i, name in enumerate(self.names)}


def declare_shapes(net):
    """Writes into the file the output shapes that LiteRT works out, unless it has them."""
    if all(net.graph.tensors[index].shape for index in net.graph.outputs):
        return
    for port in LiteRT(net).interpreter.get_output_details():
        net.graph.tensors[port["index"]].shape = port["shape"].tolist()


def load(net, folder, **options):
    program = scratchv.load(net.save(folder), **options)
    verify(program)
    return program


def compiled(net, folder, **options):
    return scratchv.compile(net.save(folder), threads=1, **options)


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name, want in expected.items():
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got[name], want, 1e-4, 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got[name], want, err_msg=name, strict=True)
