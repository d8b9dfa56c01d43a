"""Groups a tile's elements into aligned accesses of up to 16 bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from autotune.lower.nest import Offset, Place, literal, offset_sum, split

Item = TypeVar("Item")

# For a stream and the run-time part of an offset: the widest pack that is sure to be aligned,
# and where in such a pack that offset falls.
Alignment = Callable[[int, Offset], tuple[int, int]]


class Pack(NamedTuple, Generic[Item]):
    place: Place
    items: tuple[Item | None, ...]


def pack(
    items: Mapping[Place, Item], alignment: Alignment, *, may_skip: bool
) -> Iterator[Pack[Item]]:
    """Covers the places. With `may_skip`, a pack can take in elements that nobody asked for."""
    chunks: dict[tuple[int, Offset, int, int], dict[int, Item]] = {}
    for place, item in items.items():
        row, element = split(place.offset)
        width, phase = alignment(place.stream, row)
        lane = (element + phase) % width
        chunks.setdefault((place.stream, row, element - lane, width), {})[lane] = item
    for (stream, row, start, width), lanes in chunks.items():
        for first, count in _pieces(set(lanes), 0, width, may_skip):
            place = Place(stream, offset_sum((row, 1), (literal(start + first), 1)))
            yield Pack(place, tuple(lanes.get(lane) for lane in range(first, first + count)))


def _pieces(lanes: set[int], first: int, count: int, may_skip: bool) -> Iterator[tuple[int, int]]:
    inside = {lane for lane in lanes if first <= lane < first + count}
    middle = first + count // 2
    if len(inside) == count or (may_skip and inside and min(inside) < middle <= max(inside)):
        yield first, count
    elif inside:
        yield from _pieces(inside, first, count // 2, may_skip)
        yield from _pieces(inside, middle, count // 2, may_skip)
