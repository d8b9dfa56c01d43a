"""One nest as a problem for the tuner: the source and the launch of each candidate."""

from __future__ import annotations

import copy
import itertools
import math
import re
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

from autotune import ir
from autotune.analysis import steering, traffic
from autotune.analysis.extents import largest
from autotune.errors import DeviceError, KernelError
from autotune.ir.symbolic import hint
from autotune.ir.text import without_names
from autotune.kernels.loop.bottlenecks import bottleneck
from autotune.kernels.loop.generated import GeneratedProblem, Way
from autotune.kernels.loop.launch import Launch, Region, plan_launch, plan_march
from autotune.kernels.loop.notes import notes
from autotune.passes import pipeline
from autotune.report import Config, Report
from autotune.runtime import faults
from autotune.runtime.options import Options
from autotune.runtime.steps import ANY_BLOCK
from autotune.schedule.config import Choices
from autotune.schedule.marches import MarchSpace, check_march, is_march
from autotune.schedule.space import space_of
from autotune.targets.builder import Builder
from autotune.transform.flatten import Settings
from autotune.transform.marching import Unfit, chain_of_nest
from autotune.tuning.problem import Problem, Spans, Traffic

if TYPE_CHECKING:
    from autotune.kernels.loop.trials import TrialMemory

# Part of every winner's key. Raise it when the same configuration comes to mean other code.
_VERSION = 2
_WIDE_BUDGET = 8.0  # seconds; a wide stencil takes one to compile, and its variants differ much
_FAST = 0.4  # of the peak bandwidth; a report explains less
_LEAST_PART = 1 / 8  # of its largest launch; a trial of less says too little about the others


