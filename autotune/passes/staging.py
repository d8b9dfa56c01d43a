"""What the passes that stage a loop's operands share."""

from __future__ import annotations

from autotune import ir
from autotune.analysis.induction import outside_loops
from autotune.analysis.streams import Plain, Stream
from autotune.ir.build import apply, cast
from autotune.schedule.stages import Room


class Stages:
    """The shared buffers of one kernel."""

    def __init__(self) -> None:
        self._buffers: dict[str, ir.Buffer] = {}

    def buffer(self, purpose: str, room: Room, size: int) -> ir.Buffer:
        name = f"{purpose}{room.number}{room.type.name}"
        new = ir.Buffer(name, room.type, ir.Space.SHARED, ir.Const(size, ir.NARROW))
        return self._buffers.setdefault(name, new)


class Span:
    """The memory of an argument. A place in it is unsigned, and counts from its least index, so one
    comparison tells whether it may be loaded."""

    def __init__(self, buffer: ir.Buffer, index: ir.Type) -> None:
        first, last = buffer.span
        self._buffer, self._index = buffer, index
        self._first = ir.Derived(f"spanstart{buffer.position}", index, first)
        self.size = cast(
            ir.Derived(f"spansize{buffer.position}", index, last - first + 1), self.type
        )

    @property
    def type(self) -> ir.Type:
        return self._index.unsigned

    def place(self, index: ir.Expr) -> ir.Expr:
        place: ir.Expr = cast(index, self.type) - cast(self._first, self.type)
        return place

    def address(self, place: ir.Expr) -> ir.Address:
        index = cast(place + cast(self._first, self.type), self._index)
        return ir.Address(self._buffer, index=index)

    def nearest(self, place: ir.Expr) -> ir.Address:
        """An element beyond the span is never used, so another may stand in for it. There must be
        one."""
        return self.address(apply("minimum", place, self.size - 1))


def aligned_slot(stream: Stream, index: ir.Expr, kernel: ir.TiledKernel) -> ir.Expr:
    """Where an element of a stream's array lies in its window, if the windows are aligned."""
    type = kernel.index_type.unsigned
    element = cast(index, type) + cast(kernel.nest.sector_phase(stream.buffer), type)
    slot: ir.Expr = element >> stream.stride.bit_length() - 1 & kernel.schedule.serial.window - 1
    return slot


def staged_accesses(loop: ir.For) -> list[Plain]:
    found = (each for each in outside_loops(loop.body) if isinstance(each, Plain))
    return [each for each in found if each.place is ir.Place.STAGED]
