"""The calling convention of a lowered program: what its entry function takes, in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from scratchv.ir.dtypes import DataType
from scratchv.ir.interface import Interface, concrete_shape
from scratchv.ir.shapes import Shape, upper_bound
from scratchv.ir.types import Function, Type, Value


class Role(Enum):
    ARENA = "the arena"
    INPUT = "the input"
    GROWING = "the carried tensor"  # the entry updates it where it lies
    STATE = "the state"
    OUTPUT = "the output"
    NEXT_STATE = "the next state"
    FOUND_SIZES = "the found sizes"  # receives the value of each symbol in the interface's `bounds`
    SYMBOL = "the symbol"  # a size of the inputs, passed by value

    @property
    def is_tensor(self) -> bool:
        return self in (Role.INPUT, Role.GROWING, Role.STATE, Role.OUTPUT, Role.NEXT_STATE)

    @property
    def is_given(self) -> bool:
        """Whether the buffer holds a tensor when the run starts."""
        return self in (Role.INPUT, Role.GROWING, Role.STATE)

    @property
    def is_kept(self) -> bool:
        """Whether it must hold one at the end. The state must, in case a check fails."""
        return self in (Role.GROWING, Role.STATE, Role.OUTPUT, Role.NEXT_STATE)


@dataclass(frozen=True)
class Slot:
    """One parameter of the entry function."""

    role: Role
    name: str  # of a port or a symbol
    dtype: DataType
    shape: Shape  # of what the buffer holds, densely from its start
    capacity: Shape  # of the buffer itself, which is larger where data decides a size
    number: int = 0  # a tensor's place among the graph's parameters, or among its results

    def __str__(self) -> str:
        return f'{self.role.value} "{self.name}"' if self.name else self.role.value

    @property
    def type(self) -> Type:
        return Type(self.dtype, (), self.role is not Role.SYMBOL)

    def sized(self, symbols: Mapping[str, int]) -> tuple[int, ...]:
        """The capacity, given the inputs' symbols."""
        return concrete_shape(self.capacity, symbols, self) if self.capacity else ()

    def may_share(self, other: Slot) -> bool:
        """Whether a memory plan may overlap two tensors: a result may reuse an input's bytes.

        Only the plan knows where, and it says so in `offsets`. Other callers keep them apart.
        """
        roles = self.role, other.role
        return not all(r.is_given for r in roles) and not all(r.is_kept for r in roles)

    def tensor_of(self, graph: Function) -> Value:
        """What a tensor's slot stands for in the entry function before lowering."""
        return (graph.parameters if self.role.is_given else graph.returned)[self.number]


def entry_slots(interface: Interface) -> tuple[Slot, ...]:
    """Everything that builds, checks or calls a lowered entry function goes by this list."""
    reserved = interface.reserved

    def buffer(role: Role, name: str, dtype: DataType, shape: Shape, number: int = 0) -> Slot:
        capacity = tuple(upper_bound(dim, interface.bounds) for dim in shape)
        if role is Role.OUTPUT and name in reserved:  # it lies in a segment
            capacity = (0,)
        return Slot(role, name, dtype, shape, capacity, number)

    def tensors(role: Role, state_role: Role) -> Iterator[Slot]:
        ports = interface.inputs if role is Role.INPUT else interface.outputs
        for number, port in enumerate(ports):
            yield buffer(role, port.name, port.dtype, port.shape, number)
        grown = [(each.past.name, *kind) for each in interface.growing for kind in each.buffers]
        if role is Role.INPUT:
            for number, (name, dtype, shape) in enumerate(grown, len(ports)):
                yield Slot(Role.GROWING, name, dtype, shape, shape, number)
        for number, array in enumerate(interface.state, len(ports) + len(grown)):
            yield buffer(state_role, "", DataType.from_numpy(array.dtype), array.shape, number)

    found = buffer(Role.FOUND_SIZES, "", DataType.INT64, (len(interface.bounds),))
    return (
        buffer(Role.ARENA, "", DataType.UINT8, (interface.arena_bytes or 0,)),
        *tensors(Role.INPUT, Role.STATE),
        *tensors(Role.OUTPUT, Role.NEXT_STATE),
        *([found] if interface.bounds else []),
        *(Slot(Role.SYMBOL, name, DataType.INDEX, (), ()) for name in interface.symbols),
    )


def entry_parameter(slot: Slot, graph: Function) -> Value:
    """A new parameter for the slot, when `graph` is lowered."""
    if slot.role.is_tensor:
        tensor = slot.tensor_of(graph)
        name = tensor.name if slot.role.is_given else f"out{slot.number}"
        return Value(name, tensor.dtype, is_buffer=True)
    name = {Role.ARENA: "arena", Role.FOUND_SIZES: "sizes"}.get(slot.role, slot.name)
    return Value(name, *slot.type)
