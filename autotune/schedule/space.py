"""The ways to run one nest on one target: which to try, and which a user may pin."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from autotune import _core, ir
from autotune.analysis import traffic
from autotune.analysis.extents import bucket, largest
from autotune.ir.symbolic import Integer, Stage, extreme, holds, stage
from autotune.ir.text import text
from autotune.runtime.steps import ANY_BLOCK, BLOCK_KEYS, Triple, triple
from autotune.schedule import places, tiles
from autotune.schedule.config import Choices
from autotune.schedule.serial_loops import SerialLoops, serial_loops
from autotune.schedule.variants import Variant, variant
from autotune.transform.flatten import Flattened

_WAVES = (1, 4, 16)
# Each block adds its bins to memory. With many blocks, the time of that depends on the array's
# address, so a trial on a copy does not tell it.
_WAVES_WITH_BINS = (1, 4)
# Accesses in a launch below which it takes little longer than launching it does.
_SHORT_ON_CPU, _SHORT_ON_GPU = 1 << 18, 1 << 20
_USUAL_EXTENT = 256
_MOST_REGISTERS = 200  # of a tile
_SAFE_REGISTERS = 128  # a tile that loads more may spill, which only timing tells
_STREAMED_BYTES = 1 << 26  # with less traffic, the next kernel may find the results in cache


def space_of(flat: Flattened, target: ir.Target) -> ScheduleSpace:
    return (ScheduleSpace if target.has_threads else SerialSpace)(flat, target)


class ScheduleSpace:
    """For blocks of threads."""

    def __init__(self, flat: Flattened, target: ir.Target) -> None:
        self.text = text(flat.nest)
        self._flat, self._target = flat, target
        self.sizes = tuple(map(self._bucket, flat.axes.extents))
        self._nest = _first_of_its_text(self.text).setdefault("nest", flat.nest)
        if flat.fixed_block:
            self._check(ir.Tile(), flat.fixed_block)

    @cached_property
    def is_worth_tuning(self) -> bool:
        short = _SHORT_ON_CPU if self._target.is_cpu else _SHORT_ON_GPU
        work = traffic.work(self._flat.facts)
        most = extreme(work, 1)
        return largest(work) >= short if most is None else holds(most - short)

    def _bucket(self, extent: Integer) -> int:
        """A short launch has one plan, whatever length a scalar or a pass gives it."""
        if stage(extent) is Stage.SHAPE or self.is_worth_tuning:
            return bucket(extent)
        return bucket(max(largest(extent), _USUAL_EXTENT))

    def default(self) -> Choices:
        if self._serial_wishes and self._serial.is_sure_to_gain:
            return next(self.alike(self._with_serial(self._serial_wishes[0])[0]))
        wishes = filter(self._fits, self._wishes if self.is_worth_tuning else [ir.Tile()])
        safe = (t for t in wishes if t.points == 1 or self._variant(t).registers <= _SAFE_REGISTERS)
        return next(self.with_tile(next(safe)))

    def promising(self) -> Iterator[Choices]:
        """The best guess for each kernel, or two if it has carveouts."""
        yield from (next(self.with_tile(tile)) for tile in self._wishes if self._fits(tile))
        for choices in (each for wish in self._serial_wishes for each in self._with_serial(wish)):
            yield from itertools.islice(self.alike(choices), 2)

    def alike(self, choices: Choices) -> Iterator[Choices]:
        """The candidates that share its kernel."""
        if not any(choices.serial):
            return self.with_tile(choices.tile)
        return (choices._replace(carveout=x) for x in self._serial.carveouts(choices.serial))

    def complete(self, config: Mapping[str, Any]) -> Choices:
        """One pinned configuration serves every loop of a kernel, whatever its axes."""
        wish = Choices.checked(config)
        ndim = min(self._nest.ndim, 3) if self._flat.facts.nest.number >= 0 else 0
        if ndim and self._takes_serial and any(serial := self._serial.applicable(wish.serial)):
            choices = self._with_serial(serial)[0]
            if config.keys() & BLOCK_KEYS:
                choices = choices._replace(block=wish.block)
            self._check(ir.Tile(), choices.block)
            self._serial.check(serial, choices.block)
            return choices._replace(carveout=wish.carveout * self._target.has_carveout)
        repeat = wish.tile.repeat if ndim and self._can_repeat(wish.tile) else 1
        tile = ir.Tile(*wish.tile[:ndim])._replace(repeat=repeat)
        choices = next(self.with_tile(tile))
        if choices.waves and wish.waves:
            choices = choices._replace(waves=wish.waves)
        if config.keys() & BLOCK_KEYS and not self._flat.fixed_block:
            if wish.block == ANY_BLOCK and self._takes_any_block(tile):
                return choices._replace(block=ANY_BLOCK)
            choices = choices._replace(block=triple(_core.permute_block(wish.block, range(ndim))))
        self._check(tile, choices.block)
        return choices

    def schedule(self, choices: Choices) -> ir.Schedule:
        if any(choices.serial):
            return self._serial.schedule(choices.serial, choices.block)
        schedule = self._variant(choices.tile).schedule
        is_bounded = 0 < math.prod(choices.block) <= schedule.bounds[0]
        bounds = schedule.bounds
        if self._target.has_threads and not is_bounded:
            bounds = self._target.max_threads, 1
        return schedule._replace(bounds=bounds, block=choices.block, waves=choices.waves)

    def _variant(self, tile: ir.Tile) -> Variant:
        return variant(self._nest, self._target, tile, is_literal=self._is_literal)

    @property
    def _is_literal(self) -> bool:
        """Aligning threads pays only in a long launch, and a fixed block means what it says."""
        return self._flat.fixed_block is not None or not self.is_worth_tuning

    @cached_property
    def _wishes(self) -> list[ir.Tile]:
        wishes = tiles.tiles(self._nest, [2**size for size in self.sizes])
        # A CPU that runs threads vectorises across them, and is slow to compile.
        return list(dict.fromkeys([ir.Tile(), *wishes[:2]])) if self._target.is_cpu else wishes

    @cached_property
    def _serial(self) -> SerialLoops:
        return serial_loops(self._nest, self._target)

    @property
    def _takes_serial(self) -> bool:
        return self._target.has_threads and not self._flat.fixed_block

    @cached_property
    def _serial_wishes(self) -> list[ir.Serial]:
        """A CPU's caches serve a serial loop as it is written."""
        may_gain = self._takes_serial and self.is_worth_tuning and not self._target.is_cpu
        return self._serial.wishes() if may_gain else []

    def _with_serial(self, serial: ir.Serial) -> list[Choices]:
        blocks = self._serial.blocks(serial, [2**size for size in self.sizes])
        return [Choices(ir.Tile(), block, serial=serial) for block in blocks]

    def _fits(self, tile: ir.Tile) -> bool:
        has_room = math.prod(self._flat.fixed_block or ()) <= self._most_threads(tile)
        return tile.points == 1 or (has_room and self._variant(tile).registers <= _MOST_REGISTERS)

    def _can_repeat(self, tile: ir.Tile) -> bool:
        return True

    def _most_threads(self, tile: ir.Tile) -> int:
        """A CPU that runs threads keeps the local arrays of a whole block on one stack."""
        target, each = self._target, self._nest.private_bytes * tile.points
        if not (target.is_cpu and target.has_threads and each):
            return target.max_threads
        return min(target.max_threads, target.private_bytes // each)

    def _check(self, tile: ir.Tile, block: Triple) -> None:
        target = self._target
        limits = self._most_threads(tile), target.max_block, target.max_grid, target.shared_bytes
        _core.check_geometry((1, 1, 1), block, limits)

    def with_tile(self, tile: ir.Tile) -> Iterator[Choices]:
        """The likeliest winner first."""
        schedule = self._variant(tile).schedule
        if self._flat.fixed_block:
            blocks = [self._flat.fixed_block]
        else:
            sizes = (*schedule.tile[:3], *[1] * len(self.sizes))
            counts = [max(2**n // size, 1) for n, size in zip(self.sizes, sizes, strict=False)]
            room = _core.cover(counts, (schedule.tile.repeat, 1, 1))[0]
            blocks = self._blocks(tile, room, tiles.transposed_width(self._nest) > 0)
        waves = self._waves if ir.Role.STRIDE in schedule.roles else (0,)
        return (Choices(tile, block, count) for count in waves for block in blocks)

    @cached_property
    def _waves(self) -> tuple[int, ...]:
        has_bins = any(place is ir.Place.SHARED for _, place in places.update_places(self._nest))
        return _WAVES_WITH_BINS if has_bins else _WAVES

    def _blocks(self, tile: ir.Tile, room: Triple, is_transposed: bool) -> list[Triple]:
        schedule, _, shared_bytes = self._variant(tile)
        most = max(min(self._most_threads(tile), schedule.bounds[0]), 1)
        if shared_bytes:  # reductions may take a quarter
            share = 3 if ir.Place.SHUFFLE in schedule.places or places.privatised(self._nest) else 4
            most = min(most, self._target.shared_bytes * share // 4 // shared_bytes)
        blocks = _core.gpu_blocks(room, most, self._target.max_block, is_transposed)
        if tiles.prefers_rows(self._nest) and not is_transposed:
            blocks.sort(key=lambda block: (math.prod(block) > 256, -block[0], math.prod(block)))
        return blocks + [ANY_BLOCK] * self._takes_any_block(tile)

    def _takes_any_block(self, tile: ir.Tile) -> bool:
        schedule, _, shared_bytes = self._variant(tile)
        strides = ir.Role.STRIDE in schedule.roles
        needs_block = tile.repeat > 1 or self._nest.is_linear or shared_bytes or strides
        has_room = self._most_threads(tile) == self._target.max_threads
        return self._target.chooses_blocks and has_room and not needs_block


class SerialSpace(ScheduleSpace):
    """For blocks of one thread. Their compiler packs by itself, and the blocks are the tiles."""

    _is_literal = True

    @cached_property
    def _wishes(self) -> list[ir.Tile]:
        moved = sum(count * size for count, size in traffic.touched(self._flat.facts))
        return tiles.streaming_tiles(self._nest) if moved >= _STREAMED_BYTES else [ir.Tile()]

    def _can_repeat(self, tile: ir.Tile) -> bool:
        return tile[:3] == (1, 1, 1) and places.best_run(self._nest) is not None

    def _blocks(self, tile: ir.Tile, room: Triple, is_transposed: bool) -> list[Triple]:
        return _core.cpu_blocks(room, self._target.cores, is_transposed)


@lru_cache(64)
def _first_of_its_text(text: str) -> dict[str, ir.FlatNest]:
    """Equal nests are made one object, so that a new size finds its kernels already lowered."""
    return {}
