"""Settles each problem of a call on a configuration: pinned, cached, searched for or default."""

from __future__ import annotations

import itertools
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune.cache import Record
from autotune.cache.keys import digest
from autotune.errors import warn
from autotune.report import Config, Report
from autotune.report.trial import Trial
from autotune.runtime import counters
from autotune.runtime.energy import counter_of
from autotune.runtime.options import Options
from autotune.runtime.steps import BLOCK_KEYS, Binary, Candidate, Source
from autotune.runtime.views import summary
from autotune.targets.builder import Builder
from autotune.tuning.problem import Problem, budget_of
from autotune.tuning.rehearsal import Rehearsal
from autotune.tuning.starvation import is_unfinished

if TYPE_CHECKING:
    from concurrent.futures import Future

    from autotune.tuning.bench import Bench, Scene
    from autotune.tuning.runner import Built

Kind = tuple[str, tuple[int, ...]]  # a key and sizes, which one search serves

_LONGEST_PREFIX = 16  # launches before a trial, unless it needs them all
_LEAST_SHARE_S = 0.15  # for each of a call's searches
_HEAD_START = 0.4  # of their time
_SLAB_SHARES = (1 / 4, 1 / 16, 1 / 64)

# Searches on one device take turns, or each would spend its budget waiting for the others' trials.
_turns: dict[tuple[int, object], threading.RLock] = {}


class Choice(NamedTuple):
    config: Config
    record: Record | None = None
    """The search behind it."""


