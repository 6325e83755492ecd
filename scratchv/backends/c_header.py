"""The C header that goes with an object file. It is valid C99 and C++."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from scratchv.backends.arena_layout import ArenaSpan
from scratchv.backends.exports.library import CLibrary
from scratchv.backends.exports.names import c_type
from scratchv.backends.exports.shapes import port_name, port_slots
from scratchv.backends.exports.steps import MISUSE_MESSAGES, Misuse
from scratchv.backends.exports.weights import FILE_ALIGNMENT
from scratchv.ir import Type
from scratchv.ir.expr import product
from scratchv.ir.interface import Port
from scratchv.ir.origins import layers_of
from scratchv.targets.toolchain import linking_notes

# No quote or backslash, no `*` to open or close a comment, and no `?` to start a trigraph.
_HARMLESS = frozenset(range(32, 127)) - frozenset(b'"\\*?')
_PARALLEL_FOR = """\
#ifndef SCRATCHV_PARALLEL_FOR
#define SCRATCHV_PARALLEL_FOR
/* Calls job(data, 0) to job(data, count - 1), in any order and on any threads, and returns when all
 * have. The jobs never wait for each other. */
typedef void scratchv_job(void *data, size_t number);
typedef void scratchv_parallel_for(void *pool, scratchv_job *job, void *data, size_t count);
#endif"""
_RUNS_IN_ARENA = """\
/* Runs the model once. Each pointer is either that tensor's place in the arena (at its
 * OFFSET), which a run may overwrite, or memory outside the arena, of any alignment."""
_RUNS_IN_PLACE = """\
/* Runs the model once. The inputs and outputs lie outside the arena, aligned for their
 * types, with the bytes that `measure` gives. No input is written."""
_FINDS_SIZES = """\
 * The data decides some outputs' sizes: `measure` gives the most that they can be,
 * and `shapes` gets what they are. An output lies densely at the start of its buffer."""
_LONGEST = 1000  # characters, so that a string stays within the 4095 bytes that C99 promises
_PURPOSES = {
    "check_weights": "Reads the whole weight file, and returns 0 if it is the model's and intact.",
    "measure": "Fills `shapes` and returns 0, or says why the model cannot take these sizes.",
    "reset": "Gives the state its first value. Call it before the first run.",
}
_CONTEXT_NOTES = {
    "weights": "the whole weight file, which is only read",
    "weight_bytes": "the file's length",
    "parallel_for": "null: the calling thread does everything",
    "pool": "its first argument",
}


def commented(text: str) -> str:
    """The text as it may stand in a block comment."""
    return '"'.join(map(_escaped, text.split('"')))


def _escaped(text: str) -> str:
    """The text as it may stand in a string."""
    data = text.encode(errors="replace")
    return "".join(chr(byte) if byte in _HARMLESS else f"\\{byte:03o}" for byte in data)


def c_header(library: CLibrary, as_source: bool = False) -> str:
    name, target = library.name, library.target
    file, notes = (f"{name}.c", []) if as_source else (f"{name}.o", linking_notes(target))
    can_refuse = library.file is not None or not library.is_static
    paragraphs = [
        [
            f"/* The interface of {file}, which ScratchV compiled for {commented(target.name)}. */",
            *(f"/* {commented(note)} */" for note in notes),
            f"#ifndef SCRATCHV_{name}_H",
            f"#define SCRATCHV_{name}_H",
        ],
        [
            *(["#include <stddef.h>"] if can_refuse or library.context else []),
            "#include <stdint.h>",
        ],
        _arena_macros(library),
        *_ports(library),
        _extra_macros(library),
        *(_statuses(library) if can_refuse else []),
        ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
        *_structures(library),
        *_declarations(library),
        ["#ifdef __cplusplus", "}", "#endif"],
        ["#endif"],
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs))) + "\n"


def _arena_macros(library: CLibrary) -> Iterator[str]:
    prefix, layout = library.name.upper(), library.layout
    if library.is_static:
        yield "/* All the RAM but stack, with a place for each input and output. */"
    if isinstance(library.arena_bytes, int):
        yield f"#define {prefix}_ARENA_BYTES {library.arena_bytes}"
    yield f"#define {prefix}_ARENA_ALIGN {layout.alignment}"
    if library.interface.state:
        yield "/* The arena's first bytes hold the state: keep them between runs. */"
        yield f"#define {prefix}_STATE_BYTES {layout.state_bytes}"


def _ports(library: CLibrary) -> Iterator[Iterator[str]]:
    interface = library.interface
    ports = (*interface.inputs, *interface.outputs)
    for slot, port in zip(port_slots(interface), ports, strict=True):
        prefix = f"{library.name}_{port_name(slot)}".upper()
        yield _port_macros(prefix, port, library.layout.spans.get(slot))


