"""A lambda that uses what it reads outside an axis fails the run."""

import numpy as np
import pytest

import scratchv
from scratchv.errors import InputError
from scratchv.frontends.dsl import import_text
from scratchv.ir import OpCode

X, AT = np.float32([1, 2, 4]), np.int32([2, -1, 3])


def program(expression):
    return import_text(f"input x: f32[n]\ninput at: i32[n]\nreturn {expression}\n")


def interpreted(expression):
    return scratchv.interpret(program(expression), {"x": X, "at": AT})["output"].tolist()


@pytest.mark.parametrize(
    "expression",
    [
        "[i: n] => x[at[i]]",
        "[i: n] => at[at[i]]",
        "[i: n] => x[i / 2]",
        "[i: n] => where(i >= 0, x[i - 1], 0)",
        "[i: n] => where(i > 0, 0, x[i - 1])",
        "[i: n] => where(i > 0 or i < n - 1, x[i - 1], 0)",
        "[i: n] => where(i != 1, x[i - 1], 0)",
        "[i: n] => where(at[i] >= 0, x[at[i]], 0)",
        "[i: n] => where(x[i - 1] > 0, 1, 0)",
        "[i: n] => where(x[i - 1] > 0 and x[i - 2] > 0, 1, 0)",
        "[i: n] => let t = x[at[i]], u = t + 1 in where(i < 2, u, 0)",
        "[i: n] => let t = x[at[i]] in sum([k: 2] => t)",
        "max([i: n] => sum([k: n] => where(k < 2, x[i + k], 0)))",
        "where(x > 1, [i: n] => x[at[i]], 0)",
    ],
)
def test_a_read_that_is_used(expression):
    with pytest.raises(InputError, match=r"line 3.*reads outside an axis"):
        interpreted(expression)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[i: n] => where(at[i] >= 0 and at[i] < i32(n), x[at[i]], 9)", [4, 9, 9]),
        ("[i: n] => let t = x[at[i]] in where(i == 0, t, 9)", [4, 9, 9]),
        ("[i: n] => let t = x[at[i]] in sum([t: 2] => t)", [1, 1, 1]),
        ("[i: n] => where(x[i - 1] > 1 and i > 0, 1, 9)", [9, 9, 1]),
        ("[i: n] => where(x[i + 1] > 2 or i == n - 1, 1, 9)", [9, 1, 1]),
        ("where(x < 2, [i: n] => x[at[i]], 9)", [4, 9, 9]),
    ],
)
def test_a_read_that_is_discarded(expression, expected):
    assert interpreted(expression) == expected


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        ("where(i > 0, x[i - 1], 0) + where(i + 1 < n, x[i + 1], 0)", [2, 5, 2]),
        ("where(i == 0 or i == n - 1, x[i], x[i - 1] + x[i + 1])", [1, 5, 4]),
        ("let edge = i < 1 in where(not edge, sum([k: 2] => x[i - k]), 0)", [0, 3, 6]),
        ("sum([k: 3] => let j = i + k - 1 in where(j >= 0 and j < n, x[j], 0))", [3, 7, 6]),
        ("where(i > 0 and x[i - 1] > 1, 1, 0)", [0, 0, 1]),
    ],
)
def test_a_guarded_stencil_has_no_check(element, expected):
    assert interpreted(f"[i: n] => {element}") == expected
    assert all(op.opcode is not OpCode.CHECK for op in program(f"[i: n] => {element}").walk())


def test_compiled_stencils_mask_their_lanes():
    text = """[i: n] => where(i > 1, x[i - 2], 0) + where(n - 3 >= i, x[i + 2], 0)
    + where(i // 3 <= 5, 1, 0) + where(2 * i < n, 1, 0)"""
    model = scratchv.compile(program(text.replace("\n", "")), threads=1)
    for count in 1, 5, 37:
        x, i = np.arange(count, dtype=np.float32) + 1, np.arange(count)
        expected = np.pad(x, 2)[:-4] + np.pad(x, 2)[4:] + (i < 18) + (2 * i < count)
        np.testing.assert_array_equal(model(x, np.int32(i)), expected)


def test_compiled_code_tells_the_faults_apart():
    model = scratchv.compile(program("[i: n] => x[6 // at[i]]"), threads=1)
    assert model(X, np.int32([3, 6, 7])).tolist() == [4, 2, 1]
    for at, message in ([3, 6, 2], "outside an axis"), ([3, 0, 7], "divided by zero"):
        with pytest.raises(InputError, match=message):
            model(X, np.int32(at))
