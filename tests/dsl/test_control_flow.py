import operator

import numpy as np
import pytest

from scratchv.errors import InputError
from scratchv.ir.opcodes import OpCode
from tests.dsl.running import assert_close, load, noise, outputs, ports, run

SIGNS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("for i = 0, 4 | acc = add(acc, x) | endfor | return acc", {"acc": 1, "x": [1, 2]}, [5, 9]),
        (
            "s = 0 | for i = 1, 4: | s = add(s, mul(x, i)) | endfor | return s",
            {"x": [1, 2]},
            [6, 12],
        ),
        ("for i = 0, 3 | t = mul(x, i) | endfor | return t", {"x": [1, 2]}, [2, 4]),
        ("for i = 0, 3 | endfor | return i", {}, 2),
        ("s = 7 | for i = 3, 0 | s = 0 | endfor | return s", {}, 7),
        ("s = 0 | for i = -2, n | s = s + i | i = 100 | n = 0 | endfor | return s", {"n": 5}, 7),
        (
            "s = 0 | for i = 0, 4 | for j = 0, i | s = s + i * j | endfor | endfor | return s",
            {},
            11,
        ),
        ("s = 0 | for i = 0, 2 | for i = 0, 3 | s = s + 1 | endfor | endfor | return s", {}, 6),
        ("a = 0 | b = 1 | for i = 0, 10 | a, b = b, a + b | endfor | return a", {}, 55),
        ("a = 0 | b = 0 | for i = 0, 2 | a = b | b = x | endfor | return a", {"x": [1, 2]}, [1, 2]),
        ("s = 0 | for i = 0, 3 | s = s + x[2 - i] * i | endfor | return s", {"x": [1, 2, 4]}, 4),
        ("while (x < 100): | x = mul(x, 3) | endwhile | return x", {"x": [2]}, [162]),
        ("while (x < 0) | x = 5 | endwhile | return x", {"x": 2}, 2),
        ("while (x < 3) | x = x + 1 | t = x * x | endwhile | return t", {"x": 0}, 9),
        ("if (x > 0) | y = v | else: | y = 0 | endif | return y", {"x": -1, "v": [1, 2]}, [0, 0]),
        (
            "if (x > 0) | t = v | x = sum(t) | else | t = w | endif | return x",
            {"x": 1, "v": [1, 2], "w": [1, 2, 3]},
            3,
        ),
        ("if (x > 0) | return 1 | else | return 2 | endif | return 3", {"x": -1}, 2),
        (
            "if (x > 0) | return 1 | endif | v = reshape(v, 2, 1) | return sum(v)",
            {"x": 0, "v": [1, 2]},
            3,
        ),
        (
            "for i = 0, 9 | for j = 0, 9 | if (i * j == x) | return i | endif"
            "| endfor | endfor | return -1",
            {"x": 12},
            2,
        ),
        ("for i = 0, 2 | v = 1 | return x | endfor | return v", {"x": 4}, 4),
        ("while (1 < 2) | x = x * 2 | if (x > 9) | return x | endif | endwhile", {"x": 1}, 16),
        (
            "for i = 0, 3 | x = matmul(x, w, m:2, n:2, k:2) | endfor | return x",
            {"x": [1, 0, 0, 1], "w": [1, 1, 0, 1]},
            [[1, 3], [0, 1]],
        ),
        (
            "for i = 0, 2 | x = matmul(w, x, m:2, n:1, k:2) | endfor | return x",
            {"x": [0, 1], "w": [1, 1, 0, 1]},
            [[2], [1]],
        ),
    ],
)
def test_program(text, inputs, expected):
    assert_close(run(text, **inputs), expected)


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("a", [1, 2, 3, np.nan])
def test_comparison(sign, a):
    found = run(f"if (a {sign} 2) | c = 1 | else | c = 0 | endif | return c", a=a)
    assert found == getattr(operator, SIGNS[sign])(a, 2)


def test_a_variable_that_one_branch_binds_is_checked_or_given():
    text = "if (a > 0) | c = 5 | endif | return c"
    assert ports(text)[0] == "a: f32"
    assert run(text, a=1) == 5
    assert run(text, a=0, c=8) == 8
    with pytest.raises(InputError, match="line 4: `c` has no value"):
        run(text, a=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("for i = 0, n - 3 | t = 1 | endfor | return t", "`t` has no value"),
        ("for i = 0, n | endfor | return n", "line 1: a loop's bound must be a whole number"),
        ("if (n < 0) | return n | endif", "without a `return`"),
        ("return [1, 2][n * 2]", "outside an axis of size 2"),
    ],
)
def test_faults_that_only_a_run_shows(text, message):
    with pytest.raises(InputError, match=message):
        run(text, n=1.5 if "- 3" not in text else 3)


def test_loops_are_not_unrolled_and_carry_only_what_they_must():
    program = load("for i = 0, 1000000 | t = x * i | s = s + t | endfor | return s")
    (loop,) = (op for op in program.walk() if op.opcode is OpCode.FOR)
    assert [result.name for result in loop.results] == ["%s"]
    assert [op.origin for op in loop.regions[0].walk() if op.opcode is OpCode.ADD] == ["line 3"]


def test_accumulators_that_widen_at_every_level_of_the_deepest_nest():
    opening = "".join(f"s{n} = 0 | for i = 0, 1 |" for n in range(32))
    closing = "".join(f"s{n} = s{n} + s{n + 1} | endfor |" for n in reversed(range(32)))
    assert_close(run(f"{opening}{closing} return s0", s32=noise(3)), noise(3))


def test_many_early_returns_do_not_nest():
    text = "".join(f"if (x == {n}) | return {n * n} | endif |" for n in range(100))
    assert run(f"{text} return -1", x=70) == 4900


def test_several_results_keep_their_order():
    found = outputs("b = x + 1 | a = x * 2 | return b, a", x=5)
    assert list(found.items()) == [("b", 6), ("a", 10)]
