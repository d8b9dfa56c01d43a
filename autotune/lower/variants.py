"""The tiles worth compiling for a nest on a GPU, the likeliest winner first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from autotune import ir
from autotune.lower.folding import walked_axes
from autotune.lower.nest import Guess, Nest, Read, Write, offset_sum, split
from autotune.lower.rewrite import nodes, operands
from autotune.lower.tiling import Tile

MOST_VARIANTS = 12
_MOST_COST = 1500  # operations in a tile: they take compile time, and then registers
_MANY_ACCESSES = 16  # a point that has more keeps the memory busy by itself
_LONG_ROW = 1 << 14


def crossing_width(nest: Nest) -> int:
    """The pack width of a stream that crosses the threads; 0 if none does."""
    return max(map(nest.pack_width, filter(nest.crosses, range(len(nest.streams)))), default=0)


def prefers_rows(nest: Nest) -> bool:
    """Whether the best guess is a block along one row: for many separate arrays, whose memory
    serves long runs best, and where rows at an edge would delay every block that has one."""
    is_dense = not any(split(stream.steps[0])[1] > 1 for stream in nest.streams)
    is_many = len(nest.early_reads) + len(nest.late_writes) > _MANY_ACCESSES and not _reuses(nest)
    return nest.has_edges or (is_many and is_dense)


def tiles(nest: Nest, extents: Sequence[int]) -> list[Tile]:
    """`extents` are rounded up to powers of two, so that one list serves a size bucket."""
    statements = list(ir.walk(nest.body))
    if any(isinstance(each, ir.For | ir.Forever) for each in statements):
        return [Tile()]
    cost = sum(
        isinstance(node, ir.Op)
        for each in statements
        for operand in operands(each)
        for node in nodes(operand)
    )
    cost += sum(isinstance(each, Read | Write) and not each.is_movable for each in statements)
    room = (*extents, 1, 1)
    found = []
    for wish in _wishes(nest, room):
        tile = Tile(min(wish.x, room[0]), min(wish.y, room[1]), min(wish.z, room[2]), wish.repeat)
        if tile.points == 1 or tile.points * cost <= _MOST_COST:
            found.append(tile)
    found = list(dict.fromkeys(found))[: MOST_VARIANTS - 1]
    return found if Tile() in found else [*found, Tile()]


def _wishes(nest: Nest, room: Sequence[int]) -> Iterator[Tile]:
    accesses = [each for each in ir.walk(nest.body) if isinstance(each, Read | Write | Guess)]
    packable = [place.stream for _, place, _ in (*nest.early_reads, *nest.late_writes)]
    strided = [n for n in packable if not split(nest.streams[n].steps[0])[0]]
    wide = max(map(nest.pack_width, strided), default=1)
    half = max(wide // 2, 1)
    if across := crossing_width(nest):
        for x, y in ((wide, across), (wide, 2 * across), (wide, 1), (half, 2 * across)):
            yield Tile(x, y)
        yield from (Tile(wide, 4 * across), Tile(1, 2 * across), Tile(wide, across, 2))
    elif walks := walked_axes(nest):
        # First along the axes that are summed over, where more points need no more sums.
        axes = [axis for axis in (*walks[::-1], 1) if axis or room[0] >= 4 * wide]
        for (x, count), axis in itertools.product(((wide, 4), (wide, 2), (wide, 1), (1, 4)), axes):
            yield Tile(x)._replace(**{("repeat", "y", "z")[axis]: count})
    elif len(accesses) > _MANY_ACCESSES and not _reuses(nest):
        yield from (Tile(), Tile(half), Tile(wide))
    elif _reuses(nest):
        shapes = [(2, 2), (1, 4), (1, 2), (2, 4), (4, 2), (4, 1), (2, 1), (1, 1)]
        if len(accesses) > _MANY_ACCESSES:  # the more that points share, the larger the best tile
            shapes = [(2, 3), (4, 2), (2, 4), (1, 6), (2, 2), (1, 4), (1, 2), (1, 1)]
        if room[2] == 1:
            shapes = [(4, 1), (2, 1), (8, 1), (1, 1)]
        yield from (Tile(wide, y, z) for y, z in shapes)
        for x, points in ((half, 4), (1, 4)):
            yield Tile(x, points, 1) if room[2] == 1 else Tile(x, 1, points)
    else:
        few_loads = sum(not isinstance(each, Write) for each in accesses) < 2
        counts = (8, 4, 2, 1) if nest.reductions else (2, 1, 4) if few_loads else (1, 2, 4)
        for x, count in (
            *((wide, count) for count in counts),
            (half, 1),
            (half, 2),
            (1, 2),
            (1, 4),
        ):
            if nest.ndim == 1 or room[0] >= _LONG_ROW:
                yield Tile(x, repeat=count)
            else:
                yield Tile(x, count)
                yield Tile(x, 1, count)


def _reuses(nest: Nest) -> bool:
    """Whether points that are neighbours along axis 1 or 2 load a moving stream's same element."""
    loads = {each.place for each in nest.early_reads}
    return any(
        place._replace(offset=offset_sum((place.offset, 1), (step, distance))) in loads
        for place in loads
        for step in nest.streams[place.stream].steps[1:3]
        for distance in (1, 2)
        if step
    )
