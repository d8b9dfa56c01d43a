"""What each idea buys. The steps that the generator never takes are written here by hand."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any

import autotune as at
from autotune.report.tables import Table
from autotune.schedule.marches import is_march
from benchmarks.gpu import bandwidth, timing
from benchmarks.gpu.cases import Case, cases

SOURCE = """
__device__ void relax(const float *src, float *dst, long i, long j, long k, int n) {
    long p = ((i + 1) * n + j + 1) * n + k + 1;
    if (i < n - 2 && j < n - 2 && k < n - 2)
        dst[p] = (src[p - n * n] + src[p + n * n] + src[p - n] + src[p + n] + src[p - 1]
                  + src[p + 1]) / 6;
}
extern "C" __global__ void slow_axis(const float *src, float *dst, int n) {
    relax(src, dst, blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y, blockIdx.z, n);
}
extern "C" __global__ void dividing(const float *src, float *dst, int n) {
    long point = (long)blockIdx.x * blockDim.x + threadIdx.x, m = n - 2;
    relax(src, dst, point / m / m, point / m % m, point % m, n);
}
extern "C" __global__ void cartesian(float *x, long ni, long nj, long nk, long nh) {
    long point = (long)blockIdx.x * blockDim.x + threadIdx.x, field = ni * nj * nk;
    long i = point % ni, j = point / ni % nj, k = point / ni / nj % nk, h = point / ni / nj / nk;
    float *p = x + i + ni * (j + nj * k) + 4 * field * h;
    if (h < nh) p[3 * field] = p[0] + p[field] + p[2 * field];
}
"""


@at.cuda(SOURCE)
def slow_axis(src, dst):
    n = dst.shape[0]
    return at.Launch(threads=(n - 2,) * 3, block=32, args=(src, dst, n))


@at.cuda(SOURCE)
def dividing(src, dst):
    n = dst.shape[0]
    return at.Launch(threads=(n - 2) ** 3, args=(src, dst, n))


@at.cuda(SOURCE)
def cartesian(x):
    ni, nj, nk, _, nh = x.shape
    return at.Launch(threads=ni * nj * nk * nh, args=(x.ptr, ni, nj, nk, nh))


def _best(case: Case, report: at.Report, allowed: Callable[[int, int], bool]) -> at.Kernel:
    """The fastest candidate whose tile's width, and number of rows, are allowed."""

    def suits(trial: at.Trial) -> bool:
        config = trial.config
        if is_march(config):
            return False
        return allowed(config["tile_x"], config["tile_y"] * config["tile_z"] * config["repeat"])

    trials = [trial for trial in report.trials if trial.status == "ok" and suits(trial)]
    return case.kernel.with_options(config=min(trials, key=lambda trial: trial.time_us).config)


def _jacobi_steps(case: Case, report: at.Report) -> dict[str, at.Kernel]:
    return {
        "block (32, 1, 1) on the slowest axis": slow_axis,
        "rotated onto the fastest axis": case.kernel.with_options(config={"block_x": 32}),
        "best block, linear grid with 64-bit division": dividing,
        "best block, 3-D grid in 32 bits": _best(case, report, lambda x, rows: x == rows == 1),
        "tiles, no packs": _best(case, report, lambda x, rows: x == 1 and rows > 1),
        "packs, one row": _best(case, report, lambda x, rows: x > 1 and rows == 1),
        "tiles and packs": _best(case, report, lambda x, rows: x > 1 and rows > 1),
    }


def _field_steps(case: Case, report: at.Report) -> dict[str, at.Kernel]:
    return {
        "Cartesian indices from a linear one": cartesian,
        "merged axes, linear indices": _best(case, report, lambda x, rows: x == rows == 1),
        "merged axes and packs": case.kernel,
    }


def _measure(
    case: Case, steps: Callable[[Case, at.Report], dict[str, at.Kernel]]
) -> list[Sequence[Any]]:
    sets = [case.allocate()]
    kernels = steps(case, case.kernel.with_options(strategy="exhaustive").tune(*sets[0]))
    moved = at.benchmark(case.kernel, *sets[0]).bytes
    sets += [case.allocate() for _ in range(timing.sets_for(moved) - 1)]
    launches = {
        name: [functools.partial(kernel, *each) for each in sets]
        for name, kernel in kernels.items()
    }
    for first, *_ in launches.values():
        bandwidth.check(case, sets[0], first)
    times = timing.side_by_side({"copy": timing.copies(moved, len(sets))} | launches)
    return [(case.name, name, times["copy"] / times[name]) for name in launches]


def run(arguments: argparse.Namespace) -> list[Sequence[Any]]:
    fields = next(case for case in cases() if "fields added" in case.name)
    rows = _measure(next(cases()), _jacobi_steps) + _measure(fields, _field_steps)
    cells = [(case, step, f"{share:.1%}") for case, step, share in rows]
    print(Table(("case", "step", "share of a copy"), cells, "What each idea buys").text())
    return rows