class Tuner:
    """Serves one call."""

    def __init__(
        self,
        name: str,
        arguments: dict[str, Any],
        builder: Builder,
        options: Options,
        objective: tuple[object, ...] = (),
    ) -> None:
        """`objective` is what that option adds to a key."""
        self.has_searched = False
        self._name, self._arguments = name, arguments
        self._builder, self._options, self._objective = builder, options, objective
        self._kinds: dict[Problem, Kind] = {}
        self._choices: dict[Kind, Choice] = {}
        self._builds: dict[Source, Future[Built]] = {}
        self._spent_s = 0.0  # on earlier searches
        self._cramped: set[Kind] = set()  # those with no room for a search

    @property
    def lacked_room(self) -> bool:
        return bool(self._cramped)

    def launches(self, problems: Sequence[Problem], *, anew: bool = False) -> list[Candidate]:
        """What the call launches."""
        self.settle(problems, anew=anew)
        made: dict[Problem, Candidate] = {}
        for problem in dict.fromkeys(problems):
            config = self._choices[self._kind(problem)].config
            config = self._without_overrun(problem, config, may_run=True)
            binary = problem.as_loaded(config, self._binary(problem.source(config)))
            made[problem] = Candidate(binary, problem.step(config, binary))
        if not self._cramped.isdisjoint(map(self._kind, made)):
            model = self._builder.machine.model
            warn(f"{self._name} runs untuned: {model} has no room for scratch copies")
        return [made[each] for each in problems]

    def settle(self, problems: Sequence[Problem], *, anew: bool = False, part: float = 1) -> None:
        """Chooses for those that have no choice yet. They are in launch order, and each search
        starts from the results of the launches before. Several searches share this `part` of the
        time that the call has left."""
        with ExitStack() as stack:
            if searches := self._unsettled(problems, anew):
                stack.enter_context(self._alone([problems[at] for at in searches.values()], anew))
                searches = self._unsettled(problems, anew)  # another has searched meanwhile
            start = time.monotonic()
            searched = [problems[place] for place in searches.values()]
            seconds = math.inf if anew else self._shared_seconds(searched, part)
            if len(set(problems)) > 1:
                searched = self._compile_ahead(problems, searched, stack, start, seconds)
            for done, (problem, place) in enumerate(zip(searched, searches.values(), strict=True)):
                left = (start + seconds - time.monotonic()) / (len(searched) - done)
                choice = self._choose(problem, problems[:place], anew, max(left, _LEAST_SHARE_S))
                self._choices[self._kind(problem)] = choice
        self._spent_s += time.monotonic() - start if searched else 0

    def guess(self, problem: Problem) -> Choice:
        """The best that can be had with no more search, and without running anything."""
        config, record = self._choices.get(self._kind(problem)) or self._unsearched(problem)
        return Choice(self._without_overrun(problem, config, may_run=False), record)

    def report(self, problems: Sequence[Problem]) -> tuple[tuple[Kind, ...], Report] | None:
        """Of the first search for each loop of these settled problems; and all their searches."""
        reports: list[Report] = []
        winners: dict[int, Trial] = {}
        kinds: dict[Kind, None] = {}
        bottlenecks: list[str] = []
        for problem in dict.fromkeys(problems):
            if record := self._choices[kind := self._kind(problem)].record:
                loops = [each for each in problem.loops if each not in winners]
                winners |= {loop: replace(record.report.best, loop=loop) for loop in loops}
                for loop in loops if kind not in kinds else ():
                    report = self._relabelled(record.report, loop)
                    reports.append(report if loop == loops[0] else replace(report, seconds=None))
                kinds[kind] = None
                bottlenecks += filter(None, [problem.bottleneck(record.report)])
        if not reports:
            return None
        in_order = tuple(winners[loop] for loop in sorted(winners))
        fused = tuple(dict.fromkeys(each.fused_lines for each in problems if each.fused_lines))
        whole = replace(Report.merge(reports), winners=in_order, fused=fused)
        return tuple(kinds), replace(whole, bottlenecks=tuple(dict.fromkeys(bottlenecks)))

    def bench(self, extra: tuple[Any, ...], written: int) -> closing[Bench]:
        """With scratch copies of the arguments and of these arrays after them."""
        from autotune.tuning.bench import Bench, Scene

        scene = Scene((*self._arguments.values(), *extra), written, stream=self._options.stream)
        return closing(Bench(self._builder.machine.device, scene))

    def _unsettled(self, problems: Sequence[Problem], anew: bool) -> dict[Kind, int]:
        """Chooses for those that need no search. Gives the place of each kind that does."""
        searches: dict[Kind, int] = {}
        for place, problem in enumerate(problems):
            if (kind := self._kind(problem)) not in self._choices and kind not in searches:
                if choice := self._without_search(problem, anew):
                    self._choices[kind] = choice
                else:
                    searches[kind] = place
        return searches

    @contextmanager
    def _alone(self, problems: Sequence[Problem], anew: bool) -> Iterator[None]:
        """Other threads wait, and so do processes that could use these winners. They do not even
        compile, which would slow the trials. All take the locks in one order."""
        locks = {(self._kind(each)[0], () if each.extents else each.sizes) for each in problems}
        turn = _turns.setdefault((os.getpid(), self._builder.machine.device), threading.RLock())
        with turn, ExitStack() as held:
            for lock in () if anew else sorted(locks):
                held.enter_context(self._builder.cache.searching(*lock))
            yield

    def _shared_seconds(self, searched: Sequence[Problem], part: float) -> float:
        """Infinite if each search has a budget of its own."""
        options = self._options
        is_given = options.budget or options.executor or options.strategy == "exhaustive"
        if is_given or len(searched) < (1 if self._spent_s else 2):
            return math.inf
        return max(part * (searched[0].budget - self._spent_s), _LEAST_SHARE_S * len(searched))

    def _compile_ahead(
        self,
        problems: Sequence[Problem],
        searched: list[Problem],
        stack: ExitStack,
        start: float,
        seconds: float,
    ) -> list[Problem]:
        """Gives the problems to search, less what there is no time to compile."""
        chosen = ((each, self._choices.get(self._kind(each))) for each in dict.fromkeys(problems))
        sources = (problem.source(choice.config) for problem, choice in chosen if choice)
        missing = (each for each in sources if not self._builder.load(each))
        is_local = self._options.executor is None
        wanted = itertools.chain((x.source(x.default) for x in searched if is_local), missing)
        if (first := next(wanted, None)) is None:
            return searched
        from autotune.tuning.head_start import HeadStart

        ahead = stack.enter_context(closing(HeadStart(self._builder)))
        for source in itertools.chain([first], wanted):
            ahead.start(source)
        if math.isfinite(seconds):
            searched = ahead.start_variants(searched, start + _HEAD_START * seconds)
        self._builds |= ahead.builds
        stack.callback(self._forget_unfinished)
        if self._builder.machine.is_cpu or not searched:  # a compiler would slow the trials
            ahead.finish()
        return searched

    def _forget_unfinished(self) -> None:
        self._builds = {source: each for source, each in self._builds.items() if not each.cancel()}

    def _binary(self, source: Source) -> Binary:
        build = self._builds.get(source)
        return self._builder.keep(source, build.result().binary if build else None)

    def _without_overrun(self, problem: Problem, config: Config, *, may_run: bool) -> Config:
        is_users = any(key in (self._options.config or ()) for key in BLOCK_KEYS)
        if is_users or not problem.may_overrun:
            return config
        return self._rehearsal(problem, config).safe_config(self._name, may_run=may_run)

    def _rehearsal(self, problem: Problem, config: Config) -> Rehearsal:
        return Rehearsal(problem, config, self._arguments, self._builder, self._options)

    def _unsearched(self, problem: Problem) -> Choice:
        if self._options.config is not None:
            return Choice(problem.complete(self._options.config))
        if not problem.has_choice:
            return Choice(problem.default)
        # A large problem's winner is no better than the default on a launch that is too short.
        cache, kind = self._builder.cache, self._kind(problem)
        if problem.is_worth_tuning or not self._options.tune:
            record = self._stored(problem) or cache.nearest(*kind)
        else:
            record = cache.winner(*kind)
        return self._adopt(problem, record) or Choice(problem.default)

    def _stored(self, problem: Problem) -> Record | None:
        """The search that serves it."""
        cache, kind = self._builder.cache, self._kind(problem)
        record = cache.winner(*kind)
        return record or (cache.neighbour(*kind, problem.extents) if problem.extents else None)

    def _kind(self, problem: Problem) -> Kind:
        if problem not in self._kinds:
            model, version = self._builder.machine.model, self._builder.compiler.version
            key = digest(problem.identity, model, version, *self._objective)
            self._kinds[problem] = key, problem.sizes
        return self._kinds[problem]

    def _without_search(self, problem: Problem, anew: bool) -> Choice | None:
        """None if there is to be one."""
        wants_search = anew or (self._options.tune and self._options.config is None)
        if not (wants_search and problem.has_choice):
            return self._unsearched(problem)
        if anew:
            choice = None
        elif problem.is_worth_tuning:
            choice = self._adopt_final(problem, self._stored(problem))
        else:
            choice = self._unsearched(problem)
        # For short launches too, so that the error does not wait for the first large array.
        if self._options.objective == "energy" and not (choice and choice.record):
            counter_of(self._builder.machine.device)
        return choice

    def _choose(
        self, problem: Problem, before: Sequence[Problem], anew: bool, share: float
    ) -> Choice:
        if anew:
            return self._search(problem, before, None, share)
        record = self._stored(problem)  # perhaps from an earlier search of this call
        is_resumed = record and record.starved and record.sizes == problem.sizes
        earlier = record.report if record and is_resumed else None
        return self._adopt_final(problem, record) or self._search(problem, before, earlier, share)

    def _adopt_final(self, problem: Problem, record: Record | None) -> Choice | None:
        goes_on = record and is_unfinished(record, budget_of(problem, self._options))
        return None if goes_on and self._builder.cache.can_store() else self._adopt(problem, record)

    def _adopt(self, problem: Problem, record: Record | None) -> Choice | None:
        """A stored winner, unless this problem cannot use it."""
        if record is None:
            return None
        try:
            config = problem.complete(record.report.best.config)
        except ValueError:
            return None
        counters.count("cache_hits")
        return Choice(config, record)

    def _relabelled(self, report: Report, loop: int) -> Report:
        """Equal loops share a record, wherever they stand and whatever their kernel is called."""
        if report.kernel == self._name and report.best.loop == loop:
            return report
        trials = tuple(replace(trial, loop=loop) for trial in report.trials)
        return replace(report, kernel=self._name, trials=trials)

    def _search(
        self, problem: Problem, before: Sequence[Problem], earlier: Report | None, share: float
    ) -> Choice:
        start = time.monotonic()
        from autotune.tuning.runner import open_runner
        from autotune.tuning.trials import Trials

        machine, options = self._builder.machine, self._options
        family = digest(problem.identity, machine.platform)
        relative = self._builder.cache.relative(*self._kind(problem), family)
        for part, scene in self._parts(problem, before):
            runner = open_runner(part, self._builder, scene, options)
            with closing(runner), suppress(MemoryError):
                search = Trials(
                    part,
                    runner,
                    options,
                    start,
                    on_cpu=machine.is_cpu,
                    earlier=earlier,
                    relative=relative.report if relative else None,
                    builds=self._builds,
                    share=share,
                )
                winner = search.run(self._name)
                break
        else:
            self._cramped.add(self._kind(problem))
            return self._unsearched(problem)
        counters.count("searches")
        moved = part.traffic(winner.config).bytes
        report = Report(
            kernel=self._name,
            device=machine.model,
            arguments=tuple(summary(*pair) for pair in self._arguments.items()),
            trials=tuple(search.trials),
            winners=(winner,),
            peak_gbps=machine.device.peak_gbps or None,
            fits_cache=None if moved is None else moved <= machine.device.cache_bytes,
            seconds=time.monotonic() - start,
            objective=search.objective.name,
        )
        record = Record(*self._kind(problem), report, search.starvation, family, problem.extents)
        self._builder.cache.store(record)
        if problem.may_overrun:
            self._rehearsal(problem, winner.config).waive()
        self.has_searched = True
        return Choice(winner.config, record)

    def _prefix(self, problem: Problem, before: Sequence[Problem]) -> tuple[Candidate, ...]:
        """The launches that a trial follows. A few give most nests data as good as any."""
        if len(before) > _LONGEST_PREFIX and not problem.is_fragile:
            before = [each for each in before[-_LONGEST_PREFIX:] if not each.is_fragile]
        made: dict[Problem, Candidate] = {}
        for each in dict.fromkeys(before):
            if each.can_be_tried:
                config = self._choices[self._kind(each)].config
                made[each] = each.candidate(config, self._binary(each.source(config)))
        return tuple(made[each] for each in before if each in made)

    def _parts(
        self, problem: Problem, before: Sequence[Problem]
    ) -> Iterator[tuple[Problem, Scene]]:
        """The problem and then, in case memory is short, ever smaller slabs of it."""
        from autotune.tuning.bench import Scene

        scratch, prefix = problem.scratch, self._prefix(problem, before)
        for launch in prefix:
            scratch |= launch.step.writes
        values, stream = tuple(self._arguments.values()), self._options.stream
        # Restoring the arena would wipe out the prefix's work, and no result depends on it.
        restored = None if problem.is_steered else problem.scratch & (1 << len(values)) - 1
        try:
            arrays = (*values, *problem.extra_memory())
        except MemoryError:
            pass
        else:
            scene = Scene(arrays, scratch, prefix, stream=stream, margin=problem.margin())
            yield problem, scene._replace(restored=restored)
        for share in _SLAB_SHARES:
            if slab := problem.slab(share):
                yield slab[0], Scene(values, problem.scratch, (), slab[1], stream)
