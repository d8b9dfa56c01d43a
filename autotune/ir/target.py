"""What a device can do. The compiler asks this, and never which back end it serves."""

from __future__ import annotations

from typing import NamedTuple


class Target(NamedTuple):
    max_threads: int
    max_block: tuple[int, int, int]
    max_grid: tuple[int, int, int]
    shared_bytes: int
    bins_bytes: int
    """Of those, the most for a block's own copies of small arrays."""
    private_bytes: int
    """The most for the local arrays of an iteration."""
    cores: int
    is_cpu: bool
    has_threads: bool = True
    """Else a block is one thread, which loops over its points, in 64 bits and on any grid."""
    lanes: int = 32
    """The threads of a warp, among which a shuffle moves values."""
    has_shuffles: bool = False
    has_prefetch: bool = False
    has_carveout: bool = False
    """Whether shared memory is cut out of the first cache, in a share that a kernel may choose."""
    has_float64: bool = True
    has_atomics64: bool = True
    has_exact_divide: bool = True
    chooses_blocks: bool = False
    """Whether a launch may leave its block to the runtime."""
