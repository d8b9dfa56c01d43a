"""A store to part of a sector is slow unless the cache holds the rest.

So the threads at the ends of a row, if it ends inside sectors, ask for those early.
"""

from __future__ import annotations

from autotune import ir
from autotune.lower.nest import Prefetch, literal
from autotune.lower.rewrite import Body, all_of, any_of, compare, low_bits, plus, total
from autotune.lower.tiling import Tiling


def prefetch_row_ends(tiling: Tiling) -> Body:
    nest, tile, index = tiling.nest, tiling.tile, tiling.nest.index_type
    if nest.ndim == 1 or tiling.sector == 1 or tile.repeat > 1:
        return ()
    x, length = tiling.corner[0], nest.extent(0)
    tail = low_bits(total([tiling.lead, length], index), tiling.sector)
    first, last = ir.Const(0, index), plus(length, -1)

    def covers(point: ir.Expr) -> list[ir.Expr]:
        return [compare("less_equal", x, point), compare("greater", plus(x, tile.x), point)]

    at_start = all_of([*covers(first), compare("not_equal", tiling.lead, 0)])
    at_end = all_of([*covers(last), compare("not_equal", tail, 0)])
    to_end = ir.Op("subtract", (ir.Op("select", (at_start, first, last), index), x), index)
    distance = ir.Var("toend", index)
    places = dict.fromkeys(
        tiling.moved(write.place, row._replace(shift=(0, *row.shift[1:])))
        for write in nest.late_writes
        for row in tiling.points[:: tile.x]
        if write.is_movable and nest.streams[write.place.stream].steps[0] == literal(1)
    )
    asked: Body = tuple(Prefetch(place._replace(computed=distance)) for place in places)
    test = all_of([any_of([at_start, at_end]), *tiling.has_every_row()])
    return (ir.If(test, (ir.Let(distance, to_end), *asked)),) if asked else ()
