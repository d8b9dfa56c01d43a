"""What tuning costs on Jacobi, and how good its winners are."""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
from operator import itemgetter
from pathlib import Path
from typing import Any

from autotune.report.tables import Table
from benchmarks.gpu import bandwidth, timing
from benchmarks.gpu.cases import cases
from benchmarks.gpu.first_call import TOOLS

SEARCHES = 10
PROCESSES = 5  # for figures of some milliseconds, which a busy host can double
IMPORTS = """
import json, time, numpy
began = time.perf_counter()
import autotune
imported = time.perf_counter()
autotune.kernel
print(json.dumps([imported - began, time.perf_counter() - imported]))
"""


def _in_new_process(folder: Path, *arguments: str) -> Any:
    """With every tool's cache, and the driver's, under this folder."""
    caches = ("AUTOTUNE_CACHE_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
    environment = os.environ | {name: str(folder / name) for name in caches}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, check=True
    )
    print(".", end="", flush=True)
    return json.loads(done.stdout.splitlines()[-1])


def _winners(folder: Path) -> list[float]:
    """Each cold search's winner's time over the exhaustive search's, timed again side by side."""
    case = next(cases())
    arguments = case.allocate()
    configs = []
    for number, strategy in enumerate(["exhaustive", *["auto"] * SEARCHES]):
        kernel = case.kernel.with_options(cache_dir=folder / f"search{number}", strategy=strategy)
        kernel(*arguments)
        configs.append(json.dumps(kernel.explain(*arguments)[0].config))
    launches = {
        each: functools.partial(case.kernel.with_options(config=each), *arguments)
        for each in configs
    }
    for launch in launches.values():
        bandwidth.check(case, arguments, launch)
    times = timing.side_by_side({config: [launch] for config, launch in launches.items()})
    return [times[config] / times[configs[0]] for config in configs[1:]]


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    folder = arguments.scratch / "first-calls"
    first_call = functools.partial(_in_new_process, folder, "-m", "benchmarks.gpu.first_call")
    calls = {tool: first_call(tool) for tool in TOOLS}
    ours = calls["autotune"]["seconds"]
    warm = sorted((first_call("autotune") for _ in range(PROCESSES)), key=itemgetter("seconds"))
    calls["autotune, warm cache"] = warm[PROCESSES // 2]
    rows = [
        (
            name,
            call["trials"],
            call.get("compiles"),
            f"{call['seconds']:.3f}",
            f"{call['seconds'] / ours:.2f}",
        )
        for name, call in calls.items()
    ]
    imports = [_in_new_process(folder, "-c", IMPORTS) for _ in range(PROCESSES)]
    package_ms, decorator_ms = (
        1e3 * statistics.median(each) for each in zip(*imports, strict=True)
    )
    winners = _winners(folder)
    notes = (
        f"On a warm cache, {PROCESSES} new processes took {1e3 * warm[0]['seconds']:.0f} to "
        f"{1e3 * warm[-1]['seconds']:.0f} ms; the table has the median.",
        f"The worst winner of {SEARCHES} cold searches takes {max(winners):.3f} of the time of an "
        "exhaustive search's.",
        f"import autotune takes {package_ms:.0f} ms after NumPy, and the first use of at.kernel "
        f"{decorator_ms:.0f} ms more.",
    )
    header = ("first call", "trials", "compiles", "seconds", "of ours")
    print("\n" + Table(header, rows, "Tuning cost", notes).text())
    return {"calls": calls, "winners": winners, "import_ms": [package_ms, decorator_ms]}
