"""Machine code that is made on several threads."""

import threading

import numpy as np
import pytest

import scratchv
from scratchv import driver
from scratchv.backends.llvm import module
from scratchv.support.meanwhile import meanwhile
from tests.onnx.support import floats, oracle, parse


@pytest.mark.parametrize("cores", [1, 2, 3, 64])
def test_any_number_of_pieces_gives_the_answer(cores, monkeypatch):
    monkeypatch.setattr(module, "_LEAST_PIECE", 1)
    monkeypatch.setattr(driver, "usable_cores", lambda: cores)
    proto = parse(
        "(float[5,8] x) => (float[5,3] y) { a = MatMul(x, v)  b = Softmax(a)  y = MatMul(b, w) }",
        v=floats(8, 40),
        w=floats(40, 3),
    )
    model, feed = scratchv.compile(scratchv.load(proto)), {"x": floats(5, 8)}
    assert min(cores, 3) <= len(model._executable.artifact.code) <= min(cores, 8)
    np.testing.assert_allclose(model.run(feed)["y"], oracle(proto, feed)["y"], atol=1e-5)


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0, "test"):
        pass


def test_a_job_is_done_even_with_no_thread(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    with meanwhile(lambda: done.append(threading.current_thread()), "test"):
        pass
    assert done == [threading.current_thread()]
