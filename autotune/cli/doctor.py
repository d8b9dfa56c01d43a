"""`python -m autotune doctor`: what works on this machine, and how to mend what does not."""

from __future__ import annotations

import os
import platform
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import autotune as at
from autotune import _core
from autotune.cache import Cache
from autotune.cache.files import make_folder
from autotune.cli.scratch import scratch_cache
from autotune.cli.survey import Finding, survey
from autotune.report.tables import number, printable
from autotune.runtime.options import Options, resolve


def run() -> int:
    """Print the findings. The exit status is 1 if no device can run a kernel."""
    print(f"autotune in {Path(__file__).parents[1]}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    for name in sorted(name for name in os.environ if name.startswith("AUTOTUNE_")):
        print(printable(f"{name}={os.environ[name]}"))
    options = resolve({})
    working = 0
    for finding in survey():
        fault = finding.fault or _try(finding)
        working += not fault
        lines = [*_describe(finding), f"not usable: {fault}" if fault else "ok: a test kernel ran"]
        print(printable("\n" + "\n".join(lines).replace("\n", "\n  ")))
    print(f"\n{_cache_state(options)}")
    return 0 if working else 1


def _describe(finding: Finding) -> list[str]:
    if (machine := finding.machine) is None:
        return [finding.name]
    device = machine.device
    facts = [f"{device.cache_bytes / 2**20:.0f} MiB of cache"]
    if machine.platform == "cuda":
        facts.append(f"sm_{machine.capability}, {number(device.peak_gbps, 'GB/s')}")
        facts.append("a driver for CUDA {}.{}".format(*_core.cuda_version()))
    if not machine.has_float64:
        facts.append("no float64")
    compiler = [f"compiler: {finding.compiler}"] if finding.compiler else []
    return [f"{finding.name}: {machine.model}", ", ".join(facts), *compiler]


@at.kernel
def _count(x: Any) -> None:
    for i in at.grid(x):
        x[i] = i


def _try(finding: Finding) -> str:
    """Why a kernel does not run there, if it does not. An empty cache makes the compiler work."""
    x = np.zeros(100, np.int32)
    try:
        _count.with_options(device=finding.name, cache_dir=scratch_cache())(x)
    except (at.Error, ValueError) as error:
        return str(error)
    return "" if np.array_equal(x, np.arange(x.size)) else "a test kernel gave a wrong result"


def _cache_state(options: Options) -> str:
    cache = Cache(options.cache_dir)
    try:
        make_folder(cache.files.winners)
        tempfile.TemporaryFile(dir=cache.files.winners).close()
    except OSError as error:
        return (
            f"cache: {cache.directory}\n  not usable: {error.strerror}; "
            "set AUTOTUNE_CACHE_DIR to a directory that you can write to"
        )
    return f"cache: {cache.directory}\n  ok; winners in it: {len(cache.files.problems())}"
