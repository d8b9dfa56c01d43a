"""Where a search compiles and runs its candidates."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from autotune.bench import Bench, Outcome, Scene
from autotune.builder import Builder
from autotune.options import Options
from autotune.problem import Problem
from autotune.steps import Binary, Candidate, Source


class Built(NamedTuple):
    binary: Binary
    milliseconds: float


class Runner:
    """Compiles on this machine's cores, and runs trials in this process."""

    capacity = 1
    """How many trials may be under way at once."""

    def __init__(self, builder: Builder, scene: Scene) -> None:
        self.width = builder.width
        """How many compilations may be."""
        self._builder = builder
        self._bench = Bench(builder.target.device, scene)
        self._threads = ThreadPoolExecutor(self.width, "autotune-compile")

    def compile(self, source: Source) -> Future[Built]:
        """The future fails with CompileError if the source does."""
        return self._threads.submit(self._build, source)

    def run(self, candidate: Candidate, best_us: float) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        future.set_result(self._bench.measure(candidate, best_us))
        return future

    def race(self, finalists: Sequence[tuple[Candidate, Outcome]]) -> list[tuple[float, ...]]:
        return self._bench.race(finalists)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._bench.close()

    def _build(self, source: Source) -> Built:
        start = time.perf_counter()
        return Built(self._builder.build(source), 1e3 * (time.perf_counter() - start))


def open_runner(problem: Problem, builder: Builder, scene: Scene, options: Options) -> Runner:
    """The runner that the options ask for. Raises MemoryError if the scratch does not fit."""
    return Runner(builder, scene)
