"""What one thread does for its tile: all points at once if it can, and else one by one.

A tile that hangs over the end of a row still loads whole packs, if they lie inside the arrays'
spans, and masks its stores. Any other ragged tile takes the slow way.
"""

from __future__ import annotations

from autotune import ir
from autotune.lower import staging
from autotune.lower.exchange import Exchange, Share, find_exchange
from autotune.lower.folding import Holds, walked_axes
from autotune.lower.nest import Nest, Offset, Place, RareFor, split
from autotune.lower.prefetch import prefetch_row_ends
from autotune.lower.rewrite import Body, all_of, compare, times, total, without_dead_code
from autotune.lower.tiling import Tile, Tiling
from autotune.lower.whole import DONE, WholeTile

_MANY_STORES = 8


class Thread:
    """With `is_literal`, thread n of a one-point tile simply gets point n."""

    def __init__(self, nest: Nest, tile: Tile, *, is_literal: bool) -> None:
        self.nest, self.tile = nest, tile
        self.holds, self.walks = Holds(nest), walked_axes(nest)
        self._may_share = not (is_literal or self.walks)  # a walk's threads meet at no barrier
        is_single = tile.points == 1
        self.stage = staging.find_stage(nest) if is_single and self._may_share else None
        is_aligned = not (is_single and (is_literal or self.stage))
        self.tiling = Tiling(nest, tile, is_aligned=is_aligned)
        self.exchange: Exchange | None = None
        self.preload: Body = ()
        """What comes before a barrier, and is done for another thread of the block."""
        self.fenced: dict[int, list[Offset]] = {}
        """The streams whose tile loads must be kept inside the span, with the offsets loaded."""

        self.registers = sum(self._words(read.place, 1) for read in nest.early_reads)
        """An estimate, from the values that are loaded at once."""
        self.body = without_dead_code(self._single() if is_single else self._tiled())
        self.registers += 2 * len(self.holds.all)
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
        places = {write.place for write in self.nest.late_writes}
        results = self.tile.points * sum(self._words(place, 1) for place in places)
        return (128, 5 if results > 24 else 6) if results <= 32 else (256, 1)

    def _words(self, place: Place, count: int) -> int:
        return max(1, count * self.nest.streams[place.stream].buffer.type.size // 4)

    # One point at a time.

    def _point(self, body: Body) -> Body:
        counters = [self.nest.counter(axis) for axis in range(self.nest.ndim)]
        return *self.tiling.locate(counters), ir.Block(ir.ITERATION, self.holds.expand(body))

    def _single(self) -> Body:
        nest, tiling = self.nest, self.tiling
        if tiling.sector > 1:
            located = (*tiling.corners(), *tiling.locate(tiling.corner))
            return *located, *prefetch_row_ends(tiling), *self._one_by_one()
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
                body = (RareFor(var, start, stop, step, body),)
        return body

    # All at once.

    def _tiled(self) -> Body:
        nest, tile, tiling = self.nest, self.tile, self.tiling
        # With one axis, only the threads at the two ends of the whole grid are ragged.
        short_steps = not any(split(stream.steps[0])[0] for stream in nest.streams)
        is_masked = nest.ndim > 1 and tile.x > 1 and tile.repeat == 1 and short_steps
        # Asking for many row ends would hold up the loads; a few go first, and take no registers.
        asking, is_long = prefetch_row_ends(tiling), len(nest.late_writes) >= _MANY_STORES
        early, late = ((), asking) if is_long else (asking, ())
        whole = WholeTile(tiling, self.holds, late, is_masked=is_masked)
        self.fenced = whole.fenced
        self.registers = sum(self._words(place, len(items)) for place, items in whole.packs)
        self.exchange = find_exchange(nest, tile, whole.packs) if self._may_share else None

        tests = tiling.has_every_row() + ([] if is_masked else tiling.is_within_row())
        for stream in self.fenced:
            low, high = (ir.Param(f"{end}{stream}", nest.index_type) for end in ("low", "high"))
            at = nest.stream_index(stream)
            tests += [compare("greater_equal", at, low), compare("less_equal", at, high)]
        located = (*tiling.corners(), *tiling.locate(tiling.corner))
        if self.exchange:  # under the same tests, so exactly the whole tiles find their packs
            shares: Body = tuple(map(Share, range(len(self.exchange.places))))
            self.preload = without_dead_code((*located, ir.If(all_of(tests), shares)))
        at_once = ir.If(all_of(tests), whole.body) if tests else ir.Block("", whole.body)
        either = ir.Block(DONE, (at_once, ir.Block("", self._one_by_one())))
        return *located, *early, either
