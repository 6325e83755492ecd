"""Timing candidate plans, and keeping those that beat the cost model's.

A kernel is timed inside the whole model, where the caches hold what they will hold in use. One
round compiles the model with the next candidate of every kernel, and runs it in turns with the
default. The best of many noisy timings flatters itself, so the winners are timed again at the end.
"""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from scratchv import pipeline
from scratchv.driver import Recipe, build
from scratchv.errors import UnsupportedError
from scratchv.frontends.source import ProgramSource
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.ir import Instruction, OpCode, Program
from scratchv.ir.building.clone import clone_program
from scratchv.ir.checks.fused_rules import stages_called
from scratchv.ir.dtypes import Array
from scratchv.ir.interface import Interface
from scratchv.lowering.schedules.chain_plans import Apart, ChainCall, chain_plan_of
from scratchv.lowering.schedules.file import Schedules
from scratchv.lowering.schedules.plan import IllegalPlan, Record
from scratchv.lowering.schedules.planner import (
    draft_stages,
    kernel_calls,
    signature,
    use_key,
    with_constant_bytes,
)
from scratchv.lowering.schedules.stages import in_turns, plan_of, worth_timing
from scratchv.runtime.carrying import CarryingExecutable
from scratchv.runtime.emulation.boards import emulated_board
from scratchv.runtime.executable import Executable
from scratchv.runtime.native.growing import GrowingExecutable
from scratchv.runtime.native.profiler import ProfiledExecutable
from scratchv.tools.samples import inputs_for

Plans: TypeAlias = dict[str, Record]  # by the name of the function

_WORTH_KEEPING = 0.98  # of the default's time
_ROUND_SECONDS = 0.25
_FEWEST_RUNS = 5
_CHAINS_SHARE = 0.2  # of the time allowed
_SEARCH_SHARE = 0.85
_LABEL = "tuning unit "


@dataclass(frozen=True)
class Gain:
    kernel: str
    layers: tuple[str, ...]
    plans: Plans
    ratio: float  # of its time to the default's


@dataclass(frozen=True)
class Tuning:
    schedules: Schedules
    tried: int
    gains: list[Gain]
    seconds: float  # of one run, by default
    ratio: float


def tune(
    recipe: Recipe, input_file: Path | None, seed: int, seconds: float, say: Callable[[str], None]
) -> Tuning:
    start, target = time.perf_counter(), recipe.options().target
    if target.is_gpu or emulated_board(target):
        raise UnsupportedError(f"tune times code in this process, which {target.name}'s is not")
    executable = build(recipe)
    inputs = inputs_for(executable, recipe.shapes, input_file, seed)
    if isinstance(executable, CarryingExecutable):  # a first run is what is timed
        inputs = executable.with_carried(inputs)
    tuner = _Tuner(recipe, inputs, say)
    # A chain's plan decides what its stages have to compute, so it comes first.
    gains = tuner.search(_chain_proposals, start + _CHAINS_SHARE * seconds)
    gains += tuner.search(_stage_proposals, start + _SEARCH_SHARE * seconds)
    say("timing the whole model")
    default, ratio = tuner.whole_model((1 - _SEARCH_SHARE) * seconds / 2)
    if ratio >= 1:
        tuner.kept, gains, ratio = {}, [], 1.0
    return Tuning(tuner.schedules(), tuner.tried, gains, default, ratio)


@dataclass
class _Unit:
    """Calls that share a kernel, and so a plan. Plans go by the names in the first."""

    calls: list[Instruction]
    best: Plans = field(default_factory=dict)
    ratio: float = _WORTH_KEEPING


Proposer: TypeAlias = Callable[["_Tuner", Program, _Unit], Iterator[Plans]]


def _chain_proposals(tuner: _Tuner, program: Program, unit: _Unit) -> Iterator[Plans]:
    function, target = program.function(unit.calls[0].attrs["callee"]), tuner.options.target
    if stages_called(function):
        default = chain_plan_of(program, function, target)
        for plan in (Apart(), *default.candidates(ChainCall.of(program, function, target))):
            if plan != default:
                yield {function.name: plan.record()}


