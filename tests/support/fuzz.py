"""Runs the random checker on many seeds, and exits with status 1 if any fails.

    python tests/support/fuzz.py --device opencl --count 2000 --seconds 600
    CC=clang python tests/support/fuzz.py --first 1234 --count 1 --verbose
    python tests/support/fuzz.py --programs --device interpreter --count 2000
    python tests/support/fuzz.py --time-loops --device cuda
    python tests/support/fuzz.py --serial-loops --device warps
    python tests/support/fuzz.py --small-arrays --count 500
    python tests/support/fuzz.py --gradients --device interpreter

A case is one loop in one configuration, one whole program at one size, or one time loop in one
configuration for some steps; or, for gradients, one direction.
A crash or a hang fails its seed, and the run goes on.
"""

from __future__ import annotations

import argparse
import faulthandler
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from checker import Check
from gradient_checker import GradientCheck
from program_checker import ProgramCheck
from random_columns import ColumnCheck
from random_serial_loops import SerialLoopCheck
from random_small_arrays import SmallArrayCheck
from random_time_loops import TimeLoopCheck
from warp_emulator import WARPS, emulated_gpu

import autotune as at
from autotune.ir.verify import verify
from autotune.passes import pipeline

CHECKS = {
    "--programs": ProgramCheck,
    "--time-loops": TimeLoopCheck,
    "--serial-loops": SerialLoopCheck,
    "--columns": ColumnCheck,
    "--small-arrays": SmallArrayCheck,
    "--gradients": GradientCheck,
}


class Outcome(NamedTuple):
    counts: Counter[str]
    failure: str = ""
    details: str = ""


def check_seed(seed: int, given: argparse.Namespace, scratch: str) -> Outcome:
    faulthandler.enable()
    faulthandler.dump_traceback_later(given.timeout, exit=True)
    check, failure, trace = given.check(seed), "", ""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, at.configure(cache_dir=scratch):
        try:
            gpu = emulated_gpu() if given.device == WARPS else nullcontext()
            with gpu, pipeline.observed(lambda _, level: verify(level)):
                check.run(given.device, Path(folder))
        except Exception as error:
            failure = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
            trace = traceback.format_exc()
    faulthandler.cancel_dump_traceback_later()
    counts = Counter(
        kernels=min(len(check.cases), 1),
        cases=len(check.cases),
        racy=int(check.is_racy),
        refused=int(check.is_refused),
    )
    return Outcome(counts, failure, f"{check}\n{trace}")


def outcomes(
    seeds: Iterator[int], given: argparse.Namespace, scratch: str
) -> Iterator[tuple[int, Outcome]]:
    """Each job is a pool of one process, so that a crash is laid to the right seed."""
    running: dict[Future[Outcome], tuple[int, ProcessPoolExecutor]] = {}

    def start_next(worker: ProcessPoolExecutor | None = None) -> None:
        if (seed := next(seeds, None)) is not None:
            worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            running[worker.submit(check_seed, seed, given, scratch)] = seed, worker
        elif worker:
            worker.shutdown()

    for _ in range(given.jobs):
        start_next()
    while running:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            seed, worker = running.pop(future)
            try:
                outcome = future.result()
            except BrokenExecutor:
                outcome = Outcome(Counter(), "it crashed or hung", str(given.check(seed)))
            yield seed, outcome
            if outcome.failure:  # its memory, or its GPU's context, may be spoilt
                worker.shutdown()
            start_next(None if outcome.failure else worker)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.set_defaults(check=Check)
    for flag, check in CHECKS.items():
        parser.add_argument(
            flag, dest="check", action="store_const", const=check, help="in place of single loops"
        )
    parser.add_argument(
        "--device", default="cpu", help="cpu, opencl, cuda, warps or, for programs, interpreter"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="of seeds")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="then no seed starts")
    parser.add_argument("--timeout", type=float, default=120, help="the seconds for one seed")
    parser.add_argument("--verbose", action="store_true", help="show each kernel that fails")
    given, start = parser.parse_args(), time.monotonic()
    seeds = takewhile(
        lambda _: time.monotonic() - start < given.seconds,
        range(given.first, given.first + given.count),
    )
    counts, failed = Counter[str](), []
    with tempfile.TemporaryDirectory(prefix="autotune-fuzz-") as scratch:
        for seed, outcome in outcomes(seeds, given, scratch):
            counts.update(outcome.counts, seeds=1)
            if outcome.failure:
                failed.append(seed)
                print(f"seed {seed}: {outcome.failure}", flush=True)
                if given.verbose:
                    print(outcome.details, flush=True)
    print(
        f"{counts['seeds']} seeds from {given.first} on {given.device}, "
        f"in {time.monotonic() - start:.0f} s\n"
        f"{counts['kernels']} kernels ran, in {counts['cases']} cases\n"
        f"{counts['racy']} had a race and did not run; {counts['refused']} were refused\n"
        f"{len(failed)} failed",
        *sorted(failed),
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
