"""An lbmpy D3Q19 update rule, through from_pystencils and through pystencils' default."""

from __future__ import annotations

import argparse
import functools

import cupy
import lbmpy
import pystencils as ps
import torch

import autotune as at
from autotune.report.tables import Table
from benchmarks.gpu import timing
from benchmarks.gpu.cases import array

SIZE = 256


def update_rule(dtype: str) -> ps.AssignmentCollection:
    src, dst = ps.fields(f"src(19), dst(19): {dtype}[3D]", layout="fzyx")
    method = lbmpy.LBMConfig(
        stencil=lbmpy.LBStencil("D3Q19"), relaxation_rate=1.25, compressible=True
    )
    fields = lbmpy.LBMOptimisation(symbolic_field=src, symbolic_temporary_field=dst)
    return lbmpy.create_lb_update_rule(lbm_config=method, lbm_optimisation=fields)


def _measure(dtype: str) -> dict[str, float]:
    rule = update_rule(dtype)
    src, ours, theirs = (
        array((SIZE, SIZE, SIZE, 19), (3, 2, 1, 0), getattr(torch, dtype)) for _ in range(3)
    )
    src /= 100
    theirs.copy_(ours)
    kernel = at.from_pystencils(rule)
    default = ps.create_kernel(rule, target=ps.Target.CUDA, default_dtype=dtype).compile()
    launches = {
        "autotune": functools.partial(kernel, src=src, dst=ours),
        "pystencils": functools.partial(default, src=cupy.asarray(src), dst=cupy.asarray(theirs)),
    }
    for launch in launches.values():
        launch()
    torch.testing.assert_close(ours, theirs)
    moved = at.benchmark(kernel, src=src, dst=ours).bytes
    times = timing.side_by_side(
        {"copy": timing.copies(moved)} | {name: [each] for name, each in launches.items()}
    )
    return {name: times["copy"] / times[name] for name in launches}


def run(arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    shares = {dtype: _measure(dtype) for dtype in ("float32", "float64")}
    rows = [(dtype, *(f"{share:.1%}" for share in each.values())) for dtype, each in shares.items()]
    title = f"lbmpy's D3Q19 at {SIZE} cubed, as a share of a copy"
    print(Table(("dtype", "autotune", "pystencils"), rows, title).text())
    return shares
