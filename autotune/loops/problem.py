"""One loop as a problem for the tuner: its candidates, their source, and their launches."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune import _core, codegen, faults, ir
from autotune.builder import Builder, digest
from autotune.codegen.dialects import DIALECTS
from autotune.codegen.statements import FIRST_FAULT
from autotune.devices import Limits
from autotune.errors import DeviceError, KernelError
from autotune.loops.launch import ANY_BLOCK, Launch, Region, plan_launch
from autotune.lower import traffic, variants
from autotune.lower.nest import SECTOR_BYTES, Atomic, evaluate
from autotune.lower.specialise import Settings, Specialised
from autotune.lower.streaming import StreamingThread, best_run, host_tiles
from autotune.lower.thread import Thread
from autotune.lower.tiling import Tile
from autotune.options import Options
from autotune.plan import Plan
from autotune.problem import Config, Problem, Spans, Traffic, buckets
from autotune.steps import Binary, Slot, Source, Step, Triple, mask

if TYPE_CHECKING:
    from autotune.searching.space import Space

TILE_KEYS = ("tile_x", "tile_y", "tile_z", "repeat")
BLOCK_KEYS = ("block_x", "block_y", "block_z")

# Accesses in a launch below which it takes little longer than launching it does.
_SHORT_ON_CPU, _SHORT_ON_GPU = 1 << 18, 1 << 20
_MOST_POINTS, _MOST_REGISTERS = 256, 200  # of a tile
_STREAMED_BYTES = 1 << 26  # with less traffic, the next kernel may find the results in cache
_STACK_BYTES = 1 << 20
_MOST_REMEMBERED = 512

# By a digest of the nest, so that a new size costs no printing.
_threads: dict[tuple[str, Tile, bool], Thread] = {}
_generated: dict[tuple[Thread, str, tuple[int, int]], codegen.Generated] = {}


class LoopProblem(Problem):
    def __init__(
        self, call: ir.LoopCall, arguments: Sequence[Any], builder: Builder, options: Options
    ) -> None:
        target = self._target = builder.target
        self._builder = builder
        self._options = DIALECTS[target.platform].options(
            fastmath=options.fastmath, has_exact_divide=target.has_exact_divide
        )
        block = call.block or (options.block if options.config is None else None)
        settings = Settings(
            block if call.ranges else (1,),
            options.boundscheck,
            options.fastmath,
            target.has_float64,
            target.has_exact_divide,
            on_host=target.platform == "cpu",
        )
        lowered = self.lowered = Specialised(call, arguments, settings)
        self._nest, self._extents = lowered.nest, lowered.axes.extents
        self._region = Region.whole(lowered)
        self._digest = digest(self._nest)
        self.loop = call.loop.number
        self.sizes = buckets(self._extents)
        self.scratch = mask(site.array.position for site in lowered.sites if site.writes)
        self._check_device()
        if lowered.fixed_block:
            _core.check_geometry((1, 1, 1), lowered.fixed_block, self._limits(Tile()))

    def _check_device(self) -> None:
        nest, target = self._nest, self._target
        lacks = None
        if not target.has_float64 and re.search("'(float64|complex128)'", repr(nest)):
            lacks = "float64 (cl_khr_fp64)"
        elif not target.has_atomics64:
            atomics = [
                each for each in (*ir.walk(nest.body), *nest.reductions) if isinstance(each, Atomic)
            ]
            types = {nest.streams[each.place.stream].buffer.type.name for each in atomics}
            if types & {"int64", "uint64", "float64", "complex128"}:
                lacks = "64-bit atomics (cl_khr_int64_base_atomics)"
        if lacks:
            place = self.lowered.call.loop.location
            raise DeviceError(f"{target.model} lacks {lacks}, which this loop needs\n  {place}")

    # The candidates.

    @property
    def identity(self) -> object:
        return "loop", codegen.VERSION, self._digest, self._options, self.lowered.fixed_block

    @property
    def has_choice(self) -> bool:
        return self.loop >= 0 and all(self._extents)

    @cached_property
    def is_worth_tuning(self) -> bool:
        return traffic.work(self.lowered) >= (
            _SHORT_ON_CPU if self._target.is_cpu else _SHORT_ON_GPU
        )

    @cached_property
    def default(self) -> Config:
        tile = next(filter(self._fits, self._wishes)) if self.is_worth_tuning else Tile()
        return _config(tile, self._blocks(tile)[0])

    @property
    def promising(self) -> Sequence[Config]:
        return [_config(tile, self._blocks(tile)[0]) for tile in filter(self._fits, self._wishes)]

    @cached_property
    def space(self) -> Space:
        from autotune.searching.space import Space

        tiles = filter(self._fits, self._wishes)
        return Space.of([_config(tile, block) for tile in tiles for block in self._blocks(tile)])

    @cached_property
    def _wishes(self) -> list[Tile]:
        if self._target.platform == "cpu":  # its compiler packs, and its blocks are the tiles
            is_large = (self._traffic.bytes or 0) >= _STREAMED_BYTES
            return host_tiles(self._nest) if is_large else [Tile()]
        tiles = variants.tiles(self._nest, [2**size for size in self.sizes])
        # OpenCL on a CPU vectorises across threads, and is slow to compile.
        return list(dict.fromkeys([Tile(), *tiles[:2]])) if self._target.is_cpu else tiles

    def _fits(self, tile: Tile) -> bool:
        has_room = math.prod(self.lowered.fixed_block or ()) <= self._limits(tile).threads
        return tile.points == 1 or (has_room and self._thread(tile).registers <= _MOST_REGISTERS)

    def _limits(self, tile: Tile) -> Limits:
        """OpenCL on a CPU keeps the local arrays of a whole block on one thread's stack."""
        target, limits = self._target, self._target.limits
        if target.platform != "opencl" or not target.is_cpu or not self._nest.local_bytes:
            return limits
        threads = _STACK_BYTES // (self._nest.local_bytes * tile.points)
        return limits._replace(threads=min(limits.threads, max(threads, 1)))

    def _blocks(self, tile: Tile) -> list[Triple]:
        if block := self.lowered.fixed_block:
            return [(block[0], block[1], block[2])]
        target, crossed = self._target, variants.crossing_width(self._nest) > 0
        sizes = self._thread(tile).tiling.sizes
        counts = [max(2**bucket // size, 1) for bucket, size in zip(self.sizes, sizes, strict=True)]
        room = _core.cover(counts, (self._thread(tile).tile.repeat, 1, 1))[0]
        if target.platform == "cpu":
            return _core.cpu_blocks(room, target.cores, crossed)
        most = min(self._limits(tile).threads, self._thread(tile).bounds[0])
        if shared_bytes := self._thread(tile).shared_bytes:
            most = min(most, target.limits.shared // shared_bytes)
        blocks = _core.gpu_blocks(room, most, target.limits.block, crossed)
        lets_runtime_choose = target.platform == "opencl" and self._takes_any_block(tile)
        return blocks + [ANY_BLOCK] * lets_runtime_choose

    def _takes_any_block(self, tile: Tile) -> bool:
        needs_block = tile.repeat > 1 or self._nest.is_linear or self._thread(tile).shared_bytes
        has_room = self._limits(tile) == self._target.limits
        return self._target.platform == "opencl" and has_room and not needs_block

    def complete(self, config: Config) -> Config:
        for name, value in config.items():
            if (
                name not in TILE_KEYS + BLOCK_KEYS
                or type(value) is not int
                or not 0 <= value < 2**31
            ):
                keys = ", ".join(TILE_KEYS + BLOCK_KEYS)
                raise ValueError(f"config: expected ints under {keys}, got {name!r}: {value!r}")
        tile = Tile(*(config.get(name, 1) for name in TILE_KEYS))
        if min(tile) < 1 or tile.x.bit_count() != 1 or tile.points > _MOST_POINTS:
            raise ValueError(
                f"config: expected a tile of 1 to {_MOST_POINTS} points whose tile_x is a power "
                f"of two, got {config}"
            )
        # One pinned configuration serves every loop of a kernel, whatever its axes.
        ndim = self._nest.ndim if self.loop >= 0 else 0
        can_repeat = self._target.platform != "cpu" or (
            tile[:3] == (1, 1, 1) and best_run(self._nest)
        )
        repeat = tile.repeat if ndim and can_repeat else 1
        tile = Tile(*(*tile[: min(ndim, 3)], 1, 1, 1)[:3], repeat)  # type: ignore[call-arg]
        block = tuple(config.get(name, 1) for name in BLOCK_KEYS)
        if self.lowered.fixed_block or not config.keys() & set(BLOCK_KEYS):
            block = self._blocks(tile)[0]
        elif block == ANY_BLOCK and self._takes_any_block(tile):
            return _config(tile, block)
        else:
            block = (*_core.permute_block(block, range(min(ndim, 3))), 1, 1)[:3]
        _core.check_geometry((1, 1, 1), block, self._limits(tile))
        return _config(tile, block)

    # Their code.

    def _thread(self, tile: Tile) -> Thread:
        key = (self._digest, tile, self._is_literal)
        if thread := _threads.get(key):
            return thread
        if self._target.platform == "cpu" and tile.repeat > 1:
            thread = StreamingThread(self._nest, tile.repeat)
        else:
            thread = Thread(self._nest, tile, is_literal=self._is_literal)
        _remember(_threads, key, thread)
        return thread

    @cached_property
    def _is_literal(self) -> bool:
        """Aligning threads pays only on a GPU, and a fixed block should mean what it says."""
        fixed = self.lowered.fixed_block is not None
        return fixed or self._target.platform == "cpu" or not self.is_worth_tuning

    def _generate(self, config: Config) -> codegen.Generated:
        tile, block = _read(config)
        thread = self._thread(tile)
        bounds = thread.bounds if math.prod(block) <= thread.bounds[0] else (1024, 1)
        key = (thread, self._target.platform, bounds)
        return _generated.get(key) or _remember(_generated, key, codegen.generate(*key))

    def source(self, config: Config) -> Source:
        text, buffers, checks_bounds, params = self._generate(config)
        count = len(buffers) + checks_bounds + len(params)
        if self._target.platform == "opencl":  # also the buffers' offsets, and the stage
            count += len(buffers) + bool(self._thread(_read(config)[0]).shared_bytes)
        if count > _core.MAX_SLOTS:
            raise KernelError(
                f"a loop takes at most {_core.MAX_SLOTS} pointers, strides and scalars, but this "
                f"one needs {count}\n  {self.lowered.call.loop.location}"
            )
        return Source(text, codegen.ENTRY, self._options)

    def step(self, config: Config, binary: Binary) -> Step:
        generated, scalars = self._generate(config), self.lowered.call.scalars
        grid, block, shared, values = self._launch(config)
        slots = []
        for buffer in generated.buffers:
            slots.append(Slot.pointer(buffer.position))
            slots += [Slot.offset(buffer.position)] * (self._target.platform == "opencl")
        if generated.checks_bounds:
            slots.append(Slot.fault())
            values[FIRST_FAULT.name] = faults.register(self.lowered.faults)
        for param in generated.params:
            name, type = param.name, param.type
            if name in scalars:
                label = f"argument '{name.rpartition('_')[0]}'"
                slots.append(Slot.scalar(scalars[name], type.name, type.size, label))
            else:
                slots.append(Slot.constant(np.array(values[name]).astype(type.name).tobytes()))
        if shared and self._target.platform == "opencl":
            slots.append(Slot.local(shared))
        return Step(grid, block, tuple(slots), self.scratch, self.lowered.hazards.in_place, shared)

    def _launch(self, config: Config) -> Launch:
        tile, block = _read(config)
        return plan_launch(self.lowered, self._region, self._thread(tile), block)

    # What is told about them.

    def traffic(self, config: Config) -> Traffic:
        return self._traffic

    @cached_property
    def _traffic(self) -> Traffic:
        points = math.prod(self._extents)
        if not points:
            return Traffic(0, 0, 0)
        touched = traffic.touched(self.lowered)
        elements = sum(count for count, _ in touched)
        moved = sum(count * size for count, size in touched)
        return Traffic(moved, traffic.flops(self.lowered), elements / points)

    def plan(self, config: Config) -> Plan:
        grid, block, _, _ = self._launch(config)
        source, is_cuda = self.source(config), self._target.platform == "cuda"
        return Plan(
            order=self.lowered.axes.order,
            block=block,
            grid=grid,
            index_bits=8 * self._nest.index_type.size,
            config=dict(config),
            source=source.text,
            notes=tuple(dict.fromkeys(self._notes())),
            _assemble=lambda: self._builder.build(source).assembly if is_cuda else "",
        )

    def _notes(self) -> list[str]:
        lowered, nest = self.lowered, self._nest
        notes = ["the grid is linear, and each block divides to find its place"] * nest.is_linear
        for site in lowered.sites:
            name, stream = site.array.label, nest.streams[lowered.addresses.track_of[site]]
            step = abs(evaluate(stream.steps[0], lowered.values))
            if step * stream.buffer.type.size >= SECTOR_BYTES and self._extents[0] > 1:
                notes.append(
                    f"'{name}' is uncoalesced: neighbouring threads are {step} elements apart"
                )
            if any(map(lowered.integers.depends_on_data, site.element.subscripts)):
                notes.append(f"'{name}' has subscripts that come from data, and may be uncoalesced")
        for atomic in (each for each in ir.walk(nest.body) if isinstance(each, Atomic)):
            name = lowered.addresses.tracks[atomic.place.stream].array.label
            notes.append(f"'{name}' takes an atomic operation at every point")
        return notes + ["subscripts are checked on the device"] * bool(lowered.faults)

    def slab(self, share: float) -> tuple[Problem, Spans] | None:
        region = Region.slab(self.lowered, share)
        if region is None:
            return None
        slab, kept = copy.copy(self), math.prod(region.extents) / math.prod(self._extents)
        moved, flops = (amount and int(amount * kept) for amount in self._traffic[:2])
        slab._region, slab._traffic = region, self._traffic._replace(bytes=moved, flops=flops)
        return slab, region.spans


def _config(tile: Tile, block: Sequence[int]) -> Config:
    return dict(zip(TILE_KEYS + BLOCK_KEYS, (*tile, *block), strict=True))


def _read(config: Config) -> tuple[Tile, Triple]:
    x, y, z = (config[name] for name in BLOCK_KEYS)
    return Tile(*(config[name] for name in TILE_KEYS)), (x, y, z)


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value
