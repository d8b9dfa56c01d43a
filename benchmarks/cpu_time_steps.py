"""A time loop on the CPU, on arrays beyond the last cache, beside Numba (parallel=True).

python -m benchmarks.cpu_time_steps [--side POINTS] [--steps COUNT]
"""

import argparse
import time
from functools import partial
from statistics import median

import numba
import numpy as np

import autotune as at
from autotune.cli.scratch import scratch_cache
from benchmarks.cpu import CORES, REST_S, milliseconds


@at.kernel
def relax(a, b, steps):
    for _ in range(steps):
        sides = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]
        b[1:-1, 1:-1] = 0.6 * a[1:-1, 1:-1] + 0.1 * sides
        a, b = b, a


@numba.njit(parallel=True, fastmath=True)
def numba_step(a, b):
    for i in numba.prange(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            sides = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]
            b[i, j] = np.float32(0.6) * a[i, j] + np.float32(0.1) * sides


def with_numba(a, b, steps):
    for _ in range(steps):
        numba_step(a, b)
        a, b = b, a


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--side", type=int, default=6000, metavar="POINTS")
    parser.add_argument("--steps", type=int, default=250, metavar="COUNT")
    given = parser.parse_args()
    start = np.random.default_rng(0).random((2, given.side, given.side), np.float32)
    tools = {
        "Numba": with_numba,
        "autotune": relax,
        "fuse_steps=1": relax.with_options(fuse_steps=1),
    }
    states = {name: start.copy() for name in tools}
    calls = {name: partial(tool, *states[name], given.steps) for name, tool in tools.items()}
    turns = {name: [] for name in tools}
    with at.configure(cache_dir=scratch_cache()):
        first = {name: milliseconds(call) for name, call in calls.items()}
        assert np.allclose(states["autotune"], states["Numba"], rtol=1e-4)
        assert np.array_equal(states["autotune"], states["fuse_steps=1"])
        for _ in range(5):
            for name, call in calls.items():
                time.sleep(REST_S)
                turns[name].append(milliseconds(call))
        print(
            f"{CORES} cores, float32, {given.side}², {relax.explain(*start, given.steps)[0].config}"
        )
    for name, times in turns.items():
        ratio, more = median(turns["Numba"]) / median(times), (first[name] - median(times)) / 1e3
        step = median(times) / given.steps
        print(
            f"{name:14}{step:7.2f} ms a step, {ratio:.2f} times Numba; {more:.1f} s more at first"
        )


if __name__ == "__main__":
    main()
