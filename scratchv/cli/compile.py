"""`scratchv compile`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from scratchv.cli import arguments as arg
from scratchv.cli.reports import print_json


class Emit(StrEnum):
    GRAPH = "graph"
    FUSED = "fused"
    LOOP = "loop"
    CFG = "cfg"
    LLVM = "llvm"
    ASM = "asm"


def compile(
    model: arg.ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", readable=False, help="The folder to write into.")
    ],
    emit: Annotated[Emit, typer.Option(help="The level to write.")],
    name: Annotated[
        str | None, typer.Option(help="The name of the files. Default: the model's.")
    ] = None,
    shape: arg.ShapeOption = None,
    target: arg.TargetOption = "host",
    threads: Annotated[int, typer.Option(min=1, help="How many threads to plan for.")] = 1,
    fuse: arg.FuseOption = True,
    winograd: arg.WinogradOption = True,
    load: arg.LoadOption = None,
    as_json: arg.JsonOption = False,
) -> None:
    """Compile a model to files."""
    from scratchv.api import load as load_program
    from scratchv.driver import Recipe
    from scratchv.errors import InputError
    from scratchv.runtime.atomic import write_files
    from scratchv.tools.emitting import emit_level

    if name is not None and (not name or Path(name).name != name):
        raise typer.BadParameter(f"{name!r} cannot name a file", param_hint="--name")
    shapes = arg.parse_shapes(shape)
    recipe = Recipe(arg.open_model(model, load), shapes, target, threads, winograd, fuse)
    options = recipe.options()
    suffix, content = emit_level(load_program(model, shapes), options, emit.value)
    path = output / f"{name or model.stem}{suffix}"
    if path.exists() and path.samefile(model):
        raise InputError(f"{path} is the model itself. Choose another --name or folder")
    write_files({path: content})
    if as_json:
        print_json({"files": [path]})
    else:
        print(f"Wrote {path}")
