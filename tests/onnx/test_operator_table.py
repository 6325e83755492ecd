"""The table of operators agrees with the standard and with the docs."""

from onnx import defs
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from scratchv.frontends.onnx.registry import all_operators
from tests.onnx.operator_table import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run `python -m tests.onnx.operator_table`"


def test_each_converter_takes_every_input_that_the_standard_allows():
    for schema in defs.get_all_schemas():
        if entry := all_operators().get((schema.domain, schema.name)):
            entry.check_inputs([object()] * max(schema.min_input, min(schema.max_input, 12)))


def test_each_name_is_the_standards_or_onnx_runtimes():
    known = {(schema.domain, schema.name) for schema in get_all_operator_schema()}
    assert [
        key for key in all_operators() if key not in known and not defs.has(key[1], key[0])
    ] == []
