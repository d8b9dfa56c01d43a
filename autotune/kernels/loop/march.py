"""A time loop as a problem for the tuner: each candidate makes several passes in one launch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from autotune import ir
from autotune.analysis.extents import largest
from autotune.ir.symbolic import hint
from autotune.ir.text import without_names
from autotune.kernels.loop.generated import GeneratedProblem, Way
from autotune.kernels.loop.launch import Launch, plan_march
from autotune.kernels.loop.time_loops import fixed_steps
from autotune.report import Config
from autotune.runtime.options import Options
from autotune.schedule import estimates
from autotune.schedule.marches import MarchSpace
from autotune.targets.builder import Builder
from autotune.tuning.problem import Traffic

_VERSION = 1  # as for a loop
_UNCACHED_BYTES = 1 << 24  # of a pass. With fewer, only timing tells whether a march gains.
_LEAST_GAIN = 1.2


class MarchProblem(GeneratedProblem):
    budget = 3.0
    is_steered = is_fragile = False

    def __init__(self, march: ir.March, builder: Builder, options: Options) -> None:
        chained = self._chained = march.chained
        super().__init__(builder, options, chained.parts[0].location)
        self.march, self._fixed = march, fixed_steps(options)
        self._marches = MarchSpace(chained, self._target, self._fixed)
        self.sizes, self.extents = self._marches.sizes, tuple(map(largest, chained.extents))
        targets = (field.target for field, _ in chained.chain.results)
        self.written = {each.position for each in targets if each and each.position is not None}
        self._stand_for(
            {x.number: x.location for x in chained.parts if x.number >= 0}, chained.parts
        )

    @cached_property
    def identity(self) -> str:
        head = f"march {_VERSION} steps={self._fixed} {' '.join(self._options)}"
        return f"{head}\n{without_names(self._marches.text)}"

    @property
    def has_choice(self) -> bool:
        return self.loop >= 0

    @property
    def is_worth_tuning(self) -> bool:
        return not self._fixed or (self._traffic.bytes or 0) >= _UNCACHED_BYTES

    @property
    def is_fixed(self) -> bool:
        return bool(self._fixed)

    @property
    def is_sure_to_gain(self) -> bool:
        """Whether to march without having timed it."""
        if self._target.has_threads and not self._target.has_shuffles:
            return False
        plain = sum(estimates.moved_sizes(self._marches.chain))
        cost = self._marches.cost(self._marches.read(self.default))
        return (self._traffic.bytes or 0) >= _UNCACHED_BYTES and _LEAST_GAIN * cost < plain

    @cached_property
    def default(self) -> Config:
        return self._marches.with_chunks(self._marches.variants[0])[0].config

    @cached_property
    def _all_promising(self) -> Sequence[Config]:
        return [self._marches.with_chunks(each)[0].config for each in self._marches.variants]

    def _alike(self, config: Config) -> Iterable[Config]:
        return (x.config for x in self._marches.with_chunks(self._marches.read(config).schedule))

    def complete(self, config: Config) -> Config:
        return self._marches.complete(config).config

    def _way(self, config: Config) -> Way:
        return Way(self._marches.read(config).schedule, self._chained.order, self._chained.scalars)

    def _launch(self, config: Config) -> Launch:
        return plan_march(self._chained, *self._marches.read(config), self._target)

    def _notes(self, config: Config) -> Iterable[str]:
        return ()

    def passes(self, config: Config) -> int:
        return int(config["steps"])

    def traffic(self, config: Config) -> Traffic:
        return self._traffic

    @cached_property
    def _traffic(self) -> Traffic:
        points = math.prod(map(hint, self._chained.extents))
        sizes = estimates.moved_sizes(self._chained.chain)
        return Traffic(points * sum(sizes), reads_writes=len(sizes))
