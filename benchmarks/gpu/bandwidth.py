"""Our kernels beside the peers', as shares of a device-to-device copy's bandwidth."""

from __future__ import annotations

import argparse
import functools
import time
from collections.abc import Sequence
from typing import Any

import torch

import autotune as at
from autotune.report.tables import Table
from benchmarks.gpu import peers, timing
from benchmarks.gpu.cases import Case, cases


def check(case: Case, arguments: Sequence[Any], launch: timing.Launch) -> None:
    """Raises AssertionError unless the launch gives PyTorch's result."""
    outputs, inputs = case.views(*arguments)
    expected = case.formula(*inputs)
    for output in outputs:
        output.zero_()
    launch()
    for output, value in zip(outputs, expected, strict=True):
        value = value.sum(dtype=torch.float64).float() if case.is_reduction else value
        tolerance = {2: 2e-3, 4: 1e-4, 8: 1e-12}.get(output.element_size(), 0)
        wrong = ~((output - value).abs() <= tolerance * (1 + value.abs()))
        assert not wrong.any(), f"{case.name}: {int(wrong.sum())} elements are wrong"


def measure(case: Case, peer_names: Sequence[str]) -> dict[str, Any]:
    sets = [case.allocate()]
    # The default first, while the cache knows nothing of this case.
    default = case.kernel.with_options(config=case.kernel.explain(*sets[0])[0].config)
    torch.cuda.synchronize()
    began = time.perf_counter()
    case.kernel(*sets[0])
    first_call_s = time.perf_counter() - began
    moved = at.benchmark(case.kernel, *sets[0]).bytes
    sets += [case.allocate() for _ in range(timing.sets_for(moved) - 1)]

    contenders: dict[str, list[timing.Launch]] = {
        name: [functools.partial(kernel, *each) for each in sets]
        for name, kernel in (("autotune", case.kernel), ("untuned", default))
    }
    for launches in contenders.values():
        check(case, sets[0], launches[0])
    for name in peer_names:
        try:
            bind = peers.PEERS[name](case)
            launches = [bind(*each) for each in sets]
            launches[0]()  # tuning runs it many times, which a reduction would show
            check(case, sets[0], launches[0])
            contenders[name] = launches
        except peers.Unable:
            pass
        except Exception as error:  # a peer's failure is a result, and must not end the run
            print(f"{case.name}: {name} failed: {type(error).__name__}: {error}"[:600], flush=True)
    times_us = timing.side_by_side({"copy": timing.copies(moved, len(sets))} | contenders)
    return {
        "case": case.name,
        "target": case.target,
        "copy_gbps": moved / times_us["copy"] / 1e3,
        "gbps": moved / times_us["autotune"] / 1e3,
        "shares": {name: times_us["copy"] / times_us[name] for name in contenders},
        "first_call_s": first_call_s,
        "config": case.kernel.explain(*sets[0])[0].config,
    }


def run(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for number, case in enumerate(cases()):
        if not arguments.cases or any(part in case.name for part in arguments.cases):
            with at.configure(cache_dir=arguments.scratch / f"case{number}"):
                rows.append(measure(case, arguments.peers))
            print(".", end="", flush=True)
    names = ["autotune", "untuned", *arguments.peers]
    cells = [
        [
            row["case"],
            f"{row['target']:.0%}",
            *(f"{row['shares'][name]:.1%}" if name in row["shares"] else None for name in names),
            f"{row['gbps']:,.0f}",
            f"{row['first_call_s']:.2f}",
        ]
        for row in rows
    ]
    header = ["case", "target", *names, "our GB/s", "first call (s)"]
    print(f"\n{Table(header, cells, 'Share of the bandwidth of a copy of as many bytes').text()}")
    return rows
