"""The `layouts` option: a model whose inputs and outputs are laid out as the caller has them.

Each such port gets an `unpack` or a `pack`, which the passes then cancel or fuse like any other.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from scratchv.errors import InputError, IRError, ScratchVError
from scratchv.frontends.axis_order import Roles, shown_roles, sizes_speak_against, usual_roles
from scratchv.frontends.fixed_shapes import Shapes, check_shapes
from scratchv.frontends.relaxation import Relaxation
from scratchv.frontends.sniff import Format
from scratchv.frontends.source import Record, Source, Values
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.frontends.survey import Survey
from scratchv.ir import IRBuilder, Program, Value
from scratchv.ir.checks.levels import level_of
from scratchv.ir.dtypes import Array
from scratchv.ir.expr import free_symbols, symbol, symbol_name
from scratchv.ir.interface import Interface, Port, concrete_shape
from scratchv.ir.layout import AxisMap, Layout, parse_layout
from scratchv.ir.ops.packing import unpack_array
from scratchv.ir.shapes import Shape, format_shape, static_shape
from scratchv.ir.types import Level

# The inputs' shapes as the model has them, before the caller's arrays fix any size.
Declared: TypeAlias = Mapping[str, Shape]


def with_layouts(source: Source, layouts: Mapping[str, str] | None) -> Source:
    if layouts is None:
        return source
    if not isinstance(layouts, Mapping) or not all(
        isinstance(text, str) for item in layouts.items() for text in item
    ):
        raise InputError(f'layouts must be like {{"x": "NHWC"}}; got {layouts!r}')
    return LaidOutSource(source, layouts) if layouts else source


class LaidOutSource(Source):
    """Its shapes, both those that it takes and those that it gives, are the caller's."""

    def __init__(self, plain: Source, layouts: Mapping[str, str]) -> None:
        self.plain, self.layouts = plain, dict(sorted(layouts.items()))
        self.name, self.format = plain.name, plain.format

    def import_model(self, shapes: Shapes | None = None, values: Values | None = None) -> Program:
        try:
            program = self._lay_out(*self._import_plain(shapes or {}, values))
        except NeedsSpecialization as need:
            self._check_names([*need.inputs, *need.outputs])
            need.inputs, need.outputs = (
                tuple(map(self._declared, ports)) for ports in (need.inputs, need.outputs)
            )
            raise
        interface = Interface.of(program)
        decided = {symbol_name(size) for port in interface.inputs for size in port.shape}
        if hidden := [name for name in interface.symbols if name not in decided]:
            for name, layout, shape in self._unpacked(program):
                for axis, size in zip(layout.axes, shape, strict=True):
                    if not decided.issuperset(free_symbols(size)):
                        self._require_full_tiles(name, axis)
            unknown = f"padding, tiles or strides hide the size {', '.join(hidden)}"
            need_shapes = NeedsSpecialization(f"{self.name}: {unknown}", shapes=True)
            need_shapes.inputs, need_shapes.outputs = interface.inputs, interface.outputs
            raise need_shapes
        return check_shapes(program, shapes)

    def _import_plain(self, shapes: Shapes, values: Values | None) -> tuple[Program, Declared]:
        """What the caller's shapes mean depends on the model's own order, which a draft shows."""
        if deciding := sorted(self.layouts.keys() & (values or {}).keys()):
            raise InputError(f'"{deciding[0]}" cannot have a layout: its values decide the program')
        others = {name: shape for name, shape in shapes.items() if name not in self.layouts}
        if others == shapes:
            program = self.plain.import_model(others or None, values)
            return program, _input_shapes(program)
        try:
            draft = self.plain.import_model(others or None, values)
        except ScratchVError as error:  # it cannot be read without those shapes
            ports = error.inputs if isinstance(error, NeedsSpecialization) else ()
            declared: Declared = {port.name: port.shape for port in ports}
            draft = self.plain.import_model(self._own_shapes(shapes, {}, declared), values)
            own_shapes = self._own_shapes(shapes, _inputs(draft), declared)
            return self.plain.import_model(own_shapes, values), declared
        inputs, declared = _inputs(draft), _input_shapes(draft)
        own_shapes = self._own_shapes(shapes, inputs, declared)
        try:
            return self.plain.import_model(own_shapes, values), declared
        except ScratchVError:
            if all(name in inputs and inputs[name].rank for name in shapes):  # a DSL's may be open
                check_shapes(self._lay_out(draft, declared), shapes)  # in the caller's order
            raise

    def _own_shapes(
        self, shapes: Shapes, inputs: Mapping[str, Value], declared: Declared
    ) -> Shapes:
        own = dict(shapes)
        for name in sorted(shapes.keys() & self.layouts.keys()):
            rank = len(shapes[name]) - sum(map(str.islower, self._text(name)))  # less its tiles
            port, known = inputs.get(name), _of_rank(declared.get(name), rank)
            text = self._layout(name, rank) if port is None else self._settle(name, port, known, {})
            layout = parse_layout(text, rank)
            sizes = list(layout.capacity(shapes[name]))
            for place, axis in enumerate(layout.axes):
                if axis.tile and isinstance(known[place], int):
                    sizes[place] = known[place]
                elif port is not None:
                    self._require_full_tiles(name, axis)
            shape = static_shape(sizes)
            if shape is None or min(shape, default=0) < 0:
                raise InputError(
                    f'the input "{name}" cannot have the shape {format_shape(shapes[name])}: '
                    f"it has no room for the padding of {self.layouts[name]}"
                )
            own[name] = shape
        return own

    def _require_full_tiles(self, name: str, axis: AxisMap) -> None:
        """For an axis whose size only the array can tell."""
        if axis.tile > 1 and not axis.full:
            tile = f"{axis.tile}{axis.name.lower()}"
            raise InputError(
                f'the model leaves the size {axis.name} of "{name}" open, and {self._text(name)} '
                f"does not say how much of the last tile it fills. Write {tile}! for tiles that "
                f"are full, with any spare cells as padding: ({axis.name}+1) for one"
            )

    def _text(self, name: str) -> str:
        text = self.layouts[name]
        return text.upper() if text.islower() and text.isalpha() else text

    def _names(self, name: str, rank: int) -> list[str]:
        try:
            return [axis.name for axis in parse_layout(self._text(name), rank).axes]
        except IRError as error:
            raise InputError(f'"{name}": {error}') from None

    def _layout(self, name: str, rank: int, roles: Roles | None = None) -> str:
        """The caller's layout, with the model's own order before the arrow."""
        text, names = self._text(name), self._names(name, rank)
        if "->" in text:
            return text
        order = (roles or usual_roles(names, self.format is Format.TFLITE)).arrange(names)
        return f"{''.join(letter for letter, _ in itertools.groupby(order))}->{text}"

    def _settle(self, name: str, port: Value, shape: Shape, settled: dict[Value, Roles]) -> str:
        """`_layout`, unless the model's order is in doubt."""
        rank, is_last = len(shape), self.format is Format.TFLITE
        names = self._names(name, rank)
        if "C" not in names:
            return self._layout(name, rank)
        usual, other = usual_roles(names, is_last), usual_roles(names, not is_last)
        if "->" in self._text(name):
            roles = Roles(names.index("N") if "N" in names else None, names.index("C"))
        elif shown := port.rank == rank and shown_roles(port, usual, settled):
            roles = shown
        # The DSL is written by hand, and channels-first.
        elif self.format is Format.DSL or not sizes_speak_against(shape, usual, other):
            roles = usual
        else:
            first, second = (self._layout(name, rank, each) for each in (usual, other))
            raise InputError(
                f'nothing in the model says which axis of "{name}" {format_shape(shape)} is C. '
                f"Put the model's own order before an arrow: {first} or {second}"
            )
        settled[port] = roles
        return self._layout(name, rank, roles)

    def _lay_out(self, program: Program, declared: Declared) -> Program:
        if level_of(program) is not Level.GRAPH:
            raise InputError(
                f"{self.name} is at the {level_of(program).value} level, where its layouts are "
                "settled. Give them when you compile the model that it came from"
            )
        interface, body = Interface.of(program), program.entry.body
        self._check_names([*interface.inputs, *interface.outputs])
        interface.attach(program)  # the ports keep their names
        settled: dict[Value, Roles] = {}
        taken = {
            name: self._settle(name, x, _of_rank(declared.get(name), x.rank), settled)
            for name, x in _inputs(program).items()
            if name in self.layouts
        }
        given = {
            name: self._settle(name, y, y.shape, settled)
            for name, y in _outputs(program).items()
            if name in self.layouts
        }
        build, returned = IRBuilder(), list(body.last.operands)
        for place, (name, y) in enumerate(_outputs(program).items()):
            if name in given:
                build.before(body.last).origin = f'the layout of "{name}"'
                returned[place] = build.pack(y, given[name])
        body.last.set_operands(returned)
        for name, x in _inputs(program).items():
            if name in taken:
                shape, layout = x.shape, taken[name]
                x.shape = parse_layout(layout, x.rank).packed_shape(shape)
                build.before(body.instructions[1]).origin = f'the layout of "{name}"'
                x.replace_uses(build.unpack(x, layout, shape))
        return program

    def _unpacked(self, program: Program) -> Iterator[tuple[str, Layout, Shape]]:
        """The inputs of one of its programs that have layouts, with the model's own shapes."""
        for name, x in _inputs(program).items():
            if name in self.layouts:
                (unpack,) = x.users
                shape = unpack.result.shape
                yield name, parse_layout(unpack.attrs["layout"], len(shape)), shape

    def _check_names(self, ports: Iterable[Port]) -> None:
        known = {port.name: str(port) for port in ports}
        for name in self.layouts:
            if name not in known:
                raise InputError(
                    f'the model has no input or output "{name}" to give a layout. '
                    f"It has: {', '.join(known.values())}"
                )

    def _declared(self, port: Port) -> Port:
        """A port of a model that has no program yet. It may not even declare a rank."""
        if port.name not in self.layouts or not port.shape:
            return port
        layout = parse_layout(self._layout(port.name, len(port.shape)), len(port.shape))
        return replace(port, shape=layout.packed_shape(port.shape))

    def own_inputs(self, program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The inputs of one of its programs, as another runtime wants them for the same file."""
        own, (_, sizes) = dict(inputs), Interface.of(program).accept(inputs)
        for name, layout, shape in self._unpacked(program):
            own_shape = concrete_shape(shape, sizes, f'"{name}"')
            own[name] = unpack_array(inputs[name], layout, own_shape).copy()
        return own

    def record(self) -> Record:
        return self.plain.record() | {"layouts": self.layouts}

    def digest(self) -> bytes:
        return self.plain.digest() + repr(self.layouts).encode()

    def survey(self) -> Survey | None:
        if (survey := self.plain.survey()) is None:
            return None
        with suppress(ScratchVError):  # the import reports a layout that does not suit its port
            survey = replace(survey, inputs=tuple(map(self._declared, survey.inputs)))
        return survey

    def relaxed(self, relaxation: Relaxation) -> Source:
        twin = LaidOutSource(self.plain.relaxed(relaxation), self.layouts)
        twin.relaxation = relaxation
        return twin

    def stored_shapes(self) -> Shapes:
        if not (stored := self.plain.stored_shapes()):
            return {}
        inputs = _inputs(self._lay_out(self.plain.import_model(stored), stored))
        return {name: static_shape(inputs[name].shape) or () for name in stored}

    def external_digests(self) -> dict[str, bytes]:
        return self.plain.external_digests()

    def adopt_external(self, digests: Mapping[str, bytes]) -> bool:
        return self.plain.adopt_external(digests)


def _inputs(program: Program) -> dict[str, Value]:
    names = (port.name for port in Interface.of(program).inputs)
    return dict(zip(names, program.entry.parameters, strict=False))  # the rest are state


def _input_shapes(program: Program) -> Declared:
    return {name: x.shape for name, x in _inputs(program).items()}


def _of_rank(declared: Shape | None, rank: int) -> Shape:
    """A model that declares no rank for an input leaves all its sizes open."""
    if declared is not None and len(declared) == rank:
        return declared
    return tuple(symbol(f"dim{axis}") for axis in range(rank))


def _outputs(program: Program) -> dict[str, Value]:
    names = (port.name for port in Interface.of(program).outputs)
    return dict(zip(names, program.entry.returned, strict=False))
