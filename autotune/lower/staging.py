"""Stores of whole small structures go through shared memory, so that warps write whole sectors.

It serves an array such as f[i, j, k, q] in C order, whose unit stride is not a grid axis.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from autotune import ir
from autotune.lower.nest import SECTOR_BYTES, Nest, Offset, Place, Write, as_expr, split
from autotune.lower.rewrite import Body, compare, low_bits, plus, times, total
from autotune.lower.tiling import Tiling

_MOST_BYTES = 160  # a thread; 256 threads then fit in any device's 48 KB


class Stage(NamedTuple):
    stream: int
    first: Offset
    """Of the structure's first element."""
    length: int
    memory: ir.Local
    """The block's structures, in the order of its threads."""

    @property
    def thread_bytes(self) -> int:
        return self.length * self.memory.type.size


class Member(NamedTuple):
    """Variables that the kernel defines for a thread within its block."""

    number: ir.Var
    x: ir.Var
    width: ir.Var

    @classmethod
    def of(cls, nest: Nest) -> Member:
        return cls(*(ir.Var(name, nest.index_type) for name in ("thread", "member", "width")))


def find_stage(nest: Nest) -> Stage | None:
    """The first stream of which every point writes one whole structure, and nothing else."""
    writes = [each for each in ir.walk(nest.body) if isinstance(each, Write)]
    for number, stream in enumerate(nest.streams):
        (moving, length), type = split(stream.steps[0]), stream.buffer.type
        own = [write for write in writes if write.place.stream == number]
        if moving or length < 2 or len(own) != length or length * type.size > _MOST_BYTES:
            continue
        own.sort(key=lambda write: split(write.place.offset))
        row, start = split(own[0].place.offset)
        whole = [(row, start + lane) for lane in range(length)]
        if [split(write.place.offset) for write in own if write.is_movable] == whole:
            return Stage(
                number, own[0].place.offset, length, ir.Local("stage", type, ir.Const(0, ir.INT))
            )
    return None


def staged(body: Body, stage: Stage, member: Member) -> Body:
    """The body, storing to the stage."""
    start = times(member.number, stage.length)

    def change(statement: Any) -> Any:
        if isinstance(statement, ir.Block):
            return ir.Block(statement.label, tuple(map(change, statement.body)))
        if not isinstance(statement, Write) or statement.place.stream != stage.stream:
            return statement
        (row, element), (first_row, first) = split(statement.place.offset), split(stage.first)
        if not (statement.is_movable and row == first_row and 0 <= element - first < stage.length):
            return statement
        return ir.Store(_element(stage, plus(start, element - first)), statement.values[0])

    return tuple(map(change, body))


def flush(tiling: Tiling, stage: Stage) -> Body:
    """What each thread does after the barrier: its part of copying its row of the block out."""
    nest, index = tiling.nest, tiling.nest.index_type
    number, x, width = Member.of(nest)
    first, count, lead, element = (ir.Var(name, index) for name in ("first", "count", "lead", "e"))
    value = ir.Var("staged", stage.memory.type.computed)

    def minus(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return ir.Op("subtract", (a, b), index)

    points = ir.Op("minimum", (width, minus(nest.extent(0), first)), index)
    row = [
        nest.stream_index(stage.stream),
        as_expr(stage.first, index),
        ir.Param("stagephase", index),
    ]
    held = total([times(minus(number, x), stage.length), element], index)
    copy: Body = (
        ir.Load(value, _element(stage, held)),
        Write((value,), Place(stage.stream, stage.first, element)),
    )
    return (
        ir.Let(first, minus(tiling.position(0), x)),
        *tiling.locate([first, *map(tiling.position, range(1, nest.ndim))]),
        ir.Let(count, times(points, stage.length)),
        ir.Let(lead, low_bits(total(row, index), SECTOR_BYTES // stage.memory.type.size)),
        ir.For(
            element,
            minus(x, lead),
            count,
            width,
            (ir.If(compare("greater_equal", element, 0), copy),),
        ),
    )


def _element(stage: Stage, subscript: ir.Expr) -> ir.Element:
    return ir.Element(stage.memory, (subscript,), ir.Location("", 0, ""))
