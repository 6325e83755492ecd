"""The disk cache."""

import os
import threading
from dataclasses import replace

import numpy as np
import pytest

import scratchv
from scratchv import driver
from scratchv.runtime.cache import disk as cache
from scratchv.runtime.cache import fingerprint
from scratchv.runtime.cache.disk import DiskCache, Entry
from scratchv.support.atomic import DRAFT_PREFIX
from tests.runtime import handwritten, models
from tests.runtime.models import assert_close, floats
from tests.test_project import python

X = floats(2, 8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCHV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(driver, "has_extensions", lambda: False)  # other tests load some
    return tmp_path / "cache"


@pytest.fixture
def entry():
    return Entry(handwritten.artifact("", constants={"k": np.arange(1000)}), {})


def check(source, w, **options):
    assert_close(scratchv.compile(source, **options)(X), np.maximum(X @ w, 0))


def test_the_key_is_the_content_and_not_the_name(folder, tmp_path, compiles):
    (proto, w), (other, other_w) = models.dense(), models.dense(seed=1)
    path = models.saved(proto, tmp_path)
    check(path, w)
    check(models.saved(proto, tmp_path, "copy.onnx"), w)
    assert len(compiles) == 1
    times = path.stat()
    models.saved(other, tmp_path)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    check(path, other_w)


@pytest.mark.parametrize("form", [lambda proto: proto, scratchv.load])
def test_protos_and_programs_are_cached_too(folder, compiles, form):
    for seed in (0, 1, 0):
        proto, w = models.dense(seed=seed)
        check(form(proto), w)
    assert len(compiles) == 2


def test_external_weights_are_part_of_the_key(folder, tmp_path, compiles):
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    proto, w = models.dense()
    path = models.saved(proto, tmp_path, **external)
    check(path, w)
    check(path, w)
    assert len(compiles) == 1
    (tmp_path / "w.bin").write_bytes((-w).tobytes())
    check(path, -w)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(scratchv.ScratchVError, match=r"w\.bin"):
        scratchv.compile(path)


def test_options_cpu_and_compiler_are_part_of_the_key(folder, compiles, monkeypatch):
    proto, w = models.dense()
    changes = [{}, {"threads": 2}, {"fuse": False}, {"winograd": False}, {"shapes": {"x": (2, 8)}}]
    for change in changes * 2:
        check(proto, w, **{"threads": 1} | change)
    assert len(compiles) == 5
    other_cpu = replace(driver.host_target(), l2_bytes=12345 << 10)
    monkeypatch.setattr(driver, "host_target", lambda: other_cpu)
    check(proto, w, threads=1)
    monkeypatch.setattr(driver, "compiler_digest", lambda: b"another compiler")
    check(proto, w, threads=1)
    assert len(compiles) == 7


def test_deciding_values_are_part_of_the_key(folder, compiles):
    x = floats(2, 3, 4)
    for depth in (1, 2, 1):
        model = scratchv.compile(models.indexing_to_a_given_depth())
        assert_close(model(x, [depth]), x[(0,) * depth])
    assert len(compiles) == 2


def test_a_damaged_entry_is_rebuilt(folder, compiles):
    proto, w = models.dense()
    check(proto, w)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-100] + b"\x7f" * 100)
    check(proto, w)
    check(proto, w)
    assert len(compiles) == 2


def test_any_damage_is_noticed(tmp_path, entry):
    disk = DiskCache(tmp_path)
    disk.store("key", entry)
    (path,) = tmp_path.iterdir()
    good = path.read_bytes()
    np.testing.assert_array_equal(disk.load("key").artifact.weights, entry.artifact.weights)
    for at in [*range(40), *range(40, len(good), 97)]:
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            path.write_bytes(bad)
            assert disk.load("key") is None
    path.with_stem("other").write_bytes(good)
    assert disk.load("other") is None


def pretend_the_owner_is(owner, monkeypatch):
    """Only root can give a file away."""
    fstat = os.fstat

    def owned(descriptor):
        status = fstat(descriptor)
        return os.stat_result((*status[:4], owner, *status[5:]))

    monkeypatch.setattr(os, "fstat", owned)


