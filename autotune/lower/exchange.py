"""Loads that cross the threads go through shared memory, so that warps read whole lines.

Each thread first stands in for another of its block, chosen so that neighbouring threads are
neighbours along y, and loads that one's packs. After a barrier it takes its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from autotune import ir
from autotune.lower.nest import PACK_BYTES, Nest, Place
from autotune.lower.packs import Pack
from autotune.lower.tiling import Tile

SHIFT = 20  # n * ceil(2**SHIFT / d) >> SHIFT is n // d, for n and d up to a block's size


class Exchange(NamedTuple):
    places: tuple[Place, ...]
    """Of whole packs of one stream."""

    @property
    def thread_bytes(self) -> int:
        """At most, with the padding."""
        return 2 * PACK_BYTES * len(self.places)

    def layout(self, block: Sequence[int]) -> tuple[int, dict[str, int]]:
        """The bytes that a block takes, and the values of the parameters. A spare slot in each
        row keeps a column's slots in different banks."""
        slots = (block[0] + 1) * block[1] * block[2]
        values = {"slots": slots, "heightmagic": -(-(2**SHIFT) // block[1])}
        return slots * PACK_BYTES * len(self.places), values


class Share(NamedTuple):
    """Loads the exchange's pack of this number into the slot of the thread that it is for."""

    number: int


def find_exchange(nest: Nest, tile: Tile, packs: Sequence[Pack[Any]]) -> Exchange | None:
    """For the first crossing stream whose pack is as long as the tile, and all of it used."""
    for stream in filter(nest.crosses, range(len(nest.streams))):
        own = [each for each in packs if each.place.stream == stream]
        width = nest.pack_width(stream)
        is_whole = all(len(each.items) == width and None not in each.items for each in own)
        if width > 1 and tile[1:] == (width, 1, 1) and is_whole and len(own) == tile.x:
            return Exchange(tuple(each.place for each in own))
    return None


def slot_count(nest: Nest) -> ir.Param:
    return ir.Param("slots", nest.index_type)
