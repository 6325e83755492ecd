"""What has been imported so far changes nothing, and the IR's modules form no circle."""

import ast
import graphlib
import json

import pytest

import scratchv
from tests.test_project import PACKAGE, python


def module_name(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imports_that_run(node):
    """Dotted names, including those imported inside functions, but not for annotations alone."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_that_run(child)


def test_the_ir_has_no_import_circle():
    files = {module_name(path): path for path in (PACKAGE / "ir").rglob("*.py")}
    graph = {
        module: {
            name if name in files else name.rpartition(".")[0]
            for name in imports_that_run(ast.parse(path.read_bytes()))
        }
        for module, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # raises, naming the circle
    assert order.index("scratchv.ir.types") < order.index("scratchv.ir.builder")


TABLES = """if True:
    import importlib, json, sys

    def table(module, name):
        found = getattr(importlib.import_module(f"scratchv.{module}"), name)
        found = found() if callable(found) else found
        return {str(key): repr(value) for key, value in found.items()}

    places = json.loads(sys.argv[1])
    first = [table(*place) for place in places]
    for module in sys.argv[2:]:
        importlib.import_module(module)
    sys.modules["scratchv.frontends.onnx.registry"]._known_after.cache_clear()
    print(json.dumps([first, [table(*place) for place in places]]))"""


def test_each_table_is_whole_when_it_is_first_seen():
    places = [
        ("ir.ops.definition", "OPS"),
        ("frontends.tflite.registry", "OPERATORS"),
        ("frontends.onnx.registry", "all_operators"),
        ("passes.registry", "all_passes"),
    ]
    layers = ("ir", "frontends", "passes", "lowering")
    modules = [module_name(path) for layer in layers for path in (PACKAGE / layer).rglob("*.py")]
    first, last = json.loads(
        python("-c", TABLES, json.dumps(places), *modules, "scratchv.pipeline")
    )
    assert all(first)
    assert first == last


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (
            "p = parse('func @main(%x: f32[2]) {\\n%y = neg %x\\nreturn %y\\n}')\n"
            "run_passes(p, 'layout,decompose,flatten'); print(p)",
            "= neg %x",
        ),
        (
            "try: register_pass('flatten', 'Mine')(lambda function: None)\n"
            "except Exception as error: print(error)",
            "already a pass named `flatten`",
        ),
    ],
    ids=["running", "declaring"],
)
def test_a_fresh_process_knows_the_compilers_passes(code, said):
    assert said in python("-c", f"from scratchv.ir import *\nfrom scratchv.passes import *\n{code}")


@pytest.mark.parametrize("package", [scratchv, scratchv.ir])
def test_lazy_names_behave_as_any_other(package):
    assert set(package.__all__) <= set(dir(package))
    assert all(getattr(package, name) for name in package.__all__)
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = package.absent
