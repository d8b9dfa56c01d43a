"""The schedules for a nest's serial loops: which there are, what they take, and which to try."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from autotune import ir
from autotune.analysis import locals, streams
from autotune.analysis.induction import Neighbours, direction, settled_names
from autotune.analysis.reductions import can_be_helped, reductions
from autotune.analysis.streams import Stream
from autotune.runtime.steps import Triple
from autotune.schedule import places, stages

_STATIC_BYTES = 48 << 10  # the most shared memory that a kernel may declare
_MOST_THREADS, _RAGGED_THREADS = 128, (256, 512)
_REGISTERS_A_CORE, _MOST_REGISTERS = 1 << 16, 128
_SPARE_REGISTERS = 48  # beside those that hold local arrays
_AMPLE_BYTES = 448  # of shared memory for each thread, with which enough warps fit on a core
_MOST_UNROLLED_WORDS, _MOST_UNROLLED_STATEMENTS = 160, 4000
_SEGMENTS = 256, 128, 512
_LIKELY_CARVEOUTS, _OTHER_CARVEOUTS = (0, 70), (55, 85, 40)
_MOST_VARIANTS = 11


class SerialLoops:
    def __init__(self, nest: ir.FlatNest, target: ir.Target) -> None:
        self._nest, self._target = nest, target
        self._streams_of: dict[ir.Var, list[Stream]] = {}
        self._uniform = settled_names(nest.body)
        self._locals = [each.buffer for each in ir.find(nest.body, ir.Clear)]
        self._schedules: dict[tuple[ir.Serial, int], ir.Schedule] = {}

    # What its loops allow.

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self._nest)

    def _streams(self, loop: ir.For) -> list[Stream]:
        if loop.var not in self._streams_of:
            index = self._nest.index_type
            scattered = streams.scattered(loop, self._neighbours, index)
            self._streams_of[loop.var] = streams.streams(loop, scattered, index)
        return self._streams_of[loop.var]

    def _common_reads(self, loop: ir.For) -> list[ir.Read]:
        """Those that a pass uses; none unless it is ragged, and one runs along its array."""
        if loop.var.name in self._uniform or not direction(loop):
            return []
        common = streams.common_work(loop, self._uniform)
        along = {id(access) for each in self._streams(loop) for access, _ in each.accesses}
        if along.isdisjoint(map(id, common)):
            return []
        used = set(map(id, streams.own_work(loop, common)))
        return [each for each in common if isinstance(each, ir.Read) and id(each) in used]

    def _is_shareable(self, loop: ir.For) -> bool:
        return reductions(loop, self._nest) is not None

    def _reachable(self, wanted: Callable[[ir.For], object]) -> list[ir.For]:
        return streams.reachable_loops(self._nest.body, wanted)

    @cached_property
    def _windowed(self) -> list[ir.For]:
        return self._reachable(self._streams)

    @cached_property
    def _segmented(self) -> list[ir.For]:
        return self._reachable(self._common_reads)

    @cached_property
    def _shareable(self) -> list[ir.For]:
        return self._reachable(self._is_shareable)

    @cached_property
    def _is_ragged(self) -> bool:
        """Whether the passes that lanes may share differ in number between iterations."""
        return any(each.var.name not in self._uniform for each in self._shareable)

    def _takes_long_rows(self, serial: ir.Serial) -> bool:
        """Whether whole blocks do, and are not held up by one thread's."""
        if serial.segment:
            is_helped = any(can_be_helped(each, self._nest) for each in self._segmented)
            return is_helped and serial.segment < _SEGMENTS[-1]
        return bool(serial.lanes) and self._is_ragged

    @cached_property
    def _can_unroll(self) -> bool:
        loops, index = ir.find(self._nest.body, ir.For), self._nest.index_type
        copies = [len(locals.values_allowed(each, index) or ()) for each in loops]
        outer = [n for n, each in enumerate(loops) if not ir.find(each.body, ir.For)]
        size = sum(copies[n] * len(ir.walk(loops[n].body)) for n in outer)
        fits = self._nest.private_bytes <= 4 * _MOST_UNROLLED_WORDS
        return fits and 0 < size <= _MOST_UNROLLED_STATEMENTS

    def applicable(self, wish: ir.Serial) -> ir.Serial:
        """Without what no loop of this nest can take, or a warp has no room for."""
        lanes = self._target.lanes
        serial = ir.Serial(
            min(wish.window, lanes) * bool(self._windowed),
            wish.segment * bool(self._segmented),
            min(wish.lanes, lanes) * bool(self._shareable),
            unroll=wish.unroll * self._can_unroll,
        )
        if self._bytes(serial, lanes) > self._room:
            return ir.Serial()
        shared = serial._replace(shared_locals=wish.shared_locals)
        return shared if self._shared_locals(shared) != self._shared_locals(serial) else serial

    # Shared memory.

    @cached_property
    def _room(self) -> int:
        """In bytes, beside that of reductions."""
        room = min(self._target.shared_bytes, _STATIC_BYTES)
        bins = {(x.address.buffer, x.op): x.bins for x in ir.find(self._nest.body, ir.Atomic)}
        return room * 7 // 8 - sum(n * buffer.type.size for (buffer, _), n in bins.items())

    def _staged_bytes(self, serial: ir.Serial) -> int:
        """For each thread."""
        if serial.segment:
            types = (
                [x.address.buffer.type for x in self._common_reads(y)] for y in self._segmented
            )
            rooms = {room for each in types for room in stages.rooms(each)}
            return sum(room.type.size for room in rooms) * serial.segment // self._target.lanes
        if not serial.window:
            return 0
        found = {loop.var: self._streams(loop) for loop in self._windowed}
        rooms = {room for x in self._windowed for room in stages.window_rooms(x, found[x.var])}
        pitch = stages.window_pitch(serial.window, [x for each in found.values() for x in each])
        notes = max(map(len, found.values())) * (self._nest.index_type.size + stages.MASK.size)
        return sum(room.type.size for room in rooms) * pitch + notes

    def _shared_locals(self, serial: ir.Serial) -> list[ir.Buffer]:
        """Those that the lanes of an iteration must share; or as many as a warp has room for."""
        body, index = self._nest.body, self._nest.index_type
        if serial.lanes:
            used = locals.used_across(body, self._shareable)
            return [x for x in used if not locals.is_distributed(x, body, self._shareable, index)]
        chosen, room = [], self._room // self._target.lanes - self._staged_bytes(serial)
        for local in self._locals if serial.shared_locals and not serial.unroll else ():
            if (size := stages.local_pitch(local, 1) * local.type.size) <= room:
                chosen.append(local)
                room -= size
        return chosen

    def _bytes(self, serial: ir.Serial, threads: int) -> int:
        shared, team = self._shared_locals(serial), serial.team
        own = sum(stages.local_pitch(each, team) * each.type.size for each in shared)
        return threads * self._staged_bytes(serial) + threads // team * own

    # Blocks.

    def blocks(self, serial: ir.Serial, extents: Sequence[int]) -> list[Triple]:
        """Each has its own kernel. `extents` are powers of two. Since a whole block takes a very
        long row, the longest of all decides which is best."""
        sizes = _RAGGED_THREADS if self._takes_long_rows(serial) else (_MOST_THREADS,)
        return list(dict.fromkeys(self._block(serial, extents, most) for most in sizes))

    def _block(self, serial: ir.Serial, extents: Sequence[int], most: int) -> Triple:
        threads = lanes = self._target.lanes
        room = self._room // (1 if self._takes_long_rows(serial) else 2)
        most = min(most, self._target.max_threads) * self._target.has_shuffles
        while threads < most and self._bytes(serial, 2 * threads) <= room:
            threads *= 2
        rest = threads // min(threads, extents[0] * serial.team)
        y = min(rest, math.prod(extents[1:2]))
        z = min(rest // y, math.prod(extents[2:]), lanes)
        return threads // (y * z), y, z

    def check(self, serial: ir.Serial, block: Triple) -> None:
        threads, lanes = math.prod(block), self._target.lanes
        if serial.is_collective and not self._target.has_shuffles and threads != lanes:
            need = f"{lanes} threads on a device without shuffles"
        elif not threads or (serial.is_collective and threads % lanes):
            need = f"a multiple of {lanes} threads"
        elif block[0] % serial.team:
            need = "a block_x that is a multiple of lanes"
        elif self._bytes(serial, threads) > self._room:
            need = f"fewer threads, since they have {self._room:,} bytes of shared memory"
        else:
            return
        keys = ", ".join(f"{name}={value}" for name, value in serial._asdict().items() if value)
        raise ValueError(f"config: {keys} needs a block of {need}, got {block}")

    # The candidates.

    @cached_property
    def _is_all_shareable(self) -> bool:
        """Whether lanes that share passes leave no stream uncoalesced."""
        shared = {id(each) for each in ir.walk(tuple(self._shareable))}
        return all(id(each) in shared for each in self._windowed)

    @cached_property
    def is_sure_to_gain(self) -> bool:
        """Whether the first of the wishes is the best guess of all."""
        return bool(self._windowed) or any(map(self._streams, self._parallel_loops))

    @cached_property
    def _parallel_loops(self) -> list[ir.Parallel]:
        return ir.find(tuple(self._shareable), ir.Parallel)

    def wishes(self) -> list[ir.Serial]:
        """The likeliest winner first."""
        lanes = [ir.Serial(lanes=count) for count in self._lane_counts()]
        segments = [ir.Serial(segment=length) for length in _SEGMENTS if self._segmented]
        windows = [ir.Serial(window=length) for length in (32, 16, 8, 4) if self._windowed]
        windows.sort(key=lambda each: max(self._bytes(each, 1), _AMPLE_BYTES))
        staged = segments + windows
        kinds = [segments, lanes[:3], windows, lanes[3:]]
        kinds = kinds if self._is_all_shareable else [staged, lanes[:2]]
        wishes = [each for kind in kinds for each in kind]
        base = staged[0] if staged else ir.Serial()
        wishes[4:4] = base._replace(shared_locals=1), ir.Serial(unroll=int(not staged))
        found = dict.fromkeys(map(self.applicable, wishes))
        return [each for each in found if any(each)][:_MOST_VARIANTS]

    def carveouts(self, serial: ir.Serial) -> Sequence[int]:
        """The likeliest first. The driver fits in all the warps that it can, which leaves little
        cache for local arrays."""
        if not ((serial.window or serial.segment) and self._target.has_carveout):
            return (0,)
        needs_cache = bool(serial.window and self._locals)
        return *sorted(_LIKELY_CARVEOUTS, reverse=needs_cache), *_OTHER_CARVEOUTS

    def _lane_counts(self) -> Sequence[int]:
        loops = ir.find(tuple(self._shareable), ir.For)
        if not (self._parallel_loops or any(map(self._streams, loops))):
            return ()
        if self._is_ragged:
            return 4, 2, 8, 32
        nests = map(locals.perfect_nest, self._shareable)
        passes = max(math.prod(getattr(x, "most", 256) for x in each) for each in nests)
        best = max(passes / 8, min(passes, 8))
        return sorted((32, 16, 8, 4), key=lambda count: abs(math.log(count / max(best, 1))))

    # Their schedules.

    def schedule(self, serial: ir.Serial, block: Triple) -> ir.Schedule:
        key = serial, math.prod(block)
        if key not in self._schedules:
            self._schedules[key] = self._schedule(*key)
        return self._schedules[key]._replace(block=block)

    def _schedule(self, serial: ir.Serial, threads: int) -> ir.Schedule:
        nest, loops = self._nest, self._shareable * bool(serial.lanes)
        staged: list[ir.Read | ir.Write] = []
        if serial.window:
            loops = self._windowed
            staged += (
                x for loop in loops for each in self._streams(loop) for x, _ in each.accesses
            )
        elif serial.segment:
            loops = self._segmented
            staged += (each for loop in loops for each in self._common_reads(loop))
        place = {id(each): ir.Place.STAGED for each in staged}
        place |= {id(atomic): kept for atomic, kept in places.update_places(nest)}
        registers = nest.private_bytes // 4 + _SPARE_REGISTERS if serial.unroll else _MOST_REGISTERS
        registers //= 2 if self._takes_long_rows(serial) else 1  # its waits need more warps
        resident = _REGISTERS_A_CORE // (threads * registers)
        return ir.Schedule(
            nest,
            roles=(ir.Role.THREAD,) * min(nest.ndim, 3),
            tile=ir.Tile(),
            places=tuple(place.get(id(each), ir.Place.MEMORY) for each in nest.accesses),
            is_aligned=False,
            run=0,
            bounds=(threads, max(min(resident, 16), 1)),
            serial=serial,
            collective=tuple(each.var for each in loops),
            shared_locals=tuple(self._shared_locals(serial)),
        )


serial_loops = lru_cache(256)(SerialLoops)