def _port_macros(prefix: str, port: Port, span: ArenaSpan | None) -> Iterator[str]:
    meaning = ", standing for SCALE * (value - ZERO_POINT)" if port.quantization else ""
    yield f"/* {_with_sizes(str(Type(port.dtype, port.shape)))}{meaning} */"
    macros: dict[str, object] = {
        "NAME": _string(port.name),
        "TYPE": c_type(port.dtype),
        "RANK": len(port.shape),
    }
    if all(isinstance(size, int) for size in port.shape):
        count = product(port.shape)
        macros["SHAPE"] = f"{{{', '.join(map(str, port.shape or (1,)))}}}"
        macros |= {"ELEMENTS": count, "BYTES": count * port.dtype.bytes}
    if span:
        macros["OFFSET"] = span.offset
    if port.quantization:
        macros["SCALE"] = f"{port.quantization.scale:.8e}f"
        zero_point = port.quantization.zero_point
        macros["ZERO_POINT"] = f"({zero_point})" if zero_point < 0 else zero_point
    yield from (f"#define {prefix}_{key} {value}" for key, value in macros.items())


def _with_sizes(text: str) -> str:
    """For a comment, with the stars of products left as they are."""
    return re.sub(r"(?<=[\w)])\\052(?=[\w(])", "*", commented(text))


def _string(text: str) -> str:
    return f'"{_escaped(text)}"'


def _extra_macros(library: CLibrary) -> Iterator[str]:
    prefix = library.name.upper()
    if library.file is not None:
        yield f"/* The length of {library.name}.weights, and the alignment that it needs. */"
        yield f"#define {prefix}_WEIGHT_BYTES {library.file.size}"
        yield f"#define {prefix}_WEIGHT_ALIGN {FILE_ALIGNMENT}"
    if library.extras.threads > 1:
        yield "/* The most jobs that a parallel-for gets at once. */"
        yield f"#define {prefix}_THREADS {library.threads}"
    if library.extras.hook:
        yield "/* An initialiser with the layers of each kernel, and then a null pointer. */"
        yield f"#define {prefix}_KERNELS {len(library.kernels)}"
        yield f"#define {prefix}_KERNEL_NAMES {{ \\"
        for call in library.kernels:
            layers = ", ".join(layers_of(call)) or call.attrs["callee"]
            yield f"    {_string(layers[:_LONGEST])}, \\"
        yield "    0}"


def _statuses(library: CLibrary) -> Iterator[list[str]]:
    prefix = library.name.upper()
    yield [f"#define {prefix}_{misuse.name} ({misuse.value})" for misuse in Misuse]
    messages = [(0, "success"), *MISUSE_MESSAGES.items(), *enumerate(library.messages, 1)]
    yield [
        "/* What a status means. */",
        f"static inline const char *{library.name}_message(int status) {{",
        "    switch (status) {",
        *(f"    case {int(code)}: return {_string(text[:_LONGEST])};" for code, text in messages),
        '    default: return "not a status of this model";',
        "    }",
        "}",
    ]


def _structures(library: CLibrary) -> Iterator[list[str]]:
    def structure(suffix: str, comment: str, members: Sequence[str]) -> list[str]:
        tag = f"{library.name}_{suffix}"
        body = (f"    {member}" for member in members)
        return [f"/* {comment} */", f"typedef struct {tag} {{", *body, f"}} {tag};"]

    if library.extras.threads > 1:
        yield [_PARALLEL_FOR]
    if library.context:
        members = [f"{member}; /* {_CONTEXT_NOTES[member.name]} */" for member in library.context]
        yield structure("context", "What runs borrow. Any number may share one.", members)
    if library.symbols:
        members = [f"int64_t {member};" for member in library.size_names]
        yield structure("sizes", "The symbolic dimensions of the inputs.", members)
    if not library.is_static:
        members = [
            f"int64_t {field.name}{f'[{len(field.values)}]' * field.is_array};"
            for field in library.fields
        ]
        yield structure("shapes", "What follows from the sizes.", members)


def _declarations(library: CLibrary) -> Iterator[list[str]]:
    for kind, export in library.exports.items():
        lines = _run_comment(library) if kind == "run" else [f"/* {_PURPOSES[kind]} */"]
        yield [*lines, f"{export};"]
    if library.extras.hook:
        yield [
            "/* You define this. A run calls it on its own thread before each kernel, with that",
            " * kernel's number, and with -1 once the kernels are done or a check has failed. */",
            f"void {library.hook}(int kernel);",
        ]


def _run_comment(library: CLibrary) -> Iterator[str]:
    yield _RUNS_IN_ARENA if library.is_static else _RUNS_IN_PLACE
    if library.interface.bounds:
        yield _FINDS_SIZES
    messages = library.messages
    if library.file is not None or not library.is_static:
        yield f" * Returns 0, or a status that {library.name}_message explains."
    else:
        yield f" * Returns 0{', or the number of the check that failed:' if messages else '.'}"
        yield from (f" *   {n}: {commented(message)}" for n, message in enumerate(messages, 1))
    yield " */"
