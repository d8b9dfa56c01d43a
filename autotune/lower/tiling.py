"""Where each thread's tile of points lies.

Along axis 0, tiles start where the anchor's address is aligned, not at the loop's first point: each
tile on a pack, and each row's first on a sector, since a sector that two warps share is slow to
write. Where rows are not a whole number of packs apart, each row of a tile is skewed to its own
aligned start.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autotune import ir
from autotune.lower.nest import (
    SECTOR_BYTES,
    Locate,
    Nest,
    Offset,
    Place,
    as_expr,
    evaluate,
    offset_sum,
)
from autotune.lower.rewrite import compare, low_bits, plus, times, total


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


class Tiling:
    def __init__(self, nest: Nest, tile: Tile, *, is_aligned: bool) -> None:
        self.nest, self.tile = nest, tile
        index = nest.index_type
        self.sizes = (tile.x, tile.y, tile.z, *[1] * nest.ndim)[: nest.ndim]
        self.corner = [ir.Var(f"x{axis}", index) for axis in range(nest.ndim)]
        self.lead = ir.Var("lead", index)
        """How far before the loop's first point the first tile of this row starts."""
        self.gap = ir.Param("gap", index)
        """The points from one copy to the next."""

        self.sector = self._period = 1
        self._steps: Sequence[Offset] = [()] * (nest.ndim - 1)
        if nest.anchor is not None and is_aligned:
            self.sector = SECTOR_BYTES // nest.streams[nest.anchor].buffer.type.size
            self._period = min(tile.x, nest.pack_width(nest.anchor))
            self._steps = nest.streams[nest.anchor].steps[1:]
        self._drifts = [nest.residue(step) % self._period for step in self._steps]
        self.is_skewed = any(self._drifts)
        if any(drift % 2 for drift in self._drifts):  # its rows cannot all start on a sector
            self.sector = max(self.sector // 2, self._period)
        rows = [row[::-1] for row in itertools.product(*map(range, self.sizes[:0:-1]))]
        skews = {row: self._skew(row) for row in rows}
        self._lift = -(min(skews.values()) // self._period) * self._period
        self._skews = {row: skew + self._lift for row, skew in skews.items()}
        self.points = [
            Point(copy, (lane - skew, *row))
            for copy in range(tile.repeat)
            for row, skew in self._skews.items()
            for lane in range(tile.x)
        ]

    def position(self, axis: int) -> ir.Var:
        """The thread's place along an axis."""
        return ir.Var(f"t{axis}", self.nest.index_type)

    def counts(self, extents: Sequence[int], values: Mapping[str, ir.Number]) -> tuple[int, ...]:
        """The threads along each axis that cover these extents."""
        steps = zip(self._steps, self.sizes[1:], strict=True)
        grain = math.gcd(self.sector, *(evaluate(step, values) * size for step, size in steps))
        longest_lead = self.sector - grain + int(values["phase"].real) % grain
        padded = extents[0] and extents[0] + longest_lead + max(self._skews.values())
        return tuple(
            -(-n // size) for n, size in zip((padded, *extents[1:]), self.sizes, strict=True)
        )

    def alike_after(self, axis: int, values: Mapping[str, ir.Number]) -> int:
        """How many tiles apart along an axis two of them cover the same columns."""
        step = evaluate(self._steps[axis - 1], values) * self.sizes[axis] if axis else 0
        return self.sector // math.gcd(self.sector, step)

    def corners(self) -> Iterator[ir.Let]:
        index = self.nest.index_type
        for axis in range(1, self.nest.ndim):
            yield ir.Let(self.corner[axis], times(self.position(axis), self.sizes[axis]))
        start = times(self.position(0), self.tile.x)
        if self.sector > 1:
            steps = (as_expr(step, index) for step in self._steps)
            row = total([*map(times, self.corner[1:], steps), ir.Param("phase", index)], index)
            yield ir.Let(self.lead, low_bits(row, self.sector))
            start = ir.Op("subtract", (start, self.lead), index)
        yield ir.Let(self.corner[0], start)

    def locate(self, counters: Sequence[ir.Expr]) -> tuple[ir.Let | Locate, ...]:
        """Points every stream at these counters."""
        nest, index = self.nest, self.nest.index_type
        lets = []
        for number, stream in enumerate(nest.streams):
            terms = list(map(times, counters, (as_expr(step, index) for step in stream.steps)))
            at = total([*terms[::-1], nest.origin(number)], index)
            lets.append(ir.Let(nest.stream_index(number), at))
        return *lets, Locate(tuple(let.var for let in lets))

    def moved(self, place: Place, point: Point) -> Place:
        """A place of the nest's body, for one point of the tile."""
        steps = self.nest.streams[place.stream].steps
        leap = tuple((self.gap.name + name, factor) for name, factor in steps[0])
        moves = zip(steps, point.shift, strict=True)
        return place._replace(offset=offset_sum((place.offset, 1), (leap, point.copy), *moves))

    def is_within_row(self) -> list[ir.Expr]:
        """The tests that no point hangs over an end of its row."""
        lanes = [point.shift[0] for point in self.points]
        last = total([self.corner[0], times(self.gap, self.tile.repeat - 1)], self.nest.index_type)
        return [
            compare("greater_equal", self.corner[0], -min(lanes)),
            compare("less", plus(last, max(lanes)), self.nest.extent(0)),
        ]

    def has_every_row(self) -> list[ir.Expr]:
        """The tests that all the tile's rows exist."""
        return [
            compare("less", plus(self.corner[axis], size - 1), self.nest.extent(axis))
            for axis, size in enumerate(self.sizes)
            if axis and size > 1
        ]

    def _skew(self, row: tuple[int, ...]) -> int:
        pairs = zip(self._drifts, row, strict=True)
        return sum(
            -n if self._is_backward(drift) else drift * n % self._period for drift, n in pairs
        )

    def _is_backward(self, drift: int) -> bool:
        """A drift of -1 is not wrapped: each row then needs only its neighbours' usual halo."""
        return drift == self._period - 1 > 1

    def skew_of(self, row: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Terms that take off the skew of a row that is known only at run time."""
        index = self.nest.index_type
        terms = [
            times(shift, -1)
            if self._is_backward(drift)
            else low_bits(times(shift, drift), self._period)
            for drift, shift, size in zip(self._drifts, row, self.sizes[1:], strict=True)
            if drift and size > 1
        ]
        return [times(total([ir.Const(self._lift, index), *terms], index), -1)] * bool(terms)

    def alignment(self, number: int, row: Offset) -> tuple[int, int]:
        """The widest pack of a stream that is aligned in every thread, and where in such a pack
        the corner's address plus `row` falls."""
        nest, stream = self.nest, self.nest.streams[number]
        if stream.alignment is None:
            return 1, 0
        pace, *slower = map(nest.residue, stream.steps)
        grain = self.tile.x if nest.anchor is None else self._period
        moves = zip(slower, self._drifts, self.sizes[1:], strict=True)
        jumps = [pace * grain, *((step - pace * drift) * size for step, drift, size in moves)]
        # A gap is a whole number of tiles.
        fixed = tuple(term for term in row if not term[0].startswith(self.gap.name))
        return math.gcd(nest.pack_width(number), *jumps), stream.alignment + nest.residue(fixed)
