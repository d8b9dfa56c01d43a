"""What one thread does for its tile: its loads merged, packed and made first, its stores last.

A tile that hangs over the end of a row still loads whole packs, if they lie inside the arrays'
spans, and masks its stores. Any other ragged tile runs its points one by one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from autotune import ir
from autotune.lower import staging
from autotune.lower.division import DOUBT, with_quick_divisions
from autotune.lower.exchange import Exchange, Share, find_exchange
from autotune.lower.nest import (
    Atomic,
    Nest,
    Offset,
    Place,
    Prefetch,
    Read,
    Write,
    literal,
    offset_sum,
    split,
)
from autotune.lower.packs import pack
from autotune.lower.rewrite import (
    Body,
    all_of,
    any_of,
    compare,
    low_bits,
    names_in,
    operands,
    plus,
    times,
    total,
    with_bodies,
    without_dead_code,
)
from autotune.lower.tiling import Point, Tile, Tiling

_TILE = "tile"  # the label that a whole tile leaves by

# By point too, since one beyond a row's end may have the place of one in the next row.
_Stored = dict[tuple[Place, Point], ir.Var]


class Thread:
    """With `is_literal`, thread n of a one-point tile simply gets point n."""

    def __init__(self, nest: Nest, tile: Tile, *, is_literal: bool) -> None:
        self.nest, self.tile = nest, tile
        is_single = tile.points == 1
        self.stage = staging.find_stage(nest) if is_single and not is_literal else None
        is_aligned = not (is_single and (is_literal or self.stage))
        self.tiling = Tiling(nest, tile, is_aligned=is_aligned)
        self.exchange: Exchange | None = None
        self.preload: Body = ()
        """What comes before a barrier, and is done for another thread of the block."""
        self._is_literal = is_literal
        self.fenced: dict[int, list[Offset]] = {}
        """The streams whose tile loads must be kept inside the span, with the offsets loaded."""

        movable = [each for each in ir.walk(nest.body) if getattr(each, "is_movable", False)]
        self._reads = [each for each in movable if isinstance(each, Read)]
        self._writes = [each for each in movable if isinstance(each, Write)]
        used = (operand for each in ir.walk(nest.body) for operand in operands(each))
        self._named = {name for operand in used for name in names_in(operand)}
        self.registers = sum(self._words(read.place, 1) for read in self._reads)
        """An estimate, from the values that are loaded at once."""
        self.body = without_dead_code(self._single() if is_single else self._tiled())
        self.flush = without_dead_code(staging.flush(self.tiling, self.stage)) if self.stage else ()
        """What follows a barrier, also in threads that are past the end of their row."""

    @property
    def shared_bytes(self) -> int:
        """For each thread, at most."""
        return sum(each.thread_bytes for each in (self.stage, self.exchange) if each)

    @property
    def bounds(self) -> tuple[int, int]:
        """The largest block, and the blocks that should fit on a core at once: together they set
        how many registers a thread may have."""
        if self.registers <= 80:
            return 1024 if self.registers <= 24 else 512, 1
        # Loads that are summed into few results need not all be held, and room for more warps
        # is then worth more than registers.
        results = self.tile.points * sum(self._words(write.place, 1) for write in self._writes)
        return (128, 5 if results > 24 else 6) if results <= 32 else (256, 1)

    def _words(self, place: Place, count: int) -> int:
        return max(1, count * self.nest.streams[place.stream].buffer.type.size // 4)

    # One point at a time.

    def _point(self, body: Body) -> Body:
        counters = [self.nest.counter(axis) for axis in range(self.nest.ndim)]
        return *self.tiling.locate(counters), ir.Block(ir.ITERATION, body)

    def _single(self) -> Body:
        nest, tiling = self.nest, self.tiling
        if tiling.sector > 1:
            located = (*tiling.corners(), *tiling.locate(tiling.corner))
            return *located, *self._prefetch(), *self._one_by_one()
        if self.stage:
            return self._at_own_point(
                staging.staged(nest.body, self.stage, staging.Member.of(nest))
            )
        return self._at_own_point(nest.body)

    def _at_own_point(self, body: Body) -> Body:
        nest, axes = self.nest, range(self.nest.ndim)
        return *(ir.Let(nest.counter(a), self.tiling.position(a)) for a in axes), *self._point(body)

    def _one_by_one(self) -> Body:
        nest, tiling, index = self.nest, self.tiling, self.nest.index_type
        copy, *shifts = (ir.Var(f"w{number}", index) for number in range(nest.ndim + 1))
        moves: list[list[ir.Expr]] = [
            [shift] * (size > 1) for shift, size in zip(shifts, tiling.sizes, strict=True)
        ]
        moves[0] += [times(copy, tiling.gap)] * (self.tile.repeat > 1)
        moves[0] += tiling.skew_of(shifts[1:])
        counters = [
            ir.Let(nest.counter(axis), total([corner, *moves[axis]], index))
            for axis, corner in enumerate(tiling.corner)
        ]
        tests = [compare("greater_equal", nest.counter(0), 0)] + [
            compare("less", nest.counter(axis), nest.extent(axis))
            for axis, size in enumerate(tiling.sizes)
            if axis == 0 or size > 1
        ]
        body: Body = (*counters, ir.If(all_of(tests), self._point(nest.body)))
        for var, count in zip((*shifts, copy), (*tiling.sizes, self.tile.repeat), strict=True):
            if count > 1:
                start, stop, step = (ir.Const(number, index) for number in (0, count, 1))
                body = (ir.For(var, start, stop, step, body),)
        return body

    def _prefetch(self) -> Body:
        """A store to part of a sector is slow unless the cache holds the rest: so the threads at
        the ends of a row, if it ends inside sectors, ask for them early."""
        nest, tiling = self.nest, self.tiling
        if nest.ndim == 1 or tiling.sector == 1 or self.tile.repeat > 1:
            return ()
        x, length = tiling.corner[0], nest.extent(0)
        tail = low_bits(total([tiling.lead, length], nest.index_type), tiling.sector)
        at_start = [compare("less_equal", x, 0), compare("not_equal", tiling.lead, 0)]
        at_end = [
            compare("greater_equal", plus(x, self.tile.x), length),
            compare("not_equal", tail, 0),
        ]
        places = dict.fromkeys(
            self._moved(write.place, point)
            for write in self._writes
            for point in tiling.points[:: self.tile.x]
            if nest.streams[write.place.stream].steps[0] == literal(1)
        )
        asked: Body = tuple(map(Prefetch, places))
        return (ir.If(any_of([all_of(at_start), all_of(at_end)]), asked),) if asked else ()

    # Whole tiles.

    def _tiled(self) -> Body:
        nest, tile, tiling = self.nest, self.tile, self.tiling
        lanes = sorted({point.shift[0] for point in tiling.points})
        last = total([tiling.corner[0], times(tiling.gap, tile.repeat - 1)], nest.index_type)
        in_row = [
            compare("greater_equal", tiling.corner[0], -lanes[0]),
            compare("less", plus(last, lanes[-1]), nest.extent(0)),
        ]
        tests = [
            compare("less", plus(tiling.corner[axis], size - 1), nest.extent(axis))
            for axis, size in enumerate(tiling.sizes)
            if axis and size > 1
        ]
        # With one axis, only the threads at the two ends of the whole grid are ragged.
        short_steps = not any(split(stream.steps[0])[0] for stream in nest.streams)
        is_masked = nest.ndim > 1 and tile.x > 1 and tile.repeat == 1 and short_steps
        whole: Body = tuple(self._whole(in_row if is_masked else None))
        tests += [] if is_masked else in_row
        for stream in self.fenced:
            low, high = (ir.Param(f"{end}{stream}", nest.index_type) for end in ("low", "high"))
            at = nest.stream_index(stream)
            tests += [compare("greater_equal", at, low), compare("less_equal", at, high)]
        whole = (ir.If(all_of(tests), whole),) if tests else whole
        located = (*tiling.corners(), *tiling.locate(tiling.corner))
        if self.exchange:  # under the same tests, so exactly the whole tiles find their packs
            shares: Body = tuple(map(Share, range(len(self.exchange.places))))
            self.preload = without_dead_code((*located, ir.If(all_of(tests), shares)))
        return (
            *located,
            *self._prefetch(),
            ir.Block(_TILE, (*whole, ir.Block("", self._one_by_one()))),
        )

    def _whole(self, in_row: list[ir.Expr] | None) -> Iterator[Any]:
        """`in_row` tests that no point hangs over its row, unless that is known."""
        points = self.tiling.points
        loaded: dict[Place, ir.Var] = {}
        for point, read in itertools.product(points, self._reads):
            type = self.nest.streams[read.place.stream].buffer.type.computed
            loaded.setdefault(self._moved(read.place, point), ir.Var(f"in{len(loaded)}", type))
        yield from self._loads(loaded, is_masked=in_row is not None)

        stored: _Stored = {}
        bodies = [self._instance(point, loaded, stored) for point in points]
        yield from (ir.Declare(var) for var in stored.values())
        is_pure = all(map(_is_pure, ir.walk(bodies[0])))
        is_quick = is_pure and self.nest.divides_exactly and with_quick_divisions(bodies[0])
        yield from [ir.Declare(DOUBT)] * bool(is_quick)
        for point, body in zip(points, bodies, strict=True):
            block = ir.Block(ir.ITERATION, (is_quick and with_quick_divisions(body)) or body)
            yield block if is_pure or in_row is None else ir.If(self._is_inside(point), (block,))
        finish: Body = (*self._stores(stored, in_row), ir.Exit(_TILE))
        yield from [ir.If(ir.Op("invert", (DOUBT,), ir.BOOL), finish)] if is_quick else finish

    def _loads(self, loaded: dict[Place, ir.Var], *, is_masked: bool) -> Iterator[Read]:
        packs = list(pack(loaded, self.tiling.alignment, may_skip=True))
        self.exchange = None if self._is_literal else find_exchange(self.nest, self.tile, packs)
        self.registers = sum(self._words(place, len(items)) for place, items in packs)
        for place, items in packs:
            moves = self.nest.streams[place.stream].steps[0]
            if (is_masked and moves) or items[0] is None or items[-1] is None:
                self.fenced[place.stream] = []
        for place, items in packs:
            if place.stream in self.fenced:
                end = offset_sum((place.offset, 1), (literal(len(items) - 1), 1))
                self.fenced[place.stream] += (place.offset, end)
            yield Read(items, place)

    def _stores(self, stored: _Stored, in_row: list[ir.Expr] | None) -> Body:
        values = {place: var for (place, _), var in stored.items()}
        packs = pack(values, self.tiling.alignment, may_skip=False)
        whole: Body = tuple(Write(tuple(filter(None, items)), place) for place, items in packs)
        if in_row is None or not stored:
            return whole
        lanes: dict[ir.Expr, list[Any]] = {}
        for (place, point), var in stored.items():
            lanes.setdefault(self._is_inside(point), []).append(Write((var,), place))
        masked = tuple(ir.If(test, tuple(writes)) for test, writes in lanes.items())
        return (ir.If(all_of(in_row), whole, masked),)

    def _instance(self, point: Point, loaded: dict[Place, ir.Var], stored: _Stored) -> Body:
        """The nest's body at one point of the tile, on the tile's registers."""

        def change(statement: Any) -> Any:
            if not isinstance(statement, Read | Write | Atomic):
                return with_bodies(statement, lambda body: tuple(map(change, body)))
            place = self._moved(statement.place, point)
            if isinstance(statement, Atomic) or not statement.is_movable:
                return statement._replace(place=place)
            if isinstance(statement, Read):
                assert statement.vars[0]
                return ir.Let(statement.vars[0], loaded[place])
            result = ir.Var(f"out{len(stored)}", statement.values[0].type)
            return ir.Assign(stored.setdefault((place, point), result), statement.values[0])

        tiling = self.tiling
        counters = list(map(plus, tiling.corner, point.shift))
        counters[0] = total([counters[0], times(tiling.gap, point.copy)], self.nest.index_type)
        lets = (ir.Let(self.nest.counter(axis), value) for axis, value in enumerate(counters))
        return *(let for let in lets if let.var.name in self._named), *map(change, self.nest.body)

    def _is_inside(self, point: Point) -> ir.Expr:
        x = plus(self.tiling.corner[0], point.shift[0])
        return all_of([compare("greater_equal", x, 0), compare("less", x, self.nest.extent(0))])

    def _moved(self, place: Place, point: Point) -> Place:
        steps = self.nest.streams[place.stream].steps
        leap = tuple((self.tiling.gap.name + name, factor) for name, factor in steps[0])
        moves = zip(steps, point.shift, strict=True)
        return place._replace(offset=offset_sum((place.offset, 1), (leap, point.copy), *moves))


def _is_pure(statement: Any) -> bool:
    """Whether it may run on the stray values beyond a row's end, and run twice."""
    return isinstance(statement, ir.Let | ir.Declare | ir.Assign | ir.If | ir.Block | ir.Exit)
