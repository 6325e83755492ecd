"""The public functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from scratchv.errors import InputError
from scratchv.frontends.fixed_shapes import normalize_shapes
from scratchv.frontends.operator_graph import OperatorGraph
from scratchv.frontends.pytorch import PyTorchLike, is_pytorch
from scratchv.frontends.selection import InputsLike, Selection
from scratchv.frontends.source import ModelLike, Source
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.ir import Program
from scratchv.ir.carrying import normalize_carry
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Port
from scratchv.runtime.cache import fingerprint  # noqa: F401  (notes the time of import)
from scratchv.runtime.destinations import run_into
from scratchv.runtime.executable import Executable
from scratchv.support.forking import delaying_forks
from scratchv.support.lazy import lazy_function
from scratchv.targets import Target

if TYPE_CHECKING:
    from scratchv.driver import Parcel, Recipe
    from scratchv.frontends.pytorch.following import Follower
    from scratchv.lowering.schedules.file import SchedulesLike

ShapesLike = Mapping[str, Sequence[int]]

_with_layouts = lazy_function("scratchv.frontends.port_layouts", "with_layouts")
_read_schedules = lazy_function("scratchv.lowering.schedules.file", "read_schedules")


class Model:
    """A compiled model, as `compile` returns it. Several threads may run it at once."""

    def __init__(self, recipe: Recipe, executable: Executable) -> None:
        self._recipe = recipe
        self._executable = executable

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each input's name, dtype, shape and quantisation."""
        return self._executable.interface.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._executable.interface.outputs

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """The outputs by name, in the model's order: the arrays of `out`, and else new ones."""
        if out is None:
            return self._executable.run(inputs)
        return run_into(self._executable, inputs, out)

    def __call__(self, *arrays: Any) -> Array | tuple[Array, ...]:
        """`run` with the inputs in order. Returns one array, or a tuple of several."""
        ports = self.inputs
        if len(arrays) != len(ports):
            expected = ", ".join(map(str, ports)) or "none"
            raise InputError(f"{len(arrays)} inputs were given, but the model's are: {expected}")
        outputs = self.run({port.name: array for port, array in zip(ports, arrays, strict=True)})
        results = tuple(outputs.values())
        return results[0] if len(results) == 1 else results

    def reset(self) -> None:
        """Puts a stateful model back as it was before its first run."""
        self._executable.reset()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<scratchv.Model ({inputs}) -> ({outputs})>"

    @delaying_forks()
    def __copy__(self) -> Model:
        """Shares the weights, and takes the state along."""
        from scratchv.driver import artifact_of, build, load_artifact

        artifact = artifact_of(self._executable)
        twin = load_artifact(self._recipe, artifact) if artifact else build(self._recipe)
        twin.state = self._executable.state
        return Model(self._recipe, twin)

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self.__copy__()  # what the two share never changes

    @delaying_forks()
    def __reduce__(self) -> tuple[Callable[[bytes], Model], tuple[bytes]]:
        from scratchv import pickling

        return unpickle_model, (pickling.to_bytes(self._recipe, self._executable),)

    @delaying_forks()
    def __setstate__(self, parcel: Parcel) -> None:
        """Only pickles of version 1 come this way."""
        from scratchv import pickling

        self._recipe, self._executable = pickling.from_version_1(parcel)


class _PyTorchModel(Model):
    """Whichever compiled model suits the module's weights and the inputs' shapes."""

    def __init__(self, follower: Follower[Model]) -> None:
        self._follower = follower

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        return self._follower.run(inputs, out)

    @property
    def _executable(self) -> Executable:  # type: ignore[override]
        return self._follower.latest._executable

    def __copy__(self) -> Model:
        return self._follower.up_to_date().__copy__()

    def __reduce__(self) -> tuple[Callable[[bytes], Model], tuple[bytes]]:
        return self._follower.up_to_date().__reduce__()


@delaying_forks()
def unpickle_model(data: bytes) -> Model:
    """What `pickle` calls to open a model. It is the only name that a pickled model holds."""
    from scratchv import pickling

    return Model(*pickling.from_bytes(data))


unpickle_model.__module__ = "scratchv"  # where pickles look for it


