"""Lists take an input's type, and NumPy would wrap some that do not fit it."""

import numpy as np
import pytest

import scratchv
from scratchv.errors import InputError
from scratchv.ir import parse


def echo(dtype, given):
    program = parse(f"func @main(%x: {dtype}[1]) {{\nreturn %x\n}}")
    return scratchv.interpret(program, {"x": given})["x"].tolist()


@pytest.mark.parametrize(
    ("dtype", "fits", "wraps"),
    [("i4", -8, 100), ("u4", 15, -1), ("u8", 255, np.int64(-1)), ("u64", 2**64 - 1, np.int64(-1))],
)
def test_an_integer_must_fit(dtype, fits, wraps):
    assert echo(dtype, [fits]) == [fits]
    with pytest.raises(InputError, match=f"{wraps} does not fit"):
        echo(dtype, [wraps])