class LoopProblem(GeneratedProblem):
    def __init__(
        self, nest: ir.Nest, program: ir.Program, builder: Builder, options: Options
    ) -> None:
        super().__init__(builder, options, nest.location)
        block = nest.block or (options.block if options.config is None else None)
        settings = Settings(block if nest.ranges else (1,), options.boundscheck, options.fastmath)
        flat = self.flat = pipeline.specialise(nest, program, self._target, settings)
        self._nest, self._program = nest, program
        self._settings, self._in_place = settings, flat.in_place
        self._extents, self._region = flat.axes.extents, Region.whole(flat)
        self._schedules = space_of(flat, self._target)
        self.written = {site.array.position for site in flat.facts.sites if site.writes}
        self._stand_for(_shown_loops(nest, self.written), nest.parts)
        self.sizes, self.aliases = self._schedules.sizes, nest.aliases
        self.extents = tuple(map(largest, self._extents))
        self.budget = _WIDE_BUDGET if nest.is_wide else self.budget
        self._check_device()

    def stage(self, memory: TrialMemory, changed: Set[int], *, is_faithful: bool) -> None:
        facts, self._memory = self.flat.facts, memory
        self.is_steered = not changed.isdisjoint(steering.steering_roots(facts))
        may_stray = any(each.unsafe_axes for each in facts.site_of.values())
        is_unchecked = may_stray and not self._settings.boundscheck
        self.is_fragile = self.is_steered and (is_unchecked or steering.has_open_loops(facts))
        is_safe = is_faithful or not (self.is_fragile or is_unchecked)
        self.can_be_tried = is_safe and (is_faithful or steering.is_in_bounds_at_hints(facts))

    def changes_with_passes(self) -> bool:
        return steering.changes_with_passes(self.flat.facts)

    def _check_device(self) -> None:
        nest, target, model = self.flat.nest, self._target, self._builder.machine.model
        if nest.private_bytes > target.private_bytes:
            raise KernelError(
                f"the local arrays of an iteration may take {target.private_bytes:,} bytes on "
                f"{model}, but these take {nest.private_bytes:,}, since each call of a helper has "
                f"its own; make one and pass it to the helpers\n  {self._location}"
            )
        updated = (each.address.buffer.type for each in ir.find(nest.body, ir.Atomic))
        if not target.has_float64 and re.search(r"\b(float64|complex128)\b", self._schedules.text):
            lacks = "float64 (cl_khr_fp64)"
        elif not target.has_atomics64 and any(type.part.size == 8 for type in updated):
            lacks = "64-bit atomics (cl_khr_int64_base_atomics)"
        else:
            return
        raise DeviceError(f"{model} lacks {lacks}, which this loop needs\n  {self._location}")

    # The candidates.

    @cached_property
    def identity(self) -> str:
        block = "x".join(map(str, self.flat.fixed_block or ()))
        head = f"loop {_VERSION} block={block} {' '.join(self._options)}"
        return f"{head}\n{without_names(self._schedules.text)}"

    @property
    def has_choice(self) -> bool:
        usual, most = (math.prod(map(size, self._extents)) for size in (hint, largest))
        return self.loop >= 0 and self.can_be_tried and usual > 0 and usual >= _LEAST_PART * most

    @property
    def is_worth_tuning(self) -> bool:
        return self._schedules.is_worth_tuning

    @cached_property
    def default(self) -> Config:
        return self._schedules.default().config

    @cached_property
    def _chained(self) -> ir.Chained | None:
        """If it is a stencil that threads can march through."""
        if not self._target.has_threads or self.flat.fixed_block or self.loop < 0:
            return None
        try:
            chained = chain_of_nest(self._nest, self._program, self._target, self._settings)
        except Unfit:
            return None
        taps = (tap for sweep in chained.chain.sweeps for tap in sweep.taps)
        return chained if any(tap.shift[2] for tap in taps) else None

    @cached_property
    def _marches(self) -> MarchSpace:
        assert self._chained
        return MarchSpace(self._chained, self._target, 1)

    @cached_property
    def _all_promising(self) -> Sequence[Config]:
        """Tiles and marches by turns. Only planes are too large for the cache to do as well."""
        tiles = [choices.config for choices in self._schedules.promising()]
        may_gain = self._target.has_shuffles and self.is_worth_tuning and self._chained
        if not (may_gain and self._marches.chain.ndim == 3):
            return tiles
        marches = (self._marches.with_chunks(x)[0].config for x in self._marches.variants)
        return [x for pair in itertools.zip_longest(tiles, marches) for x in pair if x]

    def _alike(self, config: Config) -> Iterable[Config]:
        if is_march(config):
            schedule = self._marches.read(config).schedule
            return (each.config for each in self._marches.with_chunks(schedule))
        return (each.config for each in self._schedules.alike(Choices.read(config)))

    def complete(self, config: Config) -> Config:
        """A march's configuration serves the loops that can take it, and leaves the others."""
        if not is_march(config):
            return self._schedules.complete(config).config
        check_march(config)
        can_march = "steps" not in config and self._chained
        return self._marches.complete(config).config if can_march else self.default

    # Their code.

    def _way(self, config: Config) -> Way:
        if is_march(config) and (chained := self._chained):
            return Way(self._marches.read(config).schedule, chained.order, chained.scalars)
        schedule = self._schedules.schedule(Choices.read(config))._replace(block=ANY_BLOCK, waves=0)
        return Way(schedule, self.flat.axes.order, self.flat.facts.nest.scalars)

    def _launch(self, config: Config) -> Launch:
        if is_march(config) and self._chained:
            return plan_march(self._chained, *self._marches.read(config), self._target)
        schedule = self._schedules.schedule(Choices.read(config))
        launch = plan_launch(self.flat, self._region, schedule, self._target.cores)
        if self.flat.faults:
            launch.values[ir.FIRST_FAULT.name] = faults.register(self.flat.faults)
        return launch

    # What is told about them.

    def traffic(self, config: Config) -> Traffic:
        return self._traffic

    @cached_property
    def _traffic(self) -> Traffic:
        points = math.prod(map(hint, self._extents))
        if not points:
            return Traffic(0, 0, 0)
        touched = traffic.touched(self.flat.facts)
        elements = sum(count for count, _ in touched)
        moved = sum(count * size for count, size in touched)
        return Traffic(moved, traffic.flops(self.flat.facts), elements / points)

    def _tiled(self, config: Config) -> ir.Schedule | None:
        return None if is_march(config) else self._schedules.schedule(Choices.read(config))

    def _notes(self, config: Config) -> Iterable[str]:
        return notes(self.flat, self._tiled(config))

    def bottleneck(self, report: Report) -> str:
        gbps, peak = report.best.gbps, report.peak_gbps
        share = gbps / peak if gbps and peak else 1
        if share >= _FAST or self._target.is_cpu or not self.is_worth_tuning:
            return ""
        schedule = self._tiled(self.complete(report.best.config))
        return bottleneck(self.flat, schedule, report.best, share, self._traffic.bytes or 0)

    def slab(self, share: float) -> tuple[Problem, Spans] | None:
        layouts, arguments = self.flat.facts.layouts, len(self._program.arguments)
        region = Region.slab(self.flat, share) if max(layouts) < arguments else None
        if region is None:
            return None
        spans = [(0, 0)] * arguments
        for position, (low, high) in region.spans.items():
            (_, start), size = layouts[position].address or (None, 0), layouts[position].itemsize
            spans[position] = (start + size * hint(low), start + size * hint(high + 1))
        slab = copy.copy(self)
        kept = hint(math.prod(region.extents)) / hint(math.prod(self._extents))
        moved, flops = (amount and int(amount * kept) for amount in self._traffic[:2])
        slab._region, slab._traffic = region, self._traffic._replace(bytes=moved, flops=flops)
        slab._all_promising = [each for each in self._all_promising if not is_march(each)]
        vars(slab).pop("space", None)
        return slab, tuple(spans)


def _shown_loops(nest: ir.Nest, written: Set[int]) -> dict[int, ir.Location]:
    """Its grid loops, and its array statements whose results reach memory, by number."""

    def is_shown(part: ir.Nest) -> bool:
        stores = (each for each in ir.walk(part.body) if isinstance(each, ir.Store | ir.Update))
        targets = {getattr(each.element.memory, "position", None) for each in stores}
        return not part.is_simultaneous or not targets.isdisjoint(written)

    parts = [*filter(is_shown, nest.parts)] or [nest]
    return {part.number: part.location for part in parts if part.number >= 0}
