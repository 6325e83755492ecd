"""Models that TensorFlow's own converter wrote."""

import json

import numpy as np
import pytest

import scratchv

CASES = [
    *("dynamic_batch", "dynamic_range_weights", "float16_weights", "if_two_branches"),
    *("int8_conv_add_concat_mean_softmax", "keras_lstm", "split_and_unpack"),
    *("tensor_with_many_consumers", "while_loop"),
]


@pytest.mark.parametrize(
    "name", [*(f"cases/tflite_{case}" for case in CASES), "models/kws_int8", "models/mnist_lstm"]
)
def test_sample_gives_its_expected_outputs(name, shared):
    folder = shared / name
    stated = folder / "tolerance.json"
    tolerance = json.loads(stated.read_text()) if stated.exists() else {"rtol": 1e-4, "atol": 1e-5}
    model = scratchv.compile(folder / "model.tflite", threads=1)
    runs = sorted(folder.glob("inputs*.npz"))
    assert runs
    for inputs in runs:
        outputs = model.run(dict(np.load(inputs)))
        for key, want in np.load(folder / inputs.name.replace("inputs", "expected")).items():
            limits = tolerance if want.dtype.kind == "f" else {"rtol": 0, "atol": 0}
            np.testing.assert_allclose(outputs[key], want, **limits, strict=True)
