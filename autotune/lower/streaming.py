"""On the host: results gather in small buffers, and then go to memory past the caches.

An ordinary store first reads its cache line from memory, which for a large array that is only
written is a third of a stencil's traffic.
"""

from __future__ import annotations

from typing import Any

from autotune import ir
from autotune.lower.nest import Nest, Read, Write, literal, split
from autotune.lower.rewrite import Body, with_bodies, without_dead_code
from autotune.lower.staging import Member, Stage, find_stage, staged
from autotune.lower.thread import Thread
from autotune.lower.tiling import Tile

_BUFFER_BYTES = 16 * 1024  # all together, so that they stay in the first cache
_VECTORISED_STRIDE = 4  # the longest that compilers manage with a few shuffles
_RUNS = (256, 128, 64, 32)


class StreamingThread(Thread):
    """One point, of a run of at most `run` whose number in it is `Member.number`.

    A compiler cannot vectorise over an array of structures. So a run takes up to three passes:
    one that copies each field that is read into a column, the body, and one that interleaves the
    columns that are written.
    """

    def __init__(self, nest: Nest, run: int) -> None:
        super().__init__(nest, Tile(), is_literal=True)
        self.run, self.stages = run, find_stages(nest)
        self.columns: list[ir.Local] = []
        self._before: list[Any] = []
        self._after: list[Any] = []
        body = self._through_columns(nest.body)
        passes = [tuple(self._before), body, tuple(self._after)]
        for stage in self.stages:
            passes = [staged(each, stage, Member.of(nest)) for each in passes]
        self.before, self.body, self.after = (
            each and without_dead_code(self._at_own_point(each)) for each in passes
        )

    def _through_columns(self, body: Body) -> Body:
        return tuple(map(self._through_column, body))

    def _through_column(self, statement: Any) -> Any:
        if not isinstance(statement, Read | Write):
            return with_bodies(statement, self._through_columns)
        number = statement.place.stream
        stream = self.nest.streams[number]
        is_staged = any(stage.stream == number for stage in self.stages)
        is_strided = abs(split(stream.steps[0])[1]) > _VECTORISED_STRIDE
        if not (statement.is_movable and is_strided and (isinstance(statement, Read) or is_staged)):
            return statement
        column = ir.Local(f"column{len(self.columns)}", stream.buffer.type, ir.Const(0, ir.INT))
        self.columns.append(column)
        cell = ir.Element(column, (Member.of(self.nest).number,), ir.Location("", 0, ""))
        value = ir.Var(f"{column.name}value", column.type.computed)
        if isinstance(statement, Write):
            self._after += (ir.Load(value, cell), statement._replace(values=(value,)))
            return ir.Store(cell, statement.values[0])
        assert statement.vars[0]
        self._before += (statement._replace(vars=(value,)), ir.Store(cell, value))
        return ir.Load(statement.vars[0], cell)


def find_stages(nest: Nest) -> list[Stage]:
    """The stores that fill a stretch of memory as the points of a row go by."""
    writes = (each for each in ir.walk(nest.body) if isinstance(each, Write) and each.is_movable)
    stages = []
    for number, (_, place, _) in enumerate(writes):
        stream = nest.streams[place.stream]
        if stream.steps[0] == literal(1):
            memory = ir.Local(f"stage{number}", stream.buffer.type, ir.Const(0, ir.INT))
            stages.append(Stage(place.stream, place.offset, 1, memory))
    structures = find_stage(nest)
    return [*stages, structures] if structures else stages


def best_run(nest: Nest) -> int | None:
    """None if there is nothing to stream, or too much."""
    size = sum(stage.thread_bytes for stage in find_stages(nest))
    return next((run for run in _RUNS if 0 < run * size <= _BUFFER_BYTES), None)


def host_tiles(nest: Nest) -> list[Tile]:
    """For a large loop, the likeliest winner first. Streaming pays for few results a point."""
    run = best_run(nest)
    tiles = [Tile(), Tile(repeat=run)] if run else [Tile()]
    return tiles[::-1] if sum(stage.length for stage in find_stages(nest)) <= 2 else tiles
