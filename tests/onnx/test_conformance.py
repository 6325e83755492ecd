"""A fixed sample of the standard's node tests, and the published models and stress cases."""

import numpy as np
import pytest

import scratchv
from tests.onnx.conformance import check, node_tests

SLICES, EVERY = 4, 20


@pytest.mark.parametrize("part", range(SLICES))
def test_a_sample_of_node_tests(part):
    verdicts = [check(test) for test in node_tests()[::EVERY][part::SLICES]]
    assert verdicts.count("passed") >= len(verdicts) - 2 > 0


def assert_gives_expected(folder, tolerance):
    model = scratchv.compile(folder / "model.onnx")
    runs = sorted(folder.glob("inputs*.npz"))
    assert runs
    for run in runs:
        outputs = model.run(dict(np.load(run)))
        for name, wanted in np.load(folder / run.name.replace("inputs", "expected")).items():
            where = f"{folder.name}, {run.name}, {name}"
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(
                    outputs[name], wanted, *tolerance(wanted), err_msg=where, strict=True
                )
            else:
                np.testing.assert_array_equal(outputs[name], wanted, where, strict=True)


@pytest.mark.parametrize("name", ["mnist", "ultraface", "magika", "silero_vad"])
def test_published_model(shared, name):
    assert_gives_expected(
        shared / "models" / name, lambda y: (1e-3, max(1e-6, 1e-4 * abs(y).max()))
    )


def test_stress_cases(shared):
    models = sorted(shared.glob("cases/*/model.onnx"))
    assert models
    for model in models:
        assert_gives_expected(model.parent, lambda _: (1e-4, 1e-5))
