import codecs
import re

import pytest

from scratchv.errors import InputError, ScratchVError
from scratchv.frontends.dsl import import_model
from scratchv.ir import IRPrinter
from tests.dsl.running import load, run

TYPED = "input v: f32[3]|input m: f32[2, 3]|"


def error_of(text, **shapes):
    with pytest.raises(ScratchVError) as caught:
        load(text, **shapes)
    return str(caught.value)


def test_layout_of_an_error():
    assert error_of("a = 1|\t结果 = relo(a)|return a").splitlines() == [
        "p.dsl:2:7: unknown operator `relo`; did you mean `relu`?",
        "   结果 = relo(a)",
        "          ^",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if (a < b)|return a", "1:1: this `if` has no `endif`"),
        (
            "for i = 0, 2|if (a < b)|endfor",
            "3:1: found `endfor`, but the `if` on line 2 needs its `endif`",
        ),
        ("endwhile", "1:1: this `endwhile` has no `while`"),
        ("if (a < b)|else|else|endif", "3:1: the `if` on line 1 already has an `else`"),
        ("  whlie (a < b)", "1:3: unknown keyword `whlie`; did you mean `while`?"),
        ("retrun x", "1:1: unknown keyword `retrun`; did you mean `return`?"),
        ("ENDIF", "did you mean `endif`?"),
        ("end for", "did you mean `endfor`?"),
        ("relu(x)", "a statement is `name = value`"),
        ("y = add(a, b", "1:13: the line ends too soon; expected `)` or `,`"),
        ("y = add(a,, b)", "1:11: unexpected `,`; expected a value"),
        ("y = a $ b", "1:7: unexpected `$`"),
        ("for i in range(4):", "The form is `for i = 0, 4`"),
        ("if (a ≤ b)", "1:7: `≤` (U+2264, less-than or equal to)"),
        ("y = add(a、b)", "ideographic comma"),
        ("y = 1", "1:1: the program never returns"),
        ("if (a < b)|return a, b|endif|return a", "4:1: this `return` gives 1"),
        ("a, b = 1|return a", "2 names cannot take 1"),
        (
            "return softmax(x, axsi:0)",
            "1:19: `softmax` has no keyword `axsi`; did you mean `axis`?",
        ),
        ("return relu(x, axis:0)", "1:16: `relu` has no keyword `axis`"),
        ("return dot(a, b, len:2, length:2)", "1:25: `length` repeats"),
        ("return add(a)", "`add(a, b)` takes 2 operands, not 1"),
        ("return dot(a, b, len:2.5)", "1:22: expected a size"),
        ("size = 2|return dot(a, b, len:siz)", "`siz` has no value here; did you mean `size`?"),
        ("return gemm(a, b, transA:2)", "expected `true`"),
        ("return 1e39", "too large for f32"),
        ("return maxpool(x)", "The input `x` is a scalar, since nothing gives its shape"),
        (
            "t = relu(x)|return dot(t, w, len:4)",
            "is f32, but must be [4]. The input `x` is a scalar",
        ),
        ("return matmul(a, b, m:99999, n:1, k:999999)", "GiB"),
        ("for i = 0, 2.5|endfor|return i", "1:12: a loop's bound must be a whole number"),
        ("if (a)|endif|return a", "a condition compares"),
        ("input x: float32[2]|return x", "did you mean `f32`?"),
        ("y = x|input x: f32|return y", "2:7: `x` is already in use"),
        ("input x: f32[n]|n = 1|return x", "2:1: `n` is an input's size"),
        ("if (a < b)|input x: f32|endif", "outside every loop"),
        (f"{TYPED}return v + [1, 2]", "3:10: `+`: the shapes [3] and [2] do not broadcast"),
        (f"{TYPED}return dot(v, v, len:2)", "is f32[3], but must be [2]"),
        (f"{TYPED}return matmul(m, m, m:3, n:3, k:2)", "is f32[2,3], but must be [3,2]"),
        (f"{TYPED}return maxpool(v, kernel:4)", "larger than the input"),
        (f"{TYPED}return reshape(v)", "give one shape"),
        (f"{TYPED}while (v < 1)|endwhile|return v", "a condition must have one element"),
        (f"{TYPED}if (a < 1)|v = [1, 2]|endif|return v", "`v` is f32[2] on one path"),
        (f"{TYPED}for i = 0, 2|v = dot(v, v)|endfor|return v", "`v` is f32[3] on one path"),
        (f"{TYPED}return v[3]", "3:10: the index 3 is outside"),
        (f"{TYPED}return [i: 3] => v[i + 1]", "may fall outside an axis of size 3"),
        (f"{TYPED}return [i: 3] => v + i", "a lambda works on single elements"),
        (f"{TYPED}return [i: 3] => v[i] / sum(v)", "`sum` takes whole tensors"),
        (f"{TYPED}return [i: 2] => m[i]", "takes 2 indices, not 1"),
        pytest.param("if (a < b)|" * 33, "33:1: blocks nest more than 32 deep", id="blocks"),
        pytest.param(f"y = {'(' * 5000}x{')' * 5000}", "nest more than 64", id="brackets"),
        pytest.param(f"return {'relu(' * 64}x{')' * 64}", "nest more than 64", id="calls"),
    ],
)
def test_refusal(text, expected):
    message = error_of(text)
    assert expected in message
    assert re.fullmatch(r"p\.dsl:\d+:\d+: .+\n  .+\n +\^", message)


def test_shapes_must_suit_the_inputs():
    assert "did you mean `weight`?" in error_of("return weight", wieght=(2,))
    assert "p.dsl:1:17: the input `x` is given" in error_of("input x: f32[n, 8]|return x", x=(2, 7))
    with pytest.raises(InputError, match="this size must be 2"):
        load("input x: f32[n]|input y: f32[n]|return x", x=(2,), y=(3,))


def test_the_deepest_nesting_and_long_sums_are_accepted():
    deep = f"x = {'let a = 1 in relu(' * 31}x + 1{')' * 31}|"
    assert run("if (x < 1)|" * 32 + deep + "endif|" * 32 + "return x", x=0) == 1
    assert run(f"return {' + '.join('x' * 2000)}", x=1) == 2000


CLEAN = "# café\nif (a < -1): ; note\n  é = softmax(a, axis:-1)\nelse\n  é = 2.5\nendif\nreturn é\n"
FULL_WIDTH = {ord(character): ord(character) + 0xFEE0 for character in "#;():,=<-.25"}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\n\n").replace(" ", "\t").encode(),
        CLEAN.rstrip().encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.translate(FULL_WIDTH).replace(" ", "\u3000").encode(),
        CLEAN.replace(" ", "\xa0").replace("-", "\u2212").encode(),
        CLEAN.replace("é", "e\u0301", 2).encode(),
        CLEAN.encode().replace(b"note", "注释".encode("gbk")),
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, data):
    path = tmp_path / "p.dsl"
    path.write_bytes(data)
    printer = IRPrinter(origins=False)
    assert printer.format(import_model(path)) == printer.format(load(CLEAN))


def test_a_name_in_another_encoding_is_refused(tmp_path):
    path = tmp_path / "p.dsl"
    path.write_bytes(CLEAN.encode("latin-1"))
    with pytest.raises(ScratchVError, match=r"p\.dsl:3:3: .*save it as UTF-8"):
        import_model(path)