@pytest.mark.parametrize(
    ("owner", "mode", "trusted"),
    [
        (1000, 0o644, True),
        (0, 0o644, True),
        (1001, 0o644, False),
        (1000, 0o664, False),
        (0, 0o646, False),
    ],
)
def test_only_what_the_user_or_root_wrote_is_trusted(
    tmp_path, entry, monkeypatch, owner, mode, trusted
):
    DiskCache(tmp_path).store("key", entry)
    (tmp_path / "key.svcache").chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    pretend_the_owner_is(owner, monkeypatch)
    assert (DiskCache(tmp_path).load("key") is not None) == trusted


@pytest.mark.parametrize("kind", ["fifo", "link", "writable"])
def test_something_else_in_an_entrys_place_is_replaced_and_not_used(tmp_path, entry, kind):
    disk, path, elsewhere = DiskCache(tmp_path), tmp_path / "key.svcache", tmp_path / "elsewhere"
    disk.store("key", entry)
    path.rename(elsewhere)
    before = elsewhere.stat()
    if kind == "fifo":
        os.mkfifo(path)
    elif kind == "link":
        path.symlink_to(elsewhere)
    else:
        path.write_bytes(elsewhere.read_bytes())
        path.chmod(0o666)
    assert disk.load("key") is None
    umask = os.umask(0)
    try:
        disk.store("key", entry)
    finally:
        os.umask(umask)
    assert disk.load("key") is not None
    assert os.path.samestat(elsewhere.stat(), before)


def test_a_folder_in_an_entrys_place_only_costs_a_compile(tmp_path, entry):
    (tmp_path / "key.svcache").mkdir()
    DiskCache(tmp_path).store("key", entry)
    assert DiskCache(tmp_path).load("key") is None
    assert os.listdir(tmp_path) == ["key.svcache"]


def test_the_default_folder_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("SCRATCHV_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert DiskCache.from_environment().folder == tmp_path / "scratchv"


def test_the_least_recently_used_go_and_foreign_files_stay(tmp_path, entry):
    DiskCache(tmp_path).store("a", entry)
    disk = DiskCache(tmp_path, max_bytes=int(2.5 * (tmp_path / "a.svcache").stat().st_size))
    disk.store("b", entry)
    for age, name in enumerate(["notes.txt", f"{DRAFT_PREFIX}dead", "a.svcache", "b.svcache"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    disk.load("a")
    disk.store("c", entry)
    assert sorted(os.listdir(tmp_path)) == ["a.svcache", "c.svcache", "notes.txt"]


def test_a_large_entry_is_written_behind_the_caller_and_mapped(tmp_path, entry, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_BYTES", 1)
    DiskCache(tmp_path).store("key", entry)
    for thread in threading.enumerate():
        if thread.name == "scratchv-cache":
            thread.join()
    loaded = DiskCache(tmp_path).load("key").artifact
    assert loaded.aligned() is loaded
    (tmp_path / "key.svcache").unlink()
    np.testing.assert_array_equal(loaded.weights, entry.artifact.weights)


def test_a_place_that_cannot_be_written_is_no_error(tmp_path, monkeypatch, folder, compiles):
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("SCRATCHV_CACHE", str(tmp_path / "file/cache"))
    check(*models.dense())
    assert len(compiles) == 1


def test_ways_to_turn_it_off(folder, monkeypatch, compiles):
    check(*models.dense(), cache=False)
    monkeypatch.setattr(driver, "has_extensions", lambda: True)
    check(*models.dense())
    assert not folder.exists()
    monkeypatch.setenv("SCRATCHV_CACHE", "off")
    assert DiskCache.from_environment() is None


def test_the_compilers_digest_follows_its_source(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_PACKAGE", tmp_path)
    digest, module = fingerprint.compiler_digest.__wrapped__, tmp_path / "module.py"
    digests = []
    for text in ("one", "two", "one"):
        module.write_text(text)
        assert digest() is None  # edited since it was imported
        os.utime(module, (0, 0))
        digests.append(digest())
    assert digests[0] == digests[2] != digests[1]


def test_a_hit_imports_neither_protobuf_nor_the_compiler(folder, tmp_path):
    path = models.saved(models.dense()[0], tmp_path)
    code = f"""if True:
        import sys, scratchv, scratchv.driver
        scratchv.driver.compiler_digest = lambda: b"this compiler"
        scratchv.compile({str(path)!r})([[0.0] * 8])
        slow = "google.protobuf", "ml_dtypes", "scratchv.pipeline", "scratchv.ir.ops"
        print({{name in sys.modules for name in slow}})"""
    assert [python("-c", code).strip() for _ in range(2)] == ["{True}", "{False}"]
