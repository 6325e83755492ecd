"""The page, in headless Chromium."""

import re
import shutil
from pathlib import Path

import pytest

from scratchv import anatomy

EXAMPLES = Path(__file__).parent.parent.parent / "examples" / "dsl"
ONLY_SELECTED = ".toolbar input"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs Chromium")
    from tests.anatomy.browser import Browser

    browser = Browser(executable, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and afterwards checks that it raised nothing and fetched nothing."""
    path = tmp_path / "page.html"

    def show(result, link=""):
        path.write_text(result.to_html(), encoding="utf-8")
        browser.open(path, link, size=(2600, 900))
        return browser

    yield show
    assert browser.errors() == []
    requests = browser.seen("Network.requestWillBeSent")
    assert [request["request"]["url"] for request in requests] == [path.as_uri()]


def marked(page, stage):
    return "\n".join(page.texts(f'[data-stage="{stage}"] .exact'))


def chosen(page):
    return page.texts('#origins [aria-pressed="true"] bdi')


def visit_every_tab(page):
    tabs = page.texts("nav button")
    for tab in tabs:
        page.click("nav button", tab)
        assert page.texts("main")[0]
    return tabs


def test_a_layer_marks_what_it_became_even_in_a_shared_kernel(show, save_layers):
    page = show(anatomy.dissect_model(save_layers(), target="x86-64-v3"))
    page.click(ONLY_SELECTED, at=(5, 5))
    page.click("#origins .item", "second_relu")
    assert "relu" in marked(page, "graph")
    assert "matmul" not in marked(page, "graph")
    assert "relu" in marked(page, "diagram")
    assert " = max " in marked(page, "loop")
    assert " = fma " not in marked(page, "loop")
    assert "vmaxps" in marked(page, "asm")

    page.click(ONLY_SELECTED, at=(5, 5))
    page.click('[data-stage="asm"] .line', "vmaxps")
    assert chosen(page) == ["first_relu", "second_relu"]
    page.click(".node.op", "matmul")
    assert chosen(page) == ["first"]


def test_the_passes_and_the_arena(show, save_layers):
    page = show(anatomy.dissect_model(save_layers()), "view=Passes&layer=second")
    page.click(".pass-list .item", "decompose")
    assert "softmax" in "".join(page.texts(".minus"))
    assert "exp" in "".join(page.texts(".plus"))
    page.click("nav button", "Arena")
    page.point(".slot.exact")
    assert page.texts("#status-note")[0].startswith(f"{16 * 32 * 4:,} bytes at ")
    assert "second" in page.texts("#status-origin")[0]


def test_regions_nest_in_the_diagram(show):
    page = show(anatomy.dissect_model(EXAMPLES / "newton.dsl"))
    assert any(text.startswith("div") for text in page.texts(".region .region .group .op"))


def test_names_stay_text(show, save_layers):
    names = ['</script><b id="x">', "<!--<script>", "$style ${x} \\", '"] & \u2028', "层/é"]
    page = show(anatomy.dissect_model(save_layers(names, file="<i>$data.onnx")))
    assert page.evaluate("document.title") == "Anatomy of <i>$data.onnx for host"
    listed = page.texts("#origins bdi")
    assert (len(listed), listed[0], listed[4]) == (5, names[0], names[4])
    page.click("#origins .item", names[0])
    assert visit_every_tab(page) == ["Levels", "Concepts", "Passes", "Arena"]
    assert page.texts("b, i") == []


def test_only_the_lines_in_view_are_elements(show, shared):
    page = show(anatomy.dissect_model(shared / "models" / "mnist" / "model.onnx"))
    lines = int(re.sub(r"\D", "", page.texts('[data-stage="llvm"] .faint')[0]))
    assert len(page.texts('[data-stage="llvm"] .line')) < 80 < lines / 4
    page.click("#origins .item", "Times212MatMul")
    assert "fmuladd" in marked(page, "llvm")


def test_a_line_of_triton_marks_what_it_became(show, dumps):
    page = show(anatomy.dissect_dumps(*dumps.glob("matmul_sm86.*")))
    page.click("#origins .item", ":44")
    page.click('[data-stage="ttir"] .line', "tt.dot")
    assert "mma.sync" in marked(page, "ptx")
    assert "cp.async" not in marked(page, "ptx")
    page.click('[data-stage="ttir"] .line', "tt.load")
    assert "local_load" in marked(page, "ttgir")
    assert "tt.dot" not in marked(page, "ttgir")


def test_the_picture_of_a_blocked_layout(show, dumps):
    page = show(anatomy.dissect_dumps(dumps / "add_sm86.ttgir"), "view=Layouts")
    # Rows of 64 cells, each 16 by 22 pixels. The PTX gives thread t the elements from 4 * t on.
    page.point("canvas.layout", at=(16 * 9 + 8, 22 * 2 + 8))
    assert page.texts("#status-note") == ["Element [137] is held by thread 34: warp 1, lane 2."]
    assert visit_every_tab(page) == ["Levels", "Concepts", "Data path", "Layouts"]


def test_a_layer_brings_up_its_triton_kernel(show, triton_kernels, save_layers):
    page = show(anatomy.dissect_model(save_layers(), target="triton"))
    page.click(ONLY_SELECTED, at=(5, 5))
    page.click("#origins .item", "scores")
    assert "tl.exp" in marked(page, "source")
    page.click("#origins .item", "secondMatMul")
    assert "tl.dot" in marked(page, "source")
    assert "tt.dot" in marked(page, "ttir")
