"""The ways to march one chain on one target: which to try, and which a user may pin."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from autotune import _core, ir
from autotune.analysis.extents import bucket, largest
from autotune.ir.text import text
from autotune.schedule import estimates
from autotune.schedule.strips import rims_of, strips_of
from autotune.transform.marching.chains import MOST_PARAMETERS
from autotune.transform.marching.time_loops import MOST_STEPS

_KEYS = ("steps", "chunk", "tile_x", "tile_y", "block_x", "block_y", "ahead")
_DEPTHS = {1: (4, 8, 16, 32), 2: (2, 3, 4, 5, 7, 9, 11, 13), 3: (2, 3, 4, 5)}
_CHUNKS = (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_MOST_VARIANTS, _CHUNKS_EACH = 10, 5
_MANY_TAPS = 48  # then a whole pack for each thread leaves room for few warps
_MOST_POINTS, _MOST_AHEAD = 64, 8  # of a thread
_MOST_ROW_POINTS = 1 << 16  # of a block of one thread


class Marching(NamedTuple):
    """What a configuration says."""

    schedule: ir.MarchSchedule
    chunk: int

    @property
    def config(self) -> dict[str, Any]:
        chain, steps, tile, block, ahead = self.schedule
        values = steps, self.chunk, *tile, *block, ahead
        named = zip(_KEYS, values, strict=True)
        return {name: x for name, x in named if x and not (name == "steps" and chain.is_direct)}


def is_march(config: Mapping[str, Any] | None) -> bool:
    return config is not None and not config.keys().isdisjoint(("chunk", "steps"))


def check_march(config: Mapping[str, Any]) -> None:
    for name, value in config.items():
        if name not in _KEYS or type(value) is not int or not (name != "ahead") <= value < 2**31:
            raise ValueError(
                f"config: a march takes positive ints under {', '.join(_KEYS)}, got {name!r}: "
                f"{value!r}"
            )


class MarchSpace:
    def __init__(self, chained: ir.Chained, target: ir.Target, steps: int | None) -> None:
        """`steps` is given if it is fixed."""
        self.text = text(chained.chain)
        self.chain = _first_of_its_text(self.text).setdefault("chain", chained.chain)
        self.sizes = tuple(map(bucket, chained.extents))
        self._extents = tuple(max(largest(each), 1) for each in chained.extents)
        self._target, self._steps = target, 1 if self.chain.is_direct else steps

    @property
    def is_empty(self) -> bool:
        return next(self._fitting(self._steps), None) is None

    @cached_property
    def variants(self) -> list[ir.MarchSchedule]:
        """The likeliest winner first."""
        return self._ranked(self._steps)[:_MOST_VARIANTS]

    def _ranked(self, steps: int | None) -> list[ir.MarchSchedule]:
        fitting = list(self._fitting(steps))
        if self.chain.is_direct:  # the estimates cannot tell those apart
            return fitting
        return sorted(fitting, key=lambda each: self.cost(self.with_chunks(each)[0]))

    def _fitting(self, steps: int | None) -> Iterator[ir.MarchSchedule]:
        """A depth that the user has fixed is made even if it must spill registers."""
        chain, spilling, has_roomy = self.chain, list[ir.MarchSchedule](), False
        for shape in self._shapes():
            for depth in (steps,) if steps else (1,) * chain.has_stages + _DEPTHS[chain.ndim]:
                if self._obstacle(schedule := ir.MarchSchedule(chain, depth, *shape)):
                    break
                if not estimates.has_room(schedule, self._target):
                    spilling.append(schedule)
                    break
                has_roomy = True
                yield schedule
        if steps and spilling and not has_roomy:
            yield min(spilling, key=lambda each: math.prod(each.tile))

    def cost(self, marching: Marching) -> float:
        return estimates.cost(*marching, self._extents, self._target)

    def with_chunks(self, schedule: ir.MarchSchedule) -> list[Marching]:
        chunks = dict.fromkeys(min(chunk, 2 ** self.sizes[2]) for chunk in _CHUNKS)
        return sorted((Marching(schedule, n) for n in chunks), key=self.cost)[:_CHUNKS_EACH]

    def read(self, config: Mapping[str, Any]) -> Marching:
        """A complete configuration."""
        steps, chunk, x, y, across, down = (config.get(name, 1) for name in _KEYS[:-1])
        schedule = ir.MarchSchedule(
            self.chain, steps, (x, y), (across, down), config.get("ahead", 0)
        )
        return Marching(schedule, chunk)

    def complete(self, config: Mapping[str, Any]) -> Marching:
        """What it leaves out is as in the likeliest winner. Raises ValueError."""
        check_march(config)
        if self._steps not in (None, steps := config.get("steps", self._steps)):
            raise ValueError(f"config: expected {self._steps} steps a launch, got {steps}")
        if not config.keys() >= {*_KEYS[self.chain.is_direct : -1]}:
            usual = [self.with_chunks(each)[0].config for each in self._ranked(steps)[:1]]
            config = {**(usual or [{}])[0], **config}
        schedule, chunk = self.read(config)
        if not self._target.has_threads:
            schedule = schedule._replace(block=(1, 1), ahead=0)
        if self.chain.ndim < 3:
            schedule = schedule._replace(tile=(schedule.tile[0], 1), block=(schedule.block[0], 1))
        if reason := self._obstacle(schedule):
            raise ValueError(f"config: {reason}, in {dict(config)}")
        return Marching(schedule, chunk)

    def _shapes(self) -> Iterable[tuple[tuple[int, int], tuple[int, int], int]]:
        """Tiles, blocks, and how far ahead to load."""
        chain, lanes = self.chain, self._target.lanes
        if not self._target.has_threads:
            tiles = [(512, 16), (512, 32), (256, 32)] if chain.ndim == 3 else [(2048, 1), (1024, 1)]
            return [(tile, (1, 1), 0) for tile in tiles]
        pack = min(4, ir.PACK_BYTES // max(each.type.computed.size for each in chain.fields))
        widths = sorted({max(pack // 2, 1), pack})
        if chain.ndim < 3:
            widths += [2 * pack] + [16, 32] * bool(self._steps)  # for the halo of a fixed depth
            return itertools.product([(x, 1) for x in widths], [(4 * lanes, 1)], (1, 2))
        if not chain.is_direct:
            tiles = [*itertools.product(widths, (2, 3, 4) + (8,) * bool(self._steps))]
            return itertools.product(tiles, [(lanes, 8), (lanes, 12), (lanes, 16)], (0, 1))
        if (pack := min(pack, *(each.pack for each in chain.fields))) > 1:
            is_wide = sum(len(each.taps) for each in chain.sweeps) > _MANY_TAPS
            halves = [((pack // 2, 1), (lanes, 8), 0), ((pack // 2, 1), (lanes, 4), 1)]
            return [
                ((pack, 1), (lanes, 4), 1),
                *halves * is_wide,
                ((pack, 1), (lanes, 8), 0),
                ((pack, 2), (lanes, 4), 0),
            ]
        # Long rows have fewer partial sectors.
        return [
            ((2, 2), (8 * lanes, 2), 0),
            ((2, 2), (4 * lanes, 4), 0),
            ((2, 1), (8 * lanes, 4), 0),
        ]

    def _obstacle(self, schedule: ir.MarchSchedule) -> str:
        (_, steps, tile, block, ahead), target = schedule, self._target
        most = _MOST_POINTS if target.has_threads else _MOST_ROW_POINTS
        if steps > MOST_STEPS or ahead > _MOST_AHEAD:
            return f"a march has at most {MOST_STEPS} steps, and loads at most {_MOST_AHEAD} ahead"
        if steps * len(self.chain.varying) > MOST_PARAMETERS:
            return "too many values change from pass to pass"
        if tile[0].bit_count() != 1 or math.prod(tile) > most:
            return f"expected a tile of at most {most} points, whose tile_x is a power of two"
        if not target.has_threads:
            return ""
        if block[0] % target.lanes:
            return f"block_x must be a multiple of {target.lanes}"
        try:
            _core.check_geometry((1, 1, 1), (*block, 1), target[:4])
        except ValueError as error:
            return str(error)
        if min(strips_of(schedule, target).useful) < 1:
            return "the halo of a strip leaves it no points"
        # Emulated shuffles take some too.
        room = target.shared_bytes if target.has_shuffles else target.shared_bytes * 3 // 4
        if rims_of(schedule, target).size > room:
            return "the strips' edges need too much shared memory"
        return ""


@lru_cache(64)
def _first_of_its_text(text: str) -> dict[str, ir.Chain]:
    """Equal chains are made one object, so that a new size finds its kernels already lowered."""
    return {}