def _stage_proposals(tuner: _Tuner, program: Program, unit: _Unit) -> Iterator[Plans]:
    """What a candidate changes from the default is tried on top of the best so far."""
    call, options = unit.calls[0], with_constant_bytes(tuner.options, program)

    def is_legal(name: str, record: Record) -> bool:
        try:
            for stage in draft_stages(program, call, options):
                if stage.name == name:
                    plan_of(replace(stage, schedule=record))
        except IllegalPlan:
            return False
        return True

    candidates = [
        [(stage.name, plan.record()) for plan in worth_timing(stage)]
        for stage in draft_stages(program, call, options)
    ]
    for name, record in in_turns(candidates):
        default, best = program.function(name).attrs["schedule"], unit.best.get(name)
        if best and best["kind"] == record["kind"] == default["kind"]:
            both = {**best, **{key: x for key, x in record.items() if x != default[key]}}
            record = both if is_legal(name, both) else record
        yield unit.best | {name: record}


class _Tuner:
    def __init__(
        self, recipe: Recipe, inputs: Mapping[str, Array], say: Callable[[str], None]
    ) -> None:
        self.recipe, self.options, self.say = recipe, recipe.options(), say
        program = _program(recipe, inputs)
        self.fused = pipeline.lower(program, self.options, "fused")
        self.inputs = {port.name: inputs[port.name] for port in Interface.of(program).inputs}
        self.kept: Plans = {}
        self.tried = 0

    def schedules(self) -> Schedules:
        signatures = {name: signature(self.fused.function(name)) for name in self.kept}
        return Schedules(self.kept, signatures, self.fused.attrs["planned_for"])

    def _with(self, program: Program, plans: Plans) -> Program:
        program = clone_program(program)
        for name, record in plans.items():
            function = program.function(name)
            function.attrs["schedule"] = record
            for stage in stages_called(function):
                if stage.name not in plans:  # it was planned for other bands
                    del stage.attrs["schedule"]
        return pipeline.lower(program, self.options, "fused")

    def _build(self, program: Program, mode: str) -> Executable:
        changes = {"source": ProgramSource(program), "shapes": None, "cache": False, "mode": mode}
        return build(replace(self.recipe.without_carry(), **changes))  # type: ignore[arg-type]

    def search(self, propose: Proposer, deadline: float) -> list[Gain]:
        program = self._with(self.fused, self.kept)
        groups: dict[Hashable, list[Instruction]] = defaultdict(list)
        for call in kernel_calls(program):
            if call.result.size != 0:
                groups[use_key(program, call)].append(call)
        units = list(map(_Unit, groups.values()))
        layers = [unit.calls[0].attrs["layers"] for unit in units]
        _label(program, units)
        proposals = [propose(self, program, unit) for unit in units]
        default: Executable | None = None

        def ratios(trial: Sequence[Plans], seconds: float) -> list[float]:
            nonlocal default
            default = default or self._build(program, "profiled")
            plans = _for_all_calls(program, units, trial)
            changed = self._build(self._with(program, plans), "profiled")
            return self._unit_ratios(default, changed, len(units), seconds)

        while time.perf_counter() < deadline and any(trial := [next(p, {}) for p in proposals]):
            for unit, plans, ratio in zip(units, trial, ratios(trial, _ROUND_SECONDS), strict=True):
                if plans and ratio < unit.ratio:
                    unit.best, unit.ratio = plans, ratio
            self.tried += sum(map(bool, trial))
            faster, left = sum(bool(unit.best) for unit in units), deadline - time.perf_counter()
            self.say(
                f"{self.tried} plans timed; {faster} of {len(units)} kernels look faster; "
                f"at most {max(left, 0):.0f} s more of this step"
            )
        best = [unit.best for unit in units]
        again = ratios(best, 4 * _ROUND_SECONDS) if any(best) else [1.0] * len(units)
        best = [plans if r < _WORTH_KEEPING else {} for plans, r in zip(best, again, strict=True)]
        self.kept |= _for_all_calls(program, units, best)
        names = (unit.calls[0].attrs["callee"] for unit in units)
        return [gain for gain in map(Gain, names, layers, best, again) if gain.plans]

    def _unit_ratios(
        self, default: Executable, changed: Executable, count: int, seconds: float
    ) -> list[float]:
        def times(executable: Executable) -> list[float]:
            profiled, inputs = executable, self.inputs
            if isinstance(executable, GrowingExecutable):
                profiled, inputs = executable.usual, executable.native_inputs(inputs)
            assert isinstance(profiled, ProfiledExecutable)
            totals = [1e-9] * count  # a kernel in a branch may never run
            for span in profiled.trace(inputs):
                for label in profiled.kernels[span.kernel].layers[:1]:
                    if label.startswith(_LABEL):
                        totals[int(label.removeprefix(_LABEL))] += span.seconds
            return totals

        pairs = _time_in_turns(default, changed, times, seconds)
        return [statistics.median(new[n] / old[n] for old, new in pairs) for n in range(count)]

    def whole_model(self, seconds: float) -> tuple[float, float]:
        def times(executable: Executable) -> list[float]:
            start = time.perf_counter()
            executable.run(self.inputs)
            return [time.perf_counter() - start]

        default = self._build(self.fused, "plain")
        tuned = self._build(self._with(self.fused, self.kept), "plain") if self.kept else default
        pairs = _time_in_turns(default, tuned, times, seconds)
        ratio = statistics.median(new / old for (old,), (new,) in pairs) if self.kept else 1.0
        return statistics.median(old for (old,), _ in pairs), ratio


