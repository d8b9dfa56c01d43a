"""A call of a Python kernel: its program, a problem for each nest, and which of them to fuse."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from autotune import _core, ir
from autotune.errors import KernelError
from autotune.frontend import Definition
from autotune.frontend.forms import Form
from autotune.ir import symbolic
from autotune.kernels.call import Call
from autotune.kernels.loop.generated import GeneratedProblem
from autotune.kernels.loop.march import MarchProblem
from autotune.kernels.loop.problem import LoopProblem
from autotune.kernels.loop.time_loops import TimeLoops
from autotune.kernels.loop.trials import TrialMemory
from autotune.kernels.loop.variants import Variant
from autotune.report.plan import Plan
from autotune.runtime.options import Options
from autotune.runtime.steps import Candidate
from autotune.schedule.config import is_for_serial_loops
from autotune.schedule.marches import is_march
from autotune.targets import host
from autotune.targets.builder import Builder
from autotune.transform.marching import passes_made, with_steps
from autotune.transform.programs import choose, prepare
from autotune.tuning.problem import Traffic
from autotune.tuning.tuner import Tuner

_LAUNCH_US = 2.0  # the least that a launch takes
_FUSED_PART = 0.65  # of the call's time for searches; the other ways may need the rest
_TIE = 1.02  # fused launches need less memory, so they win unless they are slower by more
_MARCH_TIE = 0.9  # a march needs more, and its last launches are slower than the one that is timed


def plan_call(
    definition: Definition | Variant,
    described: Sequence[Any],
    first_array: _core.View | None,
    builder: Builder,
    options: Options,
    *,
    is_generic: bool,
    form: Form | None,
) -> ProgramCall:
    """Starts again for each loop whose passes turn out to need plans of their own."""
    unrolled: set[object] = set()
    is_pinned = options.block or options.config is not None
    is_pinned = is_pinned and not (is_march(options.config) or is_for_serial_loops(options.config))
    while True:
        try:
            trace = definition.trace(described, unrolled, is_generic=is_generic, form=form)
            loops = TimeLoops(builder, options)
            program = prepare(
                trace.program, fuse=options.fuse, fuse_loops=not is_pinned, march=loops.march
            )
            host.check_sizes(program)
            loops.check(has_range_loop=trace.has_range_loop)
            return ProgramCall(program, loops, trace.guards, first_array, builder, options)
        except symbolic.Undecided as undecided:
            loop, place = undecided.loop, "".join(getattr(undecided, "__notes__", ())[:1])
            if loop is None or not loop.can_unroll or loop.key in unrolled:
                raise KernelError(
                    "this depends on a value that changes as the call runs, in a way that cannot "
                    "be planned; give the loop around it a `range`, or call the kernel from a "
                    f"Python loop\n  {place or definition.source.location(1)}"
                ) from None
            unrolled.add(loop.key)


class ProgramCall(Call):
    """Until it is asked for its launches or plans, it has all its fusions."""

    problems: list[GeneratedProblem]

    def __init__(
        self,
        program: ir.Program,
        loops: TimeLoops,
        guards: tuple[Any, ...],
        first_array: _core.View | None,
        builder: Builder,
        options: Options,
    ) -> None:
        super().__init__([], program.assumptions.deciding, guards)
        self._whole, self._time_loops, self._first_array = program, loops, first_array
        self._builder, self._options = builder, options
        self._posed: dict[object, GeneratedProblem] = {}
        self._problem_of: dict[int, GeneratedProblem] = {}
        self._undone: set[int] = set()  # the fusions, by `_name`
        self._steps: dict[ir.Var, int] = {}  # of each march, once that is chosen
        self._memory = TrialMemory(program, first_array)
        self._why_alone: dict[GeneratedProblem, str] = {}
        for nest in program.nests:  # what is wrong with a loop is told of the loop as written
            if not nest.is_race_free:
                self._problem(nest)
        self._choose()

    def _problem(self, launched: ir.Nest | ir.March) -> GeneratedProblem:
        if id(launched) not in self._problem_of:
            self._problem_of[id(launched)] = self._pose(launched)
        return self._problem_of[id(launched)]

    def _pose(self, launched: ir.Nest | ir.March) -> GeneratedProblem:
        if isinstance(launched, ir.March):
            return MarchProblem(launched, self._builder, self._options)
        if (key := _identity(launched)) not in self._posed:
            try:
                self._posed[key] = LoopProblem(launched, self._whole, self._builder, self._options)
            except symbolic.Undecided as undecided:
                undecided.add_note(str(launched.location))
                raise
        return self._posed[key]

    def _choose(self, on_trial: frozenset[int] = frozenset()) -> None:
        undone = self._undone | on_trial
        self._program = choose(self._whole, lambda fused: _name(fused.body) not in undone)
        self.problems = [*map(self._problem, ir.launched(self._program.body))]
        self._memory.release()
        self._memory = TrialMemory(self._program, self._first_array)
        self._memory.serve(self.problems)

    # Fused or not.

    def _undo_slow_fusions(self, tuner: Tuner, *, may_search: bool, anew: bool = False) -> None:
        """The decision needs no record of its own: it follows from the winners of both ways."""
        judged: set[int] = set()
        while fusions := [
            each for each in self._fusions(self._whole.body) if id(each) not in judged
        ]:
            judged.update(map(id, fusions))
            if may_search:
                tuner.settle(self.problems, anew=anew, part=_FUSED_PART)
            doubtful = [each for each in fusions if self._is_slower(tuner, each, at_best=True)]
            if not doubtful:
                return
            if may_search:
                self._choose(frozenset(_name(each.body) for each in doubtful))
                tuner.settle(self.problems, anew=anew)
            for each in doubtful:
                if self._is_slower(tuner, each, at_best=False):
                    self._undone.add(_name(each.body))
                    excuse = self._excuse(tuner, each)
                    self._why_alone |= dict.fromkeys(self._launched(each.alone), excuse)
            self._choose()

    def _fusions(self, body: ir.Body) -> Iterator[ir.Fused]:
        """The outermost that are not undone."""
        for statement in body:
            if not isinstance(statement, ir.Fused):
                for inner in statement.bodies:
                    yield from self._fusions(inner)
            elif _name(statement.body) in self._undone:
                yield from self._fusions(statement.alone)
            else:
                yield statement

    def _launched(self, body: ir.Body) -> list[GeneratedProblem]:
        fused = ir.rewrite(body, ir.Fused, lambda each: each.body)
        launched = ir.launched(fused)
        marches = [each for each in launched if isinstance(each, ir.March)]
        return [*map(self._problem, marches or launched)]  # beside a march, nests are a fallback

    def _excuse(self, tuner: Tuner, fusion: ir.Fused) -> str:
        first = self._launched(fusion.body)[0]
        if not isinstance(first, MarchProblem):
            return "it could share a launch with a neighbour, but that was timed as slower"
        verdict = "was timed as no faster" if tuner.guess(first).record else "has not been timed"
        return f"the passes of its loop could share launches, but that {verdict}"

    def _is_slower(self, tuner: Tuner, fusion: ir.Fused, *, at_best: bool) -> bool:
        """Than its parts; with `at_best`, than those could be at the device's peak bandwidth.

        It compares the winners' rates, since they may be of other sizes. A launch that is too short
        to be tuned is taken to have the fused rate.
        """

        def gbps(problem: GeneratedProblem) -> float | None:
            record = tuner.guess(problem).record
            return record.report.best.gbps if record else None

        fused = self._launched(fusion.body)
        rates = {each: gbps(each) for each in fused if each.is_worth_tuning}
        march = fused[0] if isinstance(fused[0], MarchProblem) else None
        if march and (march.is_fixed or not rates[march]):
            return not (march.is_fixed or march.is_sure_to_gain)
        if not (rates and all(rates.values())):
            return False
        usual, device = max(filter(None, rates.values())), self._builder.machine.opened
        peak = (device.peak_gbps if device else 0) or math.inf
        alone = self._launched(fusion.alone)
        for each in alone:
            if each.is_worth_tuning and each not in rates:
                rates[each] = peak if at_best else gbps(each)

        def time_us(problem: GeneratedProblem) -> float:
            moved, rate = problem.traffic({}).bytes or 0, rates.get(problem) or usual
            return max(moved / rate / 1e3, 0 if problem is march else _LAUNCH_US)

        # A march's traffic is that of one pass.
        counts = [1] * len(alone) if march else _launch_counts(fusion.alone)
        apart = sum(time_us(each) * count for each, count in zip(alone, counts, strict=True))
        tie = _MARCH_TIE if march else _TIE
        return all(rates.values()) and sum(map(time_us, fused)) > tie * apart

    # What a kernel asks.

    @property
    def program(self) -> ir.Program:
        return self._program

    @property
    def memory(self) -> TrialMemory:
        return self._memory

    def launches(self, tuner: Tuner, *, anew: bool = False) -> list[Candidate]:
        self._undo_slow_fusions(tuner, may_search=True, anew=anew)
        launches = super().launches(tuner, anew=anew)
        marches = (each for each in self.problems if isinstance(each, MarchProblem))
        self._steps = {each.march.steps: each.passes(tuner.guess(each).config) for each in marches}
        self._memory.release()  # the call itself will need as much
        return launches

    def plans(self, tuner: Tuner) -> list[Plan]:
        self._undo_slow_fusions(tuner, may_search=False)
        plans: dict[int, Plan] = {}
        launches: dict[int, int] = {}
        of_loops = dict(self._time_loops.notes(self._program))
        for problem in self.problems:
            if not plans.keys() >= set(problem.loops):
                launch = launches.setdefault(id(problem), len(launches))
                plan = replace(problem.plan(tuner.guess(problem).config), launch=launch)
                notes = (self._why_alone.get(problem), *map(of_loops.get, problem.loops))
                plan = replace(plan, notes=(*plan.notes, *filter(None, dict.fromkeys(notes))))
                for loop, place in problem.locations.items():
                    plans.setdefault(loop, replace(plan, line=place.line, statement=place.text))
        return [plans[loop] for loop in sorted(plans)]

    def recipe(
        self, device: _core.Device, launches: Sequence[Candidate], **settings: Any
    ) -> _core.Recipe:
        program = with_steps(self._program, self._steps)
        by_nest = dict(zip(map(id, ir.launched(program.body)), launches, strict=True))
        return host.assemble(device, program, self._memory.placement, by_nest, **settings)

    def time(
        self, tuner: Tuner, launches: Sequence[Candidate], seconds: float
    ) -> tuple[list[float], int, list[tuple[Traffic, int]]]:
        recipe = self.recipe(self._builder.machine.device, launches)
        with tuner.bench(self._memory.extra, recipe.writes) as bench:
            counts = list(bench.mirror.run(recipe, None, 0))
            samples, repeats = bench.time_recipe(recipe, seconds)
        for place, each in enumerate(self.problems):
            if isinstance(each, MarchProblem):
                steps = self._steps[each.march.steps]
                counts[place] = passes_made(each.march, steps, counts[place])
        traffic = (each.traffic({}) for each in self.problems)
        return samples, repeats, list(zip(traffic, counts, strict=True))


def _launch_counts(body: ir.Body, times: int = 1) -> Iterator[int]:
    """How often each nest runs, if fusions are kept and every branch is taken."""
    for statement in body:
        if isinstance(statement, ir.Run):
            yield times
        passes = symbolic.hint(statement.passes) if isinstance(statement, ir.Repeat) else 1
        for inner in [statement.body] if isinstance(statement, ir.Fused) else statement.bodies:
            yield from _launch_counts(inner, times * passes)


def _name(body: ir.Body) -> int:
    """Of a fusion, given its fused way. `choose` makes new statements, but keeps the nests."""
    return next(id(x) for x in ir.launched(body) if isinstance(x, ir.March) or x.parts)


def _identity(nest: ir.Nest) -> object:
    """Equal for the passes of an unrolled loop that do the same."""

    def of(value: ir.HostValue) -> object:
        if isinstance(value, ir.Computed):
            return repr(value.expr)
        return value.key if isinstance(value, ir.Sym) else repr(value)

    values = (*nest.values.values(), *(end for axis in nest.ranges for end in axis))
    return id(nest.body), tuple(map(of, values)), nest.block, nest.aliases, nest.number
