"""Gives each thread a tile of points: its loads merged, packed and made first, its stores last.

Along axis 0 a tile starts where the anchor's address is aligned, not at the loop's first point.
Where rows are not a whole number of packs apart, each row of the tile is shifted to its own
aligned start. A tile that hangs over the end of a row still loads whole packs, if they lie inside
the arrays' spans, and masks its stores. Any other ragged tile runs its points one by one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autotune import ir
from autotune.lower.nest import (
    Atomic,
    Locate,
    Nest,
    Offset,
    Place,
    Read,
    Write,
    as_expr,
    literal,
    offset_sum,
    split,
)
from autotune.lower.packs import pack
from autotune.lower.rewrite import (
    Body,
    all_of,
    compare,
    names_in,
    operands,
    plus,
    times,
    total,
    with_bodies,
    without_dead_code,
)


class Tile(NamedTuple):
    """The points of one thread along the three fastest axes."""

    x: int = 1
    y: int = 1
    z: int = 1
    repeat: int = 1
    """Copies of that box along x, a block apart."""

    @property
    def points(self) -> int:
        return self.x * self.y * self.z * self.repeat


class Point(NamedTuple):
    copy: int
    shift: tuple[int, ...]
    """From the tile's corner, along each axis."""


class Thread:
    """`body` is for the thread whose place along each axis is in the variable `position` names."""

    def __init__(self, nest: Nest, tile: Tile) -> None:
        self.nest, self.tile = nest, tile
        self.sizes = (tile.x, tile.y, tile.z, *[1] * nest.ndim)[: nest.ndim]
        self.fenced: dict[int, list[Offset]] = {}
        """The streams whose tile loads must be kept inside the span, with the offsets loaded."""
        self.registers = 0
        """An estimate, from the values that are loaded at once."""
        self._corner = [ir.Var(f"x{axis}", nest.index_type) for axis in range(nest.ndim)]

        # Modulo `period`, how far the anchor moves along each slower axis.
        anchor = nest.anchor
        self.period = 1 if anchor is None else min(tile.x, nest.pack_width(anchor))
        steps = nest.streams[anchor].steps[1:] if anchor is not None else [()] * (nest.ndim - 1)
        self._drifts = [nest.residue(step) % self.period for step in steps]
        rows = list(itertools.product(*map(range, self.sizes[:0:-1])))
        skews = {row[::-1]: self._skew(row[::-1]) for row in rows}
        self._lift = -(min(skews.values()) // self.period) * self.period
        self._skews = {row: skew + self._lift for row, skew in skews.items()}

        movable = [each for each in ir.walk(nest.body) if getattr(each, "is_movable", False)]
        self._reads = [each for each in movable if isinstance(each, Read)]
        self._writes = [each for each in movable if isinstance(each, Write)]
        used = (operand for each in ir.walk(nest.body) for operand in operands(each))
        self._named = {name for operand in used for name in names_in(operand)}
        self.body = without_dead_code(self._single() if tile.points == 1 else self._tiled())

    def position(self, axis: int) -> ir.Var:
        return ir.Var(f"t{axis}", self.nest.index_type)

    def counts(self, extents: Sequence[int], phase: int) -> tuple[int, ...]:
        """The threads along each axis that cover these extents."""
        moving = any(
            d * size % self.period for d, size in zip(self._drifts, self.sizes[1:], strict=True)
        )
        lead = (self.period - 1 if moving else phase % self.period) + max(self._skews.values())
        padded = (extents[0] and extents[0] + lead, *extents[1:])
        return tuple(-(-extent // size) for extent, size in zip(padded, self.sizes, strict=True))

    def _skew(self, row: tuple[int, ...]) -> int:
        # A drift of -1 is not wrapped: each row then needs only its neighbours' usual halo.
        period = self.period
        return sum(
            -shift if drift == period - 1 > 1 else drift * shift % period
            for drift, shift in zip(self._drifts, row, strict=True)
        )

    # One point at a time.

    def _locate(self, counters: Sequence[ir.Expr]) -> tuple[list[ir.Let], Locate]:
        nest = self.nest
        indices = []
        for number, stream in enumerate(nest.streams):
            steps = (as_expr(step, nest.index_type) for step in stream.steps)
            terms = [times(counter, step) for counter, step in zip(counters, steps, strict=True)]
            index = total([*terms[::-1], nest.origin(number)], nest.index_type)
            indices.append(ir.Let(nest.stream_index(number), index))
        return indices, Locate(tuple(each.var for each in indices))

    def _point(self) -> Body:
        indices, locate = self._locate([self.nest.counter(axis) for axis in range(self.nest.ndim)])
        return *indices, locate, ir.Block(ir.ITERATION, self.nest.body)

    def _single(self) -> Body:
        self.registers = sum(
            max(1, read.vars[0].type.size // 4) for read in self._reads if read.vars[0]
        )
        axes = range(self.nest.ndim)
        return *(
            ir.Let(self.nest.counter(axis), self.position(axis)) for axis in axes
        ), *self._point()

    def _one_by_one(self) -> Body:
        nest, index = self.nest, self.nest.index_type
        copy, *shifts = (ir.Var(f"w{number}", index) for number in range(nest.ndim + 1))
        skew: list[ir.Expr] = [ir.Const(self._lift, index)]
        for drift, shift, size in zip(self._drifts, shifts[1:], self.sizes[1:], strict=True):
            if drift and size > 1:
                unwrapped = drift == self.period - 1 > 1
                skew.append(times(shift, -1) if unwrapped else self._modulo(times(shift, drift)))
        moves: list[list[ir.Expr]] = [
            [each] * (n > 1) for each, n in zip(shifts, self.sizes, strict=True)
        ]
        moves[0] += [times(copy, self._gap)] * (self.tile.repeat > 1)
        moves[0] += [times(total(skew, index), -1)] * any(self._skews.values())
        counters = [
            ir.Let(nest.counter(axis), total([corner, *moves[axis]], index))
            for axis, corner in enumerate(self._corner)
        ]
        inside = [compare("less", let.var, nest.extent(axis)) for axis, let in enumerate(counters)]
        test = all_of([compare("greater_equal", nest.counter(0), 0), *inside])
        body: Body = (*counters, ir.If(test, self._point()))
        for var, count in zip((*shifts, copy), (*self.sizes, self.tile.repeat), strict=True):
            if count > 1:
                start, stop, step = (ir.Const(number, index) for number in (0, count, 1))
                body = (ir.For(var, start, stop, step, body),)
        return body

    # Whole tiles.

    @property
    def _gap(self) -> ir.Param:
        """The points from one copy to the next."""
        return ir.Param("gap", self.nest.index_type)

    def _modulo(self, value: ir.Expr) -> ir.Expr:
        return ir.Op("bitwise_and", (value, ir.Const(self.period - 1, value.type)), value.type)

    def _corners(self) -> Iterator[ir.Let]:
        index = self.nest.index_type
        for axis in range(1, self.nest.ndim):
            yield ir.Let(self._corner[axis], times(self.position(axis), self.sizes[axis]))
        start = times(self.position(0), self.tile.x)
        if self.period > 1:
            drifts = zip(self._corner[1:], self._drifts, self.sizes[1:], strict=True)
            terms = [times(self._modulo(x), d) for x, d, size in drifts if d * size % self.period]
            phase = self._modulo(total([ir.Param("phase", index), *terms], index))
            start = ir.Op("subtract", (start, phase), index)
        yield ir.Let(self._corner[0], start)

    def _tiled(self) -> Body:
        nest, tile = self.nest, self.tile
        points = [
            Point(copy, (lane - skew, *row))
            for copy in range(tile.repeat)
            for row, skew in self._skews.items()
            for lane in range(tile.x)
        ]
        lanes = sorted({point.shift[0] for point in points})
        last = total([self._corner[0], times(self._gap, tile.repeat - 1)], nest.index_type)
        in_row = [
            compare("greater_equal", self._corner[0], -lanes[0]),
            compare("less", plus(last, lanes[-1]), nest.extent(0)),
        ]
        tests = [
            compare("less", plus(self._corner[axis], size - 1), nest.extent(axis))
            for axis, size in enumerate(self.sizes)
            if axis and size > 1
        ]
        # With one axis, only two threads of the whole grid are ragged.
        short_steps = not any(split(stream.steps[0])[0] for stream in nest.streams)
        is_masked = nest.ndim > 1 and tile.x > 1 and tile.repeat == 1 and short_steps
        fast = tuple(self._fast(points, in_row if is_masked else None))
        tests += [] if is_masked else in_row
        for stream in self.fenced:
            low, high = (ir.Param(f"{end}{stream}", nest.index_type) for end in ("low", "high"))
            at = nest.stream_index(stream)
            tests += [compare("greater_equal", at, low), compare("less_equal", at, high)]
        indices, locate = self._locate(self._corner)
        if not tests:
            return *self._corners(), *indices, locate, *fast
        whole: Body = (locate, *fast)
        return *self._corners(), *indices, ir.If(all_of(tests), whole, self._one_by_one())

    def _fast(self, points: list[Point], in_row: list[ir.Expr] | None) -> Iterator[Any]:
        """`in_row` tests that no point hangs over its row, unless that is known."""
        loaded: dict[Place, ir.Var] = {}
        for point, read in itertools.product(points, self._reads):
            type = self.nest.streams[read.place.stream].buffer.type.computed
            loaded.setdefault(self._moved(read.place, point), ir.Var(f"in{len(loaded)}", type))
        yield from self._loads(loaded, is_masked=in_row is not None)

        stored: dict[Place, tuple[ir.Var, Point]] = {}
        bodies = [self._instance(point, loaded, stored) for point in points]
        yield from (ir.Declare(var) for var, _ in stored.values())
        is_pure = all(map(_is_pure, ir.walk(bodies[0])))
        for point, body in zip(points, bodies, strict=True):
            block = ir.Block(ir.ITERATION, body)
            yield block if is_pure or in_row is None else ir.If(self._is_inside(point), (block,))

        values = {place: var for place, (var, _) in stored.items()}
        packs = pack(values, self._alignment, may_skip=False)
        whole: Body = tuple(Write(tuple(filter(None, items)), place) for place, items in packs)
        if in_row is None or not stored:
            yield from whole
            return
        lanes: dict[ir.Expr, list[Any]] = {}
        for place, (var, point) in stored.items():
            lanes.setdefault(self._is_inside(point), []).append(Write((var,), place))
        masked = tuple(ir.If(test, tuple(writes)) for test, writes in lanes.items())
        yield ir.If(all_of(in_row), whole, masked)

    def _loads(self, loaded: dict[Place, ir.Var], *, is_masked: bool) -> Iterator[Read]:
        packs = list(pack(loaded, self._alignment, may_skip=True))
        for place, items in packs:
            stream = self.nest.streams[place.stream]
            self.registers += max(1, len(items) * stream.buffer.type.size // 4)
            if (is_masked and stream.steps[0]) or items[0] is None or items[-1] is None:
                self.fenced[place.stream] = []
        for place, items in packs:
            if place.stream in self.fenced:
                end = offset_sum((place.offset, 1), (literal(len(items) - 1), 1))
                self.fenced[place.stream] += (place.offset, end)
            yield Read(items, place)

    def _instance(
        self, point: Point, loaded: dict[Place, ir.Var], stored: dict[Place, tuple[ir.Var, Point]]
    ) -> Body:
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
            return ir.Assign(stored.setdefault(place, (result, point))[0], statement.values[0])

        counters = [plus(x, shift) for x, shift in zip(self._corner, point.shift, strict=True)]
        counters[0] = total([counters[0], times(self._gap, point.copy)], self.nest.index_type)
        lets = (ir.Let(self.nest.counter(axis), value) for axis, value in enumerate(counters))
        return *(let for let in lets if let.var.name in self._named), *map(change, self.nest.body)

    def _is_inside(self, point: Point) -> ir.Expr:
        x = plus(self._corner[0], point.shift[0])
        return all_of([compare("greater_equal", x, 0), compare("less", x, self.nest.extent(0))])

    def _moved(self, place: Place, point: Point) -> Place:
        steps = self.nest.streams[place.stream].steps
        leap = tuple((f"gap{name}", factor) for name, factor in steps[0])
        moves = zip(steps, point.shift, strict=True)
        return place._replace(offset=offset_sum((place.offset, 1), (leap, point.copy), *moves))

    def _alignment(self, number: int, row: Offset) -> tuple[int, int]:
        nest, stream = self.nest, self.nest.streams[number]
        if stream.alignment is None:
            return 1, 0
        # The corner's address must fall at one place in a pack, in every thread.
        pace, *slower = map(nest.residue, stream.steps)
        grain = self.tile.x if nest.anchor is None else self.period
        moves = zip(slower, self._drifts, self.sizes[1:], strict=True)
        jumps = [pace * grain, *((step - pace * drift) * size for step, drift, size in moves)]
        width = nest.pack_width(number)
        while any(jump % width for jump in jumps):
            width //= 2
        # A gap is a whole number of tiles.
        fixed = tuple(term for term in row if not term[0].startswith("gap"))
        return width, stream.alignment + nest.residue(fixed)


def _is_pure(statement: Any) -> bool:
    """Whether it may run on the stray values beyond a row's end."""
    return isinstance(statement, ir.Let | ir.Declare | ir.Assign | ir.If | ir.Block | ir.Exit)
