"""Keeps these tests on the interpreter, and makes it as strict about memory as a GPU is."""

import pytest

from tests.triton.strict import strict_interpreter


@pytest.fixture(autouse=True)
def _strict(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton-cache"))
    strict_interpreter(monkeypatch, tmp_path / "no-libcuda.so")