@delaying_forks()
def load(
    source: ModelLike,
    shapes: ShapesLike | None = None,
    *,
    signature: str | None = None,
    inputs: InputsLike | None = None,
    outputs: Sequence[str] | None = None,
) -> Program:
    """Reads a model file or an `onnx.ModelProto` as IR. The options are those of `compile`."""
    source = Source.of(source).selecting(Selection.of(signature, inputs, outputs))
    try:
        return source.import_model(normalize_shapes(shapes))
    except NeedsSpecialization as need:
        remedies = ["give every input's shape (shapes= or --shape)"] * need.shapes
        remedies += [f'make the input "{name}" a constant' for name in need.values]
        need.args = (
            f"{str(need).rstrip('.')}. To get one program, {' and '.join(remedies)}. Or pass the "
            "model itself to `scratchv.compile` or `scratchv run`, which specialise on each run",
        )
        raise


@delaying_forks()
def compile(
    source: ModelLike | PyTorchLike,
    *,
    example_inputs: Any = None,
    shapes: ShapesLike | None = None,
    signature: str | None = None,
    inputs: InputsLike | None = None,
    outputs: Sequence[str] | None = None,
    layouts: Mapping[str, str] | None = None,
    schedules: SchedulesLike | None = None,
    target: str | Target = "host",
    threads: int | None = None,
    precision: str = "float32",
    winograd: bool = True,
    fuse: bool = True,
    cache: bool = True,
    tf32: bool = False,
    max_ram: int | None = None,
    max_size: int | None = None,
    seed: int | None = None,
    carry: bool | Mapping[str, str] = False,
) -> Model:
    """Compiles a model file, its bytes, an `onnx.ModelProto`, a program, or a model of PyTorch's.

    Args:
        example_inputs: For a `torch.nn.Module`: a tuple of arguments, or a dict of keywords.
        shapes: Fixes inputs' shapes by name. Without it, one model serves every size.
        signature: Which of a TFLite model's signatures to compile. The ports take its names.
        inputs: Tensors to start from, by name. What only they needed is left out.
        outputs: Tensors to end at, by name, in place of the model's outputs.
        layouts: How the caller lays out inputs and outputs, by name, as `{"x": "NHWC"}`.
        schedules: Plans for kernels: a file that `scratchv tune` wrote, or a mapping by name.
        target: The machine to compile for.
        threads: The most threads that one run uses. The default is every usable core.
        precision: "bfloat16" lets layers round what they multiply, on a CPU that gains by it.
        winograd: Turn it off to compute every convolution directly, which rounds a little less.
        fuse: Turn it off to give each operator a kernel of its own.
        cache: Whether to keep the result on disk, and to look for it there first.
        tf32: For the triton target: lets float32 products use tensor cores, at lower precision.
        max_ram: The most bytes that the arena may take. Layers then run line by line if need be.
        max_size: The most that a size which data decides may be. Only a fixed arena needs it.
        seed: Makes random operators draw the same numbers from one `compile` to the next.
        carry: Outputs that the next run takes as inputs, as `{"present": "past"}`. They become
            state that starts empty and may grow. True pairs a decoder's cache by its names.
    """
    from scratchv.driver import Recipe, build  # loads LLVM

    def compile_source(source: Source) -> Model:
        source = source.selecting(Selection.of(signature, inputs, outputs))
        recipe = Recipe(
            source if layouts is None else _with_layouts(source, layouts),
            normalize_shapes(shapes),
            target,
            threads=threads,
            winograd=winograd,
            fuse=fuse,
            cache=cache,
            precision=precision,
            tf32=tf32,
            max_ram=max_ram,
            max_size=max_size,
            schedules="" if schedules is None else _read_schedules(schedules),
            seed=seed,
            carry=normalize_carry(carry),
        )
        return Model(recipe, build(recipe))

    if is_pytorch(source):
        from scratchv.frontends.pytorch.following import follow

        return _PyTorchModel(follow(source, example_inputs, compile_source, bool(layouts)))
    if example_inputs is not None:
        raise InputError("example_inputs are only for a torch.nn.Module")
    return compile_source(Source.of(source))


@delaying_forks()
def operator_graph(source: ModelLike) -> OperatorGraph:
    """An ONNX or TFLite model's own operators, as nodes. They need not be ones that compile."""
    return Source.of(source).operator_graph()


def interpret(program: ModelLike, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Runs a program at any level, or a model file, in the slow reference interpreter."""
    with delaying_forks():
        from scratchv.runtime.interpreted import interpreted

        executable = interpreted(Source.of(program))
    return executable.run(inputs)
