"""The arguments that several commands take."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from scratchv.frontends.fixed_shapes import Shapes
from scratchv.frontends.source import FileSource

# `readable=False` turns off typer's own check: a bad file is a bad input, not bad usage.
ModelArgument = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", readable=False, help="A .onnx, .tflite, .dsl, .sv, .json or .svb file."
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=1x3x224x224", help="Fix an input's shape. May be repeated."
    ),
]
InputOption = Annotated[
    Path | None,
    typer.Option(
        "--input",
        "-i",
        readable=False,
        help="A .npz file of inputs by name, or a .npy file for the only one. Default: random.",
    ),
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The seed of random inputs.")]
TargetOption = Annotated[str, typer.Option("--target", help="The machine to compile for.")]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", min=1, help="Default: every usable core.")
]
FuseOption = Annotated[bool, typer.Option(help="Merge neighbouring operators into one kernel.")]
WinogradOption = Annotated[bool, typer.Option(help="Use Winograd's convolution where it wins.")]
Tf32Option = Annotated[
    bool, typer.Option("--tf32", help="For triton: multiply float32 as TF32, on tensor cores.")
]
CacheOption = Annotated[bool, typer.Option(help="Keep compiled models on disk.")]
LoadOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--load",
        metavar="FILE.py",
        readable=False,
        help="Run a Python file that declares passes or operators. May be repeated.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def parse_shapes(given: list[str] | None) -> Shapes | None:
    """Reads the values of `--shape`. Nothing after the equals sign is a scalar."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in given or ():
        match = re.fullmatch(r"(?s)(.+)=\s*((?:[0-9]{1,18}(?:\s*[xX,]\s*[0-9]{1,18})*)?)\s*", text)
        if match is None:
            raise typer.BadParameter(f"{text!r} is not like x=1x3x224x224", param_hint="--shape")
        if match[1] in shapes:
            raise typer.BadParameter(f'"{match[1]}" is given twice', param_hint="--shape")
        shapes[match[1]] = tuple(map(int, re.findall("[0-9]+", match[2])))
    return shapes or None


def open_model(path: Path, extensions: list[Path] | None) -> FileSource:
    """Runs the `--load` files first, as the model may use operators that they declare."""
    if extensions:
        from scratchv.passes.loading import load_extensions

        load_extensions(extensions)
    return FileSource(path)
