"""The table of operators agrees with the standard and with the docs."""

from onnx import defs

from scratchv.frontends.onnx.registry import OPERATORS
from tests.onnx.operator_table import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run `python -m tests.onnx.operator_table`"


def test_each_converter_takes_every_input_that_the_standard_allows():
    for schema in defs.get_all_schemas():
        if entry := OPERATORS.get((schema.domain, schema.name)):
            entry.check_inputs([object()] * max(schema.min_input, min(schema.max_input, 12)))
    assert all(defs.has(name) for domain, name in OPERATORS if not domain)
