"""Serial loops in any layout, beside one thread for each point, cuSPARSE and `torch.compile`."""

from __future__ import annotations

import argparse
import functools
from typing import Any

import cupy
import torch

import autotune as at
from autotune.report.tables import Table
from benchmarks.gpu import serial_kernels as kernels
from benchmarks.gpu import timing
from benchmarks.gpu.serial_cases import Case, Cases

CONTENDERS = ("autotune", "untuned", "plain", "cuSPARSE", "torch.compile")


def _normalise(x: Any) -> Any:
    centred = x - x.mean(1, keepdim=True)
    return centred / ((centred * centred).mean(1, keepdim=True) + 1e-5) ** 0.5


_IN_PYTORCH = {
    kernels.normalise.py_func: _normalise,
    kernels.softmax.py_func: lambda x: x.softmax(1),
}


def _peers(case: Case) -> dict[str, Any]:
    """Each gives what the kernel puts in its last argument."""
    function, (*inputs, _) = case.kernel.py_func, case.arguments
    if function is kernels.sparse_product.py_func:
        start, column, value, x = map(torch.from_dlpack, inputs)
        matrix = torch.sparse_csr_tensor(start, column, value, (len(x), len(x)))
        return {"cuSPARSE": functools.partial(torch.mv, matrix, x)}
    if function in _IN_PYTORCH:
        compiled = torch.compile(_IN_PYTORCH[function], dynamic=False)
        return {"torch.compile": functools.partial(compiled, *map(torch.from_dlpack, inputs))}
    return {}


def _results(kernel: Any, arguments: Any) -> list[Any]:
    copies = [x.copy(order="K") if isinstance(x, cupy.ndarray) else x for x in arguments]
    kernel(*copies)
    return [each for each in copies if isinstance(each, cupy.ndarray)]


def _check(name: str, got: Any, expected: Any) -> None:
    """Sums may differ in their order."""
    tolerance = 1e-4 if expected.dtype == "float32" else 1e-11
    assert abs(got - expected).max() <= tolerance * abs(expected).max(), f"{name} is wrong"


def _measure(case: Case, scratch: Any, *, with_peers: bool) -> dict[str, Any]:
    """The plain way gives each point a thread, and each statement a launch. The tests compare that
    with `py_func`."""
    kernel, arguments = case.kernel, case.arguments
    ours = {
        "plain": kernel.with_options(fuse=False, config={"tile_x": 1}),
        "untuned": kernel.with_options(tune=False, cache_dir=scratch),
        "autotune": kernel,
    }
    expected = _results(ours["plain"], arguments)
    for name, each in ours.items():
        for got, wanted in zip(_results(each, arguments), expected, strict=True):
            _check(name, got, wanted)
    launches = {name: functools.partial(each, *arguments) for name, each in ours.items()}
    for name, launch in (_peers(case) if with_peers else {}).items():
        _check(name, cupy.from_dlpack(launch()), expected[-1])
        launches[name] = launch
    contenders = {name: [launch] for name, launch in launches.items()}
    times = timing.side_by_side({"copy": timing.copies(case.bytes)} | contenders)
    plans = kernel.explain(*arguments)
    facts = {"launches": len({each.launch for each in plans}), "config": plans[-1].config}
    return {name: times["copy"] / times[name] for name in launches} | facts


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    shares = {}
    for name, make in Cases(cupy).all().items():
        if not arguments.cases or any(part in name for part in arguments.cases):
            scratch = arguments.scratch / "untuned"
            shares[name] = _measure(make(), scratch, with_peers=bool(arguments.peers))
            cupy.get_default_memory_pool().free_all_blocks()
            torch.cuda.empty_cache()
    rows = [
        (name, *(f"{row[x]:.1%}" if x in row else None for x in CONTENDERS), row["launches"])
        for name, row in shares.items()
    ]
    title = "Serial loops, as a share of a copy"
    print(Table(("case", *CONTENDERS, "launches"), rows, title).text())
    if "column physics, levels fastest" in shares:
        case = Cases(cupy).columns("F")
        print(orders := at.compare_layouts(case.kernel, *case.arguments))
        print(f"Slowest over fastest: {orders[-1].time_us / orders[0].time_us:.2f}")
    return shares
