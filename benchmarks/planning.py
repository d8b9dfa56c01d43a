"""What planning costs, on the CPU: `python -m benchmarks.planning`."""

from __future__ import annotations

import runpy
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import autotune as at
from autotune.cli.scratch import scratch_cache
from autotune.report.tables import Table


@at.kernel
def record(u: Any, history: Any, row: int, steps: int) -> None:
    for step in range(steps):
        u[1:-1] = u[1:-1] / 2 + step
    history[row] = u[:8]


def microseconds(calls: Iterable[Callable[[], object]]) -> float:
    def timed(call: Callable[[], object]) -> float:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return 1e6 * statistics.median(map(timed, calls))


def new_values() -> None:
    u, history = np.ones(4000), np.zeros((200, 8))
    expected = u.copy(), history.copy()
    record(u, history, 1, 3)
    record.py_func(*expected, 1, 3)
    assert np.array_equal(history, expected[1])
    calls = {
        "nothing": [(u, history, 0, 1)] * 200,
        "a subscript": [(u, history, row, 1) for row in range(200)],
        "a length": [(u[:n], history, 0, 1) for n in range(3000, 3200)],
    }
    rows = [
        (name, f"{microseconds(lambda each=each: record(*each) for each in given):.1f}")
        for name, given in calls.items()
    ]
    print(Table(("what is new", "µs a call"), rows, "Calls that reuse a plan").text())


def long_programs(folder: Path) -> None:
    lines = ("t = a[2:] - a[:-2]", "b[1:-1] += {n} * t", "s = b * b", "a[:] = s / (1 + s) + {n}")
    rows = []
    for count in (50, 50, 500):  # the first also imports the compiler
        body = "".join(f"    {lines[n % 4].format(n=n)}\n" for n in range(count))
        (path := folder / f"program{len(rows)}.py").write_text(f"def program(a, b):\n{body}")
        kernel = at.kernel(runpy.run_path(str(path))["program"])
        began = time.process_time()
        kernel.explain(*np.zeros((2, 1000)))
        rows.append((count, f"{time.process_time() - began:.2f}"))
    print(Table(("statements", "seconds"), rows[1:], "Planning, without compiling").text())


if __name__ == "__main__":
    scratch = scratch_cache()
    with at.configure(device="cpu", cache_dir=scratch):
        new_values()
        long_programs(Path(scratch))
