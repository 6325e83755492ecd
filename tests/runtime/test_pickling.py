"""Sending a compiled model to another process or machine."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

import scratchv
from scratchv import driver
from scratchv.frontends import source
from tests.runtime import models
from tests.runtime.models import assert_close, floats

X = floats(3, 8)


@pytest.fixture
def move_to_another_cpu(monkeypatch):
    other = replace(driver.host_target(), vector_bytes=16, has_masks=False, dot=None)
    return lambda: monkeypatch.setattr(driver, "host_target", lambda: other)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_the_same_cpu_reuses_the_code(compiles, protocol):
    proto, w = models.dense()
    model = pickle.loads(pickle.dumps(scratchv.compile(proto), protocol))
    assert_close(model(X), np.maximum(X @ w, 0))
    assert len(compiles) == 1


@pytest.mark.parametrize("form", ["file", "external", "large", "proto", "program"])
def test_another_cpu_compiles_again_without_the_files(
    form, tmp_path, compiles, move_to_another_cpu, monkeypatch
):
    given, w = models.dense()
    if form == "program":
        given = scratchv.load(given)
    elif form != "proto":
        external = {"save_as_external_data": form != "file", "size_threshold": 0, "location": "w"}
        given = models.saved(given, tmp_path, **external)
    if form == "large":
        monkeypatch.setattr(source, "_KEPT_IN_MEMORY_BYTES", 0)
    pickled = pickle.dumps(scratchv.compile(given))
    for file in tmp_path.iterdir():
        file.unlink()
    move_to_another_cpu()
    assert_close(pickle.loads(pickled)(X), np.maximum(X @ w, 0))
    assert len(compiles) == 2


def test_a_large_file_that_changed_is_never_compiled_by_mistake(
    tmp_path, move_to_another_cpu, monkeypatch
):
    monkeypatch.setattr(source, "_KEPT_IN_MEMORY_BYTES", 0)
    proto, w = models.dense()
    model = scratchv.compile(models.saved(proto, tmp_path))
    models.saved(models.dense(seed=1)[0], tmp_path)
    pickled = pickle.dumps(model)
    assert_close(pickle.loads(pickled)(X), np.maximum(X @ w, 0))
    move_to_another_cpu()
    with pytest.raises(scratchv.ScratchVError, match=r"net\.onnx.*changed or gone"):
        pickle.loads(pickled)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_takes_the_state_along_and_then_has_its_own(duplicate):
    model = scratchv.compile(models.running_sum())
    model([1, 2], True)
    twin = duplicate(model)
    assert twin([10, 10], True).tolist() == [11, 12]
    assert model([0, 0], True).tolist() == [1, 2]
    twin.reset()
    assert twin([0, 0], True).tolist() == [0, 0]


def test_batch_inference_on_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    proto, w = models.dense()
    model = scratchv.compile(proto, threads=1)
    batches = [{"x": floats(rows, 8, seed=rows)} for rows in range(1, 13)]
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        remote = client.scatter(model, broadcast=True, hash=False)
        results = client.gather([client.submit(scratchv.Model.run, remote, b) for b in batches])
    for batch, result in zip(batches, results, strict=True):
        assert_close(result["y"], np.maximum(batch["x"] @ w, 0))
