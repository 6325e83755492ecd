"""Compiling maps a large file's weights, and frees each form of them as it makes the next."""

import gc
import os
import weakref
from dataclasses import replace

import numpy as np
import onnx
import pytest

import scratchv
from scratchv import pipeline
from scratchv.backends.llvm.host import host_target
from scratchv.errors import CacheWarning, ModelError
from scratchv.frontends.onnx import tensors
from scratchv.frontends.source import ProtoSource
from scratchv.ir import OpCode
from scratchv.options import Options
from scratchv.runtime.cache import disk
from scratchv.support import mapping
from tests.onnx.support import assert_same, floats, parse
from tests.runtime import handwritten
from tests.runtime.models import saved

X, W = floats(2, 160), floats(160, 160) / 12
TWICE = "(float[2,160] x) => (float[2,160] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, w) }"
EXPECTED = {"y": np.maximum(X @ W, 0) @ W}


@pytest.fixture(params=["in the file", "external"])
def weights_file(request, tmp_path, monkeypatch):
    """The model's path, and that of the file with its weights."""
    monkeypatch.setattr(mapping, "SMALLEST_MAPPED_FILE", 1)
    if request.param == "external":
        path = saved(parse(TWICE, w=W), tmp_path, save_as_external_data=True, location="w.bin")
        return path, tmp_path / "w.bin"
    return (saved(parse(TWICE, w=W), tmp_path),) * 2


def test_nothing_that_the_caller_gets_follows_the_file(weights_file):
    path, file = weights_file
    compiled, program = scratchv.compile(path, cache=False), scratchv.load(path)
    file.write_bytes(b"")
    assert_same(compiled.run({"x": X}), EXPECTED)
    assert_same(scratchv.interpret(program, {"x": X}), EXPECTED)


def test_a_file_may_be_cut_short_once_it_has_been_read(weights_file, monkeypatch):
    (path, file), lower = weights_file, pipeline.lower

    def interfering(*arguments, **options):
        file.write_bytes(b"")
        return lower(*arguments, **options)

    monkeypatch.setattr(pipeline, "lower", interfering)
    assert_same(scratchv.compile(path, cache=False).run({"x": X}), EXPECTED)


@pytest.mark.parametrize("read", [scratchv.compile, scratchv.load])
def test_a_file_that_changes_while_it_is_read_is_an_error(weights_file, monkeypatch, read):
    path, file = weights_file

    def interfering(*arguments):
        os.utime(file, (0, 0))
        return mapping.read_bytes(*arguments)

    monkeypatch.setenv("SCRATCHV_CACHE", "off")
    monkeypatch.setattr(tensors, "read_bytes", interfering)
    with pytest.raises(ModelError, match="changed while it was being read"):
        read(path)


@pytest.mark.parametrize("consume", [False, True])
def test_a_packed_weight_is_freed_without_a_collection(consume):
    program = scratchv.load(parse(TWICE, w=W))
    constants = (op for op in program.walk() if op.opcode is OpCode.LOAD_CONST)
    (weight,) = (weakref.ref(op.attrs["value"].base) for op in constants)
    gc.disable()
    try:
        pipeline.lower(program, Options(host_target()), "loop", consume=consume)
        assert (weight() is None) == consume
    finally:
        gc.enable()


def test_a_message_too_large_to_serialise_is_still_known_by_its_content(monkeypatch):
    def refuse(*_, **__):
        raise ValueError("past 2 GiB")

    models = [parse(TWICE, w=w) for w in (W, W.copy(), -W)]
    for kind in onnx.ModelProto, onnx.GraphProto, onnx.TensorProto:
        monkeypatch.setattr(kind, "SerializeToString", refuse)
    first, same, other = (ProtoSource(model).digest() for model in models)
    assert first == same != other


def test_a_model_that_is_not_cached_says_why(tmp_path, monkeypatch):
    entry = disk.Entry(handwritten.artifact("", constants={"k": np.arange(1 << 18)}), {})
    cache = disk.DiskCache(tmp_path, 1 << 20)
    with pytest.warns(CacheWarning, match=r"\(3 MiB\).*limit is 1 MiB.*SCRATCHV_CACHE_MB"):
        cache.store("key", entry)
    (tmp_path / "file").touch()
    monkeypatch.setattr(disk, "_SLOW_TO_COMPILE_BYTES", 1)
    with pytest.warns(CacheWarning, match="cannot take it"):
        replace(cache, folder=tmp_path / "file/cache", max_bytes=1 << 30).store("key", entry)
