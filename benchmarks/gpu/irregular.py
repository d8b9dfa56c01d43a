"""Loops that no formula over shifted views can say, beside PyTorch's own way to say them."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

import autotune as at
from autotune.report.tables import Table
from benchmarks.gpu import kernels, timing
from benchmarks.gpu.cases import FACES, array, collide, shifted, total
from benchmarks.gpu.kernels import VELOCITIES


class Loop(NamedTuple):
    name: str
    kernel: at.Kernel
    inputs: Callable[[], Sequence[Any]]
    in_pytorch: Callable[..., Any]
    """Gives the result, which the kernel puts in a last argument of zeros."""


def _periodic(x: Any) -> Any:
    return total(*(x.roll(face, (0, 1, 2)) for face in FACES)) / 6


def _guarded(x: Any) -> Any:
    result = x.clone()
    shifted(result).copy_(total(*(shifted(x, face) for face in FACES)) / 6)
    return result


def _periodic_lattice(f: Any) -> Any:
    pulled = (f[..., q].roll(c, (0, 1, 2)) for q, c in enumerate(VELOCITIES))
    return torch.stack(collide(*pulled)).permute(1, 2, 3, 0)


def loops(n: int = 512) -> Iterator[Loop]:
    def one(*shape: int) -> Callable[[], Sequence[Any]]:
        return lambda: [array(shape)]

    rows, columns = 16 * n, n * n // 16
    yield Loop("7-point, periodic", kernels.periodic_jacobi, one(n, n, n), _periodic)
    yield Loop("7-point under an if", kernels.guarded_jacobi, one(n, n, n), _guarded)
    yield Loop(
        "D3Q19, periodic, velocity slowest",
        kernels.periodic_lattice_boltzmann,
        lambda: [array((n // 2, n // 2, n // 2, 19), (3, 0, 1, 2))],
        _periodic_lattice,
    )
    yield Loop("sums of rows", kernels.sum_rows, one(rows, columns), lambda x: x.sum(1))
    yield Loop("sums of rows of 64", kernels.sum_rows, one(n**3 // 64, 64), lambda x: x.sum(1))
    yield Loop("sums of columns", kernels.sum_columns, one(rows, columns), lambda x: x.sum(0))
    yield Loop(
        "matrix times vector",
        kernels.matrix_vector,
        lambda: [array((rows, columns)), array((columns,))],
        torch.mv,
    )
    yield Loop(
        "histogram of int32, 256 bins",
        kernels.histogram,
        lambda: [torch.randint(256, (n**3,), dtype=torch.int32, device="cuda")],
        lambda x: torch.histc(x, 256, 0, 256).int(),
    )


def _measure(loop: Loop) -> dict[str, Any]:
    inputs = loop.inputs()
    expected = loop.in_pytorch(*inputs)
    arguments = (*inputs, torch.zeros_like(expected))
    default = loop.kernel.with_options(config=loop.kernel.explain(*arguments)[0].config)
    launches: dict[str, timing.Launch] = {}
    for name, kernel in (("autotune", loop.kernel), ("untuned", default)):
        launches[name] = functools.partial(kernel, *arguments)
        arguments[-1].zero_()
        launches[name]()
        torch.testing.assert_close(arguments[-1], expected, rtol=1e-4, atol=1e-5)
    torch.compiler.reset()
    compiled = torch.compile(loop.in_pytorch, dynamic=False)
    torch.testing.assert_close(compiled(*inputs), expected, rtol=1e-4, atol=1e-5)
    launches["torch.compile"] = functools.partial(compiled, *inputs)
    launches["eager PyTorch"] = functools.partial(loop.in_pytorch, *inputs)
    copies = timing.copies(at.benchmark(loop.kernel, *arguments).bytes)
    times = timing.side_by_side({"copy": copies} | {name: [f] for name, f in launches.items()})
    shares = {name: times["copy"] / times[name] for name in launches}
    return {"shares": shares, "config": loop.kernel.explain(*arguments)[0].config}


def run(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    found = {}
    for number, loop in enumerate(loops()):
        with at.configure(cache_dir=arguments.scratch / f"loop{number}"):
            found[loop.name] = _measure(loop)
    shares = {name: each["shares"] for name, each in found.items()}
    rows = [(name, *(f"{share:.1%}" for share in each.values())) for name, each in shares.items()]
    header = ("loop", *next(iter(shares.values())))
    print(Table(header, rows, "Edges and shared targets, as a share of a copy").text())
    return found
