"""Writes to a weight, by every route, with and without the system's help."""

import copy
import ctypes
import os
import sys
import warnings

import numpy as np
import pytest
import torch
import xxhash
from torch import nn

from scratchv.frontends.pytorch.weights import fingerprint
from scratchv.support import dirty_pages

SIZE = 30_000
PLACES = (0, 23_456, 23_457, SIZE - 1)  # the ends share their pages with other things


@pytest.fixture(params=["as it is", "no userfaultfd"])
def system(request, monkeypatch):
    if request.param == "no userfaultfd":
        monkeypatch.setattr(dirty_pages, "_userfaultfd", lambda: None)
    with torch.no_grad():
        yield request.param


def tracks_writes(system):
    return system == "as it is" and sys.platform == "linux" and bool(dirty_pages._userfaultfd())


def values():
    return torch.arange(SIZE, dtype=torch.float32)


def mapped(folder):
    torch.save(values(), folder / "weight.pt")
    return torch.load(folder / "weight.pt", mmap=True)


@pytest.fixture(params=["own", "numpy's", "shared", "mapped"])
def weight(request, tmp_path):
    make = {
        "own": values,
        "numpy's": lambda: torch.from_numpy(values().numpy().copy()),
        "shared": lambda: values().share_memory_(),
        "mapped": lambda: mapped(tmp_path),
    }[request.param]
    return nn.Parameter(make(), requires_grad=False)


def raw(tensor):
    return (ctypes.c_float * SIZE).from_address(tensor.data_ptr())


def assert_current(weight):
    assert fingerprint(weight)[0] == xxhash.xxh3_128_digest(weight.clone().numpy())


def assert_writes_are_seen(weight, alias):
    for place in PLACES:
        before = fingerprint(weight)
        assert fingerprint(weight) == before
        alias[place] = -1
        assert weight[place] == -1
        assert fingerprint(weight) != before
        assert_current(weight)


def is_read(weight, trust_versions=False):
    read, digest = [], xxhash.xxh3_128_digest
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xxhash, "xxh3_128_digest", lambda data: read.append(1) or digest(data))
        fingerprint(weight, trust_versions)
    return bool(read)


def test_pytorchs_own_writes(system, weight):
    seen = {fingerprint(weight)}
    assert fingerprint(copy.deepcopy(weight)) in seen
    for write in [
        lambda: weight.mul_(2),
        lambda: weight.data[3711].add_(1),
        lambda: weight.numpy().__setitem__(5555, 9),
        lambda: weight.share_memory_().data[7777].add_(1),
        lambda: setattr(weight, "data", weight.data[1:]),
    ]:
        write()
        assert fingerprint(weight) not in seen
        seen.add(fingerprint(weight))


@pytest.mark.parametrize("weight", ["own", "mapped"], indirect=True)
@pytest.mark.parametrize("is_early", [True, False], ids=["before", "after"])
@pytest.mark.parametrize(
    "alias_of",
    [
        torch.Tensor.numpy,
        np.from_dlpack,
        lambda tensor: torch.from_dlpack(tensor.detach()),
        lambda tensor: torch.empty(0).set_(tensor.untyped_storage()[:]),
    ],
    ids=["numpy", "dlpack", "tensor", "storage"],
)
def test_writes_through_an_alias(system, weight, alias_of, is_early):
    if not is_early:
        fingerprint(weight)
    assert_writes_are_seen(weight, alias_of(weight))


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_the_array_that_a_mapped_weight_was_made_from(system, mode, tmp_path):
    values().numpy().tofile(tmp_path / "weight")
    array = np.memmap(tmp_path / "weight", np.float32, mode)
    weight = torch.from_numpy(array)
    other = np.memmap(tmp_path / "weight", np.float32, "r+") if mode == "r+" else array
    assert_writes_are_seen(weight, other)


def test_a_file_that_changes_under_its_weight(system, tmp_path):
    """Only the first write to a page through a shared mapping changes the file's time."""
    weight = mapped(tmp_path)
    other = np.memmap(tmp_path / "weight.pt", np.uint8, "r+")
    for _ in range(3):
        other[2 * SIZE] += 1
        assert_current(weight)


def test_two_weights_in_one_memory(system):
    array = values().numpy()
    twins = torch.from_numpy(array), torch.from_numpy(array[10:])
    for place in PLACES:
        array[place] = -1
        for twin in twins:
            assert_current(twin)


def test_a_bare_pointer(system, weight):
    assert_writes_are_seen(weight, raw(weight))


def test_a_write_by_the_kernel(system, weight, tmp_path):
    (tmp_path / "patch").write_bytes(b"1234")
    array = weight.numpy()
    before = fingerprint(weight)
    with (tmp_path / "patch").open("rb", buffering=0) as file:
        assert file.readinto(array[20_000:]) == 4
    assert fingerprint(weight) != before


def test_a_forked_child_watches_its_own_memory():
    weight = values()
    before = fingerprint(weight)
    if hasattr(os, "fork"):
        with warnings.catch_warnings(action="ignore"):  # about forking with threads
            child = os.fork()
        if not child:
            seen = {before}
            try:
                for place in PLACES[1:]:
                    weight.numpy()[place] = -1
                    seen.add(fingerprint(weight))
            finally:
                os._exit(len(seen))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(PLACES)
    assert is_read(weight) != tracks_writes("as it is")


def test_a_weight_stays_in_place_and_is_read_unless_the_system_vouches(system, tmp_path):
    for weight in values(), mapped(tmp_path):
        address = weight.data_ptr()
        assert is_read(weight)
        weight.sum()
        assert is_read(weight) != tracks_writes(system)
        assert weight.data_ptr() == address


def test_trusted_versions(system, weight):
    before = fingerprint(weight, trust_versions=True)
    assert not is_read(weight, trust_versions=True)
    weight[5] = -1
    assert fingerprint(weight, trust_versions=True) != before
    raw(weight)[7777] = -1  # which one caller's promise must not hide from another
    assert not is_read(weight, trust_versions=True)
    assert_current(weight)


def test_empty_small_and_inference_tensors(system):
    assert fingerprint(torch.ones(0)) == fingerprint(torch.ones(0))
    with torch.inference_mode():
        for weight in torch.ones(9), values():
            before = fingerprint(weight)
            weight[5] = -1
            assert fingerprint(weight, trust_versions=True) != before  # these have no counter
