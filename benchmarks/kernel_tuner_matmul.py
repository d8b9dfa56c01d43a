"""Tunes examples/matmul.cu with autotune and with Kernel Tuner's brute force, on a GPU.

Both get the same source, space and inputs, start with cold caches, and verify every candidate.
Then both winners are timed in turns, as one CuPy RawKernel each. Needs CuPy and kernel_tuner.
"""

import argparse
import inspect
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from autotune.cli.scratch import scratch_cache

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import matmul as example


def with_autotune(a, b):
    """The winner, and the number of candidates tried."""
    c = np.zeros_like(a)
    example.matmul(a, b, c)
    (report,) = example.matmul.reports
    return report.best.config, len(report.trials)


def with_kernel_tuner(a, b, answer):
    import kernel_tuner

    size = np.int32(len(a))
    results, environment = kernel_tuner.tune_kernel(
        "matmul",
        example.SOURCE.read_text(),
        a.shape,
        [a, b, np.zeros_like(a), size, size, size],
        example.PARAMS,
        block_size_names=["THREADS_X", "THREADS_Y"],
        grid_div_x=["THREADS_X", "WORK_X"],
        grid_div_y=["THREADS_Y", "WORK_Y"],
        restrictions=[as_text(predicate) for predicate in example.WHERE],
        answer=[None, None, answer, None, None, None],
        atol=tolerance(a),
        lang="cupy",
        compiler_options=["--std=c++17"],
        strategy="brute_force",
        quiet=True,
    )
    return {name: int(environment["best_config"][name]) for name in example.PARAMS}, len(results)


def as_text(predicate):
    """Kernel Tuner takes a restriction as an expression."""
    return inspect.getsource(predicate).partition(":")[2].strip().removesuffix(",")


def tolerance(a):
    return 1e-4 * len(a) ** 0.5


def launcher(cupy, config, a, b, answer):
    """A function that launches the configuration, whose result has been checked."""
    macros = "".join(f"#define {name} {value}\n" for name, value in config.items())
    kernel = cupy.RawKernel(macros + example.SOURCE.read_text(), "matmul")
    block = (config["THREADS_X"], config["THREADS_Y"])
    grid = tuple(-(-len(a) // (config[f"THREADS_{x}"] * config[f"WORK_{x}"])) for x in "XY")
    arguments = (a, b, cupy.zeros_like(a), *[np.int32(len(a))] * 3)
    kernel(grid, block, arguments)
    np.testing.assert_allclose(arguments[2].get(), answer, atol=tolerance(a))
    return lambda: kernel(grid, block, arguments)


def median_times_us(cupy, launchers, rounds=30, runs=5):
    samples = [[] for _ in launchers]
    for _ in range(rounds):
        for launch, own in zip(launchers, samples, strict=True):
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            launch()  # the others are queued behind it, which keeps launch latency out
            start.record()
            for _ in range(runs):
                launch()
            end.record()
            end.synchronize()
            own.append(1e3 * cupy.cuda.get_elapsed_time(start, end) / runs)
    return [statistics.median(own) for own in samples]


def compare(size):
    import cupy
    import kernel_tuner  # noqa: F401 (so that its import is not timed)

    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    answer = a @ b
    on_gpu = cupy.asarray(a), cupy.asarray(b)
    (on_gpu[0] + 1).get()  # neither pays for starting the driver or loading NVRTC
    tuners = {
        "autotune": lambda: with_autotune(a, b),
        "Kernel Tuner": lambda: with_kernel_tuner(a, b, answer),
    }
    winners, seconds = [], []
    for name, tune in tuners.items():
        start = time.perf_counter()
        winner, tried = tune()
        seconds.append(time.perf_counter() - start)
        winners.append(winner)
        print(f"{name:<13}{tried:4} candidates in {seconds[-1]:5.1f} s: {winner}", flush=True)
    ours, theirs = median_times_us(cupy, [launcher(cupy, c, *on_gpu, answer) for c in winners])
    print(f"{size} x {size} float32, {example.matmul.reports[0].device}, ", end="")
    print(f"{len(os.sched_getaffinity(0))} cores")
    print(f"winners: {ours:.1f} us against Kernel Tuner's {theirs:.1f} us ({ours / theirs:.3f})")
    print(f"tuning:  {seconds[0] / seconds[1]:.3f} of Kernel Tuner's time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048)
    size = parser.parse_args().size
    folder = scratch_cache()
    for name in ("AUTOTUNE_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[name] = os.path.join(folder, name.lower())
    compare(size)


if __name__ == "__main__":
    main()
