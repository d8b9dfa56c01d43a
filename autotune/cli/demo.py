"""`python -m autotune demo`: heat diffusion in C and Fortran order, on the best device present."""

from __future__ import annotations

import textwrap
import timeit
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import autotune as at
from autotune.cli.scratch import scratch_cache
from autotune.cli.survey import survey
from autotune.report.analysis import describe
from autotune.report.tables import Table, number, percent
from autotune.runtime import devices
from autotune.runtime.options import resolve

RATE = 0.1
SIDE_ON_CPU, SIDE_ON_GPU = 192, 384


@at.kernel
def diffuse(u: Any, new: Any, rate: float) -> None:
    for i, j, k in at.grid(new, halo=1):
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        around += u[i, j, k - 1] + u[i, j, k + 1]
        new[i, j, k] = u[i, j, k] + rate * (around - 6 * u[i, j, k])


def diffuse_in_numpy(u: NDArray[Any], new: NDArray[Any], rate: float) -> None:
    """The same step, as the judge."""
    c = slice(1, -1)
    around = u[:-2, c, c] + u[2:, c, c] + u[c, :-2, c] + u[c, 2:, c]
    around += u[c, c, :-2] + u[c, c, 2:]
    new[c, c, c] = u[c, c, c] + rate * (around - 6 * u[c, c, c])


def run() -> int:
    """Print what was detected, tried and gained. The exit status is 1 if a result is wrong."""
    device = _choose_device()
    on_gpu = not devices.choose({}, device).is_cpu
    side = SIDE_ON_GPU if on_gpu else SIDE_ON_CPU
    heat = np.random.default_rng(0).random((side, side, side), np.float32)
    print(f"\nOne step of heat diffusion on {side} x {side} x {side} float32, on {device}")
    # A cache of its own, so that every run shows a search and leaves nothing behind.
    with at.configure(device=device, cache_dir=scratch_cache(), tune=True):
        return 0 if _show(heat, "C", on_gpu) and _show(heat.T, "F", on_gpu) else 1


def _choose_device() -> str:
    findings = survey()
    print("Devices")
    for each in findings:
        state = each.fault or f"{each.machine and each.machine.model}; {each.compiler}"
        print(f"  {each.name}: {state}")
    if findings[0].fault:
        raise at.DeviceError("no device can run kernels; the lines above say what each lacks")
    return resolve({}).device or findings[0].name


def _show(u: NDArray[Any], order: Literal["C", "F"], on_gpu: bool) -> bool:
    new, expected = u.copy(order), u.copy(order)
    found = at.layout(u)
    print(f"\n{order} order", flush=True)
    print(f"  detected: strides {found.strides}, so axis {found.order[0]} is the fastest")

    default = diffuse.with_options(tune=False).explain(u, new, RATE)[0].config
    report = diffuse.tune(u, new, RATE)
    print(f"  tried:    {len(report.trials)} candidates in {number(report.seconds, 's')}")
    print(f"  winner:   {describe(report.best.config)}")

    diffuse(u, new, RATE)
    numpy_us = 1e6 * min(
        timeit.repeat(lambda: diffuse_in_numpy(u, expected, RATE), number=1, repeat=2)
    )
    error = float(np.abs(new - expected).max())
    is_right = error < 1e-5
    print(f"  checked:  {'agrees with' if is_right else 'DIFFERS from'} NumPy, within {error:.1g}")

    configs = {"default": default, "tuned": report.best.config}
    if on_gpu:
        configs = {
            "32 threads along the slowest axis": {"block_z": 32},
            "32 threads along the fastest axis": {"block_x": 32},
        } | configs
    # A winner that is the default is timed once: two figures for it would only show noise.
    results = {
        repr(config): at.benchmark(diffuse.with_options(config=config), u, new, RATE)
        for config in configs.values()
    }
    tuned = results[repr(report.best.config)]
    times = {"NumPy on the CPU": numpy_us}
    times |= {name: results[repr(config)].time_us for name, config in configs.items()}
    rows = [
        [name, number(us), number(gbps), percent(gbps, tuned.peak_gbps), number(numpy_us / us)]
        for name, us in times.items()
        for gbps in [tuned.bytes / us / 1e3]
    ]
    share = "of peak" if tuned.is_peak_rated else "of a copy"
    table = Table(["", "time (us)", "GB/s", share, "times NumPy's speed"], rows)
    print(f"  gained:\n{textwrap.indent(table.text(), '    ')}")
    return is_right
