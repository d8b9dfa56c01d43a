"""Tunes examples/matmul.cu for time and for energy, on an NVIDIA GPU that nothing else uses.

Both searches try every candidate, from a cold cache. Then both winners are measured again, in
turns and without the tuner's meter: each runs for some seconds between two readings of the counter
and of the host's clock. Needs CuPy and the extra `energy`.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import autotune as at
from autotune.cli.scratch import scratch_cache
from autotune.report.analysis import describe
from autotune.runtime import devices
from autotune.runtime.energy import counter_of

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import matmul as example

OBJECTIVES = ("time", "energy")


def sustained(call, device, seconds):
    """The microseconds and joules of a call. The counter's steps cost about 0.1 s of accuracy."""
    counter = counter_of(device)

    def run_for(seconds):
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            for _ in range(50):
                call()
            device.synchronize()
            calls += 50
        return calls, time.perf_counter() - start

    run_for(seconds / 8)
    before = counter()
    calls, elapsed = run_for(seconds)
    return 1e6 * elapsed / calls, (counter() - before) / calls


def compare(arrays, seconds, rounds, plot):
    device = devices.open_place(("cuda", 0)).device
    counter_of(device)  # fails before the first search, if it does
    reports, calls = {}, {}
    for objective in OBJECTIVES:
        kernel = example.matmul.with_options(objective=objective, strategy="exhaustive")
        reports[objective] = report = kernel.tune(*arrays)
        print(report, end="\n\n", flush=True)
        pinned = example.matmul.with_options(config=report.best.config)
        calls[objective] = lambda pinned=pinned: pinned(*arrays)

    again = {objective: [] for objective in OBJECTIVES}
    for _ in range(rounds):
        for objective, call in calls.items():
            again[objective].append(sustained(call, device, seconds))
    print(f"Measured again: the median of {rounds} runs of {seconds:g} s each.")
    print(f"{'tuned for':10}{'us':>10}{'J':>10}{'W':>7}{'tuner us':>10}{'tuner J':>10}  winner")
    metered = {describe(trial.config): trial.energy_j for trial in reports["energy"].trials}
    for objective, report in reports.items():
        time_us, joules = map(statistics.median, zip(*again[objective], strict=True))
        name = describe(report.best.config)
        tuners = "-" if metered.get(name) is None else f"{metered[name]:.4f}"
        print(f"{objective:10}{time_us:10.1f}{joules:10.4f}{1e6 * joules / time_us:7.0f}", end="")
        print(f"{report.best.time_us:10.1f}{tuners:>10}  {name}")
    if plot:
        reports["energy"].plot().savefig(plot)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--seconds", type=float, default=4, help="of each run at the end")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="a file for the figure of the energy search")
    args = parser.parse_args()
    import cupy

    a, b = np.random.default_rng(0).standard_normal((2, args.size, args.size), np.float32)
    arrays = cupy.asarray(a), cupy.asarray(b), cupy.zeros(a.shape, np.float32)
    with at.configure(cache_dir=scratch_cache()):
        compare(arrays, args.seconds, args.rounds, args.plot)


if __name__ == "__main__":
    main()