def _label(program: Program, units: Sequence[_Unit]) -> None:
    """The profiler reports a call's layers, and the stages keep theirs if a chain comes apart."""
    for number, unit in enumerate(units):
        for call in unit.calls:
            for op in (call, *program.function(call.attrs["callee"]).body):
                if op.opcode is OpCode.CALL:
                    op.attrs["layers"] = (f"{_LABEL}{number}",)


def _for_all_calls(program: Program, units: Sequence[_Unit], chosen: Sequence[Plans]) -> Plans:
    def names(call: Instruction) -> list[str]:
        function = program.function(call.attrs["callee"])
        return [function.name, *(stage.name for stage in stages_called(function))]

    return {
        name: plans[first]
        for unit, plans in zip(units, chosen, strict=True)
        for call in unit.calls
        for first, name in zip(names(unit.calls[0]), names(call), strict=True)
        if first in plans
    }


def _time_in_turns(
    first: Executable,
    second: Executable,
    times: Callable[[Executable], list[float]],
    seconds: float,
) -> list[tuple[list[float], list[float]]]:
    """Each is timed straight after a run of its own, which puts its weights in the caches."""

    def warm(executable: Executable) -> list[float]:
        for _ in range(2):
            executable.reset()  # every run then takes the same path
            found = times(executable)
        return found

    pairs: list[tuple[list[float], list[float]]] = []
    deadline = time.perf_counter() + seconds
    while len(pairs) < _FEWEST_RUNS or time.perf_counter() < deadline:
        pairs.append((warm(first), warm(second)))
    return pairs


def _program(recipe: Recipe, inputs: Mapping[str, Array]) -> Program:
    """For a model that compiles anew for its inputs, the variant for these."""
    shapes = recipe.shapes
    values: dict[str, Array] = {}
    while True:
        try:
            return recipe.source.import_model(shapes, values or None)
        except NeedsSpecialization as need:
            before = shapes, dict(values)
            shapes = {name: x.shape for name, x in inputs.items()} if need.shapes else shapes
            values |= {name: inputs[name] for name in need.values}
            if (shapes, values.keys()) == (before[0], before[1].keys()):
                raise
