import pytest

from tests.runtime import models


@pytest.fixture
def net(tmp_path):
    """An ONNX file for `y = relu(x @ w)`, with `w` from `models.dense`."""
    return models.saved(models.dense()[0], tmp_path)
