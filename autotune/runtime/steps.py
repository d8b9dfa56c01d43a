"""Sources, binaries and launches as plain data, which can be sent to another process."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from autotune._core import MAX_ARGUMENTS

Symbolic = Any
"""A number; or, in the step of a program's nest, an `ir.HostValue`."""
Triple = tuple[int, int, int]
BLOCK_KEYS = ("block_x", "block_y", "block_z")
ANY_BLOCK = (0, 0, 0)  # in a configuration: the OpenCL runtime chooses

# In the order of at_slot_kind.
_POINTER, _OFFSET, _SCALAR, _CONSTANT, _FAULT, _LOCAL, _VALUE = range(7)


class Site(NamedTuple):
    """Where a source's files lie. That is no part of a binary's key, so they may be moved."""

    folders: tuple[str, ...] = ()
    """To look for headers in."""
    origins: tuple[tuple[str, str, int], ...] = ()
    """For each name in a `#line 1 "name"`: the file and the line that it stands for."""
    headers: tuple[tuple[str, str], ...] = ()
    """The name and the text of each header that is no file: an edited copy of one."""
    copies: tuple[tuple[str, str], ...] = ()
    """For CUDA that may hold host code: the same source again, with none of the user's headers left
    on the disk. The first text is ours, and includes the second."""

    def locate(self, log: str) -> str:
        """A compiler's log, with the user's own files and lines."""
        for name, file, first in self.origins:
            head, *rest = re.split(rf'{name}("?(?:\(|:|, line ))(\d+)', log)
            places = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
            log = head + "".join(
                f"{file}{mark}{int(line) + first - 1}{text}" for mark, line, text in places
            )
        return log


class Source(NamedTuple):
    text: str
    entry: str
    """The kernel's name; for NVRTC, any expression that names it."""
    options: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    """More expressions for NVRTC to give the lowered names of."""
    includes: str = ""
    """A digest of the files that the text includes."""
    site: Site = Site()


class Binary(NamedTuple):
    code: bytes
    entry: str
    facts: tuple[str, ...] = ()
    """NVRTC: an answer to each question. OpenCL: a line for each parameter."""
    assembly: str = ""
    carveout: int = 0
    """The percent of a core's cache to use as shared memory. With 0 the driver chooses."""


class Slot(NamedTuple):
    """Where one parameter of a launch gets its value."""

    kind: int
    position: int = 0
    dtype: str = ""
    data: bytes = b""
    size: Symbolic = 8
    source: Symbolic = 0
    """What the host computes for a value. For an array, the bytes to skip from its start."""

    @property
    def is_array(self) -> bool:
        return self.kind in (_POINTER, _OFFSET)

    @property
    def is_computed(self) -> bool:
        return self.kind == _VALUE

    @classmethod
    def pointer(cls, position: int, size: int = 8) -> Slot:
        """An array's address or buffer; or, to fill a symbol, its first `size` bytes."""
        return cls(_POINTER, position, size=size)

    @classmethod
    def offset(cls, position: int) -> Slot:
        """Where an array starts in its OpenCL buffer, in bytes."""
        return cls(_OFFSET, position)

    @classmethod
    def scalar(cls, position: int, dtype: str, size: int, label: str) -> Slot:
        """A scalar of the call, converted with a range check. No half type."""
        return cls(_SCALAR, position, dtype, label.encode(), size)

    @classmethod
    def constant(cls, data: bytes) -> Slot:
        return cls(_CONSTANT, data=data, size=len(data))

    @classmethod
    def value(cls, value: Symbolic, dtype: str) -> Slot:
        """A number, or whatever the host can compute, cast as by `astype`. No half type."""
        if isinstance(value, int | float | complex | np.generic):
            return cls.constant(np.array(value).astype(dtype).tobytes())
        return cls(_VALUE, dtype=dtype, size=np.dtype(dtype).itemsize, source=value)

    @classmethod
    def fault(cls) -> Slot:
        return cls(_FAULT)

    @classmethod
    def local(cls, size: Symbolic) -> Slot:
        return cls(_LOCAL, size=size)


class Step(NamedTuple):
    """One launch. That of a program's nest is symbolic: its positions are of the program's arrays,
    and the host computes some of its numbers. Only `targets.host` takes such a one."""

    grid: tuple[Symbolic, Symbolic, Symbolic]
    block: Triple | None
    """None leaves it to the OpenCL runtime; the grid then counts threads."""
    slots: tuple[Slot, ...]
    writes: int
    """A mask of the arrays that it may write."""
    in_place: bool
    """Whether what it writes may change what a second run reads."""
    shared: Symbolic = 0
    symbols: tuple[tuple[str, Slot], ...] = ()

    @property
    def checks_bounds(self) -> bool:
        return Slot.fault() in self.slots


class Candidate(NamedTuple):
    """A launch that any process with the same model of device can make."""

    binary: Binary
    step: Step
    surplus: tuple[int, ...] = ()
    """The axes along which the tuner's block adds threads that the kernel may not expect."""


def triple(sizes: Iterable[int]) -> Triple:
    """Up to three sizes along x, y and z, with ones for the rest."""
    x, y, z, *_ = *sizes, 1, 1, 1
    return x, y, z


def buckets(sizes: Iterable[int]) -> tuple[int, ...]:
    """The exponent of the power of two at or above each size."""
    return tuple(max(size - 1, 0).bit_length() for size in sizes)


def mask(positions: Iterable[int]) -> int:
    """A set of arguments, as the core takes it."""
    return sum(1 << position for position in set(positions))


def positions(chosen: int) -> Iterator[int]:
    """Those in a mask."""
    while chosen:
        yield (last := chosen.bit_length() - 1)
        chosen ^= 1 << last


EVERY_ARGUMENT = (1 << MAX_ARGUMENTS) - 1
