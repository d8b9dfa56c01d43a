"""What the problems of a Python kernel share: each candidate is a generated kernel and a launch."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune import ir
from autotune.ir.symbolic import hint
from autotune.kernels.loop.launch import Launch
from autotune.kernels.loop.slots import check_slots, step_of
from autotune.passes import pipeline
from autotune.report import Config
from autotune.report.plan import Plan
from autotune.runtime.options import Options
from autotune.runtime.steps import Binary, Candidate, Source, Step, triple
from autotune.targets import BACKENDS
from autotune.targets.builder import Builder
from autotune.targets.c.printer import ENTRY
from autotune.tuning.problem import Problem

if TYPE_CHECKING:
    from autotune.kernels.loop.trials import TrialMemory
    from autotune.tuning.search.space import Space


@lru_cache(512)
def _generated(
    schedule: ir.Schedule | ir.MarchSchedule, target: ir.Target, platform: str
) -> tuple[ir.DeviceKernel, str]:
    """Sizes and blocks share their kernels."""
    if isinstance(schedule, ir.MarchSchedule):
        kernel = pipeline.lower_march(schedule, target)
    else:
        kernel = pipeline.lower(schedule, target)
    return kernel, BACKENDS[platform].printer(kernel).source()


class Way(NamedTuple):
    """One candidate, before it is lowered."""

    schedule: ir.Schedule | ir.MarchSchedule
    order: tuple[int, ...]
    scalars: Mapping[str, int]
    """The positions of its parameters that are arguments of the call, by name."""


class GeneratedProblem(Problem):
    written: set[int]
    """The positions of the arrays that it writes."""
    locations: dict[int, ir.Location]
    """Of the loops that it stands for, by number."""
    aliases: frozenset[frozenset[int]] = frozenset()
    _in_place = False

    def __init__(self, builder: Builder, options: Options, location: ir.Location) -> None:
        self._builder, self._location = builder, location
        self._target = target = builder.backend.target(builder.machine)
        self._options = builder.backend.compiler.options(
            fastmath=options.fastmath,
            divides_exactly=target.has_exact_divide and not options.fastmath,
        )
        self._variants: int | None = None

    def _stand_for(self, locations: dict[int, ir.Location], parts: Sequence[ir.Nest]) -> None:
        self.locations, self.loops = locations, [*locations]
        self.loop = self.loops[0] if self.loops else -1
        lines = dict.fromkeys(part.location for part in parts)
        self.fused_lines = "\n".join(
            f"{os.path.basename(file)}:{line}: {text}"
            for file, line, text in lines
            if len(lines) > 1
        )

    def stage(self, memory: TrialMemory, changed: Set[int], *, is_faithful: bool) -> None:
        """Readies it for trials. `changed` are the roots that the call may write, and
        `is_faithful` says whether a trial finds in them what the call would."""
        self._memory = memory

    def changes_with_passes(self) -> bool:
        """Whether what it touches may depend on the pass of a loop around it."""
        return True

    # The candidates.

    @property
    @abstractmethod
    def _all_promising(self) -> Sequence[Config]:
        """The best guess for each kernel."""

    @abstractmethod
    def _alike(self, config: Config) -> Iterable[Config]:
        """The candidates that share its kernel."""

    @property
    def promising(self) -> Sequence[Config]:
        return self._all_promising[: self._variants]

    @cached_property
    def space(self) -> Space:
        from autotune.tuning.search.space import Space

        guesses = (*self.promising, self.default)
        return Space.of_kinds([each for guess in guesses for each in self._alike(guess)])

    def narrowed(self, count: int) -> Problem:
        narrowed = copy.copy(self)
        narrowed._variants = count
        vars(narrowed).pop("space", None)
        return narrowed

    @property
    def scratch(self) -> int:
        return self._memory.mask(self.written)

    def extra_memory(self) -> tuple[Any, ...]:
        return self._memory.extra

    # Their code.

    @abstractmethod
    def _way(self, config: Config) -> Way: ...

    @abstractmethod
    def _launch(self, config: Config) -> Launch: ...

    @abstractmethod
    def _notes(self, config: Config) -> Iterable[str]: ...

    def _generate(self, config: Config) -> tuple[ir.DeviceKernel, str]:
        return _generated(self._way(config).schedule, self._target, self._builder.machine.platform)

    def source(self, config: Config) -> Source:
        kernel, text = self._generate(config)
        check_slots(kernel, self._builder.backend, self._location)
        return Source(text, ENTRY, self._options)

    def step(self, config: Config, binary: Binary, *, is_trial: bool = False) -> Step:
        (kernel, _), launch, backend = (
            self._generate(config),
            self._launch(config),
            self._builder.backend,
        )
        scalars = self._way(config).scalars
        launch.values[ir.PRINTS.name] = not is_trial
        return step_of(kernel, launch, backend, scalars, self.written, in_place=self._in_place)

    def as_loaded(self, config: Config, binary: Binary) -> Binary:
        return binary._replace(carveout=config.get("carveout", 0))

    def candidate(self, config: Config, binary: Binary) -> Candidate:
        step = self._memory.plain(self.step(config, binary, is_trial=True))
        return Candidate(self.as_loaded(config, binary), step)

    def plan(self, config: Config) -> Plan:
        grid, block, _ = self._launch(config)
        source, is_cuda = self.source(config), self._builder.machine.platform == "cuda"
        return Plan(
            order=self._way(config).order,
            block=block,
            grid=triple(map(hint, grid)),
            index_bits=8 * self._generate(config)[0].index_type.size,
            config=dict(config),
            source=source.text,
            notes=tuple(dict.fromkeys(self._notes(config))),
            steps=self.passes(config),
            _assemble=lambda: self._builder.build(source).assembly if is_cuda else "",
        )
