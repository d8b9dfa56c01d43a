"""One loop as a problem for the tuner: its candidates, their source, and their launches."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autotune import _core, codegen, faults, ir
from autotune.builder import Builder, digest
from autotune.codegen.dialects import DIALECTS
from autotune.codegen.statements import FIRST_FAULT
from autotune.errors import DeviceError, KernelError
from autotune.lower import traffic, variants
from autotune.lower.nest import Atomic, Place, evaluate
from autotune.lower.specialise import Settings, Specialised
from autotune.lower.tile import Thread, Tile
from autotune.options import Options
from autotune.plan import Plan
from autotune.problem import Config, Problem, Spans, Traffic, buckets
from autotune.steps import Binary, Slot, Source, Step, Triple, mask

if TYPE_CHECKING:
    from autotune.space import Space

TILE_KEYS = ("tile_x", "tile_y", "tile_z", "repeat")
BLOCK_KEYS = ("block_x", "block_y", "block_z")
ANY_BLOCK = (0, 0, 0)  # the OpenCL runtime's own choice

# Accesses in a launch below which it takes little longer than launching it does.
_SHORT_ON_CPU, _SHORT_ON_GPU = 1 << 18, 1 << 20
_MOST_POINTS, _MOST_REGISTERS = 256, 200  # of a tile
_SECTOR_BYTES = 32
_MOST_REMEMBERED = 512

# By a digest of the nest, so that a new size costs no printing.
_threads: dict[tuple[str, Tile], Thread] = {}
_generated: dict[tuple[str, Tile, str, int], codegen.Generated] = {}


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
            on_host=target.platform == "cpu",
        )
        lowered = self.lowered = Specialised(call, arguments, settings)
        self._nest, self._extents = lowered.nest, lowered.axes.extents
        self._spans = tuple(getattr(each, "span", (0, 0)) for each in arguments)
        self._digest = digest(self._nest)
        self.loop = call.loop.number
        self.sizes = buckets(self._extents)
        self.scratch = mask(site.array.position for site in lowered.sites if site.writes)
        self._check_device()
        if lowered.fixed_block:
            _core.check_geometry((1, 1, 1), lowered.fixed_block, target.limits)

    def _check_device(self) -> None:
        nest, target = self._nest, self._target
        lacks = None
        if not target.has_float64 and ("float64" in repr(nest) or "complex128" in repr(nest)):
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
        from autotune.space import Space

        tiles = filter(self._fits, self._wishes)
        return Space.of([_config(tile, block) for tile in tiles for block in self._blocks(tile)])

    @cached_property
    def _wishes(self) -> list[Tile]:
        if self._target.platform == "cpu":  # its compiler packs, and its blocks are the tiles
            return [Tile()]
        return variants.tiles(self._nest, [2**size for size in self.sizes])

    def _fits(self, tile: Tile) -> bool:
        return tile.points == 1 or self._thread(tile).registers <= _MOST_REGISTERS

    def _blocks(self, tile: Tile) -> list[Triple]:
        if block := self.lowered.fixed_block:
            return [(block[0], block[1], block[2])]
        target, crossed = self._target, variants.crossing_width(self._nest) > 0
        sizes = self._thread(tile).sizes
        counts = [max(2**bucket // size, 1) for bucket, size in zip(self.sizes, sizes, strict=True)]
        room = _core.cover(counts, (tile.repeat, 1, 1))[0]
        if target.platform == "cpu":
            return _core.cpu_blocks(room, target.cores, crossed)
        most = min(target.limits.threads, self._most_threads(tile))
        blocks = _core.gpu_blocks(room, most, target.limits.block, crossed)
        lets_runtime_choose = target.platform == "opencl" and self._takes_any_block(tile)
        return blocks + [ANY_BLOCK] * lets_runtime_choose

    def _takes_any_block(self, tile: Tile) -> bool:
        return self._target.platform == "opencl" and tile.repeat == 1 and not self._nest.is_linear

    def _most_threads(self, tile: Tile) -> int:
        """The largest block that leaves each thread the registers it is likely to want."""
        registers = self._thread(tile).registers
        return 1024 if registers <= 32 else 512 if registers <= 80 else 256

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
        repeat = tile.repeat if ndim and self._target.platform != "cpu" else 1
        tile = Tile(*(*tile[: min(ndim, 3)], 1, 1, 1)[:3], repeat)  # type: ignore[call-arg]
        block = tuple(config.get(name, 1) for name in BLOCK_KEYS)
        if self.lowered.fixed_block or not config.keys() & set(BLOCK_KEYS):
            return _config(tile, self._blocks(tile)[0])
        if block != ANY_BLOCK or not self._takes_any_block(tile):
            block = (*_core.permute_block(block, range(min(ndim, 3))), 1, 1)[:3]
            _core.check_geometry((1, 1, 1), block, self._target.limits)
        return _config(tile, block)

    # Their code.

    def _thread(self, tile: Tile) -> Thread:
        key = (self._digest, tile)
        return _threads.get(key) or _remember(_threads, key, Thread(self._nest, tile))

    def _generate(self, config: Config) -> codegen.Generated:
        tile, block = _read(config)
        platform = self._target.platform
        most = self._most_threads(tile)
        most = 0 if platform != "cuda" else most if math.prod(block) <= most else 1024
        key = (self._digest, tile, platform, most)
        return _generated.get(key) or _remember(
            _generated, key, codegen.generate(self._thread(tile), platform, most)
        )

    def source(self, config: Config) -> Source:
        return Source(self._generate(config).text, codegen.ENTRY, self._options)

    def step(self, config: Config, binary: Binary) -> Step:
        generated, scalars = self._generate(config), self.lowered.call.scalars
        grid, block, values = self._geometry(config)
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
        if len(slots) > _core.MAX_SLOTS:
            raise KernelError(
                f"a loop takes at most {_core.MAX_SLOTS} pointers, strides and scalars, but this "
                f"one needs {len(slots)}\n  {self.lowered.call.loop.location}"
            )
        return Step(grid, block, tuple(slots), self.scratch, self.lowered.hazards.in_place)

    def _geometry(self, config: Config) -> tuple[Triple, Triple | None, dict[str, Any]]:
        """The grid, the block, and the values of the kernel's parameters."""
        tile, block = _read(config)
        thread, nest = self._thread(tile), self._nest
        values: dict[str, Any] = dict(self.lowered.values)
        counts = thread.counts(self._extents, values["phase"])
        threads = _core.cover(counts, (1, 1, 1))[0]
        gap = block[0] * tile.x
        grid = (
            threads
            if block == ANY_BLOCK
            else _core.cover(counts, (block[0] * tile.repeat, *block[1:]))[0]
        )
        values |= {f"gap{name}": gap * values[name] for name in self.lowered.addresses.values}
        values |= {"gap": gap} | {f"n{axis}": extent for axis, extent in enumerate(self._extents)}
        values |= {f"threads{axis}": count for axis, count in enumerate(threads)}

        divisors = {f"along{axis}": count for axis, count in enumerate(counts)}
        for name, divisor in (divisors | {"blocks0": grid[0], "blocks1": grid[1]}).items():
            magic, shift = _core.reciprocal(max(divisor, 1), 8 * nest.index_type.size)
            values |= {name: divisor, f"{name}magic": magic, f"{name}shift": shift}
        for stream, offsets in thread.fenced.items():
            reach = [evaluate(offset, values) for offset in offsets]
            first, last = self._elements(nest.streams[stream].buffer.position)
            values |= {f"low{stream}": first - min(reach), f"high{stream}": last - max(reach)}
        if nest.is_linear:
            grid = (math.prod(grid), 1, 1)
        return grid, None if block == ANY_BLOCK else block, values

    def _elements(self, position: int) -> tuple[int, int]:
        """The lowest and highest index that may be loaded."""
        view, (start, stop) = self.lowered.arguments[position], self._spans[position]
        return (start - view.offset) // view.itemsize, (stop - view.offset) // view.itemsize - 1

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
        grid, block, _ = self._geometry(config)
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
            if step * stream.buffer.type.size >= _SECTOR_BYTES and self._extents[0] > 1:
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
        lowered, nest = self.lowered, self._nest
        tracks = lowered.addresses.tracks
        if any(None in track.forms for track in tracks) or any(
            s.unsafe_axes for s in lowered.sites
        ):
            return None
        slab = copy.copy(self)
        slab._extents = (*self._extents[:-1], max(1, int(self._extents[-1] * share)))
        kept = slab._extents[-1] / self._extents[-1]
        moved, flops, reads_writes = self._traffic
        slab._traffic = Traffic(
            moved and int(moved * kept), flops and int(flops * kept), reads_writes
        )
        ends: dict[int, list[int]] = {}
        for site in lowered.sites:
            place = Place(lowered.addresses.track_of[site], lowered.addresses.offset(site))
            start = evaluate((*place.offset, (nest.origin(place.stream).name, 1)), lowered.values)
            steps = (evaluate(step, lowered.values) for step in nest.streams[place.stream].steps)
            reach = [step * (extent - 1) for step, extent in zip(steps, slab._extents, strict=True)]
            low, high = sum(min(each, 0) for each in reach), sum(max(each, 0) for each in reach)
            ends.setdefault(site.array.position, []).extend((start + low, start + high + 1))
        spans = [(0, 0)] * len(self._spans)
        for position, indices in ends.items():
            view = lowered.arguments[position]
            first, stop = (view.offset + view.itemsize * end(indices) for end in (min, max))
            spans[position] = (first, stop)
        slab._spans = tuple(spans)
        return slab, slab._spans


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
