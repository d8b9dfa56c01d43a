"""Runs and times candidates on scratch copies, in whichever process holds the device."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from autotune import _core
from autotune.errors import DeviceError
from autotune.report.trial import Status
from autotune.runtime import devices
from autotune.runtime.recipes import load_program, make_recipe
from autotune.runtime.steps import EVERY_ARGUMENT, Binary, Candidate
from autotune.tuning.problem import Margin, Spans

if TYPE_CHECKING:
    from autotune.tuning.verify import Expectation, Memory, Rules, Verifier
    from autotune.tuning.zones import GuardZones

Phase = Literal["first", "probe", "timing"]
"""Of a trial: a first run, for which a driver may still compile; one on altered inputs; samples."""
Watch = Callable[[Phase], AbstractContextManager[object]]
_Run = tuple[_core.Recipe, _core.Recipe | None, int]

_HOST_SHARE = 0.8  # of its free memory, for scratch
_RACE_ROUNDS = 5
_RACE_US = 150e3  # a race of slow candidates has fewer rounds

# Two searches in one process would time each other.
_clocks: dict[tuple[int, str, int], threading.Lock] = {}


class Outcome(NamedTuple):
    status: Status
    reason: str = ""
    samples_us: tuple[float, ...] = ()
    """A wrong candidate has some if it is right so long as the outputs start as they are."""
    repeats: int = 1
    """The runs in each sample."""
    registers: int | None = None
    is_overrun: bool = False
    """Whether it is wrong for straying outside its arrays."""
    runs: tuple[tuple[Memory, Memory], ...] = ()
    """Expected and actual results that the user's `verify` function has yet to compare."""
    local_bytes: int | None = None


class Scene(NamedTuple):
    """The state that every candidate starts from."""

    arguments: tuple[Any, ...]
    scratch: int
    """A mask of the arrays that the candidates or the prefix might change."""
    prefix: Sequence[Candidate] = ()
    """The call's earlier launches."""
    spans: Spans | None = None
    stream: int | None = None
    """The `stream` option, whose work comes first."""
    rules: Rules | None = None
    """How results are compared, if they are."""
    expectation: Expectation | None = None
    """What a reference gave."""
    margin: Margin | None = None
    restored: int | None = None
    """If known, a mask of all that must be restored between runs. The prefix then runs once."""


