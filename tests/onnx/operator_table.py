"""Writes the docs' table of operators: `python -m tests.onnx.operator_table`."""

from collections import defaultdict
from pathlib import Path

from onnx import defs

from scratchv.frontends.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, all_operators
from scratchv.frontends.onnx.support import why_unsupported

PAGE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"


def _row(name, first_opset):
    entry = all_operators().get(("", name))
    how = "converter" if entry else "function body"
    return f"| {name} | {max(first_opset, OLDEST_OPSET)} | {how} | {entry.note if entry else ''} |"


def page():
    versions = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= NEWEST_OPSET:
            versions[schema.name].append(schema.since_version)
    refused = sorted(name for name in versions if why_unsupported("", name, NEWEST_OPSET))
    rows = [_row(name, min(versions[name])) for name in sorted(versions) if name not in refused]
    own = sorted(key for key in all_operators() if key[0] or key[1] not in versions)
    lines = [
        "# ONNX operators",
        "",
        "<!-- Generated: run `python -m tests.onnx.operator_table`. -->",
        "",
        f"ScratchV imports {len(rows)} of the default domain's {len(versions)} operators,",
        f"each from the opset shown up to opset {NEWEST_OPSET}. An operator has a converter",
        "of its own, or is inlined from the function body that the standard gives it.",
        "[ONNX models](onnx.md) covers types, shapes and limits.",
        "",
        "| Operator | From opset | Imported by | Limits |",
        "|---|---|---|---|",
        *rows,
        "",
        "## Classical machine learning, and ONNX Runtime's own",
        "",
        "| Domain | Operator | Limits |",
        "|---|---|---|",
        *(f"| {key[0] or 'The default'} | {key[1]} | {all_operators()[key].note} |" for key in own),
        "",
        "## Refused by name",
        "",
        ", ".join(refused) + ".",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
