"""On the host: results gather in small buffers, and then go to memory past the caches.

An ordinary store first reads its cache line from memory, which for a large array that is only
written is a third of a stencil's traffic.
"""

from __future__ import annotations

from autotune import ir
from autotune.lower.nest import Nest, Write, literal
from autotune.lower.rewrite import without_dead_code
from autotune.lower.staging import Stage, find_stage, staged_body
from autotune.lower.thread import Thread
from autotune.lower.tiling import Tile

_BUFFER_BYTES = 16 * 1024  # all together, so that they stay in the first cache
_RUNS = (256, 128, 64, 32)


class StreamingThread(Thread):
    """One point, of a run of at most `run` whose number in it is `Member.number`."""

    def __init__(self, nest: Nest, run: int) -> None:
        super().__init__(nest, Tile(), is_literal=True)
        self.run, self.stages = run, find_stages(nest)
        body = nest.body
        for stage in self.stages:
            body = staged_body(nest._replace(body=body), stage)
        self.body = without_dead_code(self._at_own_point(body))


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