class Bench:
    def __init__(self, device: _core.Device, scene: Scene, watch: Watch = nullcontext) -> None:
        """Raises MemoryError if the copies do not fit. `watch` surrounds whatever might hang."""
        self.device = device
        self._scene, self._watch = scene, watch
        self._verifier: Verifier | None = None
        self._zones: GuardZones | None = None
        self._probed: set[tuple[Binary, tuple[int, ...]]] = set()  # whose surplus does no harm
        self._stale: int | None = None  # the arrays to reset between samples, once that is proved
        self._restoring_j: dict[int, float] = {}  # by the mask of those arrays
        self._clock = _clocks.setdefault(
            (os.getpid(), device.platform, device.index), threading.Lock()
        )
        self._program = functools.lru_cache(32)(functools.partial(load_program, device))
        self._prefix = make_recipe(device, scene.prefix) if scene.prefix else None
        # Arrays that stay as they are need no copy, if they are on the device already.
        self._staged = 0
        for position, view in enumerate(scene.arguments):
            if isinstance(view, _core.View) and view.place[0] != device.platform:
                self._staged |= 1 << position
        chosen = scene.scratch | self._staged
        with self._clock:
            if device.is_cpu:
                _check_host_room(scene, chosen)
            self.mirror = _core.Mirror(
                device,
                scene.arguments,
                chosen,
                spans=scene.spans,
                after=scene.stream,
                margin=scene.margin.share if scene.margin else 0,
            )
            if scene.margin:
                from autotune.tuning.zones import GuardZones

                self._zones = GuardZones(self.mirror, scene.margin.rules)
            if self._prefix:
                self.mirror.run(self._prefix, None, 0)

    def close(self) -> None:
        self.mirror.close()
        self._program.cache_clear()

    def measure(self, candidate: Candidate, best_us: float, model: Candidate | None) -> Outcome:
        """Verifies a candidate, and samples it until it is known well or far behind `best_us`.

        `model` is the first candidate that worked, which stands in for a missing reference.
        """
        try:
            self._run_of([candidate])
        except (ValueError, DeviceError) as error:
            return Outcome("launch", str(error))
        program = self._program(candidate.binary)
        registers = program.registers or None
        try:
            with self._clock:
                if not (overrun := self._probe(candidate)):
                    outcome = self._trial(candidate, best_us, model)
                    overrun = self._zones.breach() if self._zones else ""
            if overrun:
                return Outcome("wrong", overrun, registers=registers, is_overrun=True)
            return outcome._replace(registers=registers, local_bytes=program.local_bytes or None)
        except (DeviceError, MemoryError) as error:
            self._verifier = None  # the next one starts with a full reset
            return Outcome("launch" if self._is_alive() else "crash", str(error), (), 1, registers)

    def overrun(self, candidate: Candidate) -> str:
        """How its surplus threads stray outside the arrays, in words; empty if they do not."""
        with self._clock:
            return self._probe(candidate)

    def race(self, finalists: Sequence[tuple[Candidate, Outcome]]) -> list[tuple[float, ...]]:
        """New samples of each, interleaved so that drift in the device's speed favours none."""
        runs = [self._run_of([candidate]) for candidate, _ in finalists]
        repeats = max(outcome.repeats for _, outcome in finalists)
        round_us = repeats * sum(min(outcome.samples_us) for _, outcome in finalists)
        per_round = 3 if 4 * round_us * _RACE_ROUNDS < _RACE_US else 1
        rounds = max(1, min(_RACE_ROUNDS, int(_RACE_US / max(round_us, 1))))
        samples: list[tuple[float, ...]] = [() for _ in finalists]
        with self._clock:
            for _ in range(rounds):
                for number, run in enumerate(runs):
                    with self._watch("first"):
                        samples[number] += self.mirror.sample(run, repeats, per_round)
        return samples

    def meter(self, candidate: Candidate, repeats: int) -> float:
        """The joules of a run. `repeats` is that of its outcome."""
        from autotune.runtime.energy import counter_of
        from autotune.tuning.meter import joules_a_run

        counter, run = counter_of(self.device), self._run_of([candidate])
        stale = run[2]

        def joules(mirror: _core.Mirror, runs: int) -> float:
            def load(count: int) -> None:
                with self._watch("timing"):
                    mirror.sustain(run, runs, count)

            return joules_a_run(counter, load)

        with self._clock:
            if not stale:
                return joules(self.mirror, repeats) / repeats
            # The counter also sees the copies that restore the arrays before each run.
            with self._restoring_on_device(stale) as mirror:
                if stale not in self._restoring_j:
                    self._restoring_j[stale] = joules(mirror, 0)
                return max(joules(mirror, 1) - self._restoring_j[stale], 0.0)

    def _restoring_on_device(self, stale: int) -> AbstractContextManager[_core.Mirror]:
        """A copy from the host takes so much energy that a run's would be lost in its noise."""
        scene = self._scene
        if not stale & self._staged:
            return nullcontext(self.mirror)
        self.mirror.reset(stale)
        clones = self.mirror.arguments
        shifts = (
            clone.offset - view.offset if isinstance(view, _core.View) else 0
            for view, clone in zip(scene.arguments, clones, strict=True)
        )
        pairs = zip(scene.spans or (), shifts, strict=False)
        spans = tuple((start + shift, stop + shift) for (start, stop), shift in pairs) or None
        margin = scene.margin.share if scene.margin else 0
        try:
            return closing(_core.Mirror(self.device, clones, stale, spans=spans, margin=margin))
        except MemoryError:
            return nullcontext(self.mirror)

    def time(self, launches: Sequence[Candidate], seconds: float) -> tuple[list[float], int]:
        """Samples of a whole call for about this long, and the runs in each."""
        return self._time(self._run_of(launches), seconds)

    def time_recipe(self, recipe: _core.Recipe, seconds: float) -> tuple[list[float], int]:
        """The same for an assembled program. The scene's arguments are all of its call's memory,
        and those of its `scratch` that the recipe writes are restored before each sample."""
        stale = 0 if recipe.is_idempotent else recipe.writes & self._scene.scratch
        return self._time((recipe, None, stale), seconds)

    def _time(self, run: _Run, seconds: float) -> tuple[list[float], int]:
        with self._clock:
            first, repeats = self.mirror.measure(run, float("inf"))
            wanted = max(3, min(96, int(1e6 * seconds / max(repeats * min(first), 1))))
            samples: list[float] = []
            while (missing := wanted - len(samples)) > 0:
                samples += self.mirror.sample(run, repeats, min(missing, 16))
        return samples, repeats

    def _probe(self, candidate: Candidate) -> str:
        kind = candidate.binary, candidate.surplus
        if not (self._zones and candidate.surplus) or kind in self._probed:
            return ""
        run = functools.partial(self._run_once, candidate)
        if not (reason := self._zones.probe(run, candidate.step.writes)):
            self._probed.add(kind)
        return reason

    def _trial(self, candidate: Candidate, best_us: float, model: Candidate | None) -> Outcome:
        reason = ""
        runs: tuple[tuple[Memory, Memory], ...] = ()
        if self._scene.rules:
            verifier = self._verifier_for(self._scene.rules, candidate, model)
            run = functools.partial(self._run_once, candidate)
            runs = verifier.runs(run) if self._scene.rules.is_deferred else ()
            reason, is_excusable = ("", False) if runs else verifier.judge(run)
            if reason and not is_excusable:
                return Outcome("wrong", reason)
            if self._stale is None and not reason:
                self._stale = verifier.stale(run)
        with self._watch("timing" if self._scene.rules else "first"):
            samples, repeats = self.mirror.measure(self._run_of([candidate]), best_us)
        return Outcome("wrong" if reason else "ok", reason, samples, repeats, runs=runs)

    def _verifier_for(
        self, rules: Rules, candidate: Candidate, model: Candidate | None
    ) -> Verifier:
        from autotune.tuning.verify import Verifier, expect

        expectation = self._scene.expectation
        if self._verifier is None or not (expectation or model):
            self.mirror.reset(EVERY_ARGUMENT)
            standard = model or candidate
            run = functools.partial(self._run_once, standard)
            expectation = expectation or expect(self.mirror, run, standard.step.writes, rules)
            self._verifier = Verifier(self.mirror, expectation, rules)
        return self._verifier

    def _run_once(self, candidate: Candidate, is_probe: bool) -> None:
        recipe = self._run_of([candidate])[0]
        with self._watch("probe" if is_probe else "first"):
            self.mirror.run(recipe, None, 0)

    def _run_of(self, launches: Sequence[Candidate]) -> _Run:
        distinct = {id(launch): launch for launch in launches}.values()
        recipe = make_recipe(self.device, launches, [self._program(c.binary) for c in distinct])
        if recipe.is_idempotent:
            return recipe, None, 0
        if self._stale is not None:
            return recipe, None, self._stale
        if self._scene.restored is not None:
            return recipe, None, self._scene.restored
        stale = self._scene.scratch if self._prefix else 0
        for launch in distinct:
            stale |= launch.step.writes
        return recipe, self._prefix, stale

    def _is_alive(self) -> bool:
        """A fault in a kernel ends a CUDA context; a launch that is refused does not."""
        try:
            self.mirror.reset(0)
        except DeviceError:
            return False
        return True


def _check_host_room(scene: Scene, chosen: int) -> None:
    spans = {
        scene.spans[position] if scene.spans else view.span
        for position, view in enumerate(scene.arguments)
        if isinstance(view, _core.View) and chosen >> position & 1
    }
    wanted, free = sum(stop - start for start, stop in spans), devices.free_host_bytes()
    if scene.margin:
        wanted += int(2 * scene.margin.share * wanted)
    if wanted > _HOST_SHARE * free:
        raise MemoryError(f"scratch copies take {wanted} bytes, and the host has {free} free")
