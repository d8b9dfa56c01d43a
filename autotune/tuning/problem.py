"""What the tuner is given: one loop or raw kernel, with one call's arguments."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune.report import Config, Report
from autotune.runtime.steps import EVERY_ARGUMENT, Binary, Candidate, Source, Step

if TYPE_CHECKING:
    from autotune.report.plan import Plan
    from autotune.runtime.options import Options
    from autotune.tuning.search.space import Space
    from autotune.tuning.verify import Check, Rules

Spans = tuple[tuple[int, int], ...]


class Traffic(NamedTuple):
    """What one launch has to do in each of its passes, as far as it is known."""

    bytes: int | None = None
    """Of the distinct elements read, plus those written."""
    flops: int | None = None
    reads_writes: float | None = None
    """Such elements for each point."""


class Margin(NamedTuple):
    """Asks for guard zones around the scratch copies."""

    share: float
    """The size of a zone, as a share of its array's. Above 0."""
    rules: Rules


class UnfitError(ValueError):
    """One candidate cannot take these arguments, though others might."""


class Problem(ABC):
    """Nothing downstream asks which kind of kernel a problem came from."""

    loop: int = 0
    loops: Sequence[int] = (0,)
    """Those that it stands for in a report, of which `loop` is the first."""
    fused_lines: str = ""
    """The lines that share its launch, if there are several."""
    sizes: tuple[int, ...]
    """Its size buckets; see `buckets`."""
    extents: tuple[int, ...] | None = None
    """Those sizes before rounding, if a winner for nearly the same ones may serve it."""
    is_steered: bool = True
    """Whether what the earlier launches wrote decides its tests, loops or subscripts."""
    is_fragile: bool = True
    """Whether it might stray or never end on other data than they leave."""
    can_be_tried: bool = True
    """False if no trial may run it, not even among the launches before another."""
    may_overrun: bool = False
    """Whether the tuner's choice of block might take the kernel outside its arrays."""
    budget: float = 2.0
    isolate: bool = False
    """What holds where the options of these names are not set."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """The canonical text of its class of problem, apart from sizes, device and compiler."""

    @property
    @abstractmethod
    def default(self) -> Config: ...

    @property
    @abstractmethod
    def space(self) -> Space:
        """Holds the default and the promising configurations."""

    @property
    def scratch(self) -> int:
        """A mask of the arrays that a candidate might change."""
        return EVERY_ARGUMENT

    def extra_memory(self) -> tuple[Any, ...]:
        """The arrays that its trials take after the arguments."""
        return ()

    def narrowed(self, count: int) -> Problem:
        """Without the candidates that need other code than the first few promising ones."""
        return self

    @property
    def promising(self) -> Sequence[Config]:
        """What to try straight after the default."""
        return ()

    @property
    def has_choice(self) -> bool:
        """False if there is nothing to search, even when asked to."""
        return True

    @property
    def is_worth_tuning(self) -> bool:
        """False for a launch too short for tuning to matter."""
        return True

    @property
    def check(self) -> Check | None:
        """How to verify the candidates; None if all give the same results by construction."""
        return None

    @abstractmethod
    def complete(self, config: Config) -> Config:
        """A pinned, stored or imported configuration, fit for use; else ValueError."""

    @abstractmethod
    def source(self, config: Config) -> Source: ...

    @abstractmethod
    def step(self, config: Config, binary: Binary) -> Step:
        """Its exceptions, but for UnfitError, are faults of the call and reach the caller."""

    @abstractmethod
    def traffic(self, config: Config) -> Traffic: ...

    @abstractmethod
    def plan(self, config: Config) -> Plan: ...

    def bottleneck(self, report: Report) -> str:
        """What may hold back the winner of this report, if that is slow."""
        return ""

    def passes(self, config: Config) -> int:
        """Those of a time loop that one launch makes. A trial's time is that of one."""
        return 1

    def as_loaded(self, config: Config, binary: Binary) -> Binary:
        """With the settings that need no compiling."""
        return binary

    def candidate(self, config: Config, binary: Binary) -> Candidate:
        """For trials."""
        return Candidate(binary, self.step(config, binary))

    def margin(self, configs: Sequence[Config] = ()) -> Margin | None:
        """For these configurations, or else for all. None if no candidate can leave its arrays."""
        return None

    def without_surplus(self, config: Config, binary: Binary) -> Config | None:
        """The same with a block that adds no threads, if the kernel can run with such a one."""
        return None

    def stays_in_arguments(self, binary: Binary) -> bool:
        """False if it may follow pointers, so that a run on copies would reach the originals."""
        return True

    def slab(self, share: float) -> tuple[Problem, Spans] | None:
        """A part of the problem with the same candidates, and the bytes of each argument that it
        touches; None if it cannot be cut."""
        return None


def budget_of(problem: Problem, options: Options) -> float:
    """The seconds that its search may take."""
    unlimited = options.budget is None and options.strategy == "exhaustive"
    return math.inf if unlimited else options.budget or problem.budget
