"""A schedule as users pin it, and as the cache and reports store it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from autotune import ir
from autotune.runtime.steps import BLOCK_KEYS, Triple, triple

_TILE_KEYS = ("tile_x", "tile_y", "tile_z", "repeat")
_OPTIONAL_KEYS = ("waves", "carveout", *ir.Serial._fields)  # left out where they are zero
_KEYS = (*_TILE_KEYS, *BLOCK_KEYS, *_OPTIONAL_KEYS)
_SERIAL_VALUES = {
    "window": (2, 4, 8, 16, 32),
    "segment": (32, 64, 128, 256, 512, 1024),
    "lanes": (2, 4, 8, 16, 32),
    "shared_locals": (1,),
    "unroll": (1,),
}
_MOST_POINTS = 256


def is_for_serial_loops(config: Mapping[str, Any] | None) -> bool:
    return config is not None and not config.keys().isdisjoint(ir.Serial._fields)


class Choices(NamedTuple):
    """What a configuration says. The rest of a schedule follows from the nest and the target."""

    tile: ir.Tile
    """On a CPU its repeat is the schedule's run."""
    block: Triple
    waves: int = 0
    serial: ir.Serial = ir.Serial()
    carveout: int = 0
    """See `Binary`."""

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Choices:
        tile = ir.Tile(*(config.get(name, 1) for name in _TILE_KEYS))
        block = triple(config.get(name, 1) for name in BLOCK_KEYS)
        waves, carveout, *serial = (config.get(name, 0) for name in _OPTIONAL_KEYS)
        return cls(tile, block, waves, ir.Serial(*serial), carveout)

    @classmethod
    def checked(cls, config: Mapping[str, Any]) -> Choices:
        """From a user or a file."""
        for name, value in config.items():
            if name not in _KEYS or type(value) is not int or not 0 <= value < 2**31:
                raise ValueError(
                    f"config: expected ints under {', '.join(_KEYS)}, got {name!r}: {value!r}"
                )
        tile = (choices := cls.read(config)).tile
        if min(tile) < 1 or tile.x.bit_count() != 1 or tile.points > _MOST_POINTS:
            raise ValueError(
                f"config: expected a tile of 1 to {_MOST_POINTS} points whose tile_x is a power "
                f"of two, got {config}"
            )
        if choices.carveout > 100:
            raise ValueError(f"config: carveout is a percentage, got {choices.carveout}")
        for name, value in (serial := choices.serial)._asdict().items():
            if value and value not in _SERIAL_VALUES[name]:
                raise ValueError(f"config: {name} is one of {_SERIAL_VALUES[name]}, got {value}")
        if sum(map(bool, (serial.window, serial.segment, serial.lanes, serial.unroll))) > 1:
            raise ValueError(
                f"config: expected at most one of window, segment, lanes and unroll, got {config}"
            )
        return choices

    @property
    def config(self) -> dict[str, Any]:
        values = *self.tile, *self.block, self.waves, self.carveout, *self.serial
        named = zip(_KEYS, values, strict=True)
        return {name: value for name, value in named if value or name not in _OPTIONAL_KEYS}
